"""What a run is to do. It is settled once, because a later attempt finds the thread changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command, Interrupt

from graphtroupe.errors import UsageError
from graphtroupe.server.policy import check_checkpoint
from graphtroupe.sessions import pauses
from graphtroupe.sessions.stored import Stored


@dataclass(frozen=True)
class Plan:
    """Stored as JSON, so a field may be added, with a default, but never renamed."""

    turn: int
    gives_up: bool = False
    """Whether a new turn follows one that was not finished."""
    input_lost: bool = False
    """Whether the turn to resume was stopped before its first checkpoint."""
    answers: dict[str, Any] = field(default_factory=dict)
    """By interrupt id. Sent again after a crash, a bare answer would also approve the next call."""
    calls: dict[str, str] = field(default_factory=dict)
    """The call that each interrupt asks about."""
    approved: list[str] = field(default_factory=list)

    def command(self, attempted: Sequence[Mapping[str, Any]]) -> Command[Any] | None:
        """An answer lets a call start once. If a crash cut it off, the person is asked again."""
        started = {record["call"] for record in attempted if record["event"] == "ToolStarted"}
        left = {id: answer for id, answer in self.answers.items() if self.calls[id] not in started}
        return Command(resume=left) if left else None


def make_plan(stored: Stored, address: dict[str, Any], given: Any) -> Plan:
    """For a run that holds the thread. Raises `UsageError`."""
    check_checkpoint(stored.saver, address)
    last = stored.turn_number(None)
    if isinstance(given, dict):
        ending = stored.store.events(stored.thread, last)[-1] if last else {"status": "done"}
        return Plan(last + 1, gives_up=ending.get("status") != "done" and "checkpoint_id" not in address)
    snapshot = stored.graph.get_state({"configurable": address})
    if not last:
        raise UsageError("There is nothing to resume there. Send a message.")
    turn: int = dict(snapshot.metadata or {}).get("turn") or last  # type: ignore[assignment]
    if given is not None:
        calls = {interrupt.id: pauses.as_event(interrupt).call for interrupt in snapshot.interrupts}
        answers = _by_interrupt(given.resume, calls, snapshot.interrupts)
        return Plan(
            turn, answers=answers, calls=calls, approved=pauses.approved_by(snapshot.interrupts, answers)
        )
    if "checkpoint_id" not in address and not stored.has_begun(last, snapshot):
        return Plan(last, input_lost=True)
    return Plan(turn)


def _by_interrupt(answer: Any, calls: dict[str, str], interrupts: Sequence[Interrupt]) -> dict[str, Any]:
    if not (isinstance(answer, dict) and answer and answer.keys() <= calls.keys()):
        if len(calls) != 1:
            raise UsageError(
                f"{len(calls)} calls are waiting. Resume with a map of interrupt ids to answers."
            )
        answer = dict.fromkeys(calls, answer)
    by_call = {calls[interrupt]: value for interrupt, value in answer.items()}
    return pauses.resume_values(interrupts, None, None, None, by_call)
