"""Folds a turn's events into its story: who worked, on which calls, and how it ended.

Results, exports, evals, the command line and the console all read a turn from here. The module
imports only the events, so a stored turn can be shown without loading LangGraph.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from typing_extensions import TypedDict

from graphtroupe import events as ev
from graphtroupe.common.money import dollars, total

State = Literal["running", "waiting", "done", "failed", "stopped"]
Path = tuple[str, ...]


class Usage(TypedDict):
    """How many model calls were answered, and the tokens that they used."""

    model_calls: int
    input_tokens: int
    output_tokens: int


def no_usage() -> Usage:
    return {"model_calls": 0, "input_tokens": 0, "output_tokens": 0}


def open_question(turn: Iterable[ev.Event]) -> ev.QuestionAsked | None:
    """The question that the next message answers. A run that fails or is stopped leaves it open."""
    asked, in_this_run = None, False
    for event in turn:
        match event:
            case ev.QuestionAsked():
                asked, in_this_run = event, True
            case ev.QuestionAnswered() if asked and asked.call == event.call:
                asked = None
            case ev.TurnStarted():
                in_this_run = False
            case ev.TurnEnded(status="done" | "paused") if not in_this_run:
                asked = None
    return asked


@dataclass
class Spending:
    """The sums over some answered model calls."""

    model_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = 0.0

    def add(self, call: ev.ModelFinished) -> "Spending":
        self.model_calls += 1
        self.input_tokens += call.input_tokens
        self.cached_tokens += call.cached_tokens
        self.output_tokens += call.output_tokens
        self.reasoning_tokens += call.reasoning_tokens
        self.cost = total([self.cost, call.cost])
        return self

    @property
    def tokens_text(self) -> str:
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        reasoning = f" ({self.reasoning_tokens:,} reasoning)" if self.reasoning_tokens else ""
        noun = "token" if self.input_tokens == 1 else "tokens"
        return f"{self.input_tokens:,} {noun} in{cached}, {self.output_tokens:,} out{reasoning}"

    @property
    def cost_text(self) -> str:
        return "cost unknown" if self.cost is None else dollars(self.cost)


@dataclass(eq=False, kw_only=True)
class Interval:
    start: float
    end: float | None = None
    state: State = "running"
    error: str | None = None

    def finish(self, time: float, error: str | None = None) -> None:
        self.end, self.error, self.state = time, error, "failed" if error else "done"


@dataclass(eq=False)
class ModelCall(Interval):
    """One attempt. `finished` has its tokens, thoughts, sources and the provider's own tools."""

    started: ev.ModelStarted
    activation: "Activation"
    index: int
    """Its place in `Timeline.model_calls`. Unlike its id, no other attempt has it."""
    attempt: int = 1
    """Its place among the attempts with its id, for `Session.request`."""
    finished: ev.ModelFinished | None = None
    streamed: list[str] = field(default_factory=list)
    redone: bool = False
    """A later attempt has the same id."""
    rejected: str | None = None
    """Why its agent did not take the reply, which broke the output schema."""

    @property
    def text(self) -> str:
        """The reply, or as much of it as had streamed."""
        return (self.finished and self.finished.text) or "".join(self.streamed)

    @property
    def answered(self) -> bool:
        """Whether it counts in `Timeline.usage`."""
        return self.finished is not None and self.finished.answered

    @property
    def spending(self) -> Spending:
        return Spending().add(self.finished) if self.finished and self.answered else Spending()


@dataclass(eq=False)
class ToolCall(Interval):
    """One attempt. A wait for approval is part of it."""

    started: ev.ToolStarted
    activation: "Activation"
    finished: ev.ToolFinished | None = None
    redone: bool = False


@dataclass(eq=False)
class Activation(Interval):
    """One piece of work by an agent or a step. Each round of a loop, and each item, has its own."""

    started: ev.AgentStarted
    finished: ev.AgentFinished | None = None
    calls: list[ModelCall | ToolCall] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    keys: dict[str, Any] = field(default_factory=dict)
    """What it wrote, with its tools and hooks."""
    transfer: ev.Transferred | None = None
    choice: ev.CaseChosen | None = None
    closes: dict[str, ev.RoundEnded] = field(default_factory=dict)
    """The rounds that ended with it, by loop."""
    skipped: bool = False
    """It failed in an optional branch, and the turn went on."""

    @property
    def name(self) -> str:
        return self.started.agent

    @property
    def path(self) -> Path:
        return self.started.path

    @property
    def answer(self) -> str | None:
        return self.finished.answer if self.finished else None

    @property
    def last_model_call(self) -> ModelCall | None:
        return next((call for call in reversed(self.calls) if isinstance(call, ModelCall)), None)

    @property
    def draft(self) -> str:
        """What its model said last, unless that was thrown away."""
        call = self.last_model_call
        return call.text if call and not call.error else ""


@dataclass
class Question:
    asked: ev.QuestionAsked
    answer: ev.QuestionAnswered | None = None


@dataclass
class ItemList:
    listed: ev.ItemsListed
    done: set[int] = field(default_factory=set)


class Timeline:
    """A turn so far. `add` takes its events one at a time, and never goes over the earlier ones."""

    def __init__(self, events: Iterable[ev.Event] = (), number: int = 0) -> None:
        self.number = number
        """The turn's number in its conversation, from 1, if the reader gave it."""
        self.message = ""
        self.attachments: list[str] = []
        self.inputs: dict[str, Any] = {}
        self.status: ev.Status | Literal["running"] = "running"
        self.reply: str | None = None
        self.error: str | None = None
        self.approvals: list[ev.ApprovalNeeded] = []
        self.questions: dict[str, Question] = {}
        """Each try at a question to the user, by call, in order."""
        self.notices: list[str] = []
        """Those that belong to no activation."""
        self.progress: ev.Progress | None = None
        """Of a preparation that is under way."""
        self.progress_lines: dict[str, ev.Progress] = {}
        """The last `context.progress` of each tool call, step or hook that is still at work."""
        self.spending = Spending()
        """The sum over the `model_calls` that were answered."""
        self.spending_by_agent: defaultdict[str, Spending] = defaultdict(Spending)
        """Each agent's own calls, without those of the blocks that it used as tools."""
        self.runs: list[tuple[float, float]] = []
        """When each run began and ended. A resumed turn has several."""
        self.activations: dict[str, Activation] = {}
        """By span, in the order in which they began."""
        self.model_calls: list[ModelCall] = []
        """Every attempt, also those that failed, never ended or were redone."""
        self.tool_calls: list[ToolCall] = []
        self.item_lists: dict[str, ItemList] = {}
        self.last_model_attempt: dict[str, ModelCall] = {}
        """By call id."""
        self.last_tool_attempt: dict[str, ToolCall] = {}
        self.event_count = 0

        self._turning_points: list[ev.Event] = []
        self._distinct: dict[tuple[object, ...], ev.Event] = {}
        self._open_calls: set[ModelCall | ToolCall] = set()
        self._unfinished: set[Activation] = set()
        self._ends_with_tools: set[Activation] = set()  # No `AgentFinished` follows a `call_tool`.
        self._last_at: dict[Path, Activation] = {}
        self._finished_in_round: defaultdict[tuple[Path, int], list[Activation]] = defaultdict(list)
        self._parent_calls: set[str | None] = set()
        for event in events:
            self.add(event)

    @property
    def usage(self) -> Usage:
        spent = self.spending
        return Usage(
            model_calls=spent.model_calls, input_tokens=spent.input_tokens, output_tokens=spent.output_tokens
        )

    @property
    def question(self) -> ev.QuestionAsked | None:
        """The one that the next message answers, if this is the conversation's last turn."""
        return open_question(self._turning_points)

    def costs(self) -> dict[str, Any]:
        """The spending of the turn, of each agent and of each answered call, as JSON-shaped data."""
        calls = [
            {"call": call.started.call, "agent": call.started.agent, "model": call.started.model}
            | {name: value for name, value in vars(call.spending).items() if name != "model_calls"}
            for call in self.model_calls
            if call.answered
        ]
        agents = {name: dict(vars(spent)) for name, spent in self.spending_by_agent.items()}
        return {**vars(self.spending), "agents": agents, "calls": calls}

    def distinct_events(self) -> list[ev.Event]:
        """The stored events, in order. What was redone is there once, as it went the last time."""
        return list(self._distinct.values())

    def sources(self) -> dict[str, str]:
        """The titles of the pages that tools and providers named, by URL."""
        calls = (call for each in self.activations.values() for call in each.calls if not call.redone)
        usable = (call.finished for call in calls if call.finished and not call.error)
        return {source["url"]: source["title"] for finished in usable for source in finished.sources}

    def files(self) -> list[dict[str, Any]]:
        """References to the files that the turn produced: the last of each name."""
        usable = (e for e in self.distinct_events() if not (isinstance(e, ev.ModelFinished) and e.error))
        return list({file["name"]: file for event in usable for file in getattr(event, "files", ())}.values())

    def clock(self, time: float | None = None) -> float:
        """Seconds of work up to `time`, or in all. The waits between runs do not count."""
        until = float("inf") if time is None else time
        return sum(max(0.0, min(end, until) - start) for start, end in self.runs)

    def seconds(self, interval: Interval) -> float:
        return self.clock(interval.end) - self.clock(interval.start)

    def advance(self, time: float) -> None:
        """Note that the run was still under way at `time`."""
        if self.runs and time > self.runs[-1][1]:
            self.runs[-1] = self.runs[-1][0], time

    def add(self, event: ev.Event) -> None:
        self.event_count += 1
        if event.path:  # A fork adds the turn's own events long after the work.
            self.advance(event.time)
        self._note_progress(event)
        if not isinstance(event, ev.Text | ev.Progress):
            about = getattr(event, "call", None) or getattr(event, "text", getattr(event, "index", None))
            about = tuple(event.keys) if isinstance(event, ev.KeysWritten) else about
            self._distinct[type(event), event.span, event.path, about] = event
        if isinstance(event, ev.TurnStarted | ev.TurnEnded | ev.QuestionAsked | ev.QuestionAnswered):
            self._turning_points.append(event)
        match event:
            case ev.Text():
                self._model_call(event).streamed.append(event.text)
            case ev.TurnStarted():
                self._start_run(event)
            case ev.TurnEnded():
                self._end_run(event)
            case ev.AgentStarted():
                self._start_agent(event)
            case ev.AgentFinished():
                activation = self._activation(event)
                activation.finished = event
                activation.keys |= event.keys
                self._finish_agent(activation, event.time)
            case ev.KeysWritten():
                self._activation(event).keys |= event.keys
            case ev.AgentFailed():
                self._note_rejection(event, event.error)
                self._finish_agent(self._activation(event), event.time, event.error)
            case ev.ModelStarted():
                self._start_model(event)
            case ev.ModelFinished():
                self._finish_model(event)
            case ev.ToolStarted():
                self._start_tool(event)
            case ev.ToolFinished():
                self._finish_tool(event)
            case ev.ApprovalNeeded():
                self.approvals.append(event)
            case ev.QuestionAsked():
                self.questions[event.call] = Question(event)
            case ev.QuestionAnswered() if event.call in self.questions:
                self.questions[event.call].answer = event
            case ev.Transferred():
                self._transfer(event)
            case ev.CaseChosen():
                self._activation(event).choice = event
            case ev.RoundEnded() if finished := self._finished_in_round[event.path, event.round]:
                finished.pop().closes[event.agent] = event  # Concurrent items may each be in this round.
            case ev.ItemsListed():
                self.item_lists[event.span] = ItemList(event)
            case ev.ItemFinished() if event.span in self.item_lists:
                self.item_lists[event.span].done.add(event.index)
            case ev.BranchSkipped():
                self._skip_branch(event)
            case ev.Notice():
                self.activations.get(event.span, self).notices.append(event.text)
                self._note_rejection(event, event.text)

    def _note_rejection(self, event: ev.Event, text: str) -> None:
        """Stored turns say so only in words, after the call has ended."""
        activation = self.activations.get(event.span)
        starts = (
            f'The answer of "{event.agent}" was sent back',
            f'Agent "{event.agent}" broke its output schema',
        )
        if activation and (call := activation.last_model_call) and text.startswith(starts):
            call.rejected = text

    def _note_progress(self, event: ev.Event) -> None:
        match event:
            case ev.Notice():
                return
            case ev.Progress(from_code=True):
                call = self.last_tool_attempt.get(event.call or "")
                if not (call and call.finished):  # One that timed out may still be running.
                    self.progress_lines[event.call or event.span] = event
                return
            case ev.TurnStarted() | ev.TurnEnded():
                self.progress_lines.clear()
            case ev.ToolFinished():
                self.progress_lines.pop(event.call, None)
            case _:
                self.progress_lines.pop(event.span, None)
        self.progress = event if isinstance(event, ev.Progress) else None

    def _start_run(self, event: ev.TurnStarted) -> None:
        for call in [call for call in self._open_calls if call.state == "running"]:
            self._stop(call)  # The run before was killed.
        if not (self.message or self.attachments):
            self.message, self.attachments = event.message, event.attachments
        self.inputs = self.inputs or event.inputs
        self.status, self.reply, self.error, self.approvals = "running", None, None, []
        self.runs.append((event.time, event.time))
        for activation in self._unfinished:
            activation.state, activation.error, activation.end = "running", None, None

    def _end_run(self, event: ev.TurnEnded) -> None:
        self.status, self.reply, self.error = event.status, event.reply, event.error
        paused = event.status == "paused"
        if not paused:
            self.approvals = []
        for call in list(self._open_calls):
            if paused and isinstance(call, ToolCall):
                call.state = "waiting"
            else:
                self._stop(call)
        for activation in self._unfinished:
            if not activation.error:
                activation.state = "waiting" if paused else "done" if event.status == "done" else "stopped"

    def _stop(self, call: ModelCall | ToolCall) -> None:
        call.state, call.end = "stopped", self.runs[-1][1] if self.runs else call.start
        self._open_calls.discard(call)

    def _start_agent(self, event: ev.AgentStarted) -> Activation:
        """One that starts again keeps its calls, which were paid for."""
        activation = Activation(event, start=event.time)
        if earlier := self.activations.get(event.span):
            activation = earlier
            activation.started, activation.finished, activation.notices = event, None, []
            activation.state, activation.error, activation.end = "running", None, None
            activation.skipped = False
            self._ends_with_tools.discard(activation)
        self.activations[event.span] = self._last_at[event.path] = activation
        self._unfinished.add(activation)
        self._parent_calls.add(event.parent_call)
        return activation

    def _activation(self, event: ev.Event) -> Activation:
        """Its start may be missing: the reader may have joined at a resume."""
        return self.activations.get(event.span) or self._start_agent(ev.AgentStarted(**_place(event)))

    def _finish_agent(self, activation: Activation, time: float, error: str | None = None) -> None:
        activation.finish(time, error)
        if not error:
            self._unfinished.discard(activation)
        for depth, name in enumerate(activation.path, 1):
            if number := activation.started.rounds.get(name):
                self._finished_in_round[activation.path[:depth], number].append(activation)

    def _transfer(self, event: ev.Transferred) -> None:
        if event.kept:  # The supervisor did not start, so its round is taken from the work before it.
            rounds = {}
            if last := next(reversed(self.activations.values()), None):
                rounds = {name: n + (name in last.closes) for name, n in last.started.rounds.items()}
            self._finish_agent(self._start_agent(ev.AgentStarted(**_place(event), rounds=rounds)), event.time)
        self._activation(event).transfer = event

    def _skip_branch(self, event: ev.BranchSkipped) -> None:
        for activation in [each for each in self._unfinished if each.error]:
            if activation.path[: len(event.path)] == event.path:
                activation.skipped = True
                self._unfinished.discard(activation)
        self.notices.append(f'The turn went on without "{event.agent}". {event.error}')

    def _start_model(self, event: ev.ModelStarted) -> ModelCall:
        call = ModelCall(event, self._activation(event), len(self.model_calls), start=event.time)
        if earlier := self.last_model_attempt.get(event.call):
            call.attempt = earlier.attempt + 1
        self._open(call, earlier)
        self.model_calls.append(call)
        self.last_model_attempt[event.call] = call
        return call

    def _model_call(self, event: ev.Text | ev.ModelFinished) -> ModelCall:
        call = self.last_model_attempt.get(event.call)
        if call and not call.finished:
            return call
        return self._start_model(ev.ModelStarted(**_place(event), call=event.call, model=""))

    def _finish_model(self, event: ev.ModelFinished) -> None:
        call = self._model_call(event)
        call.finished = event
        call.finish(call.end or event.time, event.error)  # A server reports a cut-off call late.
        if event.stopped:
            call.state = "stopped"
        self._open_calls.discard(call)
        if event.answered:
            for spending in (self.spending, self.spending_by_agent[event.agent]):
                spending.add(event)

    def _start_tool(self, event: ev.ToolStarted) -> ToolCall:
        earlier = self.last_tool_attempt.get(event.call)
        # After an approval the same attempt goes on. So does a block, which keeps what it had finished.
        if earlier and not earlier.finished and (earlier.end is None or event.call in self._parent_calls):
            earlier.started, earlier.state, earlier.end = event, "running", None
            self._open_calls.add(earlier)
            return earlier
        # A hand-written node's call has a span of its own, and joins its agent's last activation.
        known = self.activations.get(event.span) or self._last_at.get(event.path)
        caller = known or self._activation(event)
        if known is None or known.finished or known in self._ends_with_tools:
            self._ends_with_tools.add(caller)
            self._unfinished.add(caller)
            caller.state, caller.end = "running", None
        call = ToolCall(event, caller, start=event.time)
        self._open(call, earlier)
        self.tool_calls.append(call)
        self.last_tool_attempt[event.call] = call
        return call

    def _finish_tool(self, event: ev.ToolFinished) -> None:
        call = self.last_tool_attempt.get(event.call)
        call = call or self._start_tool(ev.ToolStarted(**_place(event), call=event.call, name=event.name))
        call.finished = event
        call.finish(event.time, event.error)
        self._open_calls.discard(call)
        caller = call.activation
        caller.keys |= event.keys
        if caller in self._ends_with_tools and self._open_calls.isdisjoint(caller.calls):
            caller.finish(event.time)
            self._unfinished.discard(caller)

    def _open(self, call: ModelCall | ToolCall, earlier: ModelCall | ToolCall | None) -> None:
        if earlier:
            earlier.redone = True
            if earlier in self._open_calls:
                self._stop(earlier)
        call.activation.calls.append(call)
        self._open_calls.add(call)


def fold(events: Iterable[ev.Event], number: int = 0) -> Timeline:
    """A turn that nobody is running. If it has no end, it was stopped."""
    timeline = Timeline(events, number)
    if timeline.status == "running":
        timeline.add(ev.TurnEnded(status="stopped"))
    return timeline


def _place(event: ev.Event) -> dict[str, Any]:
    return {"path": event.path, "span": event.span, "time": event.time}
