"""One run of a turn, from taking the thread's lock to storing how it ended."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from graphtroupe.conversations import journal, pauses
from graphtroupe.conversations.result import Result
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import GraphtroupeError, RunError, StorageError
from graphtroupe.events import Event, Status, TurnEnded, TurnStarted
from graphtroupe.langgraph_internals import needs_event_loop
from graphtroupe.nodes.user_code import describe
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.run import Run
from graphtroupe.storage.store import Conversation, Store

logger = logging.getLogger("graphtroupe")


@dataclass(frozen=True)
class Start:
    """What a run begins with. It is worked out while the lock is held."""

    conversation: Conversation
    given: Any
    """The graph's input."""
    event: TurnStarted


@dataclass(eq=False)
class Execution:
    graph: Graph
    store: Store
    config: RunnableConfig
    run: Run
    context: Any = None
    on_event: Callable[[Event], Any] | None = None
    loop: asyncio.AbstractEventLoop | None = None
    control: RunControl = field(default_factory=RunControl)

    def stop(self) -> None:
        self.run.stopping.set()
        self.control.request_drain("stopped")

    def execute(self, thread: str, prepare: Callable[[], Start | Result]) -> Result:
        """Blocks, so it belongs on a worker thread, in a context of its own."""
        var_child_runnable_config.set(None)  # A session inside a tool is not a subgraph of its caller.
        with self.store.lock(thread):
            start = prepare()
            if isinstance(start, Result):
                return start
            row = replace(start.conversation, status="running", updated=time.time())
            earlier = journal.read(self.store, thread, row.turns) if start.event.resumed else []
            record = journal.Journal(self.store, thread, row.turns, self.on_event, earlier)
            self.run.listener, self.run.spent = record.record, record.usage["model_calls"]
            self.store.save(row, [start.event.to_json()])
            record.tell(start.event)

            result = replace(self._invoke(start.given, row.turns), thread=thread, usage=record.usage)
            ending = TurnEnded(status=result.status, reply=result.reply, error=result.error)
            last: list[Event] = [*result.approvals, ending]
            try:
                unsaved = [*record.close(), *(event.to_json() for event in last)]
                self.store.save(replace(row, status=result.status, updated=time.time()), unsaved)
            except StorageError as error:
                result = replace(result, status="failed", error=str(error), exception=error)
                last = [TurnEnded(status="failed", error=result.error)]
        for event in last:  # After the lock is free, so that a listener may start the next run.
            record.tell(event)
        if result.status == "failed" and self.on_event is None:
            logger.warning("The turn failed: %s", result.error)
        return result

    def _invoke(self, given: Any, turn: int) -> Result:
        frame = Frame(self.run, loop=self.loop)
        config: RunnableConfig = {**self.config, "metadata": {"turn": turn}}  # Stored with each checkpoint.
        options: dict[str, Any] = {"context": self.context, "durability": "sync", "control": self.control}
        try:
            with entered(frame):
                if needs_event_loop(self.graph):
                    output = frame.wait_for(self.graph.ainvoke(given, config, version="v2", **options))
                else:
                    output = self.graph.invoke(given, config, version="v2", **options)
        except Exception as error:
            stopped = isinstance(error, GraphDrained) and not isinstance(error, RunError)
            state = {}
            with contextlib.suppress(GraphtroupeError):  # The store may be what failed.
                state = keys_in(self.graph.get_state(self.config).values)
            if stopped:
                return Result(status="stopped", state=state)
            return Result(status="failed", state=state, error=describe(frame, error), exception=error)
        return result_for(output.value, output.interrupts)


def result_for(values: Any, interrupts: Sequence[Interrupt], status: Status = "done") -> Result:
    values = values if isinstance(values, Mapping) else vars(values)
    if interrupts:
        approvals = [pauses.as_event(interrupt) for interrupt in interrupts]
        return Result(status="paused", state=keys_in(values), approvals=approvals)
    reply = reply_in(values.get("messages", ())) if status == "done" else None
    return Result(status=status, reply=reply, state=keys_in(values))


def keys_in(values: Mapping[str, Any]) -> dict[str, Any]:
    public = {
        name: value for name, value in values.items() if name != "messages" and not name.startswith("_")
    }
    return dict(to_jsonable_python(public, fallback=str))


def reply_in(messages: Sequence[BaseMessage]) -> str | None:
    return str(messages[-1].text) if messages and isinstance(messages[-1], AIMessage) else None
