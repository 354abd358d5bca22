"""The conversation: past turns, the turn under way, and what it needs from you."""

import contextlib
from collections.abc import Sequence

import streamlit as st
from langchain_core.messages import BaseMessage
from markupsafe import Markup

from graphtroupe.attachments import attachments_of
from graphtroupe.display.markup import prose, tag
from graphtroupe.errors import UsageError
from graphtroupe.files.blocks import files_of
from graphtroupe.files.file import File
from graphtroupe.nodes.questions import is_mid_turn
from graphtroupe.sessions.timeline import Timeline
from ui.console import approvals, composer, files, gallery, inputs, submits
from ui.console.advice import for_page, is_lasting
from ui.console.components import callout
from ui.console.outline import Outline
from ui.console.state import Chat, try_action
from ui.console.trace import reply, trace
from ui.console.widgets import html, plain, reporting, surface

PAGE = 10  # Turns drawn at first, however long the conversation.
_REDRAW_SECONDS = 0.25
_THUMBNAIL_SIZE = (640, 300)


def show(chat: Chat, running: bool) -> Timeline | None:
    """Gives the last turn."""
    turn = None
    if not chat.turns:
        _welcome(chat)
    shown = st.session_state.get("shown", PAGE)
    if (hidden := chat.turns - shown) > 0:
        more = {"shown": shown + 2 * PAGE}
        label = f"Show earlier turns ({hidden})"
        st.button(label, "earlier", type="tertiary", on_click=st.session_state.update, args=(more,))
    for number in range(max(hidden, 0) + 1, chat.turns + 1):
        with st.container(key=f"turn-{number}", gap="xsmall"):
            _turn(chat, turn := chat.turn(number), running and number == chat.turns)
    return turn


def _welcome(chat: Chat) -> None:
    def send(text: str, snapshot: submits.PageSnapshot) -> None:
        composer.send_sample(chat, text, snapshot)

    entry = chat.entry
    with st.container(key="welcome", gap="xsmall"):
        html(
            tag(
                "header.gt-hero",
                not entry.pattern and tag("span.gt-chip.route", "Your graph"),
                tag("h2", entry.title),
                tag("p", entry.summary),
                gallery.design(entry),
            )
        )
        for index, text in enumerate(entry.samples):
            st.button(
                plain(text),
                f"sample-{index}",
                on_click=send,
                args=(text, submits.snapshot()),
                width="stretch",
            )


def _turn(chat: Chat, turn: Timeline, running: bool) -> None:
    with st.chat_message("user"):
        said = turn.message and tag("div", turn.message, dir="auto")
        if (pictures := _thumbnails(chat, turn)) or said:
            html(tag("div.gt-asked", said, pictures))
        html(inputs.of_turn(turn))
        _attached(chat, turn, turn.attachments)
    for number, question in enumerate(turn.questions.values(), 1):
        if answer := question.answer:
            with st.chat_message("assistant"):
                html(tag("div.gt-reply", prose(question.asked.text)))
            with st.chat_message("user"):
                html(tag("div.gt-asked", tag("div", answer.text, dir="auto")))
                _attached(chat, turn, answer.attachments, number)
    with st.chat_message("assistant"):
        if running:
            _follow(chat)
            return
        is_last = turn.number == chat.turns
        html(trace(Outline(chat.target.graph, turn), unfolded=is_last))
        if turn.status == "done":
            html(reply(turn))
        elif not is_last:
            html(tag("p.gt-muted", "This turn was left unfinished. ", for_page(turn.error or "")))
        elif turn.approvals:
            for waiting in turn.approvals:
                approvals.show(chat, turn, waiting)
        elif not (turn.status == "paused" and turn.question):
            _unfinished(chat, turn)
        _produced(chat, turn)
        if asked := turn.question:
            hint = is_last and tag("p.gt-muted", "Your next message answers it.")
            html(callout("waiting" if is_last else "note", f"{asked.agent} asks", prose(asked.text), hint))


@st.fragment(run_every=_REDRAW_SECONDS)
def _follow(chat: Chat) -> None:
    with reporting():
        if not chat.is_running():
            st.rerun()
        surface(trace(Outline(chat.target.graph, chat.turn(chat.turns)), unfolded=True), "live")


def _unfinished(chat: Chat, turn: Timeline) -> None:
    def resume() -> None:
        if not try_action(lambda: chat.resume(turn)) and is_lasting(str(st.session_state["refusal"])):
            futile.append(chat.setup)

    key, note = chat.button_key("resume", turn), "Finished work is kept, and is not paid for again."
    error, failed = turn.error or "", turn.status == "failed"
    repeats = failed and is_lasting(error)
    futile = st.session_state.setdefault(f"futile-{key}-{repeats}", [chat.setup] if repeats else [])
    if repeats and chat.setup == futile[0]:
        note = f"It would fail in the same way until that is changed. {note}"
    if failed:
        html(callout("failed", "The turn failed", for_page(error), tag("p.gt-muted", note)))
    else:
        html(callout("stopped", "Stopped", turn.error, tag("p.gt-muted", note)))
    if chat.setup in futile:  # The page cannot see a change at the provider, or on a server.
        st.button("I have changed it, so go on", key, on_click=resume)
    else:
        label, sign = ("Retry", "refresh") if failed else ("Resume", "play_arrow")
        st.button(label, key, icon=f":material/{sign}:", type="primary", on_click=resume)


def _produced(chat: Chat, turn: Timeline) -> None:
    made, session = turn.files(), chat.session
    for file in made:

        def load(name: str = file["name"]) -> File:
            return session.files(turn.number)[name]

        key = submits.digest(session.thread, turn.number, file["name"], file["sha256"])
        opened = turn.number == chat.turns and len(made) == 1
        files.show(file["name"], load, key, size=file["size"], opened=opened)


def _attached(chat: Chat, turn: Timeline, names: Sequence[str], answer: int = 0) -> None:
    """The files of the turn's message, or of its answer with that number."""
    for name in names:

        def load(name: str = name) -> File:
            sent = _messages(chat, turn)
            for message in (*sent[answer : answer + 1], *reversed(sent)):
                for file in files_of(message):
                    if file.name == name:
                        return file
            raise UsageError(f"{name} is not among the conversation's stored messages.")

        files.show(name, load, submits.digest(chat.session.thread, turn.number, answer, name))


def _messages(chat: Chat, turn: Timeline) -> list[BaseMessage]:
    """What the user sent in the turn: its message, and then any answers."""
    turns: list[list[BaseMessage]] = []
    for message in chat.session.history():
        if message.type == "human":
            if not (turns and is_mid_turn(message)):
                turns.append([])
            turns[-1].append(message)
    # The message may not be stored yet, and a hand-written graph may have added or dropped some.
    return turns[turn.number - 1] if len(turns) == chat.turns else []


def _thumbnails(chat: Chat, turn: Timeline) -> Markup | None:
    if not any(File(name, b"").media_type.startswith("image/") for name in turn.attachments):
        return None
    kept: dict[tuple[str, int], Markup] = st.session_state.setdefault("thumbnails", {})
    place = (chat.session.thread, turn.number)
    if place not in kept and (sent := _messages(chat, turn)):
        kept[place] = Markup()
        for image in attachments_of(sent[0]):
            with contextlib.suppress(UsageError):
                kept[place] += files.picture(image.data, image.name, _THUMBNAIL_SIZE)
    return kept.get(place)
