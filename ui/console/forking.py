"""The dialog that edits a key and reruns what follows, in a copy of the conversation."""

import streamlit as st

from graphtroupe.display.markup import tag
from graphtroupe.errors import GraphtroupeError
from ui.console.bits import callout
from ui.console.visit import Chat
from ui.console.widgets import html, value_field


def _close() -> None:
    st.session_state.pop("forking", None)


@st.dialog("Edit and rerun", width="medium", on_dismiss=_close)
def dialog(chat: Chat, turn: int, name: str, opening: str) -> None:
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
