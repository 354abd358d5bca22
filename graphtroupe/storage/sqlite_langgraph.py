"""LangGraph's SQLite checkpointer and store, on our connection."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.base import Op, Result

from graphtroupe.storage.adapters import Checkpointer, Memory, Serializer
from graphtroupe.storage.sql import unreadable
from graphtroupe.storage.sqlite_file import SqliteFile
from graphtroupe.storage.store import Store


def checkpointer(file: SqliteFile, store: Store) -> BaseCheckpointSaver[Any]:
    return Checkpointer(_Saver(file), store, repeats_values=True)


def memory(file: SqliteFile) -> Memory:
    def batch(ops: list[Op]) -> list[Result]:
        from graphtroupe.storage import sqlite_memory  # It imports NumPy, and most graphs never need it.

        return sqlite_memory.batch(file, ops)

    return Memory(batch)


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
