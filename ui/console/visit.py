"""What one browser tab is looking at, and what it can do. The graph and the thread are in the URL."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from graphtroupe import Session
from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.events import ModelStarted
from graphtroupe.sessions.admission import another_graph
from graphtroupe.storage.store import Conversation
from ui.backend import Backend
from ui.console import runs
from ui.console.shelf import Offer
from ui.console.turns import Turn, fold
from ui.targets import Target

_ABOUT_ONE_CHAT = ("inspected", "call", "shown", "refusal", "forking", "thumbnails")


@dataclass(frozen=True)
class Chat:
    backend: Backend
    offer: Offer
    target: Target
    row: Conversation | None
    """None until the first message."""

    @functools.cached_property
    def session(self) -> Session:
        """For reading."""
        return self.open(self.row.thread if self.row else None)

    @property
    def turns(self) -> int:
        return self.row.turns if self.row else 0

    def open(self, thread: str | None) -> Session:
        model, api_key = chosen_model()
        return self.backend.open(self.target, thread, model=model, api_key=api_key)

    def is_running(self) -> bool:
        """Here, or in another process."""
        return self.row is not None and (runs.find(self.row.thread) is not None or self.session.busy)

    def turn(self, number: int) -> Turn:
        if number != self.turns:
            return fold(number, self.session.events(number))
        if run := runs.find(self.session.thread):
            return fold(number, list(run.events), now=time.time())
        now = time.time() if self.is_running() else None
        return fold(number, self.session.events(number), now=now)

    def request(self, asked: ModelStarted, turn: Turn) -> list[dict[str, Any]]:
        try:
            return self.session.request(asked.call, turn.number)
        except UsageError:  # It is stored when its agent ends. Until then, parts of it are only named.
            return [{"text": "[Shown when this agent has finished]", **part} for part in asked.messages]

    def send(self, text: str, files: Sequence[tuple[str, bytes]], inputs: Mapping[str, Any]) -> None:
        session = self.open(st.query_params.get("thread"))  # `row` may be from before the last message.
        runs.start(session, functools.partial(session.send, text, attachments=files, inputs=inputs))
        go(self.offer.name, session.thread)

    def resume(self, answers: Mapping[str, Any] | None = None, *, thread: str | None = None) -> None:
        session = self.open(thread or self.session.thread)
        runs.start(session, functools.partial(session.resume, answers=answers), session.events())

    def stop(self) -> None:
        if not (runs.find(self.session.thread) or self.session).stop() and self.session.busy:
            st.session_state["refusal"] = "Another process is running this turn. Stop it there."

    def fork(self, edits: Mapping[str, Any], at: str) -> None:
        thread = self.session.fork(edits, at=at).thread
        go(self.offer.name, thread)
        attempt(lambda: self.resume(thread=thread))


def go(graph: str | None = None, thread: str | None = None) -> None:
    st.query_params.from_dict({name: v for name, v in {"graph": graph, "thread": thread}.items() if v})
    for name in _ABOUT_ONE_CHAT:
        st.session_state.pop(name, None)


def chosen_model() -> tuple[str | None, str | None]:
    """The spec and the pasted key, where this tab has given them."""
    model, key = (str(st.session_state.get(name) or "").strip() or None for name in ("model", "api_key"))
    return model, key


def attempt(act: Callable[[], object]) -> bool:
    """Run a button's action. If it is refused, the chat says why."""
    st.session_state.pop("refusal", None)
    try:
        act()
    except GraphtroupeError as error:
        st.session_state["refusal"] = str(error)
    return "refusal" not in st.session_state


def find_row(rows: Sequence[Conversation], target: Target) -> Conversation | None:
    """The conversation in the URL."""
    thread = st.query_params.get("thread")
    row = next((row for row in rows if row.thread == thread), None)
    if thread and row is None:
        raise UsageError(f'There is no conversation "{thread}". It may have been deleted.')
    if row and row.graph != target.graph.name:
        raise another_graph(row, target.graph.name)
    return row
