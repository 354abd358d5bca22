"""Turns a function of a `NodeContext` into a LangGraph node that runs under `invoke` and `ainvoke`."""

import asyncio
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphBubbleUp

from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import RunError
from graphtroupe.files.stored import reading
from graphtroupe.format import ACTIVE, BRANCHES, EXACT, FILES, LOG, PAST, TURN, RouteEntry, SpentEntry
from graphtroupe.langgraph_internals import read_channels, runtime_of, untraced
from graphtroupe.nodes import log
from graphtroupe.nodes.context import NodeContext, Outcome, Scope, enclosing_scope
from graphtroupe.nodes.keys import key_updates, stored_keys
from graphtroupe.nodes.publish import publish
from graphtroupe.nodes.writes import Changes, overlay
from graphtroupe.runtime.frame import current_frame, entered, frame_for
from graphtroupe.runtime.threads import Signal, submit
from graphtroupe.tracing.spans import workflow_spans
from graphtroupe.wiring import Site, Wiring

State = Mapping[str, Any]


@dataclass(frozen=True)
class Level:
    """One `StateGraph`: the root, or the subgraph of a branch, an item or a tool call."""

    wiring: Wiring
    is_root: bool
    keys: tuple[str, ...]
    """The keys that are its channels."""

    @property
    def channels(self) -> list[str]:
        return [*self.keys, LOG, *(("messages", TURN, ACTIVE, EXACT, PAST, FILES) if self.is_root else ())]


@dataclass(frozen=True, kw_only=True)
class Node:
    level: Level
    site: Site
    work: Callable[[NodeContext], Outcome]
    started_by: Literal["edge", "fan-out", "send"] = "edge"
    """The last two run beside other tasks."""
    routed: bool = False
    """Whether conditional edges leave it."""
    final_routes: frozenset[str] = frozenset()
    """The routes that end the turn."""

    def runnable(self, name: str, subgraph: Graph | None = None) -> Runnable[Any, Any]:
        # LangGraph finds a subgraph, to draw it, among the variables of the node's function.
        def run(state: State, config: RunnableConfig) -> dict[str, Any]:
            return self._run(state, config, subgraph)

        async def arun(state: State, config: RunnableConfig) -> dict[str, Any]:
            cancelled = Signal()
            try:
                job = submit(self._run, state, config, subgraph, asyncio.get_running_loop(), cancelled)
                return await asyncio.wrap_future(job)
            finally:
                cancelled.set()

        return untraced(name, run, arun)

    def _run(
        self,
        given: State,
        config: RunnableConfig,
        subgraph: Graph | None,
        loop: asyncio.AbstractEventLoop | None = None,
        cancelled: Signal | None = None,
    ) -> dict[str, Any]:
        sent = self.started_by == "send"
        state = read_channels(config, self.level.channels) if sent else given
        scope = self._scope(state)
        turn = state[TURN]["id"] if self.level.is_root else ""
        frame = frame_for(
            runtime_of(config),
            scope.prefix + self.site.path,
            turn=turn,
            loop=loop,
            cancelled=cancelled,
            deps=scope.wiring.deps,
        )
        if sent:
            index = given["index"] if "index" in given else int(given["call"].rpartition(".")[2])
            frame = replace(frame, place=(*frame.place, index))
        frame.check_stop()
        if frame.run.counted is not None:
            for entry in log.only(scope.log, SpentEntry):
                frame.run.recount(entry["task"], entry["calls"], entry.get("cost"))
        changes = Changes(self.site, dict(scope.keys), scope.wiring.initial)
        context = NodeContext(
            site=self.site,
            frame=frame,
            scope=replace(scope, keys=changes.keys),
            changes=changes,
            own_log=state.get(LOG, ()),
            state=state,
            packet=given if sent else {},
            config=config,
            subgraph=subgraph,
            asynchronous=loop is not None,
        )
        try:
            with entered(frame), workflow_spans(context.workflows), reading(scope.reader(frame.run.files)):
                outcome = self.work(context)
        except RunError as error:
            if self.started_by == "edge" or isinstance(error, GraphBubbleUp):
                raise
            raise sparing_siblings(error, str(error)) from error.__cause__
        # An answer's key comes last, and a tool call's event has told of its own.
        by_hooks = {name: value for name, value in changes.writes.keys.items() if name not in outcome.keys}
        changes.announce(by_hooks)
        outcome.keys |= by_hooks
        return self._update(context, outcome)

    def _scope(self, state: State) -> Scope:
        keys = stored_keys(state, self.level.keys)
        entries = state.get(LOG, ())
        if not self.level.is_root:
            outer = enclosing_scope()
            assert outer is not None, "A subgraph runs only inside its graph."
            keys = overlay(dict(outer.keys), keys, outer.wiring.initial)
            return replace(outer, keys=keys, log=[*outer.log, *entries])
        turn, messages, around = state[TURN], state["messages"], current_frame()
        outer = enclosing_scope() if around and around.path else None
        return Scope(
            wiring=self.level.wiring,
            prefix=around.path if around else (),
            earlier=messages[: turn["start"]],
            asked=messages[turn["start"] : turn["end"]],
            past=state.get(PAST, ()),
            earlier_files=[*(outer.produced if outer else ()), *state.get(FILES, ())],
            today=turn["today"],
            active=state.get(ACTIVE) or {},
            keys={**self.level.wiring.defaults, **keys},
            log=entries,
        )

    def _update(self, context: NodeContext, outcome: Outcome) -> dict[str, Any]:
        update = key_updates(context.state, outcome.keys) if self.level.is_root else dict(outcome.keys)
        entries = outcome.entries
        if self.started_by == "fan-out":  # The join writes the entries, in declared order.
            # Tool calls need no order among branches, and on that way would be stored twice more.
            asks = any(entry["kind"] == "question" for entry in entries)
            later = [entry for entry in entries if asks or entry["kind"] != "used"]
            update[BRANCHES] = {"name": self.site.name, "entries": later}
            entries = [] if asks else [entry for entry in entries if entry["kind"] == "used"]
        elif self.routed:
            route = RouteEntry(kind="route", block=self.site.name)
            if outcome.send:
                route["send"] = [list(task) for task in outcome.send]
            else:
                route["to"] = outcome.route
            entries = [*entries, route]
        if entries:
            update[LOG] = entries
        if self.level.is_root:
            ends_turn = not outcome.send and outcome.route in self.final_routes
            update.update(publish(context, entries, outcome.keys, ends_turn=ends_turn))
        return update


def sparing_siblings(error: RunError, message: str) -> RunError:
    """The same error, of a kind for which LangGraph lets the other tasks finish and keeps their work."""
    kind: type = type(error)
    spared = _bubbling(kind)(message)
    vars(spared).update(vars(error))
    return spared


@functools.cache
def _bubbling(kind: type[RunError]) -> type[RunError]:
    if issubclass(kind, GraphBubbleUp):
        return kind

    def as_plain(error: RunError) -> tuple[Any, ...]:  # Pickle cannot find a class that is made here.
        return kind, error.args, vars(error)

    return type(kind.__name__, (kind, GraphBubbleUp), {"__module__": kind.__module__, "__reduce__": as_plain})
