"""What a `Session` needs from a database."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore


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

    def flushed_by_the_next(self) -> AbstractContextManager[None]:
        """For a write that a checkpoint follows at once, so that the two may share one flush to the disk."""

    def events(self, thread: str, turn: int) -> list[dict[str, Any]]:
        """The journal of a turn, oldest first."""

    def find(self, thread: str) -> Conversation | None: ...

    def conversations(self, user: str | None = None) -> list[Conversation]:
        """Newest first."""

    def delete(self, thread: str) -> None:
        """Remove the row, the journal and the checkpoints."""
