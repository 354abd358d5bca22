"""The page: the gallery, or one graph's chat beside its inspector."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from graphtroupe.errors import GraphtroupeError
from graphtroupe.storage.store import DAMAGED, Conversation
from ui.backend import Backend, open_backend
from ui.console import chat, forks, gallery, inspector, navbar, submits
from ui.console.catalogue import GraphEntry, catalogue_of
from ui.console.components import callout
from ui.console.state import Chat, find_row, navigate, open_started_chat
from ui.console.widgets import add_styles, html, on_click

_MOST_DAMAGED = 3
_WATCH_SECONDS = 1.5


def show(specs: Sequence[str]) -> None:
    catalogue = catalogue_of(specs)
    entry = (
        catalogue.get(st.query_params.get("graph", ""))
        if len(catalogue) > 1
        else next(iter(catalogue.values()))
    )
    title = f"{entry.title} · graphtroupe" if entry else "graphtroupe"
    st.set_page_config(title, page_icon="🎭", layout="wide")
    add_styles()
    with (hidden := st.container(key="hidden")):
        on_click(_clicked)
        if own := [each for each in ([entry] if entry else catalogue.values()) if each.pattern is None]:
            _watch(own, [each.stamp() for each in own])
    try:
        backend = open_backend()
        rows = backend.conversations()
        turns = {row.thread: row.turns for row in rows}
        entry = open_started_chat(catalogue, turns) or entry
        with hidden:
            submits.mark(turns.get(st.query_params.get("thread", ""), 0), catalogue, turns)
        _offer_to_delete(backend, [row.thread for row in rows if row.status == DAMAGED])
        if entry:
            _show_graph(backend, catalogue, entry, rows)
        else:
            navbar.show(catalogue, None, None, gallery.conversations(catalogue, rows))
            gallery.show(catalogue, backend)
    except GraphtroupeError as error:  # The settings, the store or the server.
        _refuse(error, None)


def _offer_to_delete(backend: Backend, damaged: list[str]) -> None:
    """Their graph is unknown, so no list has a place for them."""
    for thread in damaged[:_MOST_DAMAGED]:
        with st.container(horizontal=True, vertical_alignment="center"):
            html(callout("failed", "", f'The conversation "{thread}" is damaged, and cannot be opened.'))
            if st.button("Delete for good", key=f"damaged-{thread}"):
                backend.delete(thread)
                st.rerun()


def _refuse(error: GraphtroupeError, entry: GraphEntry | None) -> None:
    with st.container(key="problem"):
        html(gallery.problems(error))
        st.button("Try again", icon=":material/refresh:", on_click=entry.forget if entry else None)


def _show_graph(
    backend: Backend, catalogue: dict[str, GraphEntry], entry: GraphEntry, rows: list[Conversation]
) -> None:
    own: list[tuple[GraphEntry, Conversation]] = []
    try:
        target = entry.load()
        own = [(entry, row) for row in rows if row.graph == target.graph.name]
        current = Chat(backend, entry, target, find_row(rows, target))
    except GraphtroupeError as error:
        navbar.show(catalogue, entry, None, own)
        _refuse(error, entry)
        return
    if current.row:  # After a reload, go on with the conversation's model.
        st.session_state.setdefault("model", current.row.model)
    running = current.is_running()
    navbar.show(catalogue, entry, current, own)
    with st.container(key="workspace", horizontal=True, wrap=False, gap=None):
        with st.container(key="chat", gap=None):
            forks.banner(current)
            chat.show(current, running)
        with st.container(key="inspector", gap=None):
            inspector.show(current, running)
    inspector.show_dialog(current)


@st.fragment(run_every=_WATCH_SECONDS)
def _watch(own: list[GraphEntry], stamps: list[Any]) -> None:
    if [entry.stamp() for entry in own] != stamps:
        st.rerun()


def _clicked(kind: str, *details: Any) -> None:
    state = st.session_state
    match kind, details:
        case "go", _:
            navigate(*details)
            state["history"] = False
        case _:
            inspector.clicked(kind, *details)
