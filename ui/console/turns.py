"""Folds a turn's events into what the page shows. It knows nothing of Streamlit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphtroupe import events as ev
from graphtroupe.sessions.journal import usage_of
from graphtroupe.sessions.result import Usage, no_usage

_UNFINISHED = ("running", "waiting", "stopped")


@dataclass(eq=False, kw_only=True)
class Timed:
    start: float
    end: float | None = None
    state: str = "running"
    """running, done, failed, waiting or stopped."""
    error: str | None = None

    def finish(self, time: float, error: str | None = None) -> None:
        self.end, self.error, self.state = time, error, "failed" if error else "done"


@dataclass(eq=False)
class ModelCall(Timed):
    asked: ev.ModelStarted
    text: str = ""
    reply: ev.ModelFinished | None = None


@dataclass(eq=False)
class ToolCall(Timed):
    asked: ev.ToolStarted
    result: ev.ToolFinished | None = None


@dataclass(eq=False)
class Work(Timed):
    """One activation of an agent or a step."""

    began: ev.AgentStarted
    calls: dict[str, ModelCall | ToolCall] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    ended: ev.AgentFinished | None = None
    transfer: ev.Transferred | None = None
    closes: dict[str, ev.RoundEnded] = field(default_factory=dict)
    """The rounds that ended with it, by loop."""
    skipped: bool = False
    """It failed in an optional branch, and the turn went on."""

    @property
    def name(self) -> str:
        return self.began.agent

    @property
    def path(self) -> tuple[str, ...]:
        return self.began.path

    @property
    def answer(self) -> str | None:
        return self.ended.answer if self.ended else None


@dataclass
class Checklist:
    listed: ev.ItemsListed
    done: set[int] = field(default_factory=set)


@dataclass
class Turn:
    number: int
    message: str = ""
    attachments: list[str] = field(default_factory=list)
    status: str = "running"
    reply: str | None = None
    error: str | None = None
    works: dict[str, Work] = field(default_factory=dict)
    """By span, in the order in which they began."""
    checklists: dict[str, Checklist] = field(default_factory=dict)
    approvals: list[ev.ApprovalNeeded] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    progress: ev.Progress | None = None
    usage: Usage = field(default_factory=no_usage)
    runs: list[list[float]] = field(default_factory=list)
    """When each run began and ended. A resumed turn has several."""

    def calls(self) -> Iterator[tuple[Work, ModelCall | ToolCall]]:
        return ((work, call) for work in self.works.values() for call in work.calls.values())

    def model_calls(self) -> list[ModelCall]:
        return sorted((c for _, c in self.calls() if isinstance(c, ModelCall)), key=lambda call: call.start)

    def sources(self) -> dict[str, str]:
        """Titles by URL."""
        results = [call.result for _, call in self.calls() if isinstance(call, ToolCall) and call.result]
        return {source["url"]: source["title"] for result in results for source in result.sources}

    def keys_written(self) -> dict[str, Any]:
        ends = [work.ended for work in self.works.values() if work.ended and not work.began.parent_call]
        return {name: value for end in ends for name, value in end.keys.items()}

    def clock(self, time: float | None = None) -> float:
        """Seconds of work up to `time`, or in all. The waits between runs do not count."""
        until = float("inf") if time is None else time
        return sum(max(0.0, min(end, until) - start) for start, end in self.runs)

    def seconds(self, part: Timed) -> float:
        return self.clock(part.end) - self.clock(part.start)


def fold(number: int, events: Sequence[ev.Event], *, now: float | None = None) -> Turn:
    """`now` is given while a run is under way. Without it, a turn with no end counts as stopped."""
    turn = Turn(number, usage=usage_of(events))
    for event in events:
        if isinstance(event, ev.TurnStarted):
            _begin(turn, event)
        elif turn.runs and event.path:  # A fork adds its own events long after the work.
            turn.runs[-1][1] = max(turn.runs[-1][1], event.time)
        if not isinstance(event, ev.Notice):
            turn.progress = event if isinstance(event, ev.Progress) else None
        _apply(turn, event)
    if turn.status == "running" and now is None:
        _end(turn, ev.TurnEnded(status="stopped"))
    elif turn.status == "running" and turn.runs and now is not None:
        turn.runs[-1][1] = now
    return turn


def _begin(turn: Turn, event: ev.TurnStarted) -> None:
    turn.message, turn.attachments = event.message, event.attachments
    turn.status, turn.error, turn.approvals = "running", None, []
    turn.runs.append([event.time, event.time])
    for work in turn.works.values():
        if work.state != "done" and not work.skipped:
            work.state, work.error, work.end = "running", None, None


def _end(turn: Turn, event: ev.TurnEnded) -> None:
    turn.status, turn.reply, turn.error = event.status, event.reply, event.error
    left = {"done": "done", "paused": "waiting"}.get(event.status, "stopped")
    for part in (*turn.works.values(), *(call for _, call in turn.calls())):
        if part.state in _UNFINISHED and not part.error:
            part.state = left


def _apply(turn: Turn, event: ev.Event) -> None:
    match event:
        case ev.TurnEnded():
            _end(turn, event)
        case ev.AgentStarted():
            turn.works[event.span] = Work(event, start=event.time)
        case ev.AgentFinished():
            work = _work(turn, event)
            work.ended = event
            work.finish(event.time)
        case ev.AgentFailed():
            _work(turn, event).finish(event.time, event.error)
        case ev.Transferred():
            _transfer(turn, event)
        case ev.ModelStarted():
            _work(turn, event).calls[event.call] = ModelCall(event, start=event.time)
        case ev.ToolStarted():
            calls = _work(turn, event).calls
            # An agent-tool that is resumed keeps the work that it had finished, so it keeps its start too.
            calls[event.call] = ToolCall(event, start=getattr(calls.get(event.call), "start", event.time))
        case ev.Text() | ev.ModelFinished() | ev.ToolFinished():
            _answer(_work(turn, event).calls.get(event.call), event)
        case ev.ApprovalNeeded():
            turn.approvals.append(event)
        case ev.RoundEnded():
            _close_round(turn, event)
        case ev.ItemsListed():
            turn.checklists[event.span] = Checklist(event)
        case ev.ItemFinished() if event.span in turn.checklists:
            turn.checklists[event.span].done.add(event.index)
        case ev.BranchSkipped():
            for work in _inside(turn, event):
                work.skipped = work.skipped or work.state == "failed"
            turn.notices.append(f'The turn went on without "{event.agent}". {event.error}')
        case ev.Notice():
            (turn.works[event.span].notices if event.span in turn.works else turn.notices).append(event.text)


def _work(turn: Turn, event: ev.Event) -> Work:
    """The event's activation. A hand-written node's tool call has none, and joins its agent's last."""
    if event.span in turn.works:
        return turn.works[event.span]
    for work in reversed(turn.works.values()):
        if work.path == event.path and not isinstance(event, ev.AgentFailed):
            return work
    began = ev.AgentStarted(path=event.path, span=event.span)
    return turn.works.setdefault(event.span, Work(began, start=event.time))


def _transfer(turn: Turn, event: ev.Transferred) -> None:
    if event.kept:  # The supervisor did not start, so its place is taken from the work before it.
        last = next(reversed(turn.works.values()), None)
        rounds = {name: n + (name in last.closes) for name, n in last.began.rounds.items()} if last else {}
        began = ev.AgentStarted(path=event.path, span=event.span, rounds=rounds)
        turn.works[event.span] = Work(began, start=event.time, end=event.time, state="done")
    _work(turn, event).transfer = event


def _answer(call: ModelCall | ToolCall | None, event: ev.Event) -> None:
    match call, event:
        case ModelCall() as call, ev.Text(text=text):
            call.text += text
        case ModelCall() as call, ev.ModelFinished() as reply:
            call.reply, call.text = reply, reply.text
            call.finish(reply.time, reply.error)
            if reply.stopped:
                call.state = "stopped"
        case ToolCall() as call, ev.ToolFinished() as result:
            call.result = result
            call.finish(result.time, result.error)


def _close_round(turn: Turn, event: ev.RoundEnded) -> None:
    ended = [w for w in _inside(turn, event) if w.end and w.began.rounds.get(event.agent) == event.round]
    # Concurrent items may each be in this round of the same loop.
    if ended := [work for work in ended if event.agent not in work.closes]:
        max(ended, key=lambda work: work.end or 0).closes[event.agent] = event


def _inside(turn: Turn, event: ev.Event) -> list[Work]:
    return [work for work in turn.works.values() if work.path[: len(event.path)] == event.path]
