"""The bar at the top: where you are, past conversations, and the model."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence

import streamlit as st
from markupsafe import Markup

from graphtroupe.display.markup import tag
from graphtroupe.errors import UsageError
from graphtroupe.sessions.archive import Format
from graphtroupe.storage.store import Conversation
from ui.console import model_menu, runs
from ui.console.catalogue import GraphEntry
from ui.console.components import action, callout, dot, empty, icon
from ui.console.state import Chat, navigate, open_evals, try_action
from ui.console.submits import digest
from ui.console.widgets import html
from ui.formatting import ago, counted

_PAGE = 20
_STATES = {"done": "done", "failed": "failed", "paused": "waiting"}
_EXPORTS: list[tuple[str, Format, str]] = [("Markdown", "markdown", "md"), ("JSON", "json", "json")]

Listed = Callable[..., Sequence[tuple[GraphEntry, Conversation]]]
"""Takes a `search`, a `limit` and an `offset`."""


def show(
    catalogue: Mapping[str, GraphEntry], entry: GraphEntry | None, chat: Chat | None, listed: Listed
) -> None:
    has_gallery = len(catalogue) > 1
    with st.container(key="bar", horizontal=True, vertical_alignment="center", wrap=False, gap="xsmall"):
        logo = [tag("span.gt-logo", icon("theater_comedy")), tag("span.word", "graphtroupe")]
        home = action("home", ["go"], logo, title="All graphs") if has_gallery else tag("span.home", logo)
        title = entry and not has_gallery and tag("h1", entry.title)
        with st.container(horizontal=True, vertical_alignment="center", wrap=False, gap=None, key="crumbs"):
            html(tag("nav.gt-crumbs", home, tag("span.slash", "/"), title))
            if has_gallery:
                _switcher(catalogue, entry)
        if entry:
            st.button(
                "New chat", icon=":material/add:", type="tertiary", on_click=navigate, args=(entry.name,)
            )
            sign = ":material/checklist:"
            st.button("Evals", icon=sign, type="tertiary", on_click=open_evals, args=(entry.name,))
        _history(listed, chat)
        if chat and chat.row:
            _manage(chat)
        model_menu.show(chat.row if chat else None)


def _switcher(catalogue: Mapping[str, GraphEntry], entry: GraphEntry | None) -> None:
    # A widget for each graph. With one for all, the value that Back or Forward sends would pass for a choice.
    key = f"scenario-{digest(entry and entry.name)}"
    st.selectbox(
        "Scenario",
        list(catalogue),
        list(catalogue).index(entry.name) if entry else None,
        format_func=lambda name: catalogue[name].title,
        key=key,
        on_change=lambda: navigate(st.session_state[key]),
        placeholder="All graphs",
        label_visibility="collapsed",
        width=210,
    )


def _history(listed: Listed, chat: Chat | None) -> None:
    menu = st.popover("History", icon=":material/history:", type="tertiary", key="history", on_change="rerun")
    if not menu.open:
        return
    with menu, st.container(key="history-list", width=400):
        search = st.text_input(
            "Search", type="search", placeholder="Search what was said", label_visibility="collapsed"
        )
        place = (search, st.query_params.get("graph"))  # Another search or graph starts at the first page.
        paged, offset = st.session_state.get("history-page", (place, 0))
        offset = offset if paged == place else 0
        try:
            found = listed(search=search, limit=_PAGE + 1, offset=offset)
        except UsageError as error:
            html(callout("failed", "", str(error)))
            return
        current = chat.row.thread if chat and chat.row else None
        rows = [_row(entry, row, row.thread == current, chat is None) for entry, row in found[:_PAGE]]
        html(tag("div.gt-list", rows) if rows else empty("history", "No conversations to show."))
        if offset or found[_PAGE:]:
            with st.container(horizontal=True, horizontal_alignment="distribute"):
                for label, step, exists in (("Newer", -_PAGE, offset), ("Older", _PAGE, found[_PAGE:])):
                    turn = functools.partial(
                        st.session_state.update, {"history-page": (place, offset + step)}
                    )
                    st.button(label, type="tertiary", disabled=not exists, on_click=turn)


def _row(entry: GraphEntry, row: Conversation, is_current: bool, with_graph: bool) -> Markup:
    state = "running" if runs.find(row.thread) else _STATES.get(row.status, "stopped")
    about = [entry.title] * with_graph + [counted(row.turns, "turn"), ago(row.updated)]
    text = tag("span", tag("b", row.title), tag("small", " · ".join(about)))
    return action(
        "gt-row", ["go", entry.name, row.thread], dot(state), text, aria_current=str(is_current).lower()
    )


def _manage(chat: Chat) -> None:
    session = chat.session

    def delete() -> None:
        st.session_state["manage"] = False
        if try_action(session.delete):
            navigate(chat.entry.name)

    sign = ":material/download:"
    with st.popover("Manage", icon=":material/tune:", type="tertiary", key="manage", on_change="rerun"):
        html(tag("p.gt-muted", "Thread ", tag("code", session.thread)))
        name = re.sub(r"[^\w-]+", "_", session.thread)
        for title, kind, ending in _EXPORTS:
            export = functools.partial(session.export, kind)
            st.download_button(
                title, export, f"{name}.{ending}", icon=sign, width="stretch", on_click="ignore"
            )
        with st.expander("Delete this conversation", icon=":material/delete:"):
            key = f"delete-{digest(session.thread)}"  # A late click must not reach another conversation.
            st.button("Delete for good", key, type="primary", width="stretch", on_click=delete)
