"""LangGraph's SQLite store, on our connection."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from langgraph.store.base import Op, PutOp, Result
from langgraph.store.sqlite import SqliteStore as LangGraphStore

from graphtroupe.storage.sqlite_file import SqliteFile


class _InOurTransaction(LangGraphStore):
    """The stock store commits even after an error, and starts a write without waiting its turn."""

    @contextmanager
    def _cursor(self, *, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


def batch(file: SqliteFile, ops: list[Op]) -> list[Result]:
    with file.transaction(write=any(isinstance(op, PutOp) for op in ops)) as connection:
        return _InOurTransaction(connection).batch(ops)
