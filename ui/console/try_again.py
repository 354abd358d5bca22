"""The dialog that makes one model call again, and shows the new reply beside the stored one."""

import time
from dataclasses import dataclass, field
from typing import Any

import streamlit as st
from markupsafe import Markup

from graphtroupe.display.markup import join, tag
from graphtroupe.errors import UsageError
from graphtroupe.events import TurnEnded
from graphtroupe.models.choice import choose, spec_of
from graphtroupe.runtime.threads import submit
from graphtroupe.sessions.timeline import ModelCall, Timeline
from graphtroupe.sessions.trial import Trial, instruction_in
from graphtroupe.settings import load_settings
from graphtroupe.wiring import wiring_of
from ui.console import model_menu, panels
from ui.console.advice import is_passing
from ui.console.components import callout, side_by_side
from ui.console.state import Chat
from ui.console.widgets import close_dialog, html, reporting, surface
from ui.formatting import counted, duration, token_counts

_REDRAW_SECONDS = 0.4


@dataclass
class _Tries:
    """Those of one opening of the dialog."""

    opening: str
    trials: dict[int, Trial] = field(default_factory=dict)
    refusal: str = ""

    @property
    def last(self) -> Trial | None:
        return self.trials.get(len(self.trials) - 1)


def _close() -> None:
    if (tries := st.session_state.pop("tries", None)) and tries.last:
        tries.last.stop()
    close_dialog()


@st.dialog("Try this call again", width="large", on_dismiss=_close)
def dialog(chat: Chat, number: int, index: int, opening: str) -> None:
    with reporting():
        turn = chat.turn(number)
        call = turn.model_calls[index]
        request = chat.session.request(call.started.call, number, call.attempt)
        if getattr(st.session_state.get("tries"), "opening", None) != opening:
            st.session_state["tries"] = _Tries(opening)
        tries: _Tries = st.session_state["tries"]
        running = tries.last is not None and not isinstance(tries.last.events[-1], TurnEnded)
        _form(chat, number, call, instruction_in(request), tries, running)
        original = _side(turn, call)
        (_follow if running else _replies)(original, tries.last, running)


def _form(chat: Chat, turn: int, call: ModelCall, instruction: str, tries: _Tries, running: bool) -> None:
    state, count, session = st.session_state, len(tries.trials), chat.session
    model_key, text_key = f"try-model-{tries.opening}", f"try-text-{tries.opening}"

    def start() -> None:
        try:
            trial, tries.refusal = Trial(*_model(chat, call, state[model_key])), ""
        except UsageError as error:
            pasted = "" if chat.backend.server else ", or a key pasted in the model menu or below"
            tries.refusal = str(error).replace(", in the environment or in .env", f" in .env{pasted}")
            return
        text = state[text_key]
        if tries.trials.setdefault(count, trial) is trial:  # A second click has the same count.
            submit(trial.run, session, turn, call, text)

    note = "The rest of the request stays as it was. No tool runs, and nothing is stored."
    if chat.backend.server:
        note += " The call is made from this computer, with its keys, and not by the server."
    with st.form(f"try-{tries.opening}", border=False, enter_to_submit=False):
        st.text_area("Instruction", instruction, key=text_key, height=150)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.text_input("Model", _spec(chat, call), key=model_key)
            button = f"try-{tries.opening}-{count}"  # New after each try, so that a late click starts none.
            st.form_submit_button("Try it", key=button, type="primary", on_click=start, disabled=running)
        html(join([tag("p.gt-muted", note), tries.refusal and callout("failed", "", tries.refusal)]))
        model_menu.other_key_field(chat.row, state[model_key])


def _own_model(chat: Chat, call: ModelCall) -> Any:
    wiring = wiring_of(chat.target.graph)
    site = wiring and wiring.sites.get(call.started.agent.removesuffix(".summary"))
    return getattr(site.block, "model", None) if site else None


def _spec(chat: Chat, call: ModelCall) -> str:
    """The embedded model is stored under its source's name, by which it would be loaded a second time."""
    asked = _own_model(chat, call) or (chat.row and chat.row.model)
    is_default = isinstance(asked, str | None) and spec_of(asked, load_settings()) == "local"
    return "local" if is_default and call.started.model.startswith("local:") else call.started.model


def _model(chat: Chat, call: ModelCall, typed: str) -> tuple[Any, str | None]:
    """The model, and the key that was pasted for its provider. Raises `UsageError`."""
    settings, own = load_settings(), _own_model(chat, call)
    if not (spec := typed.strip()):
        raise UsageError(f"Name a model, such as {call.started.model}.")
    if own is not None and not isinstance(own, str) and choose(own, settings).name == spec:
        return own, None
    key = model_menu.with_key(spec).key
    choose(spec, settings, key)
    return spec, key


def _replies(original: Markup, trial: Trial | None, running: bool) -> None:
    new = tag("p.gt-muted", "Edit the instruction or the model, and press Try it.")
    if trial:
        turn = Timeline(list(trial.events))
        if running and turn.status != "running":
            st.rerun()
        if running:
            turn.advance(time.time())
        call = turn.model_calls[-1] if turn.model_calls else None
        parts = [_side(turn, call) if call else running and tag("p.gt-muted", "Getting the model ready.")]
        if len(turn.model_calls) > 1:
            tried = f"{counted(len(turn.model_calls), 'attempt')}, in all {token_counts(turn.spending)}."
            parts.append(callout("note", "", tried))
        notes = [text for each in turn.activations.values() for text in each.notices if not is_passing(text)]
        parts += [callout("note", "", text) for text in (*turn.notices, *notes)]
        if turn.error and not (call and call.error and call.error in turn.error):
            parts.append(callout("failed", "", turn.error))
        new = join(parts)
    surface(side_by_side(("Original", "This try"), original, new), "replies")


_follow = st.fragment(_replies, run_every=_REDRAW_SECONDS)


def _side(turn: Timeline, call: ModelCall) -> Markup:
    facts = [token_counts(call.spending)] * call.answered + [duration(turn.seconds(call))]
    return join([tag("b", call.started.model), tag("p.gt-muted", " · ".join(facts)), panels.reply(call)])
