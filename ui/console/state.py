"""What one browser tab is looking at, and what it can do. The graph and the thread are in the URL."""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import streamlit as st

from graphtroupe.errors import BusyError, GraphtroupeError, UsageError
from graphtroupe.events import Event, TurnStarted
from graphtroupe.sessions.admission import another_graph
from graphtroupe.sessions.journal import OnEvent
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.timeline import Timeline, fold, open_question
from graphtroupe.settings import load_settings
from graphtroupe.storage.store import Conversation
from ui.backend import Backend
from ui.console import model_menu, runs
from ui.console.catalogue import GraphEntry
from ui.console.submits import PageSnapshot, digest, once, question_mark, snapshot
from ui.targets import Target

_ABOUT_ONE_CHAT = (
    "inspected",
    "call",
    "shown",
    "refusal",
    "thumbnails",
    "live_timeline",
    "read_inputs",
)


class WrongThreadError(UsageError):
    """The URL names a conversation that this graph does not have."""


@dataclass(frozen=True)
class Chat:
    backend: Backend
    entry: GraphEntry
    target: Target
    row: Conversation | None
    """None until the first message."""

    @functools.cached_property
    def session(self) -> SessionProtocol:
        """For reading."""
        return self.open(self.row.thread if self.row else None)

    @property
    def turns(self) -> int:
        return self.row.turns if self.row else 0

    @property
    def model(self) -> model_menu.Access:
        return model_menu.of(self.row)

    @property
    def setup(self) -> tuple[object, ...]:
        """Differs after a change of the model, its key, the settings or the graph's code."""
        return self.model, load_settings(), self.target.graph

    def open(self, thread: str | None) -> SessionProtocol:
        return self.backend.open(self.target, thread, model=self.model.spec, api_key=self.model.key)

    def button_key(self, name: str, turn: Timeline) -> str:
        """New after every run, so that a late click cannot press the button that took its place."""
        return f"{name}-{digest(self.session.thread, turn.number, len(turn.runs))}"

    def is_running(self) -> bool:
        """Here, or in another process."""
        return self.row is not None and (runs.find(self.row.thread) is not None or self.session.busy)

    def turn(self, number: int) -> Timeline:
        if number != self.turns or not self.is_running():
            return fold(self.session.events(number), number)
        run = runs.find(self.session.thread)
        timeline = _follow(run, number) if run else Timeline(self.session.events(number), number)
        if timeline.status == "running":
            timeline.advance(time.time())
        return timeline

    def send(
        self,
        text: str,
        files: Sequence[tuple[str, bytes]],
        inputs: Mapping[str, Any],
        snapshot: PageSnapshot,
        *,
        new_turn: bool = False,
    ) -> None:
        """It answers a question only if the page showed that question."""
        # `row` may be from before the last message.
        thread = st.query_params.get("thread")
        session = self.open(thread or snapshot.new_thread(self.entry.name))
        place = (snapshot.turns, snapshot.question) if snapshot.question else snapshot.turns
        id = f"console-{digest(place, text, files, inputs)}"  # The same in another tab.
        send = functools.partial(
            session.send, text, attachments=files, inputs=inputs, id=id, new_turn=new_turn
        )

        def start() -> None:
            if thread:
                self.backend.find(thread)  # A deleted conversation must not begin again.
            events = session.events()
            if any(isinstance(event, TurnStarted) and event.id == id for event in events):
                return
            asked = open_question(events)
            if not new_turn and question_mark(asked) != snapshot.question:
                raise UsageError(
                    "That message was not sent: the turn has moved on. Send it again if it still fits."
                )
            runs.start(session, send, events if asked and not new_turn else ())

        # Known here without its files, which Streamlit hands over only once.
        once((session.thread, place, text), start)
        navigate(self.entry.name, session.thread)

    def resume(self, shown: Timeline, answers: Mapping[str, Any] | None = None) -> None:
        """Only if the turn still stands as `shown`: a call may have been asked about anew."""
        session = self.open(self.session.thread)

        def unchanged() -> list[Event]:
            events = session.events()
            now = self.backend.find(session.thread).turns, len(Timeline(events).runs)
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
            st.session_state["refusal"] = BusyError("Another process is running this turn. Stop it there.")

    def fork(self, edits: Mapping[str, Any], at: str, opening: str) -> None:
        """`opening` tells one opening of the dialog from the next, which may ask for the same fork."""
        thread = digest(opening, edits, at)
        source, fork = self.session, self.open(thread)
        with self.backend.storing():
            once(("fork", thread), lambda: source.fork(edits, at=at, thread=thread))
        navigate(self.entry.name, thread)
        try_action(lambda: once(("rerun", thread), lambda: runs.start(fork, fork.resume, fork.events())))


def _follow(run: runs.LiveRun, number: int) -> Timeline:
    """Each tab keeps a timeline of its own, so that none changes while it is drawn."""
    if st.session_state.get("live_timeline", [None])[0] is not run:
        st.session_state["live_timeline"] = run, Timeline()
    timeline: Timeline = st.session_state["live_timeline"][1]
    timeline.number = number
    for event in run.events[timeline.event_count :]:
        timeline.add(event)
    return timeline


def navigate(graph: str | None = None, thread: str | None = None) -> None:
    st.query_params.from_dict({name: v for name, v in {"graph": graph, "thread": thread}.items() if v})
    st.session_state.pop("url", None)
    follow_url()


def open_evals(graph: str) -> None:
    st.query_params.from_dict({"graph": graph, "page": "evals"})


def follow_url() -> None:
    """Forgets what was about another chat. Back and Forward change the URL with no call of `navigate`."""
    if st.session_state.get("url") != (url := st.query_params.to_dict()):
        st.session_state["url"] = url
        for name in _ABOUT_ONE_CHAT:
            st.session_state.pop(name, None)


def open_started_chat(catalogue: Mapping[str, GraphEntry], threads: Collection[str]) -> GraphEntry | None:
    """Opens the conversation that this tab has just started, if its browser has not heard of it yet."""
    if "thread" not in st.query_params:
        before = snapshot()
        for entry in catalogue.values():
            if (thread := before.new_thread(entry.name)) in threads:
                navigate(entry.name, thread)
                return entry
    return None


def try_action(act: Callable[[], object]) -> bool:
    """Run a button's action. If it is refused, the chat says why."""
    st.session_state.pop("refusal", None)
    try:
        act()
    except GraphtroupeError as error:
        st.session_state["refusal"] = error
    return "refusal" not in st.session_state


def find_row(rows: Sequence[Conversation], target: Target) -> Conversation | None:
    """The conversation in the URL."""
    thread = st.query_params.get("thread")
    row = next((row for row in rows if row.thread == thread), None)
    if thread and row is None:
        raise WrongThreadError(f'There is no conversation "{thread}". It may have been deleted.')
    if row and row.graph != target.graph.name:
        raise WrongThreadError(str(another_graph(row, target.graph.name)))
    return row
