"""A stored conversation with a graph."""

import asyncio
import queue
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command

from graphtroupe.check.wiring import wiring_of
from graphtroupe.conversations import journal, pauses
from graphtroupe.conversations.execution import Execution, Start, result_for
from graphtroupe.conversations.result import Result
from graphtroupe.conversations.starts import new_turn
from graphtroupe.declare.graphs import as_graph
from graphtroupe.errors import UsageError
from graphtroupe.events import Event, TurnEnded, TurnStarted
from graphtroupe.models.choice import choose
from graphtroupe.runtime.run import Run, RunOptions
from graphtroupe.runtime.workers import submit
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.storage.store import Conversation

OnEvent = Callable[[Event], Any]
Prepare = Callable[[Run], Start | Result]

_MAX_THREAD_CHARS = 200


class Session:
    """Runs a graph turn by turn, and stores every step, so that no turn is lost.

    A turn that fails, pauses or is stopped returns a `Result` that says so. What is refused before
    any work raises: `UsageError`, `BusyError` or `StorageError`.

    Args:
        graph: From `build`, or any LangGraph graph with `messages`.
        thread: Names the conversation. By default, a new one.
        model: A spec or a chat model, for agents that have none of their own.
        api_key: For that model, in place of the one in the settings. It is never stored.
        user: Whose `user:` keys to use.
        context: LangGraph's run context, for a hand-written graph that has one.
    """

    def __init__(
        self,
        graph: Any,
        thread: str | None = None,
        *,
        model: Any = None,
        api_key: str | None = None,
        user: str | None = None,
        context: Any = None,
    ) -> None:
        compiled = as_graph(graph)
        if compiled is None or "messages" not in compiled.channels:
            raise UsageError(
                f"A Session takes a graph with `messages`, such as build(...) gives, not {graph!r}."
            )
        if thread is not None and not (
            isinstance(thread, str) and 0 < len(thread.strip()) <= _MAX_THREAD_CHARS
        ):
            raise UsageError(f"A thread id is text of 1 to {_MAX_THREAD_CHARS} characters.")
        self.thread = thread or uuid.uuid4().hex[:12]
        self._model, self._api_key, self._user, self._context = model, api_key, user, context
        self._target: str | None = None  # Set by the front ends, so that `resume` can load the graph.
        self._store = open_store(load_settings())
        own = compiled.checkpointer if isinstance(compiled.checkpointer, BaseCheckpointSaver) else None
        storage = {
            "checkpointer": own or self._store.checkpointer,
            "store": compiled.store or self._store.memory,
        }
        self._graph = compiled.copy(storage)
        self._config: RunnableConfig = {"configurable": {"thread_id": self.thread}}
        self._running: set[Callable[[], None]] = set()

    def send(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Run a turn. An unfinished turn before it is given up; the answers that it gave stay."""
        return _wait(*self._launch(self._sending(message, attachments, inputs), on_event))

    async def asend(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        prepare = self._sending(message, attachments, inputs)
        return await _await(*self._launch(prepare, on_event, asyncio.get_running_loop()))

    def stream(
        self, message: str, *, attachments: Sequence[Any] = (), inputs: Mapping[str, Any] | None = None
    ) -> Iterator[Event]:
        """Like `send`, but yields the events. Leaving the loop early stops the turn."""
        waiting: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        execution, future = self._launch(self._sending(message, attachments, inputs), waiting.put)
        future.add_done_callback(lambda _: waiting.put(None))
        try:
            yield from iter(waiting.get, None)
        finally:
            execution.stop()
            wait([future])
        future.result()

    async def astream(
        self, message: str, *, attachments: Sequence[Any] = (), inputs: Mapping[str, Any] | None = None
    ) -> AsyncIterator[Event]:
        loop = asyncio.get_running_loop()
        waiting: asyncio.Queue[Event | None] = asyncio.Queue()
        prepare = self._sending(message, attachments, inputs)
        execution, future = self._launch(
            prepare, lambda e: loop.call_soon_threadsafe(waiting.put_nowait, e), loop
        )
        ended = asyncio.wrap_future(future)
        ended.add_done_callback(lambda _: waiting.put_nowait(None))
        try:
            while event := await waiting.get():
                yield event
        finally:
            execution.stop()
            await asyncio.wait([ended])
        ended.result()

    def resume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Finish the last turn, repeating only what was in flight. A finished one is just returned.

        Args:
            approve: The answer for every call that waits and is not in `answers`.
            args: Arguments to change in the one call that is approved.
            reason: Tells the model why a call was rejected.
            answers: By call id: True, False, or `{"approve": ..., "args": ..., "reason": ...}`.
        """
        return _wait(*self._launch(self._resuming(approve, args, reason, answers), on_event))

    async def aresume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        prepare = self._resuming(approve, args, reason, answers)
        return await _await(*self._launch(prepare, on_event, asyncio.get_running_loop()))

    def stop(self) -> None:
        """Ask this session's run to stop, from any thread. `resume` finishes the turn later."""
        for stop in list(self._running):
            stop()

    def history(self) -> list[BaseMessage]:
        """The user's messages and the agents' answers, oldest first."""
        return list(self._graph.get_state(self._config).values.get("messages", ()))

    def events(self, turn: int | None = None) -> list[Event]:
        """The stored events of a turn, counted from 1. By default, of the last."""
        row = self._store.find(self.thread)
        return journal.read(self._store, self.thread, turn or row.turns) if row else []

    def result(self) -> Result | None:
        """How the last turn stands. A turn whose process died counts as stopped."""
        events = self.events()
        if not events:
            return None
        snapshot = self._graph.get_state(self._config)
        ended = events[-1] if isinstance(events[-1], TurnEnded) else TurnEnded(status="stopped")
        result = result_for(
            snapshot.values, snapshot.interrupts if ended.status == "paused" else (), ended.status
        )
        return replace(result, thread=self.thread, usage=journal.usage_of(events), error=ended.error)

    def _sending(self, message: str, attachments: Sequence[Any], inputs: Mapping[str, Any] | None) -> Prepare:
        return lambda run: new_turn(self._graph, run, self._open(run), message, attachments, inputs)

    def _resuming(self, *answer: Any) -> Prepare:
        def prepare(run: Run) -> Start | Result:
            row = self._open(run, resuming=True)
            snapshot = self._graph.get_state(self._config)
            values = pauses.resume_values(snapshot.interrupts, *answer)
            if row.status == "done" and (result := self.result()):
                return result
            began = next(event for event in self.events() if isinstance(event, TurnStarted))
            event = TurnStarted(message=began.message, attachments=began.attachments, resumed=True)
            if (snapshot.metadata or {}).get("turn") != row.turns:
                # The process died before LangGraph had stored the message.
                return replace(
                    new_turn(self._graph, run, row, began.message, (), None), conversation=row, event=event
                )
            return Start(row, Command(resume=values) if values else None, event)

        return prepare

    def _open(self, run: Run, *, resuming: bool = False) -> Conversation:
        """The conversation's row, with the run's model and user settled."""
        name, row = self._graph.name, self._store.find(self.thread)
        if row is None and resuming:
            raise UsageError(f'There is no conversation "{self.thread}" to resume. Check the thread id.')
        row = row or Conversation(self.thread, name, None, self._user or "", None, "", "running", 0, 0)
        if row.graph != name:
            raise UsageError(
                f'The thread "{self.thread}" belongs to the graph "{row.graph}". Use another thread.'
            )
        if self._user is not None and row.user != self._user:
            raise UsageError(f'The thread "{self.thread}" belongs to another user. Use another thread.')
        model = self._model if self._model is not None or not resuming else row.model
        wiring = wiring_of(self._graph)
        agents = (
            [site.block for site in wiring.root.walk(tools=True) if hasattr(site.block, "model")]
            if wiring
            else []
        )
        for spec in {
            agent.model or model for agent in agents if isinstance(agent.model or model, str | None)
        }:
            choose(spec, run.settings, self._api_key)
        run.options = run.options.model_copy(update={"model": model, "user": row.user or None})
        return replace(
            row, target=self._target or row.target, model=model if isinstance(model, str) else None
        )

    def _launch(
        self, prepare: Prepare, on_event: OnEvent | None, loop: asyncio.AbstractEventLoop | None = None
    ) -> tuple[Execution, Future[Result]]:
        run = Run(RunOptions(stream=on_event is not None), api_key=self._api_key)
        execution = Execution(self._graph, self._store, self._config, run, self._context, on_event, loop)
        stop = execution.stop
        self._running.add(stop)
        future = submit(execution.execute, self.thread, lambda: prepare(run))
        future.add_done_callback(lambda _: self._running.discard(stop))
        return execution, future


def _wait(execution: Execution, future: Future[Result]) -> Result:
    try:
        while not wait([future], 0.5).done:  # On Windows, an endless wait would not see Ctrl-C.
            pass
    except KeyboardInterrupt:
        execution.stop()
        wait([future])
        raise
    return future.result()


async def _await(execution: Execution, future: Future[Result]) -> Result:
    ended = asyncio.wrap_future(future)
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError:
        execution.stop()
        await asyncio.wait([ended])
        raise
