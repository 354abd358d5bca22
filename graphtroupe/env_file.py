"""Reads `.env` the way people and their editors save it."""

import codecs
import io
import re
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from graphtroupe.errors import UsageError

_MAX_BYTES = 1_000_000
_SHELL_PREFIX = re.compile(r"^[ \t\ufeff]*(?:set[ \t]+(?=\w)|\$env:)?", re.IGNORECASE | re.MULTILINE)
# Python's escapes would turn the \n of "C:\new" into a line break.
_WINDOWS_PATH = re.compile(r"""=[ \t]*"((?:local:)?[A-Za-z]:\\[^"'\n]*)\"""")


def read_env_bytes(path: Path) -> bytes:
    """The file's bytes, or none if there is no such file. A virtual environment may be named `.env`."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path.absolute()}: {error.strerror}. Check its permissions.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path.absolute()} is over 1 MB, too large for a settings file.")
    return data


def parse_env(data: bytes) -> dict[str, str]:
    """The variables in a `.env` file. Errors give line numbers only, since a line may hold a key."""
    text = "\n".join(re.split(r"\r\n?|\n", _decode(data)))
    if "\0" in text or text.startswith("{\\rtf"):
        raise UsageError(".env is not a plain text file. Save it as UTF-8 text.")
    text = _WINDOWS_PATH.sub(r"='\1'", _SHELL_PREFIX.sub("", text))
    for binding in parse_stream(io.StringIO(text)):
        key = binding.key
        if binding.error or (key and not key.isascii()) or (key and binding.value is None and _is_ours(key)):
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise UsageError(f"Line {line} of .env is not NAME=value. Look for a missing = or quote.")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None}


def _is_ours(name: str) -> bool:
    """Other programs allow a bare name. One of ours, or a bare key, is a mistake."""
    return name.startswith(("GRAPHTROUPE_", "GOOGLE_", "GEMINI_", "OPENAI_", "AIza", "sk-"))


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data[:2]:
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", errors="replace")
    # A comment in a legacy encoding does no harm. A damaged value is refused by the settings.
    return data.decode("utf-8-sig", errors="replace")
