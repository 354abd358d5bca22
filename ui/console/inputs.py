"""The graph's declared inputs. Their fields begin as the conversation's last turn had them."""

from collections.abc import Callable
from typing import Any

import streamlit as st
from markupsafe import Markup

from graphtroupe.common.secrets import MASK
from graphtroupe.declare.exact import visible
from graphtroupe.declare.graphs import Graph, input_names
from graphtroupe.declare.open_keys import open_channel
from graphtroupe.display.markup import tag
from graphtroupe.errors import UsageError
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.wiring import wiring_of
from ui.console import fields, submits
from ui.console.state import Chat
from ui.formatting import brief

_MASKS = (MASK, "*" * 10)  # Ours, and Pydantic's.
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}

_drafts: dict[tuple[str, str | None, int], fields.Draft] = {}
"""By graph, thread and turn. They belong to the process, because a reload begins a new Streamlit session."""


def show(chat: Chat, last: Timeline | None, *, disabled: bool) -> Callable[[], dict[str, Any]]:
    """Gives a function that reads the inputs to send. It raises `UsageError`."""
    graph, wiring = chat.target.graph, wiring_of(chat.target.graph)
    schema = _schema(graph)
    if not schema["properties"]:
        return dict
    thread = chat.row.thread if chat.row else submits.snapshot().new_thread(chat.entry.name)
    typed = st.session_state.setdefault("inputs", {}).setdefault(thread, {})
    values = {}
    for name, value in (last.inputs if last else {}).items():
        value = value if _can_be_sent_again(graph, name, value) else typed.get(name)
        # Open keys last the conversation. Sent again, they would undo what the graph has written.
        if name in schema["properties"] and value is not None and name != open_channel(graph):
            values[name] = value
    for name in schema["properties"]:
        if wiring and last and wiring.outlasts_turn(name):
            schema["properties"][name]["placeholder"] = "kept from earlier turns"
            schema["required"] = [other for other in schema["required"] if other != name]
            if wiring.keys[name].writers:  # Sent again, it would undo what the graph has written.
                values.pop(name, None)
    lacking = not last or any(name not in values for name in schema["required"])
    refused = str(st.session_state.get("refusal")).startswith(("Under Inputs", "The input"))
    draft, key = _drafts.setdefault(_place(chat), {}), submits.digest("inputs", thread, chat.turns)
    with st.expander("Inputs", expanded=lacking or refused or bool(draft)):
        read = fields.show(schema, values, key, disabled=disabled, draft=draft)

    def given() -> dict[str, Any]:
        try:
            now = {name: value for name, value in read().items() if value not in (None, "")}
        except UsageError as error:
            raise UsageError(f"Under Inputs, {error}") from None
        typed.update(now)
        return now

    return given


def forget_draft(chat: Chat) -> None:
    """Once it is sent. The graph's next new chat must not begin with it."""
    _drafts.pop(_place(chat), None)


def of_turn(turn: Timeline) -> Markup:
    chips = [
        tag("span.gt-chip.key", tag("b", name), brief(value, 80), title=brief(value, 2000))
        for name, value in turn.inputs.items()
    ]
    return tag("div.gt-inputs", chips, role="group", aria_label="Inputs") if chips else Markup()


def _place(chat: Chat) -> tuple[str, str | None, int]:
    return chat.entry.spec, chat.row.thread if chat.row else None, chat.turns


def _can_be_sent_again(graph: Graph, name: str, shown: Any) -> bool:
    """A turn shows a value after validation, which may have masked it, or would change it a second time."""
    if any(mask in repr(shown) for mask in _MASKS):
        return False
    wiring = wiring_of(graph)
    try:
        return wiring is None or bool(visible(wiring.keys[name].schema.clean(shown)) == shown)
    except (KeyError, ValueError):
        return False


def _schema(graph: Graph) -> dict[str, Any]:
    if (wiring := wiring_of(graph)) is None:
        types = graph.builder.schemas[graph.builder.input_schema]
        needed = [name for name, required in input_names(graph).items() if required and name != "messages"]
        shapes: dict[str, Any] = {
            name: {"type": _TYPES.get(getattr(types[name], "typ", object), "json")} for name in needed
        }
        if channel := open_channel(graph):  # Its keys have no names until they are written.
            shapes[channel] = {"type": "json"}
        return {"properties": shapes, "required": []}  # A state's keys are often only its nodes' to write.
    shapes = {name: dict(wiring.keys[name].schema.json) for name in wiring.inputs}
    definitions = {name: part for shape in shapes.values() for name, part in shape.get("$defs", {}).items()}
    needed = [name for name, required in wiring.inputs.items() if required]
    return {"properties": shapes, "required": needed, "$defs": definitions}
