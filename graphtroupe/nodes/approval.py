"""Pauses a tool call until a person answers. It is a LangGraph interrupt, so any client can.

LangGraph runs a paused task again from its start, and hands out the task's answers by position. By
then the rule, the hooks and even the calls may differ. So an answer is taken out of that queue, and
stored in it again as a record that holds its question. A call finds its record by what it is.
"""

import hashlib
import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, NotRequired, TypedDict

from langgraph.errors import GraphInterrupt
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic_core import to_jsonable_python

from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import with_exact_form
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.events import Notice
from graphtroupe.format import Call
from graphtroupe.nodes.hooks import describe
from graphtroupe.nodes.interrupts import TaskInterrupts, validated
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import Receipts, ToolResult

APPROVAL = "approval"
MAY_HAVE_RUN = "This call was approved before, but its result was not stored. It may have taken effect."

_CHANGED = "The node now makes other calls than when it asked, so check this one."
_GONE = "The agent no longer has this tool. Put it back and approve again, or reject the call."


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    approve: bool
    args: dict[str, Any] | None = Field(default=None, description="Arguments to change.")
    reason: str | None = Field(default=None, description="Passed on to the model.")


ANSWER: TypeAdapter[bool | Decision] = TypeAdapter(bool | Decision)


class _Record(TypedDict):
    """Stored in checkpoints, so a field may be added but never renamed."""

    approval: dict[str, Any]
    """The question, as the person saw it."""
    answer: dict[str, Any] | None
    interrupt: NotRequired[str]
    started: NotRequired[bool]
    pauses: NotRequired[bool]
    """Whether the tool has paused by itself. It must then run again, to take its own answers."""
    result: NotRequired[str]
    failed: NotRequired[bool]


def is_approval(value: Any) -> bool:
    """Whether an interrupt's value is one of our questions."""
    return isinstance(value, dict) and value.get("type") == APPROVAL and "span" in value


def needs_approval(
    frame: Frame, definition: ToolDefinition, valid: dict[str, Any], context: Callable[[], Context]
) -> bool:
    rule = definition.approval
    if isinstance(rule, bool):
        return rule
    try:
        stored = {name: with_exact_form(value) for name, value in valid.items()}
        return bool(frame.call(rule.function, **rule.arguments(stored, context)))
    except Exception as error:  # When in doubt, a person decides.
        frame.emit(Notice, text=f'The approval rule of "{definition.name}" failed: {describe(frame, error)}')
        return True


class Approval:
    """One call's dealings with a person. It is made before any of the user's code runs for the call."""

    def __init__(self, frame: Frame, call: Call, *, is_block: bool) -> None:
        self._call, self._frame, self._is_block = call, frame, is_block
        self._receipts = frame.run.receipts or Receipts()
        self._listed = self._receipts.asked.get(call["id"]) == call["name"]
        task = TaskInterrupts.current()
        self._records = task.once(_Records) if task else None
        self._record, self._displaced = self._records.claim(call) if self._records else (None, False)

    @property
    def shown(self) -> dict[str, Any] | None:
        """The arguments that a person was shown, if the call was asked about."""
        return None if self._record is None else self._record["approval"]["args"]

    @property
    def in_doubt(self) -> bool:
        """Whether the call may have been asked about, though no answer is surely its own."""
        unlabelled = self._is_block and self._records is not None and self._records.unlabelled > 0
        return self._displaced or self._listed or unlabelled

    @property
    def result(self) -> str | None:
        """What the call gave, if it finished before its hand-written node paused again."""
        return self._record.get("result") if self._record else None

    def ask(self, args: dict[str, Any]) -> None:
        """Pauses, unless there is an answer that was given before the question was stored."""
        question = self._question(args)
        if self._records and not self._displaced:
            self._record = self._records.adopt_unlabelled(question) or self._records.adopt_early(question)
        if self._record is None:
            problems = [_CHANGED] if self._displaced else []
            self._pause(question, problems, may_have_run=self._call["id"] in self._receipts.unsettled)

    def rejection(self, definition: ToolDefinition | None) -> str | None:
        """Why the call is not to run, or None if it is approved. Pauses until the answer can be obeyed."""
        assert self._record is not None and self._records is not None
        record, question = self._record, self._record["approval"]
        is_latest = record is self._records.latest
        cut_off = record.get("started", False) or (is_latest and question["call"] in self._receipts.unsettled)
        may_have_run = cut_off or MAY_HAVE_RUN in question.get("problem", "")
        decision = Decision(**record["answer"]) if record["answer"] else None
        if decision and not decision.approve:
            outcome = "not run again. An earlier try may have taken effect" if may_have_run else "not run"
            reason = f" Reason: {decision.reason}" if decision.reason else ""
            return f"A person rejected this call, so it did {outcome}.{reason}"
        if decision is None and not cut_off:
            self._records.wait_on(record)
        # An approval that was sent without sight of the warning is a retry, and not a second approval.
        problem = None if cut_off else self._obstacle(definition)
        if cut_off or problem:
            self._pause(question, [problem] if problem else [], may_have_run=may_have_run)
        return None

    @property
    def edits(self) -> dict[str, Any]:
        """The arguments that the person changed."""
        shown, answer = self.shown or {}, (self._record and self._record["answer"]) or {}
        given = answer.get("args") or {}
        return {name: value for name, value in given.items() if name not in shown or shown[name] != value}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Uses the approval up. LangGraph keeps the answers of a task that fails or is cancelled."""
        record = self._record or _Record(approval={}, answer=None)
        record["started"] = True
        try:
            yield
        except GraphInterrupt:
            record.update({"started": False, "pauses": True})
            raise
        record["started"] = not record.get("pauses")

    def skip(self) -> None:
        """For a call that the journal shows as finished. Its answer must not be left for the next call."""
        if self._records and self._listed and self._record is None:
            self._record = self._records.adopt_unlabelled(self._question(self._call["args"]))

    def keep(self, result: ToolResult) -> None:
        """A hand-written node makes its calls again after each pause. An agent's call has its own task."""
        if self._record and "wire_id" not in self._call and not self._record.get("pauses"):
            self._record.update({"result": result.text, "failed": bool(result.error)})

    def _obstacle(self, definition: ToolDefinition | None) -> str | None:
        if definition is None:
            return _GONE
        try:
            definition.validate({**(self.shown or {}), **self.edits})
        except (ValueError, TypeError) as error:
            if self.edits:
                return f"The edited arguments are wrong: {explain(error)}."
            return (
                f"The tool no longer takes these arguments: {explain(error)}. Edit them, or reject the call."
            )
        return None

    def _question(self, args: dict[str, Any]) -> dict[str, Any]:
        call, frame = self._call, self._frame
        question = {"type": APPROVAL, "call": call["id"], "name": call["name"], "args": args}
        question |= {"path": list(frame.path), "span": frame.span}
        return question if "wire_id" in call else {**question, "digest": _digest(call)}

    def _pause(self, question: dict[str, Any], problems: list[str], *, may_have_run: bool) -> NoReturn:
        if self._records is None:
            raise RuntimeError(f'"{self._call["name"]}" needs approval, so it can be called only in a graph.')
        problem = " ".join([*problems, MAY_HAVE_RUN] if may_have_run else problems)
        question = {name: value for name, value in question.items() if name != "problem"}
        self._records.task.pause({**question, "problem": problem} if problem else question, ANSWER)


class _Records:
    """The approvals of one LangGraph task. Only a hand-written node has those of several calls."""

    def __init__(self, task: TaskInterrupts) -> None:
        self.task = task
        self.latest: _Record | None = None
        """The record of the question at which the task last paused."""
        self._lock = threading.Lock()
        self._passed: set[str] = set()
        answers, waiting = task.answers, task.waiting()
        self.unlabelled = len(answers[: waiting.position] if waiting else answers)
        """The position before which an answer may be an approval that an older version stored."""
        if any(map(_is_record, answers)):
            self.unlabelled = 0
        if waiting and is_approval(waiting.value):
            answers[waiting.position :] = filter(_is_record, answers[waiting.position :])
            self.latest = self._label(waiting.id, waiting.value, task.answer_to(waiting.id))
            is_old = self.unlabelled and "digest" not in waiting.value
            self.unlabelled = self.unlabelled + 1 if is_old else 0  # The new record goes in front of them.
        self._free: list[_Record] = list(filter(_is_record, answers))
        task.skip(_is_record)

    def claim(self, call: Call) -> tuple[_Record | None, bool]:
        """The call's record. Failing that, whether there is one that may have been meant for it."""
        if not self._free:
            return None, False
        digest = _digest(call)
        with self._lock:
            self._passed.add(call["id"])
            asked = [(each, each["approval"]) for each in reversed(self._free)]
            asked = [(record, question) for record, question in asked if question["name"] == call["name"]]
            same_id = [(record, question) for record, question in asked if question["call"] == call["id"]]
            same_args = [(record, question) for record, question in asked if question.get("digest") == digest]
            found = [
                *(record for record, question in same_id if question.get("digest", digest) == digest),
                # A call has been put in front of this one.
                *(record for record, question in same_args if question["call"] in self._passed),
                # The arguments differ on every run, as a time does. What the person saw is used.
                *(record for record, question in same_id if _CHANGED in question.get("problem", "")),
            ]
            if not found:
                return None, bool(same_id or same_args)
            mine = _identity(found[0])
            self._free = [each for each in self._free if _identity(each) != mine]
            if found[0] is self.latest:
                self.unlabelled = 0
            return found[0], False

    def adopt_unlabelled(self, question: dict[str, Any]) -> _Record | None:
        """Older versions stored bare answers, which only their order ties to their calls."""
        if not self.unlabelled or (position := self.task.next_position()) >= self.unlabelled:
            return None
        answers = self.task.answers
        try:
            record = _Record(approval=question, answer=_as_data(answers[position]))
        except ValueError:
            return None
        answers[position] = record
        self.task.save()
        return record

    def adopt_early(self, question: dict[str, Any]) -> _Record | None:
        """`update_state` drops a thread's interrupts, and the answer that follows it has no question."""
        if (answer := self.task.unasked_answer()) is None:
            return None
        record = _Record(approval=question, answer=_as_data(answer))
        self.task.answers.insert(self.task.next_position(), record)
        self.task.save()
        return record

    def wait_on(self, record: _Record) -> NoReturn:
        """Asks the same question again. An interrupt's id counts the answers, so it stays the same."""
        self.task.answers[:] = [each for each in self.task.answers if each is not record]
        self.task.pause(record["approval"], ANSWER)

    def _label(self, interrupt: str, question: dict[str, Any], answer: Any) -> _Record:
        answers = self.task.answers
        record: _Record | None = next(
            (each for each in answers if _is_record(each) and each.get("interrupt") == interrupt), None
        )
        if record is None:
            answers.append(record := _Record(approval=question, answer=None, interrupt=interrupt))
        elif record.get("failed"):  # The node failed after the call had, so a person may allow another try.
            record.pop("result", None)
        if answer is not None:
            record["answer"] = _as_data(answer)
        return record


def _is_record(answer: Any) -> bool:
    return isinstance(answer, dict) and is_approval(answer.get("approval"))


def _identity(record: _Record) -> tuple[str, str | None]:
    return record["approval"]["call"], record["approval"].get("digest")


def _as_data(answer: Any) -> dict[str, Any]:
    decision = validated(ANSWER, answer)
    return dict(decision if isinstance(decision, Decision) else Decision(approve=decision))


def _digest(call: Call) -> str:
    """Of the arguments as the caller gave them, before any hook."""
    data = to_jsonable_python(call["args"], fallback=str, bytes_mode="base64")
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]
