"""For graphs, hooks and steps that you write by hand, beside `ask_model` and `call_tool`."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from graphtroupe.compile.build import draw_offline
from graphtroupe.declare.open_keys import OpenKeys
from graphtroupe.langgraph_internals import messages_channel
from graphtroupe.models.json_text import strip_thoughts
from graphtroupe.nodes.hand_written import definition_of
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.run import RunOptions

__all__ = [
    "OpenKeys",
    "RunOptions",
    "draw_offline",
    "lookup",
    "messages_channel",
    "strip_thoughts",
    "tool_spec",
]

T = TypeVar("T")


def tool_spec(tool: Any) -> dict[str, Any]:
    """The `name`, `description` and `parameters` that a model is given for a function or a LangChain tool."""
    return copy.deepcopy(definition_of(tool).spec)


def lookup(what: str, kind: type[T], fetch: Callable[[], T]) -> T:
    """Call `fetch`, such as a download, so that a recording keeps its value and a replay gives it back.

    `what` names the value in the recording, and `kind` is its type. A `ToolException` is kept too.
    """
    return current_effects().lookup(what, kind, fetch)
