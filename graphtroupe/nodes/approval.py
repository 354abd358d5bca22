"""Pauses a tool call until a person answers. It is a LangGraph interrupt, so any client can."""

from collections.abc import Callable
from typing import Any

from langgraph.types import interrupt
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_jsonable_python

from graphtroupe.declare.context import Context
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.tools import Callee
from graphtroupe.events import Notice
from graphtroupe.nodes.user_code import describe
from graphtroupe.runtime.frame import Frame

APPROVAL = "approval"


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    approve: bool
    args: dict[str, Any] | None = Field(default=None, description="Arguments to change.")
    reason: str | None = Field(default=None, description="Passed on to the model.")


ANSWER: Any = bool | Decision


def needs_approval(
    frame: Frame, callee: Callee, valid: dict[str, Any], context: Callable[[], Context]
) -> bool:
    rule = callee.approval
    if isinstance(rule, bool):
        return rule
    try:
        return bool(
            frame.call(rule.function, **rule.arguments(to_jsonable_python(valid, fallback=str), context))
        )
    except Exception as error:  # When in doubt, a person decides.
        frame.emit(Notice, text=f'The approval rule of "{callee.name}" failed: {describe(frame, error)}')
        return True


def ask_person(frame: Frame, callee: Callee, call_id: str, args: dict[str, Any]) -> Decision:
    """Raises LangGraph's interrupt until there is an answer whose arguments are valid."""
    question = {"type": APPROVAL, "call": call_id, "name": callee.name, "args": args}
    question |= {"path": list(frame.path), "span": frame.span}
    while True:
        answer: Any = interrupt(question, response_schema=ANSWER)
        decision = answer if isinstance(answer, Decision) else Decision(approve=answer)
        try:
            if decision.approve and decision.args:
                callee.validate({**args, **decision.args})
        except ValueError as error:
            question = {**question, "problem": f"The edited arguments are wrong: {explain(error)}."}
        else:
            return decision
