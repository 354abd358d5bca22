"""Where a message is written, with its files and the graph's declared inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import streamlit as st

from graphtroupe.declare.graphs import input_names
from graphtroupe.display.markup import tag
from graphtroupe.errors import UsageError
from graphtroupe.events import QuestionAsked
from graphtroupe.wiring import wiring_of
from ui.console import submits
from ui.console.components import callout
from ui.console.navbar import model_choice
from ui.console.state import Chat, try_action
from ui.console.widgets import html, parsed, plain


class Input(NamedTuple):
    hint: str
    is_text: bool


def show(chat: Chat, running: bool, asked: QuestionAsked | None) -> None:
    def submit() -> None:
        if given := st.session_state["message"]:
            text, files = (given, []) if isinstance(given, str) else (given.text, given.files)
            send(chat, text, [(file.name, file.getvalue()) for file in files], submits.snapshot())

    with st.container(key="composer", gap="xsmall"):
        with st.container(gap="xsmall"):
            if refusal := st.session_state.get("refusal"):
                html(callout("failed", "", refusal))
            submits.mark_question(asked)
            label, key = (
                "Give this turn up, and start a new one with my message",
                _new_turn_key(submits.snapshot()),
            )
            answering = asked is not None and not st.checkbox(label, key=key)
            if inputs := _inputs(chat):
                with st.expander("Inputs", expanded=not chat.turns), st.grid(min_column_width=160):
                    for name, about in inputs.items():
                        st.text_input(
                            plain(name), key=_key(chat, name), placeholder=about.hint, disabled=answering
                        )
        with st.container(horizontal=True, vertical_alignment="center", wrap=False, gap="xsmall"):
            # Never disabled: it would lose the cursor after every message.
            st.chat_input("Send a message", key="message", accept_file="multiple", on_submit=submit)
            if running:
                st.button("Stop", icon=":material/stop_circle:", on_click=chat.stop, key="stop")
        html(tag("p.gt-footnote", _about_model()))


def send(chat: Chat, text: str, files: Sequence[tuple[str, bytes]], snapshot: submits.PageSnapshot) -> None:
    new_turn = bool(st.session_state.get(_new_turn_key(snapshot)))
    answering = snapshot.question and not new_turn
    if not try_action(
        lambda: chat.send(text, files, {} if answering else _given(chat), snapshot, new_turn=new_turn)
    ):
        st.session_state["message"] = text  # Back in the box, to be sent again.
        st.session_state["refusal"] += " Then attach the files again." * bool(files)


def _new_turn_key(snapshot: submits.PageSnapshot) -> str:
    return f"new-turn-{snapshot.question}"


def _about_model() -> str:
    try:
        choice = model_choice()
    except UsageError as error:
        return str(error)
    return f"Model: {choice.name}. {choice.note or ''}"


def _inputs(chat: Chat) -> dict[str, Input]:
    graph = chat.target.graph
    if (wiring := wiring_of(graph)) is None:
        types = graph.builder.schemas[graph.builder.input_schema]
        needed = [name for name, required in input_names(graph).items() if required and name != "messages"]
        texts = {name for name in needed if getattr(types[name], "typ", None) is str}
        return {name: Input("text" if name in texts else "JSON", name in texts) for name in needed}
    inputs = {}
    for name, required in wiring.inputs.items():
        schema = wiring.keys[name].schema
        kinds = schema.kinds()
        inputs[name] = Input(
            f"{schema}{'' if required else ', optional'}", kinds is None or "string" in kinds
        )
    return inputs


def _given(chat: Chat) -> dict[str, Any]:
    return {
        name: text if about.is_text else parsed(name, text)
        for name, about in _inputs(chat).items()
        if (text := st.session_state.get(_key(chat, name), "")).strip()
    }


def _key(chat: Chat, name: str) -> str:
    return f"input-{chat.entry.name}-{name}"
