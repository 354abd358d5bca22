"""What a paused turn waits for, and the answers that let it go on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.types import Command, Interrupt
from pydantic_core import to_jsonable_python

from graphtroupe.common.secrets import redacted
from graphtroupe.declare.schemas import explain
from graphtroupe.errors import UsageError
from graphtroupe.events import ApprovalNeeded, Event
from graphtroupe.format import is_question
from graphtroupe.nodes.approval import ANSWER, MAY_HAVE_RUN, is_approval
from graphtroupe.sessions.questions import answer_from


@dataclass(frozen=True)
class Answers:
    """What a person says to the calls that wait: the arguments of `Session.resume`, or an SDK's command."""

    approve: bool | None = None
    args: Mapping[str, Any] | None = None
    reason: str | None = None
    by_call: Mapping[str, Any] | None = None
    command: Command[Any] | None = None
    to_questions: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """A message as the answer to a question, by the question's call."""


def as_event(interrupt: Interrupt) -> ApprovalNeeded:
    value = interrupt.value
    if _is_approval(interrupt):
        place = {"path": tuple(value["path"]), "span": value["span"], "problem": value.get("problem")}
        return ApprovalNeeded(call=value["call"], name=value["name"], args=value["args"], **place)
    shown = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return ApprovalNeeded(call=interrupt.id, name="interrupt", args={"value": shown})


def resume_values(interrupts: Sequence[Interrupt], said: Answers, turn: Iterable[Event]) -> dict[str, Any]:
    """Each answer by its interrupt's id. Raises `UsageError` before anything has run."""
    approve, args, reason = said.approve, said.args, said.reason
    given = _by_call(said.command.resume, interrupts) if said.command else dict(said.by_call or {})
    questions = {each.id for each in interrupts if is_question(each.value)}
    given = {call: answer for call, answer in given.items() if not (said.command and call in questions)}
    # A run may fail or die while a call waits. "Approve" must not reach one that nobody was shown.
    known = {event.call for event in turn if isinstance(event, ApprovalNeeded)} | given.keys()
    waiting = {call: each for each in interrupts if (call := as_event(each).call) in known}
    if approve is None and (args is not None or reason is not None):
        raise UsageError("Say whether the call is approved, along with its arguments or the reason.")
    if not waiting and questions and (given or approve is not None):
        raise UsageError("Nothing is waiting for approval. A question waits: send a message to answer it.")
    if not waiting and (given or approve is not None):
        raise UsageError("Nothing is waiting for approval. Resume without an answer.")
    if unknown := [call for call in given if call not in waiting]:
        raise UsageError(f'No call "{unknown[0]}" is waiting. Waiting: {", ".join(waiting)}.')
    if approve is not None:
        rest = [call for call in waiting if call not in given]
        if args is not None and len(rest) != 1:
            raise UsageError(f"Several calls are waiting. Edit one by its id: {', '.join(rest)}.")
        decision = {"approve": approve, "args": args and dict(args), "reason": reason}
        given |= {call: decision if _is_approval(waiting[call]) else approve for call in rest}
    for call, answer in given.items():
        try:
            if _is_approval(waiting[call]):
                ANSWER.validate_python(answer)
        except ValueError as error:
            form = 'Give True, False or {"approve": ..., "args": ..., "reason": ...}'
            raise UsageError(f'The answer for "{call}" is wrong ({explain(error)}). {form}.') from None
    return {waiting[call].id: answer for call, answer in given.items()}


def to_questions(interrupts: Sequence[Interrupt], said: Answers) -> Mapping[str, dict[str, Any]]:
    """The answers to questions, by call."""
    if said.command is None:
        return said.to_questions
    given = _by_call(said.command.resume, interrupts)
    asked = (each for each in interrupts if is_question(each.value) and given.get(each.id) is not None)
    return {each.value["call"]: answer_from(given[each.id]) for each in asked}


def _by_call(resume: Any, interrupts: Sequence[Interrupt]) -> dict[str, Any]:
    """LangGraph's form of an answer: a map from interrupt ids, or a bare value if only one waits."""
    calls = {interrupt.id: as_event(interrupt).call for interrupt in interrupts}
    if isinstance(resume, dict) and resume and resume.keys() <= calls.keys():
        return {calls[id]: answer for id, answer in resume.items()}
    if len(calls) != 1:
        raise UsageError(f"{len(calls)} calls are waiting. Resume with a map of interrupt ids to answers.")
    return dict.fromkeys(calls.values(), resume)


def approved_by(interrupts: Iterable[Interrupt], values: Mapping[str, Any]) -> list[str]:
    """The calls that these `resume_values` let run."""
    answered = (each for each in interrupts if each.id in values and _is_approval(each))
    decisions = {as_event(each).call: ANSWER.validate_python(values[each.id]) for each in answered}
    return [call for call, decision in decisions.items() if getattr(decision, "approve", decision)]


def to_show(waiting: ApprovalNeeded, approved_before: Collection[str]) -> ApprovalNeeded:
    """An answer holds for one run. If that run ended with no result, only a person can say what to do."""
    problem = waiting.problem or (MAY_HAVE_RUN if waiting.call in approved_before else None)
    return replace(waiting, args=redacted(waiting.args), problem=problem)


def _is_approval(interrupt: Interrupt) -> bool:
    return is_approval(interrupt.value)
