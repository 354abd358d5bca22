"""Pages of the list of conversations, and the index that searches them.

`words` holds each word of a conversation once. It is filled from the journal, in batches and before each
search, so a turn pays little for it, and what release 0.1.0 writes to the same store is found too.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphtroupe.errors import StorageError
from graphtroupe.storage.store import Conversation, DamageError, Listing
from graphtroupe.storage.text import key
from graphtroupe.storage.words import as_rows, said_in, search_words, words_in

if TYPE_CHECKING:
    from graphtroupe.storage.sql import SqlStore

_BEHIND = "(indexed_at IS NULL OR indexed_at <> updated)"

MIGRATION = (
    "ALTER TABLE conversations ADD indexed_at FLOAT8",
    "ALTER TABLE conversations ADD indexed_turns INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX conversations_by_time ON conversations (updated, thread_id)",
    "CREATE INDEX conversations_by_user ON conversations (user_id, updated, thread_id)",
    f"CREATE INDEX conversations_to_index ON conversations (thread_id) WHERE {_BEHIND}",
)
"""Each database adds its own `words`. Nothing here keeps release 0.1.0 out, so the format stays."""

_NEWEST_FIRST = "ORDER BY updated DESC, thread_id DESC"
_NO_LIMIT = 2**62
_BATCH = 32
_TURNS_IN_PASSING = 8
"""Of each conversation in a batch that a turn waits for."""


@dataclass(frozen=True)
class SearchDialect:
    position: str
    """The function that finds one text in another."""
    lookup: str
    """Selects the `thread_id` of the rows of `words` that an index query matches."""
    token: str
    """One token in that query."""
    both: str
    prefix: str


class ConversationList:
    def __init__(self, store: "SqlStore", dialect: SearchDialect) -> None:
        self._store, self._dialect = store, dialect

    def page(self, listing: Listing) -> list[Conversation]:
        conditions, values = self._conditions(listing)
        wanted = search_words(listing.search)
        if wanted:
            self.update_index()
        has_word = f"{self._dialect.position}(text, ?) > 0"
        # A scalar subquery, because Postgres would turn EXISTS into a join that reads all of `words`.
        said = [f"(SELECT 1 FROM words WHERE thread_id = c.thread_id AND {has_word} LIMIT 1) = 1"] * len(
            wanted
        )

        def select(source: str, where: Sequence[str], *given: Any) -> list[Conversation]:
            query = f"SELECT {self._store._columns} FROM {source} AS c WHERE {' AND '.join(where)}"
            limits = _NO_LIMIT if listing.limit is None else listing.limit, listing.offset
            rows = self._store._rows(f"{query} {_NEWEST_FIRST} LIMIT ? OFFSET ?", *given, *limits)
            return [conversation_from(*row) for row in rows]

        if not wanted:
            return select("conversations", conditions, *values)
        if listing.limit is not None:
            # A common word fills the page from the newest few, and the index would list all that have it.
            newest = f"(SELECT * FROM conversations WHERE {' AND '.join(conditions)} {_NEWEST_FIRST} LIMIT ?)"
            found = select(newest, said, *values, 2 * (listing.offset + listing.limit), *wanted)
            if len(found) == listing.limit:
                return found
        tokens = [self._dialect.token.format(token) for token in wanted[0].split()]
        lookup = self._dialect.both.join(tokens) + self._dialect.prefix
        conditions.append(f"thread_id IN ({self._dialect.lookup})")
        return select("conversations", [*conditions, *said], *values, lookup, *wanted)

    def _conditions(self, listing: Listing) -> tuple[list[str], list[Any]]:
        conditions, values = ["1 = 1"], []
        if listing.user is not None:
            conditions.append("user_id = ?")
            values.append(key(listing.user))
        graphs = None if listing.graph is None else [listing.graph]
        for field, names in (("graph", graphs), ("target", listing.targets)):
            if names is not None:  # As text, since one damaged record would fail a query that parsed them.
                tests = [f"{self._dialect.position}(record, ?) > 0"] * len(names)
                conditions.append(f"({' OR '.join(['1 = 0', *tests])})")
                values += [f',"{field}":{json.dumps(name)},' for name in names]
        return conditions, values

    def update_index(self) -> None:
        for size in (8 * _BATCH, 1):  # The second pass waits for the rows that the first found locked.
            if not (behind := self._behind(_NO_LIMIT)):
                return
            for start in range(0, len(behind), size):
                self._index(behind[start : start + size], _NO_LIMIT)

    def update_index_in_passing(self) -> None:
        """Once a batch has gathered, so that no search has much to catch up on."""
        with suppress(StorageError):  # The next search tries again, and reports it.
            if self._store._rows(f"SELECT 1 FROM conversations WHERE {_BEHIND} LIMIT 1 OFFSET ?", _BATCH - 1):
                self._index(self._behind(_BATCH), _TURNS_IN_PASSING)

    def _behind(self, limit: int) -> list[Sequence[Any]]:
        query = f"SELECT indexed_turns, {self._store._columns} FROM conversations WHERE {_BEHIND}"
        return self._store._rows(f"{query} ORDER BY thread_id LIMIT ?", limit)

    def _index(self, rows: Sequence[Sequence[Any]], most_turns: int) -> None:
        read = []
        for done, thread, user, updated, record in rows:
            row = conversation_from(thread, user, updated, record)
            last = min(row.turns, done + most_turns)
            words = words_in([row.thread, row.title])
            for turn in range(max(done, 1), last + 1):  # The last one may have gone on since.
                words |= words_in(said_in(self._events(row.thread, turn)))
            read.append((thread, updated, words, (updated if last == row.turns else None, last, thread)))
        lock = self._store._for_update
        if lock and len(rows) > 1:  # Waiting for one row while holding others could deadlock a turn.
            lock += " SKIP LOCKED"
        with self._store._transaction("") as execute:
            for thread, updated, words, progress in read:
                unchanged = "SELECT 1 FROM conversations WHERE thread_id = ? AND updated = ?"
                if not list(execute(unchanged + lock, (thread, updated))):
                    continue
                for (text,) in execute("SELECT text FROM words WHERE thread_id = ?", (thread,)):
                    words.difference_update(text.split("\n"))
                for text in as_rows(words):
                    execute("INSERT INTO words (thread_id, text) VALUES (?, ?)", (thread, text))
                execute(
                    "UPDATE conversations SET indexed_at = ?, indexed_turns = ? WHERE thread_id = ?", progress
                )

    def _events(self, thread: str, turn: int) -> Sequence[Any]:
        try:
            return self._store.events(thread, turn)
        except DamageError as error:
            return error.intact


def conversation_from(thread: str, user: str, updated: Any, record: str | bytes) -> Conversation:
    try:
        return Conversation.from_json(json.loads(record))
    except (ValueError, TypeError, RecursionError):
        return Conversation.damaged(thread, user, updated)
