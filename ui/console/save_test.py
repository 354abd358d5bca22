"""The dialog that turns a turn into an eval case or a recording, to edit and download."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

import streamlit as st

from graphtroupe.declare.template import as_text
from graphtroupe.display.markup import join, tag
from graphtroupe.errors import UsageError
from graphtroupe.evals.bundle import load_bundle, zipped
from graphtroupe.evals.saving import case_of
from graphtroupe.sessions.sent import Sent
from graphtroupe.testing.from_store import check_recording, recording_of, runs_own_code
from ui.console.components import callout
from ui.console.state import Chat
from ui.console.widgets import close_dialog, html, reporting

_CASE, _RECORDING = "Eval case", "Recording"
_LONGEST = 200_000  # Characters. A recording may hold whole files, which would freeze the editor.


@dataclass
class _Draft:
    name: str
    text: str
    notes: list[str]
    about: str
    command: str
    check: Callable[[str], object]
    """Raises `UsageError`."""
    files: dict[str, bytes] = field(default_factory=dict)
    editing: bool = False
    refusal: str = ""


@st.dialog("Save as a test", width="medium", on_dismiss=close_dialog)
def dialog(chat: Chat, number: int, opening: str) -> None:
    state, key = st.session_state, f"test-kind-{opening}"
    if state.get("drafts", [None])[0] != opening:
        state["drafts"] = opening, {}
    drafts: dict[str, _Draft] = state["drafts"][1]
    state[key] = kind = state.get(key) or _CASE
    st.segmented_control("Kind", (_CASE, _RECORDING), key=key, required=True, label_visibility="collapsed")
    with reporting():
        if kind not in drafts:
            if kind == _RECORDING and runs_own_code(chat.target.graph) and not _agreed():
                return
            with st.spinner("Reading the conversation"):
                drafts[kind] = (_case if kind == _CASE else _recording)(chat, number)
        _show(drafts[kind], f"{kind}-{opening}")


def _agreed() -> bool:
    note = "No model or tool is called, but this graph's steps and hooks run again, as in every replay."
    with (place := st.empty()).container():
        html(callout("note", "", note))
        agreed = st.button("Make the recording", type="primary")
    if agreed:
        place.empty()
    return agreed


def _case(chat: Chat, number: int) -> _Draft:
    graph, name = chat.target.graph, f"{_stem(chat, number)}.yaml"
    saved = case_of(chat.session, graph, number)
    about = (
        "It expects what this turn did. Edit it to say what should happen, then run it under Evals, or with:"
    )
    return _Draft(
        name,
        saved.text,
        saved.notes,
        about,
        shlex.join(["graphtroupe", "eval", chat.entry.spec, name]),
        lambda text: load_bundle({**saved.files, name: _bytes(text)}, graph),
        saved.files,
    )


def _recording(chat: Chat, number: int) -> _Draft:
    name = f"{_stem(chat, number)}.json"
    saved = recording_of(chat.session, chat.target.graph, number)
    about, words = "It holds the stored replies and tool results. ", _arguments(saved.sent[0])
    if len(saved.sent) == 1 and not saved.sent[0].decisions:
        about += "To replay it, with no model or key:"
    else:
        about += "To replay it, start this chat in a terminal, and give the same messages and answers:"
        words = words[1:]
    command = shlex.join(["graphtroupe", "run", chat.entry.spec, *words, "--replay", name])
    return _Draft(name, saved.text, saved.notes, about, command, lambda text: check_recording(text, name))


def _arguments(sent: Sent) -> list[str]:
    files = [word for file in sent.files for word in ("--attach", file.name)]
    inputs = [word for name, value in sent.inputs.items() for word in ("--input", f"{name}={as_text(value)}")]
    return [sent.message, *files, *inputs]


def _stem(chat: Chat, number: int) -> str:
    return re.sub(r"\W+", "_", f"{chat.entry.name[-60:]}_turn_{number}").strip("_")


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _show(draft: _Draft, key: str) -> None:
    """There is no download while it is edited, since a click would race the edit and get the old text."""
    html(join(callout("note", "", note) for note in draft.notes))
    if draft.editing:
        _editor(draft, key)
        return
    fits = len(draft.text) <= _LONGEST
    if fits:
        st.code(draft.text, draft.name.rpartition(".")[2], height=320, wrap_lines=True)
    else:
        html(callout("note", "", "It is too long to show here. Download it to read or edit it."))
    name, data = draft.name, _bytes(draft.text)
    if draft.files:
        name, data = f"{name.rpartition('.')[0]}.zip", zipped({name: data, **draft.files})
    with st.container(horizontal=True):
        label = "Download with its files" if draft.files else "Download"
        st.download_button(label, data, name, type="primary", icon=":material/download:", on_click="ignore")
        st.button(
            "Edit", icon=":material/edit:", disabled=not fits, on_click=setattr, args=(draft, "editing", True)
        )
    html(tag("p.gt-muted", draft.about))
    st.code(draft.command, None, wrap_lines=True)


def _editor(draft: _Draft, key: str) -> None:
    def keep() -> None:
        text = st.session_state.get(key, draft.text)
        try:
            draft.check(text)
        except UsageError as error:
            draft.refusal = str(error)
        else:
            draft.text, draft.editing, draft.refusal = text, False, ""

    def cancel() -> None:
        draft.editing, draft.refusal = False, ""

    with st.form(f"form-{key}", border=False):
        st.text_area("Text of the file", draft.text, key=key, height=320, label_visibility="collapsed")
        html(join([draft.refusal and callout("failed", "", draft.refusal)]))
        with st.container(horizontal=True):
            st.form_submit_button("Check and keep", type="primary", on_click=keep)
            st.form_submit_button("Cancel", on_click=cancel)
