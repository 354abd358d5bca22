"""Files whose bytes are kept outside checkpoints and events, and the references that stand for them.

A reference is only ever looked up among one conversation's files, so a forged one finds nothing.
"""

import base64
import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from pydantic_core import core_schema as schemas

from graphtroupe.errors import UsageError
from graphtroupe.files.file import File

Reference = dict[str, Any]
"""`name`, `media_type`, `size` and `sha256`. Where there is no store it has the bytes too, as `base64`."""

Read = Callable[[str], bytes | None]
"""Gives the bytes that have a hash, if the conversation holds them."""


class FileStore(Protocol):
    """The files of one conversation."""

    def put(self, file: File) -> None: ...

    def read(self, sha256: str) -> bytes | None: ...


_read: ContextVar[Read] = ContextVar("graphtroupe_files", default=lambda _: None)


@contextmanager
def reading(read: Read) -> Iterator[None]:
    """Says where the references that are met inside the block are looked up."""
    token = _read.set(read)
    try:
        yield
    finally:
        _read.reset(token)


class StoredFile(File):
    """Its bytes are read when they are first needed."""

    def __init__(self, reference: Mapping[str, Any], read: Read | None = None) -> None:
        super().__init__(reference["name"], b"", reference["media_type"])
        self.size, self.sha256 = int(reference["size"]), str(reference["sha256"])
        self._read = read or _read.get()

    @functools.cached_property
    def data(self) -> bytes:
        data = self._read(self.sha256) if self.sha256.isalnum() else None
        if data is None:
            raise UsageError(f"Cannot use {self.name}: this conversation holds no such file. Attach it.")
        return data

    def text(self) -> str:
        # Texts are cached by hash, and that of a forged reference must not find another user's.
        return File(self.name, self.data, self.media_type).text()

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.name, self.data, self.media_type)


def reference(file: File) -> Reference:
    return {"name": file.name, "media_type": file.media_type, "size": file.size, "sha256": file.sha256}


def keep(file: File, store: FileStore | None) -> Reference:
    if store is None:
        return reference(file) | {"base64": base64.b64encode(file.data).decode()}
    store.put(file)
    return reference(file)


def file_from(given: Mapping[str, Any], read: Read | None = None) -> File:
    if "base64" in given:
        return File(given["name"], base64.b64decode(given["base64"]), given["media_type"])
    return StoredFile(given, read)


def hashes_in(value: Any) -> set[str]:
    """Of the references anywhere in a state or in events."""
    value = getattr(value, "content", value)  # A message.
    if isinstance(value, Mapping):
        own = value.get("sha256")
        return hashes_in(list(value.values())) | ({own} if isinstance(own, str) and own.isalnum() else set())
    return set().union(*map(hashes_in, value)) if isinstance(value, list | tuple) else set()


def core_schema() -> schemas.CoreSchema:
    text = schemas.typed_dict_field(schemas.str_schema())
    size = schemas.typed_dict_field(schemas.int_schema())
    fields = schemas.typed_dict_schema({"name": text, "media_type": text, "size": size, "sha256": text})
    return schemas.no_info_wrap_validator_function(
        lambda value, check: value if isinstance(value, File) else StoredFile(check(value)),
        fields,
        serialization=schemas.plain_serializer_function_ser_schema(reference, when_used="json"),
    )
