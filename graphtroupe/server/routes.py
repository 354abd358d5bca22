"""What the standard API lacks and our front ends need: stored events, steps, and forks into a new thread.

Each is `POST /graphtroupe/NAME` with its arguments as JSON. They are private to `graphtroupe.client`.
"""

import base64
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import NonNegativeInt, ValidationError, validate_call
from pydantic_core import to_jsonable_python

from graphtroupe.client.wire import result_to_json
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.schemas import explain
from graphtroupe.errors import UsageError
from graphtroupe.server.policy import check_edits, clean_messages
from graphtroupe.server.user_store import UserStore
from graphtroupe.sessions import archive, forks, journal, message_ids, requests
from graphtroupe.sessions.steps import steps_of
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.storage.store import Conversation, Listing


@dataclass(frozen=True)
class Routes:
    """One public method for each route. They block."""

    _store: UserStore
    _with_storage: Callable[[Graph], Graph]
    _model: str

    def info(self) -> dict[str, Any]:
        graphs = {name: graph.name for name, graph in self._store.graphs.items()}
        return {"user": self._store.user, "model": self._model, "graphs": graphs}

    def conversations(self, which: Listing | None = None) -> list[Conversation]:
        return self._store.conversations(which or Listing())

    def find(self, thread: str) -> Conversation | None:
        return self._store.find(thread)

    def busy(self, thread: str) -> bool:
        return self._store.is_locked(thread)

    def progress(self, thread: str, run: str, skip: NonNegativeInt) -> dict[str, Any] | None:
        return self._store.records.progress(thread, run, self._store.user, skip)

    def events(self, thread: str, turn: int | None) -> list[dict[str, Any]]:
        if not self.find(thread):
            return []
        stored = self._open(thread)
        events = journal.read_to_show(stored.store, thread, stored.turn_number(turn))
        return [event.to_json() for event in events]

    def result(self, thread: str, turn: int | None = None) -> dict[str, Any] | None:
        result = self._open(thread).result(turn) if self.find(thread) else None
        return result_to_json(result) if result else None

    def repeat(self, thread: str, graph: str, id: str, content: str) -> dict[str, Any] | None:
        row = self.find(thread)
        if not (row and row.target == graph):  # A run would be refused, and say why.
            return None
        if not (found := message_ids.find(self._open(thread), message_ids.MessageId(id, content))):
            return None
        events = [event.to_json() for event in found.events]
        return {"turn": found.turn, "result": result_to_json(found.result), "events": events}

    def request(
        self, thread: str, call: str, turn: int | None, attempt: int | None = None
    ) -> list[dict[str, Any]]:
        return requests.rebuild(self._open(thread), call, turn, attempt)

    def file(self, thread: str, sha256: str) -> str | None:
        """As base64 in JSON, so that no browser can take a file for a page."""
        data = self._open(thread).files.read(sha256) if sha256.isalnum() else None
        return None if data is None else base64.b64encode(data).decode()

    def steps(self, thread: str, turn: int | None) -> list[Any]:
        if not self.find(thread):
            return []
        stored = self._open(thread)
        return [step.point for step in steps_of(stored, stored.turn_number(turn))]

    def export(self, thread: str, format: archive.Format) -> str:
        return archive.export(thread, format, self._open(thread).store)

    def fork(self, thread: str, into: str, edits: dict[str, Any], at: str | None) -> None:
        source = self._open(thread)
        row = archive.find(thread, source.store)
        point = forks.find_step(source, row.turns, edits, at).point
        check_edits(source.graph, edits, [point.name])
        clean_messages(source.graph, edits.get("messages", []))
        forks.fork(source, row, self._store.stored(source.graph, into), edits, point.id)

    def _open(self, thread: str) -> StoredThread:
        row = self._store.find(thread)
        if row is None:
            raise UsageError(f'There is no conversation "{thread}" of yours on the server.')
        row.readable()
        if row.target is None or row.target not in self._store.graphs:
            raise UsageError(f'The server no longer has "{row.target}", the graph of "{thread}".')
        return self._store.stored(self._with_storage(self._store.graphs[row.target]), thread)


def answer(routes: Routes, name: str, arguments: dict[str, Any]) -> Any:
    if name.startswith("_") or not inspect.isfunction(getattr(Routes, name, None)):
        raise UsageError(f'The server has no "{name}". Use the same release of graphtroupe on both sides.')
    try:
        value = validate_call(getattr(routes, name))(**arguments)
    except ValidationError as error:
        raise UsageError(f'The arguments of "{name}" are wrong: {explain(error)}.') from None
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
