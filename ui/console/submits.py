"""Makes a submit count once, however often it reaches us.

A double click sends two. So can one Enter: a fragment's timer that fires just after it takes the same
submit along. The second comes with the old URL, perhaps after the page has been drawn again, and any
`st` call may end the first halfway. So a submit is known by what the browser showed when it was made.
"""

import hashlib
import secrets
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

import streamlit as st

from graphtroupe.events import QuestionAsked

_DRAFT, _TURNS, _QUESTION = "seen-draft", "seen-turns", "seen-question"


class PageSnapshot(NamedTuple):
    draft: int
    """Names the next conversation that this tab starts."""
    turns: int
    question: int = 0
    """The `question_mark` of the question that a message would answer."""

    def new_thread(self, graph: str) -> str:
        return digest(self.draft, graph)


def snapshot() -> PageSnapshot:
    """What the browser's request says that it showed. After `mark`, what it is about to show."""
    draft, turns, question = (st.session_state.get(key) or 0 for key in (_DRAFT, _TURNS, _QUESTION))
    return PageSnapshot(draft or secrets.randbits(48), turns, question)


def mark(turns: int, graphs: Collection[str], threads: Collection[str]) -> None:
    """Draws hidden fields, because the browser sends their values back with every submit."""
    now = PageSnapshot(snapshot().draft, turns)
    while any(now.new_thread(graph) in threads for graph in graphs):
        now = PageSnapshot(int(digest(now.draft), 16), turns)
    for key, value in ((_DRAFT, now.draft), (_TURNS, now.turns)):
        _hidden(key, value)


def question_mark(asked: QuestionAsked | None) -> int:
    return int(digest(asked.call), 16) if asked else 0


def mark_question(asked: QuestionAsked | None) -> None:
    _hidden(_QUESTION, question_mark(asked))


def _hidden(key: str, value: int) -> None:
    st.session_state[key] = value
    st.number_input(key, step=1, key=key)


def once(submit: Hashable, act: Callable[[], object]) -> None:
    """Act, unless this tab has done so for the same submit. `act` must make no `st` call."""
    done: set[Hashable] = st.session_state.setdefault("submitted", set())
    if submit not in done:
        act()
        done.add(submit)


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
