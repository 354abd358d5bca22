"""A graph as Aegra gets it. Every run and every state update, by whichever route, comes through here."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Command, StateSnapshot

from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import GraphtroupeError
from graphtroupe.files.blocks import with_bytes
from graphtroupe.files.stored import Read
from graphtroupe.resuming.guard import GUARDED
from graphtroupe.runtime.loops import reserve
from graphtroupe.runtime.threads import off_loop, submit_awaitable
from graphtroupe.server import policy
from graphtroupe.server.attempt import Attempt
from graphtroupe.server.records import busy
from graphtroupe.server.user_store import UserStore
from graphtroupe.storage.adapters import Memory
from graphtroupe.storage.postgres import BlobSerializer, with_blobs
from graphtroupe.storage.text import unescape

T = TypeVar("T")

_END = object()


@dataclass(frozen=True)
class Caller:
    store: UserStore
    graph_id: str
    context: Mapping[str, Any]
    """As the client sent it. Aegra hands the graph only the fields of its schema."""
    refusal: Callable[[GraphtroupeError], Exception]
    """Turns an error into an HTTP answer."""


def served(graph: Graph, caller: Caller) -> Graph:
    return _ServedGraph(caller, graph)


async def _on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """The database pool is bound to the server's loop, and the user's coroutines run on another."""
    if loop is asyncio.get_running_loop():
        return await awaitable
    return await asyncio.wrap_future(submit_awaitable(awaitable, loop))


async def _with_files(values: Any, read: Read, *, only_images: bool = False) -> Any:
    if not (isinstance(values, dict) and isinstance(messages := values.get("messages"), list)):
        return values
    whole = await off_loop(lambda: [with_bytes(each, read, only_images=only_images) for each in messages])
    return values | {"messages": whole}


async def _part_with_images(part: Any, read: Read) -> Any:
    """Clients of release 0.1.0 expect whole images in `values`. Other files stay references."""
    match part:
        case (*where, "values", values):
            return (*where, "values", await _with_files(values, read, only_images=True))
        case {"type": "values", "data": values}:
            return part | {"data": await _with_files(values, read, only_images=True)}
    return part


class _Memory(Memory):
    """Aegra's store, for any text and for callers on any loop."""

    def __init__(self, aegras: BaseStore) -> None:
        super().__init__(aegras.batch)
        self.supports_ttl, self.ttl_config = aegras.supports_ttl, aegras.ttl_config


class Saver(AsyncPostgresSaver):
    """Takes any text, and masks API keys. Aegra's one saver also makes all runs wait for one lock.

    Every write must use it: it would lose an unchanged string that Aegra's had stored inline.
    """

    attempt: Attempt | None = None
    """Whose lease each write needs, so that a server that wakes late cannot add to another's run."""

    def __init__(self, aegras: AsyncPostgresSaver) -> None:
        super().__init__(aegras.conn, serde=BlobSerializer())

    async def aget_tuple(self, config: RunnableConfig) -> Any:
        return await _on(self.loop, super().aget_tuple(config))

    async def aget_delta_channel_history(self, **which: Any) -> Any:
        return await _on(self.loop, super().aget_delta_channel_history(**which))

    async def alist(self, config: RunnableConfig | None, **which: Any) -> AsyncIterator[Any]:
        listing = super().alist(config, **which)

        async def whole() -> list[Any]:
            return [found async for found in listing]

        for found in await _on(self.loop, whole()):
            yield found

    async def aput(self, config: RunnableConfig, checkpoint: Checkpoint, *rest: Any) -> RunnableConfig:
        # The id dates from before this check, so a write that still slips through is never the newest.
        if self.attempt:
            await self.attempt.require_lease()
        return await _on(self.loop, super().aput(config, with_blobs(checkpoint), *rest))

    async def aput_writes(self, *arguments: Any, **named: Any) -> None:
        if self.attempt:
            await self.attempt.require_lease()
        await _on(self.loop, super().aput_writes(*arguments, **named))


class _ServedGraph(CompiledStateGraph[Any, Any, Any, Any]):
    def __init__(self, caller: Caller, graph: Graph) -> None:
        # `build` sets methods on its graph, which would hide ours.
        vars(self).update({name: part for name, part in vars(graph).items() if name not in GUARDED})
        self._caller, self._plain = caller, graph

    def copy(self, update: dict[str, Any] | None = None) -> Any:
        if update and "checkpointer" in update:
            update = {**update, "checkpointer": Saver(update["checkpointer"])}
        return _ServedGraph(self._caller, self._plain.copy(update))

    async def astream(self, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
        caller, parts = self._caller, asyncio.Queue[Any]()
        saver = Saver(cast(Saver, self._plain.checkpointer))
        reserve(saver.loop)
        store = self._plain.store
        graph = self._plain.copy({"checkpointer": saver, "store": store and _Memory(store)})
        stored = caller.store.stored(graph, config["configurable"]["thread_id"])
        attempt = Attempt(stored, caller.store.records, caller.graph_id, config, options, parts.put_nowait)
        saver.attempt, read = attempt, self._reader(config)
        given = unescape(input)  # It was escaped for Aegra's queue.
        if isinstance(input, Command):
            given = replace(input, resume=unescape(input.resume))
        # A task of its own, so that a slow or absent Redis holds back the stream and not the turn.
        task = asyncio.create_task(attempt.run(given, caller.context))
        task.add_done_callback(lambda _: parts.put_nowait(_END))
        try:
            while (part := await parts.get()) is not _END:
                yield await _part_with_images(part, read)
        finally:
            task.cancel()
            await asyncio.wait([task])
        task.result()

    async def aget_state(self, config: RunnableConfig, **options: Any) -> StateSnapshot:
        """An SDK's client gets real files, as `history()` does."""
        state = await self._plain.aget_state(config, **options)
        return state._replace(values=await _with_files(state.values, self._reader(config)))

    async def aget_state_history(
        self, config: RunnableConfig, **options: Any
    ) -> AsyncIterator[StateSnapshot]:
        read = self._reader(config)
        async for state in self._plain.aget_state_history(config, **options):
            yield state._replace(values=await _with_files(state.values, read, only_images=True))

    def _reader(self, config: RunnableConfig) -> Read:
        thread = self._caller.store.stored(self._plain, config["configurable"]["thread_id"])
        return functools.cache(thread.files.read)

    async def aupdate_state(
        self, config: RunnableConfig, values: Any, as_node: str | None = None, task_id: str | None = None
    ) -> RunnableConfig:
        graph, store, thread = self._plain, self._caller.store, config["configurable"]["thread_id"]
        config = {"configurable": {**config["configurable"], "checkpoint_ns": ""}}
        now = await graph.aget_state(config)
        before = await graph.aget_state(now.parent_config) if now.parent_config else now
        try:
            if await off_loop(store.is_locked, thread):
                raise busy(thread)
            await off_loop(policy.check_checkpoint, graph.checkpointer, config["configurable"])
            update = await off_loop(policy.clean_update, graph, values, as_node, before, now)
            await off_loop(store.records.bind, thread, self._caller.graph_id)
        except GraphtroupeError as error:
            raise self._caller.refusal(error) from None
        config["metadata"] = {"turn": (now.metadata or {}).get("turn", 0)}
        return await graph.aupdate_state(config, update, as_node)
