"""What a `Session` needs from a database."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Protocol

from graphtroupe.errors import StorageError, UsageError

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore

    from graphtroupe.storage.compaction import Compactor

DAMAGED = "damaged"
"""The status of a conversation whose row cannot be read."""

_YEAR_3000 = 32_503_680_000
_MOST_ROWS = 10**9
_MAX_SEARCH_CHARS = 500


class DamageError(StorageError):
    def __init__(self, thread: str, turn: int | None = None, intact: Sequence[Any] = ()) -> None:
        place = f'turn {abs(turn)} of "{thread}"' if turn else f'the conversation "{thread}"'
        super().__init__(
            f"A stored record is damaged in {place}. Restore the store from a backup, "
            "or remove the conversation with `graphtroupe history delete`."
        )
        self.thread, self.turn, self.intact = thread, turn, intact
        """`intact` holds the turn's events that could be read."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.thread, self.turn)


@dataclass(frozen=True)
class Conversation:
    """One row of the list of conversations."""

    thread: str
    graph: str
    """The name of the graph that it runs on."""
    target: str | None
    """How the command line loads that graph, if it is known."""
    user: str
    model: str | None
    """The model spec that was asked for, so that a resume uses it too."""
    title: str
    status: str
    """How the last run ended, or "running" if it has not, or if its process died."""
    turns: int
    updated: float

    @classmethod
    def from_json(cls, data: Any) -> "Conversation":
        """Leaves out a newer release's fields. Raises `TypeError` or `ValueError` if it is no such row."""
        given = dict(data)
        row = cls(**{field.name: given[field.name] for field in fields(cls) if field.name in given})
        texts = row.thread, row.graph, row.target or "", row.user, row.model or "", row.title, row.status
        if not (all(isinstance(text, str) for text in texts) and isinstance(row.turns, int)):
            raise TypeError("A field is of the wrong type.")
        if row.turns < 0 or not 0 <= row.updated < _YEAR_3000:
            raise ValueError("A number is out of range.")
        return row

    @classmethod
    def damaged(cls, thread: str, user: str, updated: Any) -> "Conversation":
        """Stands in for a row that cannot be read, so that it is listed and can be deleted."""
        updated = updated if isinstance(updated, float) and 0 <= updated < _YEAR_3000 else 0.0
        return cls(
            thread, "", None, user, None, "Cannot be read. Delete it, or restore it.", DAMAGED, 0, updated
        )

    def readable(self) -> "Conversation":
        """Raises `StorageError` if this stands in for a damaged row."""
        if self.status == DAMAGED:
            raise DamageError(self.thread)
        return self


@dataclass(frozen=True)
class Listing:
    """Which conversations to list. By default, all."""

    user: str | None = None
    graph: str | None = None
    targets: Sequence[str] | None = None
    search: str | None = None
    limit: int | None = None
    offset: int = 0

    def __post_init__(self) -> None:
        for name, number in (("limit", 0 if self.limit is None else self.limit), ("offset", self.offset)):
            if type(number) is not int or not 0 <= number <= _MOST_ROWS:
                raise UsageError(f"The {name} is a whole number from 0 to {_MOST_ROWS:,}, not {number!r}.")
        for name, text in (("user", self.user), ("graph", self.graph), ("search", self.search)):
            if not isinstance(text, str | None):
                raise UsageError(f"Give the {name} as text, not as {type(text).__name__}.")
        if len(self.search or "") > _MAX_SEARCH_CHARS:
            raise UsageError(f"A search has at most {_MAX_SEARCH_CHARS} characters. Shorten it.")


class Store(Protocol):
    """Every method may raise `StorageError`, and so may the checkpointer and the memory."""

    @property
    def checkpointer(self) -> "BaseCheckpointSaver[Any]":
        """Serves sync and async callers, on any thread and any event loop."""

    @property
    def memory(self) -> "BaseStore":
        """Holds the `user:` keys. Serves sync and async callers."""

    def check(self) -> None:
        """Connect, creating the tables if there are none. `open_store` has done this."""

    def lock(self, thread: str) -> AbstractContextManager[None]:
        """Hold the thread against all other holders, or raise `BusyError` at once."""

    def is_locked(self, thread: str) -> bool:
        """Whether a run holds the thread. Asking never makes a starting run fail."""

    def save(self, conversation: Conversation, events: Sequence[dict[str, Any]] = ()) -> None:
        """Write the row and append `events` to its last turn, in one transaction."""

    def append(self, thread: str, turn: int, events: Sequence[dict[str, Any]]) -> None:
        """Add to the journal of a turn. Turns count from 1, and a turn's negative holds its input."""

    def events(self, thread: str, turn: int) -> list[dict[str, Any]]:
        """The journal of a turn, oldest first."""

    def find(self, thread: str) -> Conversation | None:
        """As in the list, a row that cannot be read has the status `DAMAGED`."""

    def conversations(self, user: str | None = None, **which: Any) -> list[Conversation]:
        """Newest first. It takes the fields of a `Listing`."""

    def put_file(self, thread: str, sha256: str, data: bytes) -> None:
        """Have the thread hold these bytes."""

    def read_file(self, thread: str, sha256: str) -> bytes | None:
        """None unless this very thread holds them."""

    def put_value(self, thread: str, data: bytes) -> bytes:
        """Have the thread hold a large value. Gives the reference to store in its place."""

    def has_value(self, thread: str, reference: bytes) -> bool:
        """Whether the thread holds that value."""

    def read_value(self, thread: str, reference: bytes) -> bytes:
        """Raises `DamageError` unless the thread holds it whole."""

    def free_values(self, thread: str) -> None:
        """Drop the large values to which none of the thread's rows refers, unless a run holds it."""

    def delete(self, thread: str, *, erase: bool = True) -> None:
        """Remove the row, the journal, the checkpoints and the files that no other thread holds."""

    def erase(self) -> None:
        """Overwrite the copies of deleted text that the database has kept, where it allows that."""

    def compactor(self, thread: str) -> "Compactor":
        """Drops the inner checkpoints of the thread's turns."""

    def vacuum(self) -> None:
        """Give free space back to the disk. Other users of the store wait meanwhile."""

    def size(self) -> int:
        """The bytes that it takes on disk."""

    def has_server_tables(self) -> bool:
        """Whether a server keeps its own conversations in the same database."""
