"""Message ids. A message that a thread has had before starts nothing, and gets its turn as it stands.

An id is stored in the `TurnStarted` of the run that it began, so a turn may hold several. To find it
without reading every turn, the journal also has a pointer to that turn, under a negative turn number
made from the id. The pointer is written first and is only a hint: a kill may leave it without its turn.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from operator import itemgetter
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from graphtroupe.errors import UsageError
from graphtroupe.events import Event, Notice, TurnEnded, TurnStarted
from graphtroupe.files.file import File
from graphtroupe.files.stored import reference
from graphtroupe.sessions import journal
from graphtroupe.sessions.admission import check_graph
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.thread import MAX_NAME_CHARS, StoredThread
from graphtroupe.storage.sql import busy

_POINTERS = 2**30  # From its negative down: below any turn's input, and within Postgres's INTEGER.
_GIVEN_UP = "This turn was not finished, and a later message gave it up."


@dataclass(frozen=True)
class MessageId:
    id: str
    content: str
    """From `content_digest`."""

    def __post_init__(self) -> None:
        if not isinstance(self.id, str):
            raise UsageError(f"A message id is text, not {type(self.id).__name__}. Give str(id).")
        if not (self.id.strip() and self.id.isprintable() and len(self.id) <= MAX_NAME_CHARS):
            raise UsageError(f"A message id is 1 to {MAX_NAME_CHARS} printable characters, not all blank.")

    @property
    def digest(self) -> str:
        """Ids are compared by this, because the stored id is masked if it looks like an API key."""
        return f"{_hash(self.id)}:{_hash(self.content)}"


@dataclass(frozen=True)
class Repeat:
    """The turn that a message went to when it was first sent."""

    turn: int
    result: Result
    events: list[Event]
    """Its stored events. The last is always a `TurnEnded` that agrees with `result`."""


def content_digest(messages: Sequence[BaseMessage], inputs: Mapping[str, Any]) -> str:
    """The same in every process, whatever the order of a dict or a set."""
    said = [(message.type, message.content) for message in messages]
    try:
        return _hash(json.dumps(_ordered([said, inputs])))
    except RecursionError:
        raise UsageError("An input holds itself, or is nested too deeply. Give plain data.") from None


def with_id(began: TurnStarted, message_id: MessageId | None) -> TurnStarted:
    return replace(began, id=message_id.id, digest=message_id.digest) if message_id else began


def index(stored: StoredThread, turn: int, events: Iterable[Event]) -> None:
    """Make the ids in these events findable. Call it before they are stored."""
    for digest in _digests(events):
        stored.store.append(stored.thread, _pointers_at(digest), [{"turn": turn}])


def find(stored: StoredThread, message_id: MessageId | None, *, locked: bool = False) -> Repeat | None:
    """None for a new message, which is certain only if the caller has `locked` the thread.

    Raises `BusyError` while the message's turn runs, and `UsageError` if the id came with other content.
    """
    if message_id is None or (row := stored.row()) is None:
        return None
    check_graph(stored, row)
    wanted = message_id.digest
    for pointer in stored.store.events(stored.thread, _pointers_at(wanted)):
        events = journal.read(stored.store, stored.thread, pointer["turn"])
        digests = _digests(events)
        if wanted in digests:
            return _as_it_stands(stored, pointer["turn"], events, locked)
        if any(digest.startswith(_hash(message_id.id)) for digest in digests):
            raise UsageError(
                f'The id "{message_id.id}" was used in turn {pointer["turn"]} of "{stored.thread}" for a '
                "message with other text, attachments or inputs. Give a new message a new id."
            )
    return None


def _as_it_stands(stored: StoredThread, turn: int, events: list[Event], locked: bool) -> Repeat:
    is_last = turn == stored.turn_number(None)
    if not locked and not isinstance(events[-1], TurnEnded):
        if is_last and stored.store.is_locked(stored.thread):
            raise busy(stored.thread)
        events = stored.events(turn)  # It may have ended just now.
    ended = events[-1]
    if not isinstance(ended, TurnEnded):
        events = [*events, TurnEnded(status="stopped")]
    elif ended.status == "paused" and not is_last:  # An answer to its calls would reach another turn's.
        events = [*events, Notice(text=_GIVEN_UP), TurnEnded(status="stopped")]
    return Repeat(turn, stored.result_of(turn, events), events)


def _digests(events: Iterable[Event]) -> list[str]:
    return [event.digest for event in events if isinstance(event, TurnStarted) and event.digest]


def _pointers_at(digest: str) -> int:
    return -(_POINTERS + int(digest[:8], 16) % _POINTERS)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _ordered(value: Any) -> Any:
    if isinstance(value, File):
        value = reference(value)
    elif isinstance(value, BaseModel):
        value = dict(value)
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {
            "items": sorted(([str(name), _ordered(item)] for name, item in value.items()), key=itemgetter(0))
        }
    if isinstance(value, set | frozenset):
        return sorted(map(_ordered, value), key=repr)
    if isinstance(value, list | tuple):
        return [_ordered(item) for item in value]
    return value if isinstance(value, str) else to_jsonable_python(value, fallback=repr, bytes_mode="base64")
