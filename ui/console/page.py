"""The page: the gallery, or one graph's chat beside its inspector."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import streamlit as st

from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.storage.store import DAMAGED, Conversation
from ui.backend import Backend, open_backend
from ui.console import chat, composer, eval_runs, evals, forks, gallery, inspector, navbar, submits
from ui.console.catalogue import GraphEntry, catalogue_of
from ui.console.components import callout
from ui.console.state import Chat, WrongThreadError, find_row, follow_url, navigate, open_started_chat
from ui.console.widgets import add_styles, html, on_click, reporting, show_end

_MOST_DAMAGED = 3
_RECENT = 50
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
    own = [each for each in ([entry] if entry else catalogue.values()) if each.pattern is None]
    stamps, top = [each.stamp() for each in own], st.container(gap=None)
    current, running, problem = None, False, None
    try:
        backend = open_backend()
        case = entry and eval_runs.conversation(entry.spec, st.query_params.get("thread"))
        rows = _recent(backend) + ([case[1]] if case else [])
        turns = {row.thread: row.turns for row in rows}
        entry = open_started_chat(catalogue, turns) or entry
        follow_url()
        with hidden:
            submits.mark(turns.get(st.query_params.get("thread", ""), 0), catalogue, turns)
        with top:
            _offer_to_delete(backend, [row.thread for row in rows if row.status == DAMAGED])
            if entry:
                current = _open(backend, case[0] if case else backend, catalogue, entry, rows)
            else:
                navbar.show(catalogue, None, None, partial(gallery.conversations, catalogue, backend))
        if current:
            running = current.is_running()
        else:
            gallery.show(catalogue, backend)
    except GraphtroupeError as error:  # The graph, the thread, the settings, the store or the server.
        current, problem = None, error
    with hidden:
        _watch(own, stamps, None if running else current)
    if current and not current.row and st.query_params.get("page") == "evals":
        evals.show(current)
    elif current or (entry and "message" in st.session_state):
        _workspace(entry, current, running, problem)
    elif problem:
        _refuse(problem, entry)


def _recent(backend: Backend) -> list[Conversation]:
    """The conversation in the URL, and the newest, among which is any that this tab has just started."""
    rows = backend.conversations(limit=_RECENT)
    if (thread := st.query_params.get("thread")) and all(row.thread != thread for row in rows):
        with suppress(UsageError):
            rows.append(backend.find(thread))
    return rows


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
        if entry and isinstance(error, WrongThreadError):
            st.button("Start a new chat", icon=":material/add:", on_click=navigate, args=(entry.name,))
        else:
            st.button("Try again", icon=":material/refresh:", on_click=entry.forget if entry else None)


def _open(
    backend: Backend,
    holder: Backend,
    catalogue: dict[str, GraphEntry],
    entry: GraphEntry,
    rows: list[Conversation],
) -> Chat:
    """Draws the bar, even if the chat cannot be opened. `holder` has the chat, and `backend` the history."""
    name: str | None = None

    def own(**which: Any) -> list[tuple[GraphEntry, Conversation]]:
        return [(entry, row) for row in backend.conversations(graph=name, **which)] if name else []

    try:
        target = entry.load()
        name = target.graph.name
        current = Chat(holder, entry, target, find_row(rows, target))
    except GraphtroupeError:
        navbar.show(catalogue, entry, None, own)
        raise
    navbar.show(catalogue, entry, current, own)
    return current


def _workspace(
    entry: GraphEntry | None, current: Chat | None, running: bool, problem: GraphtroupeError | None
) -> None:
    """The message box has the same place under a problem. Anywhere else, the browser would empty it."""
    with st.container(key="workspace", horizontal=True, wrap=False, gap=None):
        with st.container(key="chat", gap=None):
            banner, last = st.empty(), None
            transcript = st.container(key="transcript", height=500, border=False)
            with transcript, st.container(key="turns"), reporting():
                if current:
                    with banner.container(gap=None):
                        evals.banner(current)
                        forks.banner(current)
                    last = chat.show(current, running)
                elif problem:
                    _refuse(problem, entry)
            with reporting():
                composer.show(current, running, last)
            show_end(submits.digest(st.query_params.get("thread"), last and (last.number, len(last.runs))))
        if current:
            with st.container(key="inspector", gap=None):
                inspector.show(current, running)
    if current:
        with reporting():
            inspector.show_dialog(current)


def _watch(own: list[GraphEntry], stamps: list[Any], current: Chat | None) -> None:
    """Draws the page again when a graph's file is saved, or the conversation changes in another tab."""
    row, ticks = current and current.row, itertools.count()

    def has_changed() -> bool:
        if [entry.stamp() for entry in own] != stamps:
            return True
        try:
            now = current.backend.find(row.thread) if current and row else None
        except GraphtroupeError as error:  # A store or server that is out of reach may soon be back.
            return isinstance(error, UsageError)
        return bool(
            now and row and (now.turns, now.status, now.updated) != (row.turns, row.status, row.updated)
        )

    @st.fragment(run_every=_WATCH_SECONDS)
    def watch() -> None:
        if next(ticks) and has_changed():  # The first call is part of drawing the page.
            st.rerun()

    if own or row:
        watch()


def _clicked(kind: str, *details: Any) -> None:
    state = st.session_state
    match kind, details:
        case "go", _:
            navigate(*details)
            state["history"] = False
        case _:
            inspector.clicked(kind, *details)
