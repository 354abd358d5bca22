"""Sub-agents with `mode="task"`. Their parent calls one like a tool, and it has the turns until it finishes.

As in ADK, the session alone says that a task is open: the call that gave it has no response yet.
"""

from typing import Any, NamedTuple

from google.adk.events import Event
from google.adk.sessions import Session
from google.genai import types
from pydantic import ValidationError

from graphtroupe.adk import internals
from graphtroupe.adk.tree import Place
from graphtroupe.adk.workflow_internals import checked_input
from graphtroupe.declare.schemas import explain


class Task(NamedTuple):
    place: Place
    call: types.FunctionCall

    def context_fields(self) -> dict[str, Any]:
        """Its agent sees only the call's arguments, and the events that have the call's id as their scope."""
        given = checked_input(self.place.agent, self.call.args)
        return {
            "isolation_scope": self.call.id,
            "branch": f"{self.call.name}@{self.call.id}",
            "user_content": internals.to_user_content(given),
        }

    def problem(self) -> str | None:
        """What is wrong with the arguments. On ADK that would fail this turn and every later one."""
        try:
            self.context_fields()
        except ValidationError as error:
            return f"The arguments do not fit: {explain(error)}"
        return None

    def response(self, output: Any, turn: str) -> Event:
        event = internals.task_response(self.call, output)
        event.invocation_id = turn
        return event


def open_task(parent: Place, session: Session) -> Task | None:
    """The first task that the agent has given, and that is not finished."""
    takers = {child.agent.name: child for child in parent.children if child.is_task}
    calls: dict[str | None, types.FunctionCall] = {}
    for event in session.events if takers else ():
        if event.author == parent.agent.name:
            calls |= {call.id: call for call in event.get_function_calls() if call.name in takers}
        for told in event.get_function_responses():
            calls.pop(told.id, None)
    return next((Task(takers[str(call.name)], call) for call in calls.values()), None)
