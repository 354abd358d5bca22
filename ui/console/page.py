"""The page: the gallery, or one graph's chat beside its inspector."""

import uuid
from collections.abc import Sequence
from typing import Any

import streamlit as st

from graphtroupe.errors import GraphtroupeError
from graphtroupe.storage.store import DAMAGED, Conversation
from ui.backend import Backend, open_backend
from ui.console import bar, chat, forking, gallery, inspector, submits
from ui.console.bits import callout
from ui.console.shelf import Offer, offers
from ui.console.visit import Chat, find_row, go, unseen
from ui.console.widgets import add_styles, html, on_click

_MOST_DAMAGED = 3
_WATCH_SECONDS = 1.5


def show(specs: Sequence[str]) -> None:
    shelf = offers(specs)
    offer = shelf.get(st.query_params.get("graph", "")) if len(shelf) > 1 else next(iter(shelf.values()))
    title = f"{offer.title} · graphtroupe" if offer else "graphtroupe"
    st.set_page_config(title, page_icon="🎭", layout="wide")
    add_styles()
    with (hidden := st.container(key="hidden")):
        on_click(_clicked)
        if own := [each for each in ([offer] if offer else shelf.values()) if each.pattern is None]:
            _watch(own, [each.stamp() for each in own])
    try:
        backend = open_backend()
        rows = backend.conversations()
        turns = {row.thread: row.turns for row in rows}
        offer = unseen(shelf, turns) or offer
        with hidden:
            submits.mark(turns.get(st.query_params.get("thread", ""), 0), shelf, turns)
        _offer_to_delete(backend, [row.thread for row in rows if row.status == DAMAGED])
        if offer:
            _show_graph(backend, shelf, offer, rows)
        else:
            bar.show(shelf, None, None, gallery.conversations(shelf, rows))
            gallery.show(shelf, backend)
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


def _refuse(error: GraphtroupeError, offer: Offer | None) -> None:
    with st.container(key="problem"):
        html(gallery.problems(error))
        st.button("Try again", icon=":material/refresh:", on_click=offer.forget if offer else None)


def _show_graph(backend: Backend, shelf: dict[str, Offer], offer: Offer, rows: list[Conversation]) -> None:
    own: list[tuple[Offer, Conversation]] = []
    try:
        target = offer.load()
        own = [(offer, row) for row in rows if row.graph == target.graph.name]
        current = Chat(backend, offer, target, find_row(rows, target))
    except GraphtroupeError as error:
        bar.show(shelf, offer, None, own)
        _refuse(error, offer)
        return
    if current.row:  # After a reload, go on with the conversation's model.
        st.session_state.setdefault("model", current.row.model)
    running = current.is_running()
    bar.show(shelf, offer, current, own)
    with st.container(key="workspace", horizontal=True, wrap=False, gap=None):
        with st.container(key="chat", gap=None):
            chat.show(current, running)
        with st.container(key="inspector", gap=None):
            inspector.show(current, running)
    if "forking" in st.session_state:
        forking.dialog(current, *st.session_state["forking"])


@st.fragment(run_every=_WATCH_SECONDS)
def _watch(own: list[Offer], stamps: list[Any]) -> None:
    if [offer.stamp() for offer in own] != stamps:
        st.rerun()


def _clicked(kind: str, *details: Any) -> None:
    state = st.session_state
    match kind, details:
        case "go", _:
            go(*details)
            state["history"] = False
        case "turn", (number,):
            state.update(inspected=number, view="Graph")
        case "page", (number,):
            state["inspected"] = number
        case "call", (number, call):
            state.update(inspected=number, call=call, view="Calls")
        case "agent", (name,):
            state.update(agent=name, view="Calls")
        case "fork", _:
            state["forking"] = (*details, uuid.uuid4().hex)
