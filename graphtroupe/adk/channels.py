"""The state of an imported project. The names of its channels are stored, so they are never renamed."""

from typing import Annotated, Any, Final, NotRequired

from langchain_core.messages import AnyMessage
from typing_extensions import TypedDict

from graphtroupe.declare.open_keys import OpenKeys
from graphtroupe.langgraph_internals import list_channel, messages_channel

STATE: Final = "state"
EVENTS: Final = "_adk_events"
ARTIFACTS: Final = "_adk_artifacts"
UNSAVED: Final = "_adk_unsaved"
TURN: Final = "_adk_turn"
BRANCHES: Final = "_adk_branches"
ROUTES: Final = "_adk_routes"
REQUESTS: Final = "_adk_requests"
SCHEDULE: Final = "_adk_schedule"

TURN_END: Final = "turn.end"


def _merge(held: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    return {key: record for key, record in (held | written).items() if record is not None}


class Input(TypedDict):
    messages: Annotated[list[AnyMessage], messages_channel()]
    state: NotRequired[Annotated[dict[str, Any], OpenKeys]]


class Output(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], messages_channel()]
    state: Annotated[dict[str, Any], OpenKeys]
    """ADK's session state, without its `temp:` keys."""


class State(Output, total=False):
    _adk_events: Annotated[list[dict[str, Any]], list_channel()]
    """The events of ADK's session."""
    _adk_artifacts: Annotated[list[dict[str, Any]], list_channel()]
    """Each version of each artifact, and each deletion."""
    _adk_unsaved: Annotated[dict[str, Any], OpenKeys]
    """What lasts only for the turn: `temp:` keys, and what code put straight into `session.state`."""
    _adk_turn: Annotated[dict[str, Any], OpenKeys]
    """The turn's `id`, the event of its `message`, and what it has `spent`."""
    _adk_branches: Annotated[dict[str, Any], OpenKeys]
    """For the turn itself and each parallel branch: which agents are under way."""
    _adk_routes: Annotated[dict[str, Any], OpenKeys]
    """Where each node last led."""
    _adk_requests: Annotated[dict[str, Any], OpenKeys]
    """Each agent's last model call, so that the next one's event need not repeat its messages."""
    _adk_schedule: Annotated[dict[str, Any], _merge]
    """For a `Workflow`: each node's latest run, and the triggers that wait. Writing None deletes one."""
