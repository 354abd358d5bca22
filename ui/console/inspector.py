"""The panel beside the chat: one turn's diagram and timeline, its model calls, the keys and the source."""

import tokenize
import uuid
from collections.abc import Callable
from typing import Any

import streamlit as st
from markupsafe import Markup

from graphtroupe.display.diagram import diagram
from graphtroupe.display.markup import code, join, tag
from graphtroupe.sessions.timeline import Timeline, fold
from graphtroupe.wiring import wiring_of
from ui.console import forks, panels, save_test, try_again
from ui.console.components import action, callout, heading, icon
from ui.console.keys import keys
from ui.console.outline import Outline
from ui.console.state import Chat
from ui.console.widgets import close_dialog, html, reporting, surface

_VIEWS = ("Graph", "Calls", "Keys", "Source")
_DIALOGS: dict[str, Callable[..., None]] = {
    "fork": forks.edit_dialog,
    "compare": forks.compare_dialog,
    "try": try_again.dialog,
    "test": save_test.dialog,
}
_REDRAW_SECONDS = 0.5


def show(chat: Chat, running: bool) -> None:
    number = min(st.session_state.get("inspected") or chat.turns, chat.turns)
    # Set on every run: a browser that missed the run which first set it would show no tab, and send None.
    st.session_state["view"] = view = st.session_state.get("view") or _VIEWS[0]
    with st.container(key="tabs", horizontal=True, vertical_alignment="center", wrap=False):
        st.segmented_control("View", _VIEWS, key="view", required=True, label_visibility="collapsed")
        surface(_pager(number, chat.turns, view), "pager")  # Patched in place, so it keeps the focus.
    live = running and number == chat.turns and view != "Source"
    with st.container(key="panel"):
        (_follow if live else _panel)(chat, number, view)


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
    marks = Outline(graph, turn).marks()
    if turn.number and not wiring_of(graph):
        marks.steps = [point.name.split(", ") for point in chat.session.steps(turn.number)]
    picture = tag("div.gt-live-diagram", diagram(graph, marks))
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
    wiring, result = wiring_of(chat.target.graph), chat.session.result(turn.number) if turn.number else None
    points = chat.session.steps(turn.number) if result and not (wiring and turn.status == "running") else []
    return keys(wiring, turn, result.state if result else {}, points, chat.turn)


def _source(chat: Chat) -> Markup:
    path = chat.target.path
    try:
        with tokenize.open(path) as file:
            return tag("div.gt-source", heading(path.name), code(file.read(), "python"))
    except (OSError, SyntaxError, UnicodeError):
        return callout("failed", "", f"{path} cannot be read as Python source.")


def clicked(kind: str, *details: Any) -> None:
    state = st.session_state
    match kind, details:
        case "turn", (number,):
            state.update(inspected=number, view="Graph")
        case "page", (number,):
            state["inspected"] = number
        case "call", (number, call):
            state.update(inspected=number, call=call, view="Calls")
        case "agent", (name,):
            state.update(agent=name, view="Calls")
        case _ if kind in _DIALOGS:
            state["dialog"] = (st.query_params.get("thread"), kind, *details, uuid.uuid4().hex)


def show_dialog(chat: Chat) -> None:
    """Each gets an id for this opening as its last argument."""
    thread, kind, *details = st.session_state.get("dialog") or (None, None)
    if kind and thread == st.query_params.get("thread"):
        _DIALOGS[kind](chat, *details)
    else:
        close_dialog()
