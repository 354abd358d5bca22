"""Large values, cut into chunks that are each stored once.

A chunk ends where the content says so, not at a fixed length. So a document gives the same chunks in a
key, in an input and in a request that quotes it, and a list that grows gives only a few new ones.
Chunks are rows of the tables that hold files, and so are shared and deleted as files are.
"""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from graphtroupe.storage.store import DamageError
from graphtroupe.storage.text import key

LARGE = 16 * 1024
"""In bytes. A shorter value stays in its row."""

REFERENCE = re.compile(rb"graphtroupe-value:[0-9a-f]{64}")
"""What a row holds in place of a value."""

_SMALLEST, _LARGEST = 2 * 1024, 64 * 1024
# A chunk ends where the last bits of 12 bytes spell this. Unlike a rolling hash, `find` runs in C.
_BOUNDARY = bytes([0, 0, 1, 0, 1, 1, 0, 0, 1, 1, 1, 0])
_LAST_BIT = bytes(byte & 1 for byte in range(256))
_AT_ONCE = 200  # Rows in one statement.

Execute = Callable[[str, Sequence[Any]], Iterable[Sequence[Any]]]
"""Runs a statement with `?` placeholders, and gives its rows."""


def reference_to(data: bytes) -> bytes:
    return b"graphtroupe-value:" + hashlib.sha256(data).hexdigest().encode()


class Chunks:
    """One thread's values, in one transaction. A value's own row lists the names of its chunks."""

    def __init__(self, execute: Execute, thread: str) -> None:
        self._execute, self._thread, self._key = execute, thread, key(thread)

    def holds(self, reference: bytes) -> bool:
        return bool(self._held([_name(reference)]))

    def put(self, reference: bytes, data: bytes) -> None:
        chunks = [(f"v:{hashlib.sha256(chunk).hexdigest()[:32]}", chunk) for chunk in _split(data)]
        rows = {**dict(chunks), _name(reference): " ".join(name for name, _ in chunks).encode()}
        for names in _batches(rows.keys() - self._held(rows)):
            insert = f"VALUES {', '.join(['(?, ?)'] * len(names))} ON CONFLICT DO NOTHING"
            packed = [part for name in names for part in (name, zlib.compress(rows[name], 1))]
            self._execute(f"INSERT INTO files {insert}", packed)
            self._execute(f"INSERT INTO thread_files {insert}", [p for n in names for p in (self._key, n)])

    def read(self, reference: bytes) -> bytes:
        try:
            names = self._read([_name(reference)])[_name(reference)].decode().split()
            data = b"".join(map(self._read(set(names)).__getitem__, names))
        except (KeyError, ValueError, TypeError, zlib.error) as error:
            raise DamageError(self._thread) from error
        if reference_to(data) != reference:
            raise DamageError(self._thread)
        return data

    def keep_only(self, references: Iterable[bytes]) -> None:
        values = self._read(set(map(_name, references)))
        needed = {*values, *(name for listed in values.values() for name in listed.decode().split())}
        query = "SELECT sha256 FROM thread_files WHERE thread_id = ? AND substr(sha256, 1, 2) = 'v:'"
        for names in _batches({name for (name,) in self._execute(query, (self._key,))} - needed):
            among = f"sha256 IN ({', '.join('?' * len(names))})"
            self._execute(f"DELETE FROM thread_files WHERE thread_id = ? AND {among}", (self._key, *names))
            unheld = "NOT EXISTS (SELECT 1 FROM thread_files WHERE sha256 = files.sha256)"
            self._execute(f"DELETE FROM files WHERE {among} AND {unheld}", names)

    def _held(self, names: Iterable[str]) -> set[str]:
        return {name for (name,) in self._select("sha256 FROM thread_files", names)}

    def _read(self, names: Iterable[str]) -> dict[str, bytes]:
        rows = self._select("sha256, data FROM thread_files JOIN files USING (sha256)", names)
        return {name: zlib.decompress(data) for name, data in rows}

    def _select(self, what: str, names: Iterable[str]) -> Iterator[Sequence[Any]]:
        for some in _batches(names):
            query = f"SELECT {what} WHERE thread_id = ? AND sha256 IN ({', '.join('?' * len(some))})"
            yield from self._execute(query, (self._key, *some))


def _name(reference: bytes) -> str:
    return f"v:{reference[-64:].decode()}"


def _split(data: bytes) -> Iterator[bytes]:
    bits, start = data.translate(_LAST_BIT), 0
    while start < len(data):
        found = bits.find(_BOUNDARY, start + _SMALLEST, start + _LARGEST)
        end = found if found >= 0 else start + _LARGEST
        yield data[start:end]
        start = end


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    listed = sorted(names)
    return (listed[start : start + _AT_ONCE] for start in range(0, len(listed), _AT_ONCE))
