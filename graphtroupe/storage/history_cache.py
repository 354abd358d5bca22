"""Cheap loading of long conversations.

A `DeltaChannel` is rebuilt at each turn from the writes of every checkpoint since its last
snapshot. What led up to a checkpoint never changes, so a history that was loaded once is
remembered, and the next turn reads only the checkpoints that came after it, whoever wrote them.
"""

import pickle
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, DeltaChannelHistory, PendingWrite

from graphtroupe.common.forking import reset_after_fork

READ_ONLY = "__graphtroupe_read_only"
"""In a run's config: the root's channels, by name, whose values it never changes in place.

Such runs share one set of objects. Any other caller gets a copy, whose cost grows with the history.
"""

_REMEMBERED_BYTES = 32 * 2**20
_LONGEST_WALK = 40
"""Beyond this many checkpoints, the saver's own bulk query is quicker."""
_MOST_PARTS = 32


class _Remembered(NamedTuple):
    """Pickles never leave this process. They give each caller a copy far faster than decoding does."""

    checkpoint_id: str
    parts: tuple[bytes, ...]
    """A history, then lists of later writes."""
    shared: DeltaChannelHistory | None
    """The same history, for runs that only read it."""

    @property
    def size(self) -> int:
        return 500 + sum(map(len, self.parts)) * (2 if self.shared else 1)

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
        unpack: Callable[[str, Any], Any],
        scope: Hashable,
    ) -> dict[str, DeltaChannelHistory]:
        """What `saver.get_delta_channel_history` gives, unpacked. Only callers of one `scope` share any."""
        step = saver.get_tuple(config)
        if step is None:
            return {channel: {"writes": []} for channel in channels}
        target, target_id = step.config, step.checkpoint["id"]
        namespace = target["configurable"].get("checkpoint_ns", "")
        line = (scope, target["configurable"]["thread_id"], namespace)
        read_only = {} if namespace else config["configurable"].get(READ_ONLY, {})
        with self._lock:
            known = {channel: self._cache.get((line, channel)) for channel in channels}
        later: dict[str, list[PendingWrite]] = {channel: [] for channel in channels}
        found: dict[str, DeltaChannelHistory] = {}

        def finish(channel: str, start: DeltaChannelHistory, earlier: _Remembered | None = None) -> None:
            writes = [*start["writes"], *later.pop(channel)]
            new: DeltaChannelHistory = {"writes": [(*each[:2], unpack(*each[1:])) for each in writes]}
            if "seed" in start:
                new["seed"] = unpack(channel, start["seed"])
            found[channel] = self._remember((line, channel), target_id, earlier, new, read_only.get(channel))

        for walked in range(_LONGEST_WALK):
            for channel in list(later):
                if walked:
                    later[channel][:0] = [write for write in step.pending_writes or () if write[1] == channel]
                if walked and channel in step.checkpoint["channel_values"]:
                    finish(channel, {"seed": step.checkpoint["channel_values"][channel], "writes": []})
                elif (earlier := known[channel]) and earlier.checkpoint_id == step.checkpoint["id"]:
                    finish(channel, {"writes": []}, earlier)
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
        earlier: _Remembered | None,
        new: DeltaChannelHistory,
        read_only: Any,
    ) -> DeltaChannelHistory:
        """The whole history, of which `new` is the part after `earlier`."""
        parts, shared = (earlier.parts, earlier.shared) if earlier else ((), None)
        history = new
        if earlier:
            before = shared if shared and read_only else earlier.load()
            history = {**before, "writes": [*before["writes"], *new["writes"]]}
        try:
            if not earlier or (len(parts) >= _MOST_PARTS and not read_only):
                parts = (pickle.dumps(history),)
            elif new["writes"]:
                parts = (*parts, pickle.dumps(new["writes"]))
        except (pickle.PicklingError, TypeError, AttributeError):
            return history  # Such a history is read from the database each time.
        if read_only:
            shared = history = _folded(history, read_only)
        elif shared and new["writes"]:
            shared = {**shared, "writes": [*shared["writes"], *pickle.loads(pickle.dumps(new["writes"]))]}
        with self._lock, suppress(ValueError):  # It is larger than the whole cache.
            self._cache[place] = _Remembered(checkpoint_id, parts, shared)
        return history


def _folded(history: DeltaChannelHistory, channel: Any) -> DeltaChannelHistory:
    """The same history with few writes, since LangGraph replays each of them at every turn."""
    if len(history["writes"]) <= _MOST_PARTS:
        return history
    channel = channel.from_checkpoint(history.get("seed"))
    channel.replay_writes(history["writes"])
    return {"seed": channel.get(), "writes": []}
