"""What one browser tab is looking at, and what it can do. The graph and the thread are in the URL."""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from graphtroupe import Session
from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.events import Event, ModelStarted, TurnStarted
from graphtroupe.sessions.admission import another_graph
from graphtroupe.sessions.waiting import OnEvent
from graphtroupe.storage.store import Conversation
from ui.backend import Backend
from ui.console import runs
from ui.console.shelf import Offer
from ui.console.submits import Seen, name_for, once, seen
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

    def send(
        self, text: str, files: Sequence[tuple[str, bytes]], inputs: Mapping[str, Any], seen: Seen
    ) -> None:
        # `row` may be from before the last message.
        session = self.open(st.query_params.get("thread") or seen.new_thread(self.offer.name))
        id = f"console-{name_for(seen.turns, text, files, inputs)}"  # The same in another tab.
        send = functools.partial(session.send, text, attachments=files, inputs=inputs, id=id)
        # Known here without its files, which Streamlit hands over only once.
        once((session.thread, seen.turns, text), lambda: runs.start(session, send))
        go(self.offer.name, session.thread)

    def resume(self, shown: Turn, answers: Mapping[str, Any] | None = None) -> None:
        """Only if the turn still stands as `shown`: a call may have been asked about anew."""
        session = self.open(self.session.thread)

        def unchanged() -> list[Event]:
            events = session.events()
            now = self.backend.find(session.thread).turns, sum(isinstance(e, TurnStarted) for e in events)
            if now != (shown.number, len(shown.runs)):
                raise UsageError("That click did nothing: the turn was answered already, or has moved on.")
            return events

        def resume(on_event: OnEvent) -> None:
            unchanged()  # Again, now that no other tab can start a run.
            session.resume(answers=answers, on_event=on_event)

        submit = (session.thread, shown.number, len(shown.runs), repr(answers))
        once(submit, lambda: runs.start(session, resume, unchanged()))

    def stop(self) -> None:
        if not (runs.find(self.session.thread) or self.session).stop() and self.session.busy:
            st.session_state["refusal"] = "Another process is running this turn. Stop it there."

    def fork(self, edits: Mapping[str, Any], at: str, opening: str) -> None:
        """`opening` tells one opening of the dialog from the next, which may ask for the same fork."""
        thread = name_for(opening, edits, at)
        source, fork = self.session, self.open(thread)
        once(("fork", thread), lambda: source.fork(edits, at=at, thread=thread))
        go(self.offer.name, thread)
        attempt(lambda: once(("rerun", thread), lambda: runs.start(fork, fork.resume, fork.events())))


def go(graph: str | None = None, thread: str | None = None) -> None:
    st.query_params.from_dict({name: v for name, v in {"graph": graph, "thread": thread}.items() if v})
    for name in _ABOUT_ONE_CHAT:
        st.session_state.pop(name, None)


def unseen(shelf: Mapping[str, Offer], threads: Collection[str]) -> Offer | None:
    """Opens the conversation that this tab has just started, if its browser has not heard of it yet."""
    if "thread" not in st.query_params:
        before = seen()
        for offer in shelf.values():
            if (thread := before.new_thread(offer.name)) in threads:
                go(offer.name, thread)
                return offer
    return None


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
