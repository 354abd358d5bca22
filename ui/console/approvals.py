"""The form in which a person edits a waiting call, and approves or rejects it."""

import contextlib
from collections.abc import Callable
from typing import Any, Literal

import streamlit as st

from graphtroupe.common.secrets import MASK
from graphtroupe.display.markup import data
from graphtroupe.errors import UsageError
from graphtroupe.events import ApprovalNeeded
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.wiring import wiring_of
from ui.console import fields
from ui.console.advice import for_page
from ui.console.components import callout
from ui.console.state import Chat, try_action
from ui.console.submits import digest
from ui.console.widgets import held, html, parsed


def show(chat: Chat, turn: Timeline, waiting: ApprovalNeeded) -> None:
    # Not an `st.form`, whose edits stay in the browser and are lost when another call is answered.
    key = digest(chat.session.thread, turn.number, waiting.call, waiting.name, waiting.args)
    mistake = chat.button_key(f"mistake-{key}", turn)

    def answer(decide: Callable[[], Any]) -> None:
        try:
            decision = decide()
        except UsageError as error:
            st.session_state[mistake] = str(error)
        else:
            try_action(lambda: chat.resume(turn, {waiting.call: decision}))

    def button(label: str, decide: Callable[[], Any], kind: Literal["primary", "secondary"]) -> None:
        st.button(label, chat.button_key(f"{label}-{key}", turn), type=kind, on_click=answer, args=(decide,))

    def line(label: str, hint: str | None = None) -> Callable[[], str]:
        typed = held(own := f"said-{key}", "")
        st.text_input(label, typed, key=own, placeholder=hint, autocomplete="off", persist_state="session")
        return lambda: st.session_state[own]

    with st.container(key=f"approval-{key}", gap="xsmall"):
        if not waiting.path:  # A hand-written `interrupt`, which may take any value.
            html(callout("waiting", "The graph asks", data(waiting.args.get("value"))))
            said = line("Your answer, as text or JSON")
            button("Answer", lambda: _text_or_json(said()), "primary")
            return
        title = f"{waiting.agent} wants to call {waiting.name}"
        html(callout("waiting", title, "It runs only if you approve. You can change the arguments first."))
        if waiting.problem:
            html(callout("failed", "", for_page(waiting.problem)))
        # An edit can change an argument, but cannot take it away.
        schema = _parameters(chat, turn, waiting)
        read = fields.show(
            {**schema, "required": [*schema.get("required", ()), *waiting.args]}, waiting.args, key
        )
        reason = line("Reason, if you reject", "The model is told this")
        with st.container(horizontal=True, gap="xsmall"):
            button("Approve", lambda: {"approve": True, "args": _edits(waiting.args, read())}, "primary")
            button("Reject", lambda: {"approve": False, "reason": reason().strip() or None}, "secondary")
        if mistake in st.session_state:  # Below the buttons, so that none moves under the pointer.
            html(callout("failed", "The call was not approved", st.session_state[mistake]))


def _parameters(chat: Chat, turn: Timeline, waiting: ApprovalNeeded) -> fields.JsonSchema:
    """As the code declares them now. A toolset's, or a hand-written graph's, as the model was told."""
    wiring = wiring_of(chat.target.graph)
    site = wiring.sites.get(waiting.agent) if wiring else None
    if tool := site.tool_called(waiting.name) if site else None:
        return dict(tool.spec["parameters"])
    asked = (call.started for call in reversed(turn.model_calls) if call.started.path == waiting.path)
    specs = (spec for call in asked for spec in call.tools if spec.get("name") == waiting.name)
    return next((spec.get("parameters") or {} for spec in specs), {})


def _edits(shown: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    edits = {name: value for name, value in now.items() if value is not shown.get(name, fields.UNSET)}
    for name, value in edits.items():
        if MASK in repr(value) and MASK in repr(shown.get(name)):
            raise UsageError(f'"{name}" holds a hidden secret, which an edit would lose. Undo the edit.')
    return edits


def _text_or_json(text: str) -> Any:
    with contextlib.suppress(UsageError):
        return parsed("answer", text)
    return text
