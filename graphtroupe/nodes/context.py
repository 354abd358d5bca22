"""What a node is given, and what it gives back."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from graphtroupe.declare.blocks import Agent, Loop, Step
from graphtroupe.declare.context import Context
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.template import TODAY, as_text
from graphtroupe.declare.tools import REQUEST
from graphtroupe.events import AgentStarted
from graphtroupe.files.blocks import files_of
from graphtroupe.files.file import File
from graphtroupe.files.stored import FileStore, Read, Reference, StoredFile, file_from
from graphtroupe.format import DONE, LOG, Entry, ResultEntry
from graphtroupe.langgraph_internals import needs_event_loop
from graphtroupe.nodes import log
from graphtroupe.nodes.files import conversation_files, produced_in
from graphtroupe.nodes.questions import answers_in
from graphtroupe.nodes.writes import Changes, NoWriter, ReadOnlyKeys
from graphtroupe.runtime.frame import Frame
from graphtroupe.tracing.spans import Workflow
from graphtroupe.wiring import Site, Wiring


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The turn as one place in the tree sees it.

    It reaches subgraphs beside their state. In their state, every checkpoint would store the
    whole conversation again.
    """

    wiring: Wiring
    prefix: tuple[str, ...]
    """The path of the step or tool that runs this graph, if any."""
    earlier: Sequence[BaseMessage]
    """The messages of earlier turns."""
    asked: Sequence[BaseMessage]
    """The user's message."""
    past: Sequence[Entry]
    """What agents remember of earlier turns, beside the messages."""
    earlier_files: Sequence[Reference] = ()
    """What earlier turns, or the graph around this one, produced."""
    called_files: list[Reference] | None = None
    """Inside a step: what its `call_tool` and `ask_model` have produced so far."""
    today: str
    active: Mapping[str, str]
    keys: Mapping[str, Any]
    """In stored form: show a value only through `visible` or `as_text`."""
    log: Sequence[Entry]
    items: Mapping[str, int] = field(default_factory=dict)
    parent_call: str | None = None
    arguments: Mapping[str, Any] | None = None
    """Inside a block used as a tool: the call's arguments, which stand in for the conversation."""
    instruction: str | None = None
    """Inside a block used as a tool: the global instruction as its caller had it."""

    @property
    def message(self) -> str:
        if self.arguments is not None:
            return request_text(self.arguments)
        return "\n".join(message.text for message in self.asked)

    @property
    def conversation(self) -> list[BaseMessage]:
        return [*self.earlier, *self.asked, *answers_in(self.log)]

    @property
    def produced(self) -> list[Reference]:
        return [*self.earlier_files, *produced_in(self.log), *(self.called_files or ())]

    def files(self, store: FileStore | None) -> dict[str, File]:
        return conversation_files(self.conversation, self.produced, self.reader(store))

    def reader(self, store: FileStore | None) -> Read:
        """Finds the bytes for a reference, such as one in a key, among this conversation's files only."""

        def read(sha256: str) -> bytes | None:
            if store and (data := store.read(sha256)) is not None:
                return data
            files = [*map(file_from, self.produced), *(f for m in self.conversation for f in files_of(m))]
            return next((f.data for f in files if not isinstance(f, StoredFile) and f.sha256 == sha256), None)

        return read

    @property
    def readable(self) -> dict[str, Any]:
        return {**self.keys, TODAY: self.today}


@dataclass
class Outcome:
    entries: list[Entry] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    route: str = DONE
    send: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """Tasks to start instead of taking a route: the name of a tool or body, and a packet."""


@dataclass(frozen=True, kw_only=True)
class NodeContext:
    site: Site
    frame: Frame
    scope: Scope
    own_log: Sequence[Entry]
    """The part of `scope.log` that this graph or subgraph wrote."""
    state: Mapping[str, Any]
    packet: Mapping[str, Any]
    config: RunnableConfig
    subgraph: Graph | None
    asynchronous: bool
    changes: Changes
    """What the user's code has written in this node. `scope.keys` shows it."""

    def in_span(self, span: str) -> "NodeContext":
        return replace(self, frame=replace(self.frame, span=span))

    def context(self, call_id: str | None = None) -> Context:
        from graphtroupe.models.resolve import resolve

        calls = {c["id"]: c for e in self.scope.log if e["kind"] == "call" for c in e["calls"]}
        results = [
            {
                "name": call["name"],
                "args": copy.deepcopy(call["args"]),
                "text": e["text"],
                "error": e["error"],
            }
            for e in log.only(self.scope.log, ResultEntry)
            if e["agent"] == self.site.name and (call := calls[e["call"]])
        ]
        who = f'An instruction or test of "{self.site.name}"'
        return Context(
            agent=self.site.name,
            keys=ReadOnlyKeys(self.scope.keys, who),
            _writer=NoWriter(who),
            message=self.scope.message,
            user=self.frame.run.options.user,
            thread=self.frame.thread,
            deps=self.frame.deps,
            call_id=call_id,
            _progress=self.frame.progress_of(call_id),
            tool_results=results,
            _conversation=self.scope.conversation,
            _files=lambda: self.scope.files(self.frame.run.files),
            _read=self.scope.reader(self.frame.run.files),
            _vision=lambda: resolve(getattr(self.site.block, "model", None), self.frame).vision,
        )

    def workflows(self) -> Iterator[Workflow]:
        """The workflow blocks that this node is part of, outermost first, without the root."""
        for site in reversed([self.site, *self.site.enclosing()]):
            if site.parent and not isinstance(site.block, Agent | Step):
                yield Workflow(self.scope.prefix + site.path, self._rounds(site), dict(self.scope.items))

    def _rounds(self, site: Site) -> dict[str, int]:
        loops = [outer.name for outer in site.enclosing() if isinstance(outer.block, Loop)]
        return {name: log.current_round(self.scope.log, name) for name in reversed(loops)}

    def announce(self) -> None:
        self.frame.emit(
            AgentStarted,
            parent_call=self.scope.parent_call,
            rounds=self._rounds(self.site),
            items=dict(self.scope.items),
        )

    def run_subgraph(
        self, scope: Scope, given: dict[str, Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        assert self.subgraph is not None
        with within(scope):
            if self.asynchronous or (self.site.graph and needs_event_loop(self.subgraph)):
                running = self.subgraph.ainvoke(given or {}, self.config, **options)
                output = self.frame.wait_for(running, ours=not self.site.graph)
            else:
                output = self.subgraph.invoke(given or {}, self.config, **options)
        return {LOG: [], **(output or {})}  # LangGraph leaves out a channel that nobody wrote.


def request_text(arguments: Mapping[str, Any]) -> str:
    return as_text(arguments[REQUEST] if arguments.keys() == {REQUEST} else dict(arguments))


_scope: ContextVar[Scope | None] = ContextVar("graphtroupe_scope", default=None)


def enclosing_scope() -> Scope | None:
    return _scope.get()


@contextmanager
def within(scope: Scope) -> Iterator[None]:
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)
