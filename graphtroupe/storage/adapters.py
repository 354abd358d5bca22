"""LangGraph's blocking checkpointers and stores, fitted to any caller and any text."""

import copy
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.store.base import BaseStore, Item, ListNamespacesOp, MatchCondition, Op, Result

from graphtroupe.common.secrets import masked, redacted
from graphtroupe.format import LOG
from graphtroupe.runtime.threads import off_loop
from graphtroupe.storage.files import ThreadFiles
from graphtroupe.storage.history_cache import HistoryCache
from graphtroupe.storage.integers import marked, unmarked
from graphtroupe.storage.packing import packing, unpacking
from graphtroupe.storage.sql import unreadable
from graphtroupe.storage.store import Store
from graphtroupe.storage.text import escape, key, unescape
from graphtroupe.storage.values import LargeValues

_WITH_INTEGERS = "+integers"  # Ends the type of a value that holds marked integers.
COMPRESSED = "+zlib"  # Follows that, once its turn is compacted.


class Serializer(JsonPlusSerializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            kind, data = super().dumps_typed(obj)
        except TypeError:
            kind, data = super().dumps_typed(marked(obj))
            kind += _WITH_INTEGERS
        return kind, masked(data)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, payload = data
        try:
            if kind.endswith(COMPRESSED):
                kind, payload = kind.removesuffix(COMPRESSED), zlib.decompress(payload)
            value = super().loads_typed((kind.removesuffix(_WITH_INTEGERS), payload))
        except (ValueError, NotImplementedError, zlib.error) as error:
            raise unreadable() from error
        return unmarked(value) if kind.endswith(_WITH_INTEGERS) else value


class Checkpointer(BaseCheckpointSaver[Any]):
    """Serves a blocking saver to async callers too, on any event loop and under any thread id."""

    def __init__(self, saver: BaseCheckpointSaver[Any], store: Store, *, repeats_values: bool) -> None:
        """`repeats_values` says that the saver writes every channel again in each checkpoint."""
        super().__init__(serde=saver.serde)
        self._saver, self._store, self._repeats_values = saver, store, repeats_values
        self._histories, self._values = HistoryCache(), LargeValues(store)
        self._allowed: frozenset[Any] = frozenset()

    def with_allowlist(self, extra_allowlist: Any) -> BaseCheckpointSaver[Any]:
        clone = copy.copy(self)
        clone._saver = self._saver.with_allowlist(extra_allowlist)
        clone.serde = clone._saver.serde
        clone._allowed = self._allowed.union(extra_allowlist)
        return clone

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = self._saver.get_tuple(_keyed(config))
        return found and self._whole(_named(found, config))

    def list(self, config: RunnableConfig | None, **which: Any) -> Iterator[CheckpointTuple]:
        # Read to the end now: the savers hold their connection for as long as they yield.
        listed = [_named(found, config) for found in self._saver.list(config and _keyed(config), **which)]
        return map(self._whole, listed)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        files, namespace = self._files(config), config["configurable"].get("checkpoint_ns")
        values = packing(files).values(checkpoint["channel_values"])
        is_built = LOG in checkpoint["channel_versions"]  # A hand-written node may change a value in place.
        for name, value in values.items():
            if self._repeats_values:
                unchanged = is_built and name not in new_versions
                values[name] = self._values.pack_repeated(
                    self.serde, files.thread, (namespace, name), value, unchanged=unchanged
                )
            elif name in new_versions:
                values[name] = self._values.pack(self.serde, files.thread, value)
        checkpoint = {**checkpoint, "channel_values": values}
        saved = self._saver.put(_keyed(config), checkpoint, metadata, new_versions)
        return _on_thread(saved, config["configurable"]["thread_id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        files = self._files(config)
        without_files = packing(files).channel
        writes = [
            (name, self._values.pack(self.serde, files.thread, without_files(name, value)))
            for name, value in writes
        ]
        self._saver.put_writes(_keyed(config), writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        self._saver.delete_thread(key(str(thread_id)))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        # The allowlist decides whether a stored object comes back as itself or as a dict.
        return self._histories.load(
            self._saver, _keyed(config), channels, self._unpacking(config), scope=self._allowed
        )

    def _files(self, config: RunnableConfig) -> ThreadFiles:
        return ThreadFiles(self._store, str(config["configurable"]["thread_id"]))

    def _whole(self, found: CheckpointTuple) -> CheckpointTuple:
        unpack = self._unpacking(found.config)
        values = {name: unpack(name, value) for name, value in found.checkpoint["channel_values"].items()}
        writes = found.pending_writes and [(*each[:2], unpack(*each[1:])) for each in found.pending_writes]
        return found._replace(
            checkpoint={**found.checkpoint, "channel_values": values}, pending_writes=writes
        )

    def _unpacking(self, config: RunnableConfig) -> Callable[[str, Any], Any]:
        files = self._files(config)
        with_files = unpacking(files).channel
        return lambda name, value: with_files(name, self._values.unpack(self.serde, files.thread, value))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await off_loop(lambda: self.get_tuple(config))

    async def alist(self, config: RunnableConfig | None, **which: Any) -> AsyncIterator[CheckpointTuple]:
        for found in await off_loop(lambda: [*self.list(config, **which)]):
            yield found

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await off_loop(lambda: self.put(config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await off_loop(lambda: self.put_writes(config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await off_loop(lambda: self.delete_thread(thread_id))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await off_loop(lambda: self.get_delta_channel_history(config=config, channels=channels))


def _on_thread(config: RunnableConfig, thread: Any) -> RunnableConfig:
    return {**config, "configurable": {**config["configurable"], "thread_id": thread}}


def _keyed(config: RunnableConfig) -> RunnableConfig:
    return _on_thread(config, key(str(config["configurable"]["thread_id"])))


def _named(found: CheckpointTuple, asked: RunnableConfig | None) -> CheckpointTuple:
    if not asked:
        return found
    thread, parent = asked["configurable"]["thread_id"], found.parent_config
    return found._replace(
        config=_on_thread(found.config, thread), parent_config=parent and _on_thread(parent, thread)
    )


class Memory(BaseStore):
    """Serves a blocking store to async callers too, with any text in its keys and values."""

    def __init__(self, batch: Callable[[list[Op]], list[Result]]) -> None:
        self._batch = batch

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [_unescaped(result) for result in self._batch([_escaped(op) for op in ops])]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await off_loop(lambda: self.batch(ops))


def _escaped(op: Op) -> Op:
    if isinstance(op, ListNamespacesOp):
        conditions = (MatchCondition(kind, escape(path)) for kind, path in op.match_conditions or ())
        return op._replace(match_conditions=tuple(conditions))
    return type(op)(*(marked(escape(redacted(part))) for part in op))


def _unescaped(result: Any) -> Any:
    if isinstance(result, list):
        return [_unescaped(item) for item in result]
    if not isinstance(result, Item):
        return unescape(result)
    item = copy.copy(result)
    item.namespace, item.key, item.value = unescape((item.namespace, item.key, unmarked(item.value)))
    return item
