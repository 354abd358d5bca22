"""One conversation as a graph sees it: its row, its journal and its checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StateSnapshot
from pydantic_core import to_jsonable_python

from graphtroupe.declare.exact import visible
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.open_keys import public_keys
from graphtroupe.errors import UsageError
from graphtroupe.events import Event
from graphtroupe.files.blocks import with_references
from graphtroupe.nodes.questions import last_said
from graphtroupe.sessions import journal
from graphtroupe.sessions.result import Result, with_totals
from graphtroupe.sessions.timeline import fold
from graphtroupe.storage.files import ThreadFiles
from graphtroupe.storage.store import Conversation, Store
from graphtroupe.wiring import wiring_of

MAX_NAME_CHARS = 200


@dataclass(frozen=True)
class StoredThread:
    graph: Graph
    """With its checkpointer and store."""
    store: Store
    thread: str
    user: str | None
    """None opens anyone's thread, and "" only one that has no user."""

    def __post_init__(self) -> None:
        user = None if self.user == "" else self.user
        for what, name in (("A thread id", self.thread), ("A user's name", user)):
            fits = isinstance(name, str) and name.strip() and len(name) <= MAX_NAME_CHARS
            if name is not None and not fits:
                raise UsageError(f"{what} is text of 1 to {MAX_NAME_CHARS} characters.")

    @property
    def saver(self) -> BaseCheckpointSaver[Any]:
        assert isinstance(self.graph.checkpointer, BaseCheckpointSaver)
        return self.graph.checkpointer

    @property
    def files(self) -> ThreadFiles:
        return ThreadFiles(self.store, self.thread)

    def with_references(self, given: dict[str, Any]) -> dict[str, Any]:
        """An input, with its files moved to the store.

        Hand-written nodes read `messages` themselves, and a graph's own checkpointer may be used without us.
        """
        is_ours = getattr(self.store, "checkpointer", self.saver) is self.saver
        if not (is_ours and wiring_of(self.graph) and "messages" in given):
            return given
        return given | {"messages": [with_references(message, self.files) for message in given["messages"]]}

    def config(self, **place: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, **place}}

    def row(self, *, even_damaged: bool = False) -> Conversation | None:
        row = self.store.find(self.thread)
        if row and self.user is not None and row.user != self.user:
            raise UsageError(f'The thread "{self.thread}" belongs to another user. Use another thread.')
        return row if even_damaged or not row else row.readable()

    def snapshot(self, checkpoint_id: str | None = None) -> StateSnapshot:
        return self.graph.get_state(
            self.config(checkpoint_id=checkpoint_id) if checkpoint_id else self.config()
        )

    def messages(self) -> list[BaseMessage]:
        return list(self.snapshot().values.get("messages", ()))

    def turn_number(self, turn: int | None) -> int:
        """`turn`, or by default the last one's number, which is 0 if there is none."""
        row = self.row()
        last = row.turns if row else 0
        if turn is not None and not (isinstance(turn, int) and 1 <= turn <= last):
            raise UsageError(f'The conversation "{self.thread}" has no turn {turn!r}: it has {last}, from 1.')
        return turn or last

    def events(self, turn: int | None = None) -> list[Event]:
        return journal.read(self.store, self.thread, self.turn_number(turn))

    def has_begun(self, turn: int, snapshot: StateSnapshot) -> bool:
        """Whether LangGraph stored the turn's input."""
        if (snapshot.metadata or {}).get("turn") == turn:
            return True
        return any(self.saver.list(self.config(checkpoint_ns=""), filter={"turn": turn}, limit=1))

    def values_after(self, turn: int) -> dict[str, Any]:
        """The state as a turn left it. Empty if LangGraph never stored its input."""
        if turn == self.turn_number(None):
            snapshot = self.snapshot()
            return dict(snapshot.values) if self.has_begun(turn, snapshot) else {}
        last = list(self.saver.list(self.config(checkpoint_ns=""), filter={"turn": turn}, limit=1))
        return dict(self.graph.get_state(last[0].config).values) if last else {}

    def result(self, turn: int | None = None) -> Result | None:
        turn = self.turn_number(turn)
        events = journal.read(self.store, self.thread, turn)
        return self.result_of(turn, events) if events else None

    def result_of(self, turn: int, events: Sequence[Event]) -> Result:
        timeline, values = fold(events), self.values_after(turn)
        assert timeline.status != "running"
        result = Result(
            status=timeline.status,
            reply=reply_in(values) if timeline.status == "done" else None,
            state=keys_in(values),
            thread=self.thread,
            error=timeline.error,
            approvals=timeline.approvals,
            asked=timeline.question if turn == self.turn_number(None) else None,
        )
        return with_totals(result, timeline, self.files.read)


def keys_in(values: Mapping[str, Any]) -> dict[str, Any]:
    return dict(to_jsonable_python(visible(public_keys(values)), fallback=str, bytes_mode="base64"))


def reply_in(values: Mapping[str, Any]) -> str | None:
    last = last_said(values.get("messages") or ())
    return str(last.text) if last is not None and getattr(last, "type", None) == "ai" else None
