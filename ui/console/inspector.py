"""The panel beside the chat: one turn's diagram and timeline, its model calls, the keys and the source."""

import tokenize

import streamlit as st
from markupsafe import Markup

from graphtroupe.display.diagram import diagram
from graphtroupe.display.markup import code, join, tag
from graphtroupe.errors import GraphtroupeError
from graphtroupe.sessions.timeline import Timeline, fold
from graphtroupe.wiring import wiring_of
from ui.console import panels
from ui.console.components import action, callout, heading, icon
from ui.console.outline import Outline
from ui.console.state import Chat
from ui.console.widgets import html, reporting, surface, value_field

_VIEWS = ("Graph", "Calls", "Keys", "Source")
_REDRAW_SECONDS = 0.5


def show(chat: Chat, running: bool) -> None:
    number = min(st.session_state.get("inspected") or chat.turns, chat.turns)
    st.session_state.setdefault("view", _VIEWS[0])
    with st.container(key="tabs", horizontal=True, vertical_alignment="center", wrap=False):
        view = st.segmented_control("View", _VIEWS, key="view", required=True, label_visibility="collapsed")
        html(_pager(number, chat.turns, str(view)))
    live = running and number == chat.turns and view != "Source"
    with st.container(key="panel"):
        (_follow if live else _panel)(chat, number, str(view))


def _panel(chat: Chat, number: int, view: str) -> None:
    with reporting():
        turn = chat.turn(number) if number else fold([])
        if view == "Graph":
            surface(_graph(chat, turn), "graph")
        elif view == "Source":
            html(_source(chat))
        else:
            markup = _calls(chat, turn) if view == "Calls" else _keys(chat, turn)
            surface(markup, view) if turn.status == "running" else html(markup)


_follow = st.fragment(_panel, run_every=_REDRAW_SECONDS)


def _pager(number: int, last: int, view: str) -> Markup:
    def step(to: int, sign: str, name: str) -> Markup:
        return action("", ["page", to], icon(sign), disabled=not 1 <= to <= last, aria_label=name)

    if last < 2 or view == "Source":
        return Markup()
    before, after = (
        step(number - 1, "chevron_left", "Turn before"),
        step(number + 1, "chevron_right", "Next turn"),
    )
    return tag("div.gt-pager", before, tag("span", f"Turn {number}"), after)


def _graph(chat: Chat, turn: Timeline) -> Markup:
    graph = chat.target.graph
    picture = tag("div.gt-live-diagram", diagram(graph, Outline(graph, turn).marks()))
    if not turn.number:
        return join([picture, tag("p.gt-footnote", "Send a message, and each agent lights up as it works.")])
    return join([picture, panels.totals(turn), panels.timeline(turn), panels.costs(turn)])


def _calls(chat: Chat, turn: Timeline) -> Markup:
    state, calls = st.session_state, turn.model_calls
    if agent := state.pop("agent", None):
        state["call"] = next((call.index for call in reversed(calls) if call.started.agent == agent), None)
    chosen = next((call for call in calls if call.index == state.get("call")), None)
    request = chat.session.request(chosen.started.call, turn.number, chosen.attempt) if chosen else []
    return panels.calls(turn, chosen, request)


def _keys(chat: Chat, turn: Timeline) -> Markup:
    values, editable = turn.keys_written(), set[str]()
    if turn.number and turn.status != "running":
        points = chat.session.steps(turn.number)
        editable = {name for point in points for name in point.keys}
        result = chat.session.result() if turn.number == chat.turns else None
        values = result.state if result else values
    return panels.keys(wiring_of(chat.target.graph), values, editable, turn.number)


def _source(chat: Chat) -> Markup:
    path = chat.target.path
    try:
        with tokenize.open(path) as file:
            return tag("div.gt-source", heading(path.name), code(file.read(), "python"))
    except (OSError, SyntaxError, UnicodeError):
        return callout("failed", "", f"{path} cannot be read as Python source.")


def _close_fork_dialog() -> None:
    st.session_state.pop("forking", None)


@st.dialog("Edit and rerun", width="medium", on_dismiss=_close_fork_dialog)
def fork_dialog(chat: Chat, turn: int, name: str, opening: str) -> None:
    """Edits a key and reruns what follows, in a copy of the conversation."""
    points = [point for point in chat.session.steps(turn) if name in point.keys]
    if not points:
        html(callout("failed", "", f'No finished step of this turn wrote "{name}".'))
        return
    labels = {
        f"{point.name}{f' ({number} of {len(points)})' if len(points) > 1 else ''}": point
        for number, point in enumerate(points, 1)
    }
    point = labels[st.selectbox("As written by", list(labels), len(points) - 1, disabled=len(points) == 1)]
    read = value_field(name, point.keys[name], f"edit-{point.id}-{name}", tall=True)
    html(
        tag(
            "p.gt-muted", "Only the steps after it run again, in a new conversation. This one stays as it is."
        )
    )
    if st.button("Rerun from here", "fork", type="primary", icon=":material/fork_right:"):
        try:
            chat.fork({name: read()}, point.id, opening)
        except GraphtroupeError as error:
            html(callout("failed", "", str(error)))
        else:
            st.rerun()
