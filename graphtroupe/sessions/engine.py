"""One run of a turn, in this process or on a server. The two differ only in their `Host`.

A host takes the thread's lock, calls `begin`, runs the graph inside `running`, and calls `end`.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphDrained
from langgraph.types import Interrupt

from graphtroupe.common.secrets import redacted
from graphtroupe.declare.exact import as_json, visible
from graphtroupe.errors import GraphtroupeError, RunError, StorageError
from graphtroupe.events import Event, ModelFinished, ModelStarted, Notice, TurnStarted
from graphtroupe.files.blocks import files_of
from graphtroupe.files.results import files_in
from graphtroupe.format import APPROVED, is_question
from graphtroupe.models.cost_cap import check_prices
from graphtroupe.nodes.calls import error_text
from graphtroupe.nodes.hooks import describe
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.receipts import Receipts
from graphtroupe.runtime.run import Run
from graphtroupe.sessions import message_ids, pauses, questions
from graphtroupe.sessions.admission import check_turn
from graphtroupe.sessions.given_up import calls_in, writes_in
from graphtroupe.sessions.journal import Journal, Record, Sink, parsed, read_to_show
from graphtroupe.sessions.message_ids import Repeat
from graphtroupe.sessions.plan import Plan, Request, as_answer, make_plan
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.thread import StoredThread, keys_in, reply_in
from graphtroupe.sessions.timeline import open_question
from graphtroupe.tracing.spans import run_span
from graphtroupe.wiring import wiring_of

GIVEN_UP = "The turn before this one was not finished, and has been given up."


class Host(Sink, Protocol):
    """Where a run takes place."""

    def admit(self, request: Request, run: Run) -> Request:
        """Check a request that is no repeat, and settle the run's options. Raises `UsageError`."""

    def keep(self, plan: Plan, request: Request, started: TurnStarted) -> None:
        """Store what a later run needs if this one dies before its first checkpoint."""

    def kept_input(self, turn: int, started: TurnStarted) -> dict[str, Any]:
        """The input of a turn that has no checkpoint."""


@dataclass(frozen=True)
class Takeover:
    """What is left of an earlier attempt at the same run, whose server was cut off."""

    plan: Plan
    records: Sequence[Record]
    checkpointed: bool


class Engine:
    def __init__(
        self, stored: StoredThread, host: Host, run: Run, loop: asyncio.AbstractEventLoop | None
    ) -> None:
        self.stored, self._host, self.run = stored, host, run
        self._frame = Frame(run, loop=loop)
        self.journal: Journal | None = None
        """None until the turn is announced. Until then, a refusal leaves the thread as it was."""

    def begin(self, request: Request, takeover: Takeover | None = None) -> Repeat | None:
        """Announce the run, or refuse it. A message that the thread has had before gives its turn instead."""
        stored = self.stored
        if not takeover and (repeat := message_ids.find(stored, request.message_id, locked=True)):
            return repeat
        if takeover is None:
            request = as_answer(stored, request)
        elif takeover.plan.opening:  # The message was an answer.
            request = Request(message_id=request.message_id)
        in_inputs = files_in(request.input)  # Admission makes references of them.
        request = self._host.admit(request, self.run)
        wiring = wiring_of(stored.graph)
        check_prices(self._frame, wiring.models if wiring else ())
        asks_again = request.checkpoint_id is not None
        if takeover and takeover.checkpointed:  # Its start must not be taken twice.
            request = replace(request, input=None, checkpoint_id=None)
        if request.input is not None:
            request = replace(request, input=stored.with_references(request.input))
        for file in in_inputs:
            stored.files.put(file)
        self.run.files = stored.files
        # The graph may have been edited since the turn began.
        notices = check_turn(stored, request.checkpoint_id) if request.input is None else []
        plan, attempted = (takeover.plan, takeover.records) if takeover else (make_plan(stored, request), ())

        is_new = request.input is not None and not takeover
        earlier = [] if is_new else stored.store.events(stored.thread, plan.turn)
        events = parsed(earlier)
        started = message_ids.with_id(_started(request, events), request.message_id)
        given = request.input
        if plan.input_lost and not (takeover and takeover.checkpointed):
            given = stored.with_references(self._host.kept_input(plan.turn, _first_start(events)))
        if plan.gives_up and given and "messages" in given:
            held, given_up = stored.messages(), read_to_show(stored.store, stored.thread, plan.turn - 1)
            missing = [*_missing_results(held), *questions.missing_from(held, given_up)]
            given = {**given, "messages": [*missing, *given["messages"]]}
        self._input = plan.command(attempted) if plan.answers else given
        self._turn, self._checkpoint_id = plan.turn, request.checkpoint_id
        self._approved_before = {call for record in earlier for call in record.get(APPROVED, ())}

        if not takeover:
            self._host.keep(plan, request, started)
        if attempted:
            text = "The turn was cut off, and goes on from its last finished step."
            opening: list[Event] = [*cut_off(parsed(attempted)), Notice(text=text)]
        else:
            message_ids.index(stored, plan.turn, [started])
            opening = [started, Notice(text=GIVEN_UP)] if plan.gives_up and not plan.input_lost else [started]
            opening += parsed(plan.opening)
        self._events = [*events, *opening]
        self.run.receipts = Receipts(earlier, reusable=attempted if asks_again else earlier)
        self.run.receipts.given_up = writes_in(stored, plan.turn - 1) if plan.gives_up else {}
        self.run.receipts.given_up_calls = calls_in(stored, plan.turn - 1) if plan.gives_up else {}
        journal = Journal(self._host, plan.turn, events, self.run.receipts)
        journal.start([*opening, *notices], {} if attempted else {APPROVED: plan.approved})
        self.journal = journal
        self.run.listener, self.run.spent = journal.record, journal.timeline.spending.model_calls
        self.run.cost, self._resumed = journal.timeline.spending.cost, started.resumed
        return None

    @contextmanager
    def running(self, config: RunnableConfig) -> Iterator[dict[str, Any]]:
        """Gives the arguments for the graph's `invoke` or `astream`, which must be called inside."""
        address = {**config["configurable"], "checkpoint_id": self._checkpoint_id}
        if self._checkpoint_id is None:
            del address["checkpoint_id"]
        metadata = {**config.get("metadata", {}), "turn": self._turn}  # It is kept in checkpoints.
        config = {**config, "configurable": address, "metadata": metadata}
        traced = run_span(
            self.stored.graph.get_name(), self.run.settings, self.stored.thread, resumed=self._resumed
        )
        with entered(self._frame), traced:
            yield {"input": self._input, "config": config, "durability": "sync"}

    def outcome(self, output: Any = None) -> Result:
        """How the graph stands after it has returned. The output of `invoke` spares a read of its state."""
        graph = self.stored.graph
        if output is not None and not (graph.interrupt_before_nodes or graph.interrupt_after_nodes):
            return self._result(output.value, output.interrupts, has_more=False)
        snapshot = self.stored.snapshot()
        return self._result(snapshot.values, snapshot.interrupts, has_more=bool(snapshot.next))

    def _result(self, values: Any, interrupts: Sequence[Interrupt], *, has_more: bool) -> Result:
        values = values if isinstance(values, Mapping) else vars(values)
        if interrupts:
            # LangGraph lists them as their tasks ended. Call ids count up in the order that the model asked.
            calls = (pauses.as_event(each) for each in interrupts if not is_question(each.value))
            approvals = sorted(calls, key=lambda e: (e.path, len(e.call), e.call))
            asked = questions.next_question(self.stored.graph, interrupts, self._events)
            return Result(status="paused", state=keys_in(values), approvals=approvals, asked=asked)
        if has_more:  # At one of LangGraph's breakpoints.
            return Result(status="stopped", state=keys_in(values))
        return Result(status="done", reply=reply_in(values), state=keys_in(values))

    def failure(self, error: Exception | SystemExit) -> Result:
        """The result of a run that raised. A step's `sys.exit` must not pass for a finished turn."""
        state = {}
        if self.journal:
            with suppress(GraphtroupeError):  # The store may be what failed.
                state = keys_in(self.stored.snapshot().values)
        if isinstance(error, GraphDrained) and not isinstance(error, RunError):
            return Result(status="stopped", state=state)
        return Result(status="failed", state=state, error=describe(self._frame, error), exception=error)

    def end(self, result: Result) -> Result:
        """Store how the run ended. The host then passes on the result's `last_events`."""
        assert self.journal is not None
        result = replace(
            self.journal.totals(result, self.stored.files.read),
            reply=redacted(result.reply),
            state=redacted(result.state),
            thread=self.stored.thread,
            approvals=[pauses.to_show(waiting, self._approved_before) for waiting in result.approvals],
        )
        if result.status in ("stopped", "failed"):
            result = replace(result, asked=open_question(self._events))
        try:
            self.journal.end(result)
        except StorageError as error:
            return replace(
                result, status="failed", error=str(error), exception=error, approvals=[], asked=None
            )
        return result


def cut_off(attempted: Iterable[Event]) -> list[ModelFinished]:
    """Ends the model calls that a crash left open, which voids their text. The rerun may use other ids."""
    latest = {event.call: event for event in attempted if isinstance(event, ModelStarted | ModelFinished)}
    error = "Its server was cut off."
    return [
        ModelFinished(path=event.path, span=event.span, call=call, error=error, answered=False, stopped=True)
        for call, event in latest.items()
        if isinstance(event, ModelStarted)
    ]


def _started(request: Request, earlier: Sequence[Event]) -> TurnStarted:
    if (given := request.input) is None:
        first = _first_start(earlier)
        return TurnStarted(message=first.message, attachments=first.attachments, resumed=True)
    asked = [message for message in given.get("messages", ()) if message.type == "human"]
    names = [file.name for message in asked for file in files_of(message)]
    inputs = {
        name: [file.name for file in files_in(value)] or as_json(visible(value), str)
        for name, value in {**given, **request.validated}.items()
        if name != "messages"
    }
    text = "\n\n".join(message.text for message in asked)
    return TurnStarted(message=text, attachments=names, inputs=inputs)


def _first_start(events: Sequence[Event]) -> TurnStarted:
    return next(event for event in events if isinstance(event, TurnStarted))


def _missing_results(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A hand-written graph may have stopped between a call and its result, which providers refuse."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            text = error_text("The turn was given up before this call had a result.")
            return [
                ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
                for call in getattr(message, "tool_calls", ())
                if call["id"] not in answered
            ]
        answered.add(message.tool_call_id)
    return []
