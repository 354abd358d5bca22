"""Conversations in one SQLite file."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphtroupe.storage import file_locks
from graphtroupe.storage.chunks import Execute
from graphtroupe.storage.listing import SearchDialect
from graphtroupe.storage.sql import FORMAT, SqlStore
from graphtroupe.storage.sqlite_file import SqliteFile

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.store.base import BaseStore

    from graphtroupe.storage.compaction import Compactor


class SqliteStore(SqlStore):
    _checkpoint_tables = ("checkpoints", "writes")
    _value_columns = (("checkpoints", "checkpoint"), ("writes", "value"))
    _get_format, _set_format = "PRAGMA user_version", f"PRAGMA user_version = {FORMAT}"
    # As text, one broken letter would fail the whole query.
    _columns = "thread_id, user_id, updated, CAST(record AS BLOB)"
    _search = SearchDialect(
        position="instr",
        lookup="SELECT thread_id FROM words WHERE id IN (SELECT rowid FROM words_index(?))",
        token='"{}"',
        both=" ",
        prefix="*",
    )

    def __init__(self, home: Path) -> None:
        self._file = SqliteFile(home / "conversations.db")
        self._locks = self._file.locks

    # Listing and exporting need neither of these, and so need not wait for LangGraph to be imported.
    @cached_property
    def checkpointer(self) -> "BaseCheckpointSaver[Any]":
        from graphtroupe.storage import sqlite_langgraph

        return sqlite_langgraph.checkpointer(self._file, self)

    @cached_property
    def memory(self) -> "BaseStore":
        from graphtroupe.storage import sqlite_langgraph

        return sqlite_langgraph.memory(self._file)

    def check(self) -> None:
        with self._file.connected():
            pass

    @contextmanager
    def lock(self, thread: str) -> Iterator[None]:
        with self._file.explaining():
            self._locks.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            release = file_locks.acquire(self._locks, thread)
        try:
            yield
        finally:
            release()

    def is_locked(self, thread: str) -> bool:
        with self._file.explaining():
            return self._locks.exists() and file_locks.is_locked(self._locks, thread)

    def _is_running(self, execute: Execute, thread: str) -> bool:
        return self.is_locked(thread)

    def erase(self) -> None:
        with self._file.transaction(write=True) as connection:  # The index only marks words as deleted.
            connection.execute("INSERT INTO words_index (words_index) VALUES ('optimize')")
        self._file.empty_log()

    def compactor(self, thread: str) -> "Compactor":
        from graphtroupe.storage.compaction import Compactor

        return Compactor(self, self.checkpointer, thread)

    def vacuum(self) -> None:
        self._file.vacuum()

    def size(self) -> int:
        with self._file.connected():  # While it is open, the log exists.
            return sum(Path(f"{self._file.path}{ending}").stat().st_size for ending in ("", "-wal"))

    def has_server_tables(self) -> bool:
        return False

    @contextmanager
    def _transaction(self, writing_to: str | None = None) -> Iterator[Execute]:
        with self._file.transaction(write=writing_to is not None) as connection:
            yield connection.execute
