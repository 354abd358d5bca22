"""Questions about a turn's log. Its entries are defined in `graphtroupe.format`."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast, overload

from graphtroupe.format import AnswerEntry, Entry, ExitEntry, RoundEntry, Spoken, SummaryEntry

E = TypeVar("E", bound=Entry)
F = TypeVar("F", bound=Entry)


@overload
def last(entries: Sequence[Entry], kind: type[E], /, **fields: Any) -> E | None: ...
@overload
def last(entries: Sequence[Entry], kind: type[E], other: type[F], /, **fields: Any) -> E | F | None: ...
def last(entries: Sequence[Entry], /, *kinds: type, **fields: Any) -> object:
    """The newest entry of these kinds whose fields have the given values."""
    names = [_name(kind) for kind in kinds]
    for entry in reversed(entries):
        if entry["kind"] in names and all(entry.get(name) == value for name, value in fields.items()):
            return entry
    return None


def only(entries: Iterable[Entry], kind: type[E]) -> list[E]:
    name = _name(kind)
    return [cast(E, entry) for entry in entries if entry["kind"] == name]


def last_answer(entries: Sequence[Entry]) -> Spoken | None:
    """A workflow's answer: the last one given inside it."""
    return last(entries, AnswerEntry, SummaryEntry)


def exit_pending(entries: Sequence[Entry]) -> bool:
    entry = last(entries, ExitEntry, RoundEntry)
    return entry is not None and entry["kind"] == "exit"


def current_round(entries: Sequence[Entry], loop: str) -> int:
    ended = last(entries, RoundEntry, loop=loop)
    return 1 if ended is None or ended["outcome"] else ended["round"] + 1


def _name(kind: type) -> str:
    name: str = kind.__annotations__["kind"].__args__[0]
    return name
