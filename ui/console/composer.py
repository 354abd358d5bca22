"""Where a message is written. One that is refused stays there, with its files."""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st
from markupsafe import Markup

from graphtroupe.declare.blocks import Agent
from graphtroupe.display.markup import tag
from graphtroupe.errors import BusyError, UsageError
from graphtroupe.nodes.transfer import keeps_turn
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.wiring import Site, wiring_of
from ui.console import inputs, model_menu, submits
from ui.console.advice import for_page
from ui.console.components import callout, icon
from ui.console.state import Chat, try_action
from ui.console.widgets import html, plain

_NOT_UPLOADED = "A file is too large, or did not upload. Remove it to send your message."


def show(chat: Chat | None, running: bool, last: Timeline | None) -> None:
    """With no `chat` the box is drawn all the same, in the same place, so that the browser keeps its text."""

    def submit() -> None:
        if given := st.session_state["message"]:
            text, files = (given, []) if isinstance(given, str) else (given.text, given.files)
            send_draft(text, [(file.name, file.getvalue()) for file in files])

    def send_draft(text: str, added: list[tuple[str, bytes]]) -> None:
        # Streamlit hands a file over only once, and cannot put it back in the box.
        replaced = {name for name, _ in added}
        files = [file for file in _held() if not (file[0] in replaced or (added and _is_unusable(file[0])))]
        files += added
        if chat and _send(chat, text, files, submits.snapshot()):
            st.session_state.pop("held", None)
        else:
            st.session_state.update(message=text, held=files, held_text=text)

    with st.container(key="composer", gap="xsmall"):
        with st.container(gap="xsmall"):
            asked = last.question if last else None
            submits.mark_question(asked)
            html(tag("div.gt-status", chat and _refusal(chat, running), chat and _specialists(chat, last)))
            label = "Give this turn up, and start a new one with my message"
            answering = asked is not None and not st.checkbox(label, key=_new_turn_key(submits.snapshot()))
            st.session_state["read_inputs"] = inputs.show(chat, last, disabled=answering) if chat else dict
            _held_files(lambda: send_draft("", []))
            html(tag("div.gt-not-uploaded", callout("failed", "", _NOT_UPLOADED)))  # See clicks.js.
        with st.container(horizontal=True, vertical_alignment="center", wrap=False, gap="xsmall"):
            # Never disabled: it would lose the cursor after every message.
            st.chat_input("Send a message", key="message", accept_file="multiple", on_submit=submit)
            if chat and running:
                st.button("Stop", icon=":material/stop_circle:", on_click=chat.stop, key="stop")
        waits = "What you have written stays here, and can be sent once a chat is open."
        html(tag("p.gt-footnote", _about_model(chat, last) if chat else waits))


def send_sample(chat: Chat, text: str, snapshot: submits.PageSnapshot) -> bool:
    """The box is left alone: it may hold a draft."""
    return _send(chat, text, chat.entry.sample_files(text), snapshot)


def _send(chat: Chat, text: str, files: Sequence[tuple[str, bytes]], snapshot: submits.PageSnapshot) -> bool:
    new_turn = bool(st.session_state.get(_new_turn_key(snapshot)))
    answering = snapshot.question and not new_turn
    read: Callable[[], dict[str, Any]] = dict if answering else st.session_state.get("read_inputs", dict)
    sent = try_action(lambda: chat.send(text, files, read(), snapshot, new_turn=new_turn))
    if sent and not answering:
        inputs.forget_draft(chat)
    return sent


def _new_turn_key(snapshot: submits.PageSnapshot) -> str:
    return f"new-turn-{snapshot.question}"


def _held() -> list[tuple[str, bytes]]:
    return list(st.session_state.get("held", ()))


def _is_unusable(name: str) -> bool:
    return str(st.session_state.get("refusal")).startswith(f"Cannot use {name}")


def _held_files(send_alone: Callable[[], None]) -> None:
    def remove(name: str) -> None:
        if _is_unusable(name):
            del st.session_state["refusal"]
        st.session_state["held"] = [file for file in _held() if file[0] != name]

    if not (names := dict.fromkeys(name for name, _ in _held())):
        return
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall", key="held-files"):
        st.caption("Still attached:", width="content")
        for name in names:
            key, sign = f"held-{submits.digest(name)}", ":material/close:"
            st.button(plain(name), key, icon=sign, icon_position="right", on_click=remove, args=(name,))
        if not st.session_state["held_text"]:  # An empty box cannot be submitted.
            st.button("Send", "send-held", type="primary", on_click=send_alone)


def _refusal(chat: Chat, running: bool) -> Markup | None:
    """Why the last action did nothing, for as long as that may be true."""
    state = st.session_state
    if (error := state.get("refusal")) is None:
        return None
    now = error, chat.setup, chat.turns
    if state.get("refused_under", [None])[0] is not error:
        state["refused_under"] = now
    if isinstance(error, BusyError) and not running:
        unsent = "Your message was not sent, because a turn was under way. You can send it now."
        return callout("note", "", unsent) if "held" in state else None
    return callout("failed", "", for_page(str(error))) if state["refused_under"] == now else None


def _specialists(chat: Chat, last: Timeline | None) -> list[Markup]:
    """Those whom the last turn left with the conversation, so that their supervisors are not asked."""
    wiring = wiring_of(chat.target.graph)
    holders: dict[Site, Site | None] = {}
    for work in last.activations.values() if last and wiring else ():
        site = wiring.sites.get(work.transfer.to) if wiring and work.transfer else None
        if site and not site.is_in_call_or_item:
            holder: Site | None = None
            while site.role == "sub-agent" and site.parent:
                holder, site = (holder or site) if keeps_turn(site) else None, site.parent
            holders[site] = holder
    return [
        tag("span.gt-chip.route", icon("support_agent"), "Active specialist: ", tag("b", holder.name))
        for holder in holders.values()
        if holder
    ]


def _about_model(chat: Chat, last: Timeline | None) -> Markup:
    try:
        choice = model_menu.choice(chat.row)
    except UsageError:
        return tag("span", "The model is not ready. Its menu, at the top right, says why.")
    wiring = wiring_of(chat.target.graph)
    blocks = [site.block for site in wiring.sites.values()] if wiring else []
    own = {block.name for block in blocks if isinstance(block, Agent) and block.model is None}
    used = [call.started.model for call in (last.model_calls if last else ()) if call.started.agent in own]
    changed = used and not any(name == choice.name or name.startswith(f"{choice.name}:") for name in used)
    before = changed and tag("b", f"The last turn used {used[-1]}. ")
    return tag("span", f"Model: {choice.name}. ", before, for_page(choice.note or ""))
