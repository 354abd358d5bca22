"""LangGraph's SQLite checkpointer and store, on our connection."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.constants import START
from langgraph.store.base import Op, Result

from graphtroupe.nodes.log import LOG, TURN_START
from graphtroupe.storage.adapters import Checkpointer, Memory, Serializer
from graphtroupe.storage.sql import unreadable
from graphtroupe.storage.sqlite_file import SqliteFile

_BY_EDGE = "~__pregel_pull, "  # The path of a task that an edge started, before its node's name.


def checkpointer(file: SqliteFile) -> BaseCheckpointSaver[Any]:
    return Checkpointer(_Saver(file))


def memory(file: SqliteFile) -> Memory:
    def batch(ops: list[Op]) -> list[Result]:
        from graphtroupe.storage import sqlite_memory  # It imports NumPy, and most graphs never need it.

        return sqlite_memory.batch(file, ops)

    return Memory(batch)


class _Saver(SqliteSaver):
    """Everything is flushed to the disk before the next call or user's code begins, but no more often."""

    def __init__(self, file: SqliteFile) -> None:
        BaseCheckpointSaver.__init__(self, serde=Serializer())
        self._file = file

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        updated = checkpoint.get("updated_channels") or ()
        starting = metadata.get("source") == "input" or f"branch:to:{TURN_START}" in updated
        with self._file.flushed_by_the_next() if starting else nullcontext():
            return super().put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        # A task with no siblings is followed by its step's checkpoint. Branches never write the log.
        alone = task_path == _BY_EDGE + START or (
            task_path.startswith(_BY_EDGE) and any(channel == LOG for channel, _ in writes)
        )
        with self._file.flushed_by_the_next() if alone else nullcontext():
            super().put_writes(config, writes, task_id, task_path)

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
