"""What the user sent in a stored conversation, so that it can be sent again."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphtroupe.errors import UsageError
from graphtroupe.events import ApprovalNeeded, Event, QuestionAnswered, TurnStarted
from graphtroupe.files.blocks import files_of
from graphtroupe.files.file import File
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.timeline import Timeline, fold

_REJECTED = "A person rejected this call"  # Stored turns say so only in the tool's result.


@dataclass(frozen=True)
class Sent:
    """A turn's message, or an answer to one of its questions."""

    message: str
    files: list[File]
    inputs: dict[str, Any]
    new_turn: bool
    """Whether it gave up a question."""
    decisions: list[tuple[ApprovalNeeded, dict[str, Any]]]
    """Each approval that was answered, with its answer as `Session.resume` takes it."""
    work: Timeline
    """What followed, up to the next message."""
    turn: Timeline


def sent_until(session: SessionProtocol, last: int) -> list[Sent]:
    """From the first turn to the end of turn `last`. Raises `UsageError` if a file is no longer stored."""
    files = [file for message in session.history() if message.type == "human" for file in files_of(message)]

    def take(name: str) -> File:
        for index, file in enumerate(files):
            if file.name == name:
                return files.pop(index)
        raise UsageError(f"This turn cannot be saved: it needs {name}, which is not stored.")

    found: list[Sent] = []
    for number in range(1, last + 1):
        events = session.events(number)
        turn = fold(events, number)
        for answer, part in _by_message(events):
            work = fold(part, number)
            found.append(
                Sent(
                    message=answer.text if answer else turn.message,
                    files=[take(name) for name in (answer or turn).attachments],
                    inputs={} if answer else turn.inputs,
                    new_turn=bool(not answer and found and found[-1].turn.question),
                    decisions=list(_decisions(work, turn)),
                    work=work,
                    turn=turn,
                )
            )
    return found


def _by_message(events: Sequence[Event]) -> list[tuple[QuestionAnswered | None, Sequence[Event]]]:
    starts: dict[int, QuestionAnswered | None] = {0: None}
    run, answered = 0, set()
    for index, event in enumerate(events):
        if isinstance(event, TurnStarted):
            run = index
        elif isinstance(event, QuestionAnswered) and event.call not in answered:
            answered.add(event.call)
            starts[run] = event
    ends = [*list(starts)[1:], len(events)]
    return [(answer, events[start:end]) for (start, answer), end in zip(starts.items(), ends, strict=True)]


def _decisions(work: Timeline, turn: Timeline) -> Iterator[tuple[ApprovalNeeded, dict[str, Any]]]:
    waiting = {asked.call for asked in work.approvals}
    for asked in work.distinct_events():
        if not isinstance(asked, ApprovalNeeded) or asked.call in waiting:
            continue
        call = turn.last_tool_attempt.get(asked.call)
        if call and call.error and call.error.startswith(_REJECTED):
            reason = call.error.partition(" Reason: ")[2]
            yield asked, {"approve": False} | ({"reason": reason} if reason else {})
        else:
            used = call.started.args if call else {}
            edits = {name: value for name, value in used.items() if asked.args.get(name, ...) != value}
            yield asked, {"approve": True} | ({"args": edits} if edits else {})
