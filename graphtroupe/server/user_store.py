"""One user's threads as a conversation store, so that a `Session`'s readers and its fork work on them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, cast

from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import UsageError
from graphtroupe.server.records import Records, busy
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.storage.store import Conversation, DamageError, Listing, Store
from graphtroupe.storage.text import key
from graphtroupe.storage.words import SAID, matches, said_in, search_words

_ROWS = """
SELECT thread_id, graph, metadata_json ->> 'thread_name', updated_at, turn, event,
    EXISTS (SELECT 1 FROM runs WHERE runs.thread_id = thread.thread_id AND status IN ('pending', 'running'))
FROM thread JOIN graphtroupe_holds USING (thread_id), LATERAL (
    SELECT turn, event FROM graphtroupe_events WHERE thread_id = thread.thread_id AND turn > 0
    ORDER BY turn DESC, id DESC LIMIT 1) AS last
WHERE user_id = %s"""


@dataclass(frozen=True)
class UserStore:
    records: Records
    graphs: Mapping[str, Graph]
    user: str

    def stored(self, graph: Graph, thread: str) -> StoredThread:
        return StoredThread(graph, cast(Store, self), thread, self.user)

    def conversations(self, which: Listing) -> list[Conversation]:
        if which.user not in (None, self.user):
            return []
        query, values = _ROWS, list[Any]([self.user])
        named = [target for target, graph in self.graphs.items() if graph.name == which.graph]
        for targets in (None if which.graph is None else named, which.targets):
            if targets is not None:
                query += " AND graph = ANY(%s::text[])"
                values.append([key(target) for target in targets])
        query += " ORDER BY updated_at DESC, thread_id DESC LIMIT %s OFFSET %s"
        wanted = search_words(which.search)
        limits = (None, 0) if wanted else (which.limit, which.offset)
        rows = [self._row(*row) for row in self.records.rows(query, *values, *limits)]
        if not wanted:
            return rows
        # The server has no index of words, so it reads the user's threads until the page is full.
        found = (row for row in rows if matches(wanted, [row.thread, row.title, *self._said(row.thread)]))
        return list(islice(islice(found, which.offset, None), which.limit))

    def _said(self, thread: str) -> Iterator[str]:
        kind = """split_part(event, '"', 4)"""
        query = f"SELECT event FROM graphtroupe_events WHERE thread_id = %s AND {kind} = ANY(%s)"
        return said_in(_event(text) or {} for (text,) in self.records.rows(query, thread, [*SAID]))

    def find(self, thread: str) -> Conversation | None:
        found = self.records.rows(f"{_ROWS} AND thread_id = %s", self.user, thread)
        return self._row(*found[0]) if found else None

    def events(self, thread: str, turn: int) -> list[dict[str, Any]]:
        query = (
            "SELECT event FROM graphtroupe_events JOIN thread USING (thread_id) "
            "WHERE thread_id = %s AND turn = %s AND user_id = %s ORDER BY id"
        )
        records = [_event(text) for (text,) in self.records.rows(query, thread, turn, self.user)]
        intact = [record for record in records if record is not None]
        if len(intact) < len(records):
            raise DamageError(thread, turn, intact)
        return intact

    def is_locked(self, thread: str) -> bool:
        return self.records.is_busy(thread, self.user)

    @contextmanager
    def lock(self, thread: str) -> Iterator[None]:
        """Admits a fork to a thread that the user has made, and that has never run."""
        query = "SELECT 1 FROM thread WHERE thread_id = %s AND user_id = %s"
        if not self.records.rows(query, thread, self.user) or self.records.graph_of(thread):
            raise UsageError(f'A fork needs a new thread of your own, which "{thread}" is not.')
        if self.is_locked(thread):
            raise busy(thread)
        yield

    def append(self, thread: str, turn: int, events: Sequence[dict[str, Any]]) -> None:
        self.records.rows(
            "INSERT INTO graphtroupe_events (thread_id, turn, event) "
            "SELECT %s, %s, unnest(%s::text[]) RETURNING 1",
            *(thread, turn, [json.dumps(event) for event in events]),
        )

    def save(self, conversation: Conversation, events: Sequence[dict[str, Any]] = ()) -> None:
        self.append(conversation.thread, conversation.turns, events)
        self.records.bind(conversation.thread, str(conversation.target))

    def put_file(self, thread: str, sha256: str, data: bytes) -> None:
        # The update locks the row, against the deletion of its last other holder.
        self.records.rows(
            "WITH mine AS (SELECT thread_id FROM thread WHERE thread_id = %s AND user_id = %s), "
            "file AS (INSERT INTO graphtroupe_files SELECT %s, %s FROM mine "
            "ON CONFLICT (sha256) DO UPDATE SET sha256 = excluded.sha256 RETURNING sha256) "
            "INSERT INTO graphtroupe_thread_files SELECT thread_id, sha256 FROM mine, file "
            "ON CONFLICT DO NOTHING RETURNING 1",
            *(thread, self.user, sha256, data),
        )

    def read_file(self, thread: str, sha256: str) -> bytes | None:
        query = (
            "SELECT data FROM graphtroupe_files JOIN graphtroupe_thread_files USING (sha256) "
            "JOIN thread USING (thread_id) WHERE thread_id = %s AND user_id = %s AND sha256 = %s"
        )
        return next((bytes(data) for (data,) in self.records.rows(query, thread, self.user, sha256)), None)

    def delete(self, thread: str) -> None:
        self.records.rows("DELETE FROM graphtroupe_thread_files WHERE thread_id = %s RETURNING 1", thread)
        self.records.rows("DELETE FROM graphtroupe_events WHERE thread_id = %s RETURNING 1", thread)

    def _row(
        self, thread: str, target: str, title: str | None, updated: Any, turns: int, last: str, running: bool
    ) -> Conversation:
        if (ending := _event(last)) is None:
            return Conversation.damaged(thread, self.user, updated.timestamp())
        status = "running" if running else str(ending.get("status", "stopped"))
        name = str(self.graphs[target].name) if target in self.graphs else target
        title = " ".join((title or "").split())
        return Conversation(thread, name, target, self.user, None, title, status, turns, updated.timestamp())


def _event(text: str) -> dict[str, Any] | None:
    try:
        return {**json.loads(text)}
    except (ValueError, TypeError, RecursionError):
        return None
