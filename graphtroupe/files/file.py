"""A file: a name, a media type and bytes."""

import base64
import functools
import hashlib
import mimetypes
import re
from pathlib import PurePosixPath
from typing import Any

from graphtroupe.errors import UsageError

UNKNOWN = "application/octet-stream"
MAX_NAME = 200

_MEDIA_TYPE = re.compile(r"[a-z0-9.+_-]{1,40}/[a-z0-9.+_-]{1,100}")
_ALIASES = {UNKNOWN: "", "audio/x-wav": "audio/wav", "audio/wave": "audio/wav", "audio/mp3": "audio/mpeg"}

# Python's own table and not the system's, so that a name means the same on every machine.
_TYPES = mimetypes.MimeTypes()
for _extension, _type in {
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".md": "text/markdown",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".webp": "image/webp",
    ".wav": "audio/wav",
    ".ogg": "audio/ogg",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
}.items():
    _TYPES.add_type(_type, _extension)


class File:
    """A file to attach to a message, or to return from a tool or a step.

    `name` is never a path: only its last part is kept. `data` is bytes, or text to be saved as UTF-8.
    Without a `media_type`, the name's extension gives it.
    """

    def __init__(self, name: str, data: bytes | str, media_type: str | None = None) -> None:
        self._name = _last_part(str(name))
        if not isinstance(data, str | bytes | bytearray | memoryview):
            raise UsageError(
                f"The data of the file {self._name} must be bytes or text, not {type(data).__name__}. "
                "Pass path.read_bytes() or buffer.getvalue()."
            )
        self._data = data.encode(errors="replace") if isinstance(data, str) else bytes(data)
        suffix = PurePosixPath(self._name).suffix.lower()
        given = (media_type or "").partition(";")[0].strip().lower()
        given = _ALIASES.get(given, given) if _MEDIA_TYPE.fullmatch(given) else ""
        self._media_type = given or _TYPES.types_map[True].get(suffix, UNKNOWN)

    @property
    def name(self) -> str:
        """The name by which people, models and tools refer to the file."""
        return self._name

    @property
    def data(self) -> bytes:
        """The file's bytes."""
        return self._data

    @property
    def media_type(self) -> str:
        """Such as `application/pdf`. It is `application/octet-stream` when it is not known."""
        return self._media_type

    @functools.cached_property
    def size(self) -> int:
        """The number of bytes."""
        return len(self.data)

    @functools.cached_property
    def sha256(self) -> str:
        """The hash of the bytes, in hexadecimal."""
        return hashlib.sha256(self.data).hexdigest()

    def text(self) -> str:
        """The text in the file. Raises `UsageError` if it is of a kind that has none, or is damaged."""
        from graphtroupe.files.text import extract_text

        return extract_text(self)

    def block(self) -> dict[str, Any]:
        """The file as a LangChain content block, for a message that is given to `invoke`."""
        return {
            "type": block_type(self),
            "base64": base64.b64encode(self.data).decode("ascii"),
            "mime_type": self.media_type,
            "extras": {"name": self.name},
        }

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """In a key, a file is its reference."""
        from graphtroupe.files.stored import core_schema

        return core_schema()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"<File {self.name!r}, {self.media_type}, {self.size:,} bytes>"

    def _identity(self) -> tuple[str, str, str]:
        return self.name, self.media_type, self.sha256


def block_type(file: File) -> str:
    kind = file.media_type.partition("/")[0]
    return kind if kind in ("image", "audio") and file.media_type != "image/svg+xml" else "file"


def extension_of(media_type: str) -> str:
    return _TYPES.guess_extension(media_type) or ""


def _last_part(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    name = name.replace("\\", "/").rstrip("/ ").rpartition("/")[2].strip()
    while name[1:2] == ":":  # On Windows, `C:x` is a path too.
        name = name[2:].lstrip()
    if len(name) > MAX_NAME:
        suffix = PurePosixPath(name).suffix[:20]
        name = name[: MAX_NAME - len(suffix)] + suffix
    return name if name.strip(". ") else "file"
