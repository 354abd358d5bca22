"""What the SQLite and Postgres stores share: the list of conversations and the journal."""

import hashlib
import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from graphtroupe.common.secrets import redacted
from graphtroupe.errors import BusyError, StorageError
from graphtroupe.storage.chunks import LARGE, REFERENCE, Chunks, Execute, reference_to
from graphtroupe.storage.listing import ConversationList, SearchDialect, conversation_from
from graphtroupe.storage.store import Conversation, DamageError, Listing
from graphtroupe.storage.text import key

FORMAT = 2
"""The newest version of the stored format. Any change to what is written needs a new one."""
FIRST_FORMAT = 1
"""A store has it until its first file, large value or compaction. Release 0.1.0 can share it until then."""

_FILE_TABLES = (
    "CREATE TABLE files (sha256 TEXT PRIMARY KEY, data BYTEA NOT NULL)",
    "CREATE TABLE thread_files (thread_id TEXT, sha256 TEXT, PRIMARY KEY (thread_id, sha256))",
    "CREATE INDEX thread_files_by_hash ON thread_files (sha256)",
)


def busy(thread: str) -> BusyError:
    return BusyError(f"Conversation {thread!r} is busy with another run. Wait for it to end, or stop it.")


def unreadable() -> StorageError:
    return StorageError(
        "A stored record is damaged. Restore the conversation store from a backup, "
        "or delete this conversation."
    )


def check_format(found: int, place: str) -> None:
    if found > FORMAT:
        raise StorageError(
            f"{place} was written by a newer graphtroupe (format {found}; this one reads {FORMAT}) "
            "and was left untouched. Upgrade graphtroupe."
        )


class SqlStore(ABC):
    """The part of `Store` that is the same SQL in both databases."""

    _checkpoint_tables: tuple[str, ...]
    _value_columns: tuple[tuple[str, str], ...]
    """The tables and columns in which the checkpointer may leave a reference to a large value."""
    _get_format: str
    _set_format: str
    _for_update = ""
    """Added to `_get_format`, it keeps other writers of files waiting until the transaction ends."""
    _columns = "thread_id, user_id, updated, record"
    """How a conversation is selected."""
    _search: SearchDialect

    @abstractmethod
    def _transaction(self, writing_to: str | None = None) -> AbstractContextManager[Execute]:
        """A transaction that only reads, unless it is given the key of the thread that it writes to."""

    def save(self, conversation: Conversation, events: Sequence[dict[str, Any]] = ()) -> None:
        row = (key(conversation.thread), key(conversation.user), conversation.updated)
        with self._transaction(key(conversation.thread)) as execute:
            execute(
                "INSERT INTO conversations (thread_id, user_id, updated, record) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (thread_id) DO UPDATE SET "
                "user_id = excluded.user_id, updated = excluded.updated, record = excluded.record",
                (*row, json.dumps(redacted(vars(conversation)), separators=(",", ":"))),
            )
            if events:
                self._append(execute, conversation.thread, conversation.turns, events)
        if conversation.status != "running":
            ConversationList(self, self._search).update_index_in_passing()

    def append(self, thread: str, turn: int, events: Sequence[dict[str, Any]]) -> None:
        if events:
            with self._transaction(key(thread)) as execute:
                self._append(execute, thread, turn, events)

    def _append(self, execute: Execute, thread: str, turn: int, events: Sequence[dict[str, Any]]) -> None:
        text = json.dumps(redacted(list(events)), ensure_ascii=False, separators=(",", ":"))
        data = text.encode("utf-8", "surrogatepass")
        if len(data) < LARGE:  # Compressed as a whole, because events repeat one another's text and schemas.
            batch = zlib.compress(data, 1)
        else:
            self._prepare_files(execute)
            Chunks(execute, thread).put(batch := reference_to(data), data)
        execute("INSERT INTO journal (thread_id, turn, events) VALUES (?, ?, ?)", (key(thread), turn, batch))

    def events(self, thread: str, turn: int) -> list[dict[str, Any]]:
        query = "SELECT events FROM journal WHERE thread_id = ? AND turn = ? ORDER BY id"
        events: list[dict[str, Any]] = []
        damaged = False
        for (batch,) in self._rows(query, key(thread), turn):
            try:
                data = (
                    self.read_value(thread, batch) if REFERENCE.fullmatch(batch) else zlib.decompress(batch)
                )
                events += [{**event} for event in json.loads(data)]
            except (DamageError, zlib.error, ValueError, TypeError, RecursionError):
                damaged = True
        if damaged:
            raise DamageError(thread, turn, events)
        return events

    def find(self, thread: str) -> Conversation | None:
        rows = self._rows(f"SELECT {self._columns} FROM conversations WHERE thread_id = ?", key(thread))
        return conversation_from(*rows[0]) if rows else None

    def conversations(self, user: str | None = None, **which: Any) -> list[Conversation]:
        return ConversationList(self, self._search).page(Listing(user, **which))

    def put_file(self, thread: str, sha256: str, data: bytes) -> None:
        with self._transaction(key(thread)) as execute:
            self._prepare_files(execute)
            execute("INSERT INTO files VALUES (?, ?) ON CONFLICT DO NOTHING", (sha256, data))
            execute("INSERT INTO thread_files VALUES (?, ?) ON CONFLICT DO NOTHING", (key(thread), sha256))

    def read_file(self, thread: str, sha256: str) -> bytes | None:
        query = "SELECT data FROM files JOIN thread_files USING (sha256) WHERE thread_id = ? AND sha256 = ?"
        with self._transaction() as execute:
            rows = list(execute(query, (key(thread), sha256))) if self._has_files(execute) else []
        if rows and hashlib.sha256(rows[0][0]).hexdigest() != sha256:
            raise DamageError(thread)
        return bytes(rows[0][0]) if rows else None

    def put_value(self, thread: str, data: bytes) -> bytes:
        reference = reference_to(data)
        with self._transaction(key(thread)) as execute:  # Even if it is held, to wait for `free_values`.
            self._prepare_files(execute)
            if not (chunks := Chunks(execute, thread)).holds(reference):
                chunks.put(reference, data)
        return reference

    def has_value(self, thread: str, reference: bytes) -> bool:
        with self._transaction() as execute:
            return self._has_files(execute) and Chunks(execute, thread).holds(reference)

    def read_value(self, thread: str, reference: bytes) -> bytes:
        with self._transaction() as execute:
            return Chunks(execute, thread).read(reference)

    def free_values(self, thread: str) -> None:
        any_value = "SELECT 1 FROM thread_files WHERE thread_id = ? AND substr(sha256, 1, 2) = 'v:' LIMIT 1"
        with self._transaction(key(thread)) as execute:
            if not (self._has_files(execute, self._for_update) and list(execute(any_value, (key(thread),)))):
                return
            # A run stores a value before the row that names it. One that starts later waits for us.
            if self._is_running(execute, thread):
                return
            found: set[bytes] = set()
            for table, column in (*self._value_columns, ("journal", "events")):
                for (data,) in execute(f"SELECT {column} FROM {table} WHERE thread_id = ?", (key(thread),)):
                    if table == "journal" and not REFERENCE.fullmatch(data):
                        try:
                            data = zlib.decompress(data)
                        except zlib.error:
                            return  # Nobody can tell what a damaged batch refers to.
                    found.update(REFERENCE.findall(data or b""))
            Chunks(execute, thread).keep_only(found)

    @abstractmethod
    def _is_running(self, execute: Execute, thread: str) -> bool:
        """`is_locked`, inside a transaction."""

    def _prepare_files(self, execute: Execute) -> None:
        if not self._has_files(execute, self._for_update):
            for statement in (*_FILE_TABLES, self._set_format):
                execute(statement, ())

    def _has_files(self, execute: Execute, suffix: str = "") -> bool:
        ((version,),) = execute(self._get_format + suffix, ())
        return bool(version > FIRST_FORMAT)

    def delete(self, thread: str, *, erase: bool = True) -> None:
        with self._transaction(key(thread)) as execute:
            if self._has_files(execute, self._for_update):
                execute(
                    "DELETE FROM files WHERE sha256 IN (SELECT sha256 FROM thread_files WHERE thread_id = ?) "
                    "AND NOT EXISTS "
                    "(SELECT 1 FROM thread_files WHERE sha256 = files.sha256 AND thread_id != ?)",
                    (key(thread), key(thread)),
                )
                execute("DELETE FROM thread_files WHERE thread_id = ?", (key(thread),))
            for table in ("conversations", "journal", *self._checkpoint_tables):
                execute(f"DELETE FROM {table} WHERE thread_id = ?", (key(thread),))
        if erase:
            self.erase()

    @abstractmethod
    def erase(self) -> None: ...

    def _rows(self, query: str, *values: Any) -> list[Sequence[Any]]:
        with self._transaction() as execute:
            return list(execute(query, values))
