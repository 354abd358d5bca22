"""Cheap loading of long conversations.

A `DeltaChannel` is rebuilt at each turn from the writes of every checkpoint since its last
snapshot. What led up to a checkpoint never changes, so a history that was loaded once is
remembered, and the next turn reads only the checkpoints that came after it, whoever wrote them.
"""

import pickle
import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, DeltaChannelHistory, PendingWrite

from graphtroupe.common.forking import reset_after_fork

_REMEMBERED_BYTES = 32 * 2**20
_LONGEST_WALK = 40
"""Beyond this many checkpoints, the saver's own bulk query is quicker."""
_MOST_PARTS = 32


class _Remembered(NamedTuple):
    """Pickles never leave this process. They give each caller a copy far faster than decoding does."""

    checkpoint_id: str
    parts: tuple[bytes, ...]
    """A history, then lists of later writes."""

    @property
    def size(self) -> int:
        return 500 + sum(map(len, self.parts))

    def load(self) -> DeltaChannelHistory:
        history: DeltaChannelHistory = pickle.loads(self.parts[0])
        for part in self.parts[1:]:
            history["writes"] += pickle.loads(part)
        return history


class HistoryCache:
    """The histories last used, up to a total size."""

    def __init__(self) -> None:
        self._reset()
        reset_after_fork(self, HistoryCache._reset)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._cache: LRUCache[Hashable, _Remembered] = LRUCache(_REMEMBERED_BYTES, lambda entry: entry.size)

    def load(
        self,
        saver: BaseCheckpointSaver[str],
        config: RunnableConfig,
        channels: Sequence[str],
        scope: Hashable,
    ) -> dict[str, DeltaChannelHistory]:
        """What `saver.get_delta_channel_history` gives. Only callers of one `scope` share histories."""
        step = saver.get_tuple(config)
        if step is None:
            return {channel: {"writes": []} for channel in channels}
        target, target_id = step.config, step.checkpoint["id"]
        line = (scope, target["configurable"]["thread_id"], target["configurable"].get("checkpoint_ns", ""))
        with self._lock:
            known = {channel: self._cache.get((line, channel)) for channel in channels}
        later: dict[str, list[PendingWrite]] = {channel: [] for channel in channels}
        found: dict[str, DeltaChannelHistory] = {}

        def finish(channel: str, history: DeltaChannelHistory, parts: tuple[bytes, ...] = ()) -> None:
            writes = later.pop(channel)
            history["writes"] += writes
            found[channel] = history
            self._remember((line, channel), target_id, history, parts, writes)

        for walked in range(_LONGEST_WALK):
            for channel in list(later):
                if walked:
                    later[channel][:0] = [write for write in step.pending_writes or () if write[1] == channel]
                if walked and channel in step.checkpoint["channel_values"]:
                    finish(channel, {"seed": step.checkpoint["channel_values"][channel], "writes": []})
                elif (earlier := known[channel]) and earlier.checkpoint_id == step.checkpoint["id"]:
                    finish(channel, earlier.load(), earlier.parts)
                elif step.parent_config is None:
                    finish(channel, {"writes": []})
            if not (later and step.parent_config and (step := saver.get_tuple(step.parent_config))):
                break
        if later:
            for channel, history in saver.get_delta_channel_history(config=target, channels=[*later]).items():
                later[channel] = []
                finish(channel, history)
        return found

    def _remember(
        self,
        place: Hashable,
        checkpoint_id: str,
        history: DeltaChannelHistory,
        parts: tuple[bytes, ...],
        writes: list[PendingWrite],
    ) -> None:
        try:
            parts = (
                (*parts, pickle.dumps(writes)) if 0 < len(parts) < _MOST_PARTS else (pickle.dumps(history),)
            )
        except (pickle.PicklingError, TypeError, AttributeError):
            return  # Such a history is read from the database each time.
        with self._lock, suppress(ValueError):  # It is larger than the whole cache.
            self._cache[place] = _Remembered(checkpoint_id, parts)
