"""Keeps large values out of checkpoints and writes, which would store them again and again."""

import threading
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import LRUCache
from langgraph.checkpoint.serde.base import SerializerProtocol

from graphtroupe.common.forking import reset_after_fork
from graphtroupe.storage.chunks import LARGE, REFERENCE
from graphtroupe.storage.store import Store

_REMEMBERED_BYTES = 32 * 2**20
_WORTH_A_REFERENCE = 512


class _Last(NamedTuple):
    """A channel's value in the last checkpoint that was written."""

    value: Any
    size: int
    spent: int
    """The bytes that its copies have taken."""
    reference: bytes | None


class LargeValues:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._reset()
        reset_after_fork(self, LargeValues._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        # The largest values gain the most, so none counts for more than fits.
        self._last: LRUCache[Hashable, _Last] = LRUCache(
            _REMEMBERED_BYTES, lambda last: min(last.size, _REMEMBERED_BYTES // 8)
        )
        self._read: LRUCache[Hashable, bytes] = LRUCache(_REMEMBERED_BYTES, len)

    def pack(self, serde: SerializerProtocol, thread: str, value: Any) -> Any:
        """The value, or a reference to it."""
        data = _dumps(serde, value)
        return self._store.put_value(thread, data) if len(data) >= LARGE else value

    def pack_repeated(
        self, serde: SerializerProtocol, thread: str, place: Hashable, value: Any, *, unchanged: bool
    ) -> Any:
        """For a value that is in every checkpoint. A smaller one moves out once its copies are large.

        `unchanged` promises that nothing has altered the object since the checkpoint before.
        """
        with self._lock:
            last = self._last.get((thread, place))
        same = last if last and last.value is value else None
        if same and same.reference and unchanged and self._store.has_value(thread, same.reference):
            return same.reference
        data = _dumps(serde, value)
        if len(data) < _WORTH_A_REFERENCE:
            return value
        spent = len(data) + (same.spent if same else 0)
        reference = self._store.put_value(thread, data) if spent >= LARGE else None
        with self._lock:
            self._last[thread, place] = _Last(value, len(data), spent, reference)
        return reference or value

    def unpack(self, serde: SerializerProtocol, thread: str, value: Any) -> Any:
        if type(value) is not bytes or not REFERENCE.fullmatch(value):
            return value
        with self._lock:
            data = self._read.get((thread, value))
        if data is None:
            data = self._store.read_value(thread, value)
            with self._lock, suppress(ValueError):  # It is larger than the whole cache.
                self._read[thread, value] = data
        kind, _, payload = data.partition(b":")
        return serde.loads_typed((kind.decode(), payload))


def _dumps(serde: SerializerProtocol, value: Any) -> bytes:
    """Empty for a value that is plainly small, as most are."""
    if value is None or (type(value) is str and len(value) < _WORTH_A_REFERENCE // 4):
        return b""
    kind, payload = serde.dumps_typed(value)
    return b"%b:%b" % (kind.encode(), payload)
