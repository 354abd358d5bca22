"""LangGraph's SQLite checkpointer and store, on our connection."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import Op, PutOp, Result
from langgraph.store.sqlite import SqliteStore as LangGraphStore

from graphtroupe.storage.adapters import Checkpointer, Memory, Serializer
from graphtroupe.storage.sql import unreadable
from graphtroupe.storage.sqlite_file import SqliteFile


def checkpointer(file: SqliteFile) -> BaseCheckpointSaver[Any]:
    return Checkpointer(_Saver(file))


def memory(file: SqliteFile) -> Memory:
    return Memory(lambda ops: _memory_batch(file, ops))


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
