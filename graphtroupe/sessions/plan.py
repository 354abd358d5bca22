"""What a run is asked to do, and what that means for the thread as it stands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command

from graphtroupe.errors import UsageError
from graphtroupe.events import TurnEnded
from graphtroupe.sessions import journal, pauses, questions
from graphtroupe.sessions.message_ids import MessageId
from graphtroupe.sessions.pauses import Answers
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.sessions.timeline import open_question


@dataclass(frozen=True)
class Request:
    input: dict[str, Any] | None = None
    """A new message, as the graph's input. None resumes."""
    message_id: MessageId | None = None
    answers: Answers = field(default_factory=Answers)
    checkpoint_id: str | None = None
    """Where to start, if not at the latest checkpoint."""
    new_turn: bool = False
    """Whether the message starts a turn even if a question waits."""
    validated: Mapping[str, Any] = field(default_factory=dict)
    """The inputs in stored form, which masks a secret, where `input` still has them as they came."""


@dataclass(frozen=True)
class Plan:
    """Settled once, because a server that takes the run over finds the thread changed.

    It is stored as JSON, so a field may be added, with a default, but never renamed.
    """

    turn: int
    gives_up: bool = False
    """Whether the turn follows one that was not finished."""
    input_lost: bool = False
    """Whether the turn to resume was stopped before its first checkpoint."""
    answers: dict[str, Any] = field(default_factory=dict)
    """By interrupt id. Sent again after a crash, a bare answer would also approve the next call."""
    calls: dict[str, str] = field(default_factory=dict)
    """The call that each interrupt asks about."""
    approved: list[str] = field(default_factory=list)
    opening: list[dict[str, Any]] = field(default_factory=list)
    """The events that record the answers to questions."""

    def command(self, attempted: Sequence[Mapping[str, Any]]) -> Command[Any] | None:
        """An answer lets a call start once. If a crash cut it off, the person is asked again."""
        started = {record["call"] for record in attempted if record["event"] == "ToolStarted"}
        left = {id: answer for id, answer in self.answers.items() if self.calls.get(id) not in started}
        return Command(resume=left) if left else None


def as_answer(stored: StoredThread, request: Request) -> Request:
    """A message for a turn that has asked a question becomes a resume with the answer."""
    if request.input is None or request.new_turn or not (row := stored.row()) or row.status == "done":
        return request
    asked = open_question(journal.read_to_show(stored.store, stored.thread, row.turns))
    if asked is None:
        return request
    snapshot = stored.snapshot()
    if request.checkpoint_id not in (None, snapshot.config["configurable"].get("checkpoint_id")):
        return request
    answer = questions.answer_in(stored.graph, stored.with_references(request.input), snapshot.values)
    return Request(message_id=request.message_id, answers=Answers(to_questions={asked.call: answer}))


def make_plan(stored: StoredThread, request: Request) -> Plan:
    """For a run that holds the thread. Raises `UsageError`."""
    row, at_latest = stored.row(), request.checkpoint_id is None
    last = row.turns if row else 0
    if request.input is not None:
        is_done = (row and row.status == "done") or _is_done(stored, last)  # The row is quicker to read.
        return Plan(last + 1, gives_up=at_latest and not is_done)
    if not last:
        raise UsageError("There is nothing to resume there. Send a message.")
    snapshot = stored.snapshot(request.checkpoint_id)
    if at_latest and not stored.has_begun(last, snapshot):
        pauses.resume_values([], request.answers, [])  # What waits belongs to a turn that was given up.
        return Plan(last, gives_up=not _is_done(stored, last - 1), input_lost=True)
    metadata: dict[str, Any] = dict(snapshot.metadata or {})
    turn = min(metadata.get("turn") or last, last)
    events = stored.events(turn)
    answers = pauses.resume_values(snapshot.interrupts, request.answers, events)
    said = pauses.to_questions(snapshot.interrupts, request.answers)
    # A run from an earlier checkpoint is to ask again.
    delivered, opening = questions.deliver(snapshot.interrupts, said, events, again=at_latest)
    calls = {interrupt.id: pauses.as_event(interrupt).call for interrupt in snapshot.interrupts}
    return Plan(
        turn,
        answers=answers | delivered,
        calls=calls,
        approved=pauses.approved_by(snapshot.interrupts, answers),
        opening=[event.to_json() for event in opening],
    )


def _is_done(stored: StoredThread, turn: int) -> bool:
    if not turn:
        return True
    events = journal.read_to_show(stored.store, stored.thread, turn)  # Damage must not keep a new turn out.
    return any(isinstance(last, TurnEnded) and last.status == "done" for last in events[-1:])
