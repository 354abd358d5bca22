"""One run of a turn, from taking the thread's lock to storing how it ended."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Interrupt

from graphtroupe.errors import GraphtroupeError, RunError, StorageError
from graphtroupe.events import Event, Status, TurnEnded
from graphtroupe.langgraph_internals import needs_event_loop
from graphtroupe.nodes.approval import Asked
from graphtroupe.nodes.tool_call import Finished
from graphtroupe.nodes.user_code import describe
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.outside import Outside, facing, outside
from graphtroupe.runtime.run import Run
from graphtroupe.sessions import journal, pauses, repeats
from graphtroupe.sessions.receipts import Receipts, finished_tools
from graphtroupe.sessions.repeats import MessageId, Repeat
from graphtroupe.sessions.result import Result, keys_in, reply_in
from graphtroupe.sessions.starts import Start
from graphtroupe.sessions.stored import Stored
from graphtroupe.storage.secrets import hiding, redacted

logger = logging.getLogger("graphtroupe")


Prepare = Callable[[Run], Start | Result]
"""Called while the lock is held. A `Result` means that there is nothing to run."""


@dataclass(eq=False)
class Execution:
    stored: Stored
    run: Run
    context: Any = None
    on_event: Callable[[Event], Any] | None = None
    loop: asyncio.AbstractEventLoop | None = None
    control: RunControl = field(default_factory=RunControl)
    over: bool = False

    def stop(self) -> None:
        self.run.stopping.set()
        self.control.request_drain("stopped")

    def execute(self, prepare: Prepare, message_id: Callable[[], MessageId | None]) -> Result:
        """Blocks, so it belongs on a worker thread, in a context of its own."""
        var_child_runnable_config.set(None)  # A session inside a tool is not a subgraph of its caller.
        with hiding([*self.run.settings.secrets(), self.run.api_key or ""]):
            try:
                # First without the lock, so that a repeat neither waits for another turn nor holds one up.
                if not (repeat := repeats.find(self.stored, message_id())):
                    with self.stored.store.lock(self.stored.thread):
                        if not (repeat := repeats.find(self.stored, message_id(), locked=True)):
                            start = prepare(self.run)
                            if isinstance(start, Result):
                                return start
                            record, result = self._run(start)
            finally:
                self.over = True
            if repeat:
                return self._retell(repeat)
            for event in _last_events(result):  # After the lock is free, so that a listener may start a run.
                record.tell(event)
        if result.status == "failed" and self.on_event is None:
            logger.warning("The turn failed: %s", result.error)
        return result

    def _retell(self, repeat: Repeat) -> Result:
        store, thread = self.stored.store, self.stored.thread
        record = journal.Journal(
            store, thread, repeat.turn, self.on_event, (), dict, beside_checkpoints=False
        )
        for event in repeat.events:
            record.tell(event)
        return repeat.result

    def _run(self, start: Start) -> tuple[journal.Journal, Result]:
        store, thread = self.stored.store, self.stored.thread
        row = replace(start.conversation, status="running", updated=time.time())
        earlier = store.events(thread, row.turns) if start.resumed else []
        receipts = Receipts(earlier)
        self.run.shared(Finished, lambda: finished_tools(earlier))
        self.run.shared(Asked, lambda: pauses.asked_in(earlier))
        record = journal.Journal(
            store,
            thread,
            row.turns,
            self.on_event,
            journal.parsed(earlier),
            receipts.latest,
            beside_checkpoints=self.stored.saver is store.checkpointer,
        )
        self.run.listener, self.run.spent = record.record, record.usage["model_calls"]
        store.save(
            row, [start.events[0].to_json() | {pauses.APPROVED: start.approved}, *_as_json(start.events[1:])]
        )
        for event in start.events:
            record.tell(event)

        # A recording or a replay must see every call.
        with facing(receipts if type(outside()) in (Outside, Receipts) else outside()):
            result = self._invoke(start.given, row.turns)
        approved = {call for stored in earlier for call in stored.get(pauses.APPROVED, ())}
        result = replace(
            result,
            reply=redacted(result.reply),
            state=redacted(result.state),
            thread=thread,
            usage=record.usage,
            approvals=[pauses.to_show(waiting, approved) for waiting in result.approvals],
        )
        try:
            unsaved = [*record.close(), *_as_json(_last_events(result))]
            store.save(replace(row, status=result.status, updated=time.time()), unsaved)
        except StorageError as error:
            result = replace(result, status="failed", error=str(error), exception=error, approvals=[])
        return record, result

    def _invoke(self, given: Any, turn: int) -> Result:
        graph, frame = self.stored.graph, Frame(self.run, loop=self.loop)
        config: RunnableConfig = {**self.stored.config(), "metadata": {"turn": turn}}  # Kept in checkpoints.
        options: dict[str, Any] = {"context": self.context, "durability": "sync", "control": self.control}
        try:
            with entered(frame):
                if needs_event_loop(graph):
                    output = frame.wait_for(graph.ainvoke(given, config, version="v2", **options))
                else:
                    output = graph.invoke(given, config, version="v2", **options)
        except (Exception, SystemExit) as error:  # A step's `sys.exit` must not pass for a finished turn.
            state = {}
            with contextlib.suppress(GraphtroupeError):  # The store may be what failed.
                state = keys_in(self.stored.snapshot().values)
            if isinstance(error, GraphDrained) and not isinstance(error, RunError):
                return Result(status="stopped", state=state)
            return Result(status="failed", state=state, error=describe(frame, error), exception=error)
        return result_for(output.value, output.interrupts)


def result_for(values: Any, interrupts: Sequence[Interrupt], status: Status = "done") -> Result:
    values = values if isinstance(values, Mapping) else vars(values)
    if interrupts:
        # LangGraph lists them as their tasks ended. Call ids count up in the order that the model asked.
        approvals = sorted(map(pauses.as_event, interrupts), key=lambda e: (e.path, len(e.call), e.call))
        return Result(status="paused", state=keys_in(values), approvals=approvals)
    return Result(status=status, reply=reply_in(values) if status == "done" else None, state=keys_in(values))


def _last_events(result: Result) -> list[Event]:
    return [*result.approvals, TurnEnded(status=result.status, reply=result.reply, error=result.error)]


def _as_json(events: Sequence[Event]) -> list[dict[str, Any]]:
    return [event.to_json() for event in events]
