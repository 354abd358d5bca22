"""Conversations in Postgres, in a schema of their own."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.base import Op, Result
from langgraph.store.postgres import PostgresStore as LangGraphStore

from graphtroupe.storage.adapters import Checkpointer, Memory, Serializer
from graphtroupe.storage.chunks import Execute
from graphtroupe.storage.compaction import PostgresCompactor
from graphtroupe.storage.listing import SearchDialect
from graphtroupe.storage.postgres_connection import IS_LOCKED, TOKENS, PostgresConnection
from graphtroupe.storage.sql import FORMAT, SqlStore
from graphtroupe.storage.text import escape, key, lock_number, unescape


class PostgresStore(SqlStore):
    _checkpoint_tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
    _value_columns = (("checkpoint_blobs", "blob"), ("checkpoint_writes", "blob"))
    _get_format, _set_format = "SELECT version FROM format", f"UPDATE format SET version = {FORMAT}"
    _for_update = " FOR UPDATE"
    _search = SearchDialect(
        position="strpos",
        lookup=f"SELECT thread_id FROM words WHERE {TOKENS} @@ CAST(? AS tsquery)",
        token="'{}'",
        both=" & ",
        prefix=":*",
    )

    def __init__(self, url: str) -> None:
        self._database = PostgresConnection(url)
        self.checkpointer = Checkpointer(_Saver(self._database), self, repeats_values=False)
        self.memory = Memory(functools.partial(_memory_batch, self._database))

    def check(self) -> None:
        with self._database.transaction():
            pass

    def lock(self, thread: str) -> AbstractContextManager[None]:
        return self._database.lock(thread)

    def is_locked(self, thread: str) -> bool:
        return self._database.is_locked(thread)

    def _is_running(self, execute: Execute, thread: str) -> bool:
        return bool(list(execute(IS_LOCKED, (lock_number(key(thread)),))))

    def erase(self) -> None:
        """Postgres has no way to."""

    def compactor(self, thread: str) -> PostgresCompactor:
        return PostgresCompactor(self, self.checkpointer, thread)

    def vacuum(self) -> None:
        self._database.vacuum()

    def size(self) -> int:
        sizes = "pg_total_relation_size(format('%%I.%%I', schemaname, tablename))"
        return int(self._rows(f"SELECT sum({sizes}) FROM pg_tables WHERE schemaname = 'graphtroupe'")[0][0])

    def has_server_tables(self) -> bool:
        return bool(self._rows("SELECT 1 FROM pg_tables WHERE tablename = 'graphtroupe_holds'"))

    @contextmanager
    def _transaction(self, writing_to: str | None = None) -> Iterator[Execute]:
        with self._database.transaction(writing_to) as connection:
            yield lambda query, values: connection.execute(query.replace("?", "%s"), values)


def _memory_batch(database: PostgresConnection, ops: list[Op]) -> list[Result]:
    with database.transaction() as connection:
        return LangGraphStore(connection).batch(ops)


@dataclass
class _Blob:
    """Keeps a value out of the checkpoint's JSONB, which would repeat it and cannot hold a NUL or NaN."""

    value: str | float


class BlobSerializer(Serializer):
    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return super().dumps_typed(obj.value if isinstance(obj, _Blob) else obj)


def with_blobs(checkpoint: Checkpoint) -> Checkpoint:
    """For a saver with a `BlobSerializer`. Any saver reads the result."""
    values = checkpoint["channel_values"].items()
    blobs = {name: _Blob(value) if isinstance(value, str | float) else value for name, value in values}
    return {**checkpoint, "channel_values": blobs}


class _Saver(PostgresSaver):
    """The stock saver, on the connection that holds our locks, and for any text."""

    def __init__(self, database: PostgresConnection) -> None:
        BaseCheckpointSaver.__init__(self, serde=BlobSerializer())
        self._database = database

    @contextmanager
    def _stock(self, writing_to: str | None = None) -> Iterator[PostgresSaver]:
        with self._database.transaction(writing_to) as connection:
            yield PostgresSaver(connection, serde=self.serde)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        with self._stock() as saver:
            return _unescaped(found) if (found := saver.get_tuple(config)) else None

    def list(self, config: RunnableConfig | None, **which: Any) -> Iterator[CheckpointTuple]:
        with self._stock() as saver:
            yield from map(_unescaped, saver.list(config, **which))

    def get_delta_channel_history(self, **which: Any) -> Any:
        with self._database.transaction() as connection:
            # It takes several queries, between which a compaction could move the writes.
            connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            return PostgresSaver(connection, serde=self.serde).get_delta_channel_history(**which)

    def delete_thread(self, thread_id: str) -> None:
        with self._stock() as saver:
            saver.delete_thread(thread_id)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        checkpoint = with_blobs(checkpoint)
        metadata = escape(get_checkpoint_metadata(config, metadata))
        with self._stock(config["configurable"]["thread_id"]) as saver:
            return saver.put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        with self._stock(config["configurable"]["thread_id"]) as saver:
            saver.put_writes(config, writes, task_id, task_path)


def _unescaped(found: CheckpointTuple) -> CheckpointTuple:
    return found._replace(metadata=unescape(found.metadata))
