"""Forks: the dialog that makes one, the link back to its original, and the two side by side."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import streamlit as st
from markupsafe import Markup

from graphtroupe.display.markup import data, join, prose, tag
from graphtroupe.errors import GraphtroupeError
from graphtroupe.sessions.origin import Origin, is_fork_title, origin_in
from graphtroupe.sessions.timeline import Activation, Timeline, ToolCall
from ui.console import panels
from ui.console.advice import for_page
from ui.console.components import action, callout, heading, icon, side_by_side
from ui.console.state import Chat
from ui.console.widgets import close_dialog, html, reporting, value_field
from ui.formatting import brief, counted, duration, token_counts

_SIDES = ("Original", "This fork")


@st.dialog("Edit and rerun", width="medium", on_dismiss=close_dialog)
def edit_dialog(chat: Chat, turn: int, name: str, opening: str) -> None:
    """Edits a key and reruns what follows, in a copy of the conversation."""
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


def banner(chat: Chat) -> None:
    """Says that the conversation is a fork, if it is."""
    if not (found := _origin(chat)):
        return
    turn, origin = found
    st.set_page_config(f"Fork · {chat.entry.title} · graphtroupe")
    try:
        title = f"“{chat.backend.find(origin.thread).title}”"
        links = [
            action("gt-link", ["go", chat.entry.name, origin.thread], "Open the original"),
            action("gt-link", ["compare"], "Compare"),
        ]
    except GraphtroupeError:
        title, links = "a conversation that has been deleted, or cannot be read", []
    edited = f", with {', '.join(origin.edited)} edited" if origin.edited else ""
    text = tag("span", tag("b", "Fork"), f" of {title}, after {origin.after} in turn {turn}{edited}")
    html(tag("div.gt-fork", icon("fork_right"), text, tag("div", links)))


def _origin(chat: Chat) -> tuple[int, Origin] | None:
    """With the turn that was forked. A fork by release 0.1.0 has no title that says to search for it."""
    known: dict[str, tuple[int, Origin]] = st.session_state.setdefault("origins", {})
    if chat.row and chat.row.thread not in known:
        for number in range(chat.turns, 0, -1)[: None if is_fork_title(chat.row.title) else 1]:
            if origin := origin_in(chat.turn(number).notices):
                known[chat.row.thread] = number, origin
                break
    return known.get(chat.row.thread) if chat.row else None


@st.dialog("Compare with the original", width="large", on_dismiss=close_dialog)
def compare_dialog(chat: Chat, opening: str) -> None:
    with reporting():
        if not (found := _origin(chat)):
            return
        number, origin = found
        original = Chat(chat.backend, chat.entry, chat.target, chat.backend.find(origin.thread))
        if len(both := range(number, min(chat.turns, original.turns) + 1)) > 1:
            number = st.selectbox("Turn", both, key=f"compare-{opening}", width=160)
        sides = [(side.turn(number), side.session.result(number)) for side in (original, chat)]
        html(_comparison(*((turn, result.state if result else {}) for turn, result in sides)))


def _comparison(*sides: tuple[Timeline, Mapping[str, Any]]) -> Markup:
    turns = [turn for turn, _ in sides]
    rows = [heading("Outcome", tag("span.meta", "A fork's totals include what it shares"))]
    rows.append(side_by_side(_SIDES, *map(_outcome, turns)))
    if turns[0].message != turns[1].message:
        rows[:0] = [heading("Message"), side_by_side(_SIDES, *(data(turn.message) for turn in turns))]
    rows += _differences("key", "Not set.", *({k: data(v) for k, v in state.items()} for _, state in sides))
    rows += _differences("step", "Did not run.", *map(_steps, turns))
    return tag("div.gt-stack", rows)


def _outcome(turn: Timeline) -> Markup:
    facts = [counted(turn.spending.model_calls, "model call"), token_counts(turn.spending)]
    ending = prose(turn.reply) if turn.reply else tag("p", "No reply.")
    if turn.status != "done":
        ending = callout(
            "failed" if turn.error else "note", f"Not finished: {turn.status}", for_page(turn.error or "")
        )
    return join([tag("p.gt-muted", " · ".join([*facts, duration(turn.clock())])), ending])


def _steps(turn: Timeline) -> dict[str, Markup]:
    steps, seen = {}, Counter[str]()
    for activation in turn.activations.values():
        seen[name := panels.name_of(activation)] += 1
        steps[name if seen[name] == 1 else f"{name} ({seen[name]})"] = _work(activation)
    return steps


def _work(activation: Activation) -> Markup:
    calls = (call for call in activation.calls if isinstance(call, ToolCall) and not call.redone)
    used = [
        tag(
            "code",
            f"{call.started.name}({brief(call.started.args)})",
            call.finished and f" → {brief(call.finished.result)}",
        )
        for call in calls
    ]
    said = activation.answer or activation.error or (not activation.keys and activation.draft)
    written = [] if said else map(data, activation.keys.values())
    return join([panels.chips(activation), used, said and prose(said), written]) or tag("p", activation.state)


def _differences(
    noun: str, missing: str, old: Mapping[str, Markup], new: Mapping[str, Markup]
) -> list[Markup]:
    names = list({**old, **new})
    same = [name for name in names if old.get(name) == new.get(name)]
    absent = tag("p.gt-muted", missing)
    rows = [
        join(
            [
                heading(f"{noun.title()} {name}"),
                side_by_side(_SIDES, old.get(name, absent), new.get(name, absent)),
            ]
        )
        for name in names
        if name not in same
    ]
    return (
        [*rows, tag("p.gt-muted", f"{counted(len(same), noun)} the same: {', '.join(same)}")]
        if same
        else rows
    )
