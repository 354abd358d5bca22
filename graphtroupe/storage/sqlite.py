"""Conversations in one SQLite file."""

import functools
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import Op, PutOp, Result
from langgraph.store.sqlite import SqliteStore as LangGraphStore

from graphtroupe.storage import file_locks
from graphtroupe.storage.adapters import Checkpointer, Memory, Serializer
from graphtroupe.storage.sql import Execute, SqlStore, unreadable
from graphtroupe.storage.sqlite_file import SqliteFile


class SqliteStore(SqlStore):
    _checkpoint_tables = ("checkpoints", "writes")

    def __init__(self, home: Path) -> None:
        self._file = SqliteFile(home / "conversations.db")
        self._locks = home / "conversations.lock"
        self.checkpointer = Checkpointer(_Saver(self._file))
        self.memory = Memory(functools.partial(_memory_batch, self._file))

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

    def delete(self, thread: str) -> None:
        super().delete(thread)
        with self._file.connected() as connection:  # The log would keep the deleted text.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    @contextmanager
    def _transaction(self, writing_to: str | None = None) -> Iterator[Execute]:
        with self._file.transaction(write=writing_to is not None) as connection:
            yield connection.execute


class _Saver(SqliteSaver):
    def __init__(self, file: SqliteFile) -> None:
        BaseCheckpointSaver.__init__(self, serde=Serializer())
        self._file = file

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with self._file.transaction(write=transaction) as self.conn, closing(self.conn.cursor()) as cursor:
            try:
                yield cursor
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise unreadable() from error

    def get_next_version(self, current: Any, channel: None) -> Any:
        # The stock 50-character version keeps forks apart where values are stored by version. Here
        # each checkpoint holds its own values, and versions are compared along one line of descent.
        return (current or 0) + 1


class _InOurTransaction(LangGraphStore):
    """The stock store commits even after an error, and starts a write without waiting its turn."""

    @contextmanager
    def _cursor(self, *, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


def _memory_batch(file: SqliteFile, ops: list[Op]) -> list[Result]:
    with file.transaction(write=any(isinstance(op, PutOp) for op in ops)) as connection:
        return _InOurTransaction(connection).batch(ops)
