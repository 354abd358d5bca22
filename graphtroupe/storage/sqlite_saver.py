"""LangGraph's SQLite checkpointer, with small checkpoints and cheap loading of long threads.

A `DeltaChannel` is rebuilt from the writes of every ancestor since its last snapshot. Two columns
of our own make that cheap. `held` names the channels whose values a checkpoint holds, so the walk
decodes no checkpoint but the snapshot. `stamp` is a random number that changes whenever anything
before the checkpoint does, so a history remembered with its stamp is right, whoever wrote since.
"""

import json
import sqlite3
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.sqlite import SqliteSaver

from graphtroupe.storage.adapters import Serializer
from graphtroupe.storage.sql import unreadable
from graphtroupe.storage.sqlite_file import SqliteFile

_REMEMBERED_BYTES = 16 * 2**20
_WORTH_REMEMBERING = 20
"""A walk over fewer checkpoints is as quick as it gets."""

_HERE = "thread_id = :thread AND checkpoint_ns = :ns"
# The walk ends at a snapshot, at the remembered checkpoint or at the root; UNION also ends a cycle.
_ANCESTORS = f"""
WITH RECURSIVE chain (id, parent, stamp, holds) AS (
    SELECT checkpoint_id, parent_checkpoint_id, stamp, 0 FROM checkpoints
    WHERE {_HERE} AND checkpoint_id = coalesce(:id, (SELECT max(checkpoint_id) FROM checkpoints WHERE {_HERE}))
    UNION
    SELECT checkpoint_id, parent_checkpoint_id, checkpoints.stamp, instr(held, :quoted)
    FROM chain CROSS JOIN checkpoints ON {_HERE} AND checkpoint_id = parent
    WHERE NOT holds AND chain.stamp IS NOT :stamp
) SELECT id, stamp, holds FROM chain"""
_WRITES = f"""
SELECT task_id, writes.type, writes.value FROM json_each(:ids) AS chain CROSS JOIN writes
ON {_HERE} AND checkpoint_id = chain.value AND channel = :channel
ORDER BY chain.key DESC, task_path, task_id, idx"""


class _History(NamedTuple):
    """What leads up to one checkpoint in one channel. It stays encoded: callers may mutate values."""

    stamp: int | None = None
    snapshot: tuple[str, bytes] | None = None
    writes: tuple[tuple[str, str, bytes], ...] = ()
    size: int = 1000


class _Remembered:
    """The histories last used, up to a total size."""

    def __init__(self) -> None:
        self.histories: OrderedDict[tuple[str, str, str], _History] = OrderedDict()
        self.size = 0

    def keep(self, place: tuple[str, str, str], history: _History) -> None:
        if old := self.histories.pop(place, None):
            self.size -= old.size
        self.histories[place] = history
        self.size += history.size
        while self.size > _REMEMBERED_BYTES:
            self.size -= self.histories.popitem(last=False)[1].size


class Saver(SqliteSaver):
    def __init__(self, file: SqliteFile) -> None:
        BaseCheckpointSaver.__init__(self, serde=Serializer())
        self._file = file
        self._remembered = _Remembered()

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with self._file.transaction(write=transaction) as self.conn, closing(self.conn.cursor()) as cursor:
            try:
                yield cursor
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise unreadable() from error

    def get_next_version(self, current: Any, channel: None) -> Any:
        # The stock random suffix keeps forks apart where values are stored by version. Here each
        # checkpoint holds its own values, and versions are compared only along one line of descent.
        return (current or 0) + 1

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent = config["configurable"]
        thread, ns = parent["thread_id"], parent["checkpoint_ns"]
        held = json.dumps(list(checkpoint["channel_values"]), separators=(",", ":"))
        details = json.dumps(get_checkpoint_metadata(config, metadata), separators=(",", ":")).encode()
        kind, encoded = self.serde.dumps_typed(checkpoint)
        with self.cursor() as cursor:
            cursor.execute(
                "INSERT OR REPLACE INTO checkpoints VALUES (?, ?, ?, ?, random(), ?, ?, ?, ?)",
                (thread, ns, checkpoint["id"], parent.get("checkpoint_id"), held, kind, details, encoded),
            )
            _restamp_after(cursor, thread, ns, checkpoint["id"])
        return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint["id"]}}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        place = config["configurable"]
        with self.cursor() as cursor:
            super().put_writes(config, writes, task_id, task_path)
            _restamp_after(cursor, place["thread_id"], place["checkpoint_ns"], place["checkpoint_id"])

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        with self.cursor(transaction=False) as cursor:
            found = {channel: self._history(cursor, config["configurable"], channel) for channel in channels}
        return {channel: self._decode(history, channel) for channel, history in found.items()}

    def _history(self, cursor: sqlite3.Cursor, target: dict[str, Any], channel: str) -> _History:
        place = (target["thread_id"], target.get("checkpoint_ns", ""), channel)
        known = self._remembered.histories.get(place, _History())
        values = dict(zip(("thread", "ns", "channel"), place, strict=True))
        walk = {
            "id": target.get("checkpoint_id") or None,
            "quoted": json.dumps(channel),
            "stamp": known.stamp,
        }
        chain = cursor.execute(_ANCESTORS, values | walk).fetchall()
        if not chain:
            return _History()
        (newest, stamp, _), (oldest, oldest_stamp, holds) = chain[0], chain[-1]
        base = known if oldest_stamp == known.stamp else _History()
        if holds:
            query = f"SELECT type, checkpoint FROM checkpoints WHERE {_HERE} AND checkpoint_id = :id"
            snapshot = cursor.execute(query, values | {"id": oldest}).fetchone()
            base = _History(snapshot=snapshot, size=1000 + len(snapshot[1]))
        ancestors = [row[0] for row in chain[1:]]
        writes = cursor.execute(_WRITES, values | {"ids": json.dumps(ancestors)}).fetchall()
        size = base.size + sum(250 + len(write[2]) for write in writes)
        history = _History(stamp, base.snapshot, (*base.writes, *writes), size)
        # Stamps follow the order of ids, which a clock that was set back can break.
        if (base is known or len(chain) > _WORTH_REMEMBERING) and max(ancestors, default="") < newest:
            self._remembered.keep(place, history)
        return history

    def _decode(self, history: _History, channel: str) -> DeltaChannelHistory:
        load = self.serde.loads_typed
        decoded: DeltaChannelHistory = {
            "writes": [(task, channel, load((kind, value))) for task, kind, value in history.writes]
        }
        if history.snapshot:
            decoded["seed"] = load(history.snapshot)["channel_values"][channel]
        return decoded


def _restamp_after(cursor: sqlite3.Cursor, thread: str, ns: str, checkpoint_id: str) -> None:
    """Touches no row in an ordinary run, which writes only at the end of its thread."""
    cursor.execute(
        "UPDATE checkpoints SET stamp = random() WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id > ?",
        (thread, ns, checkpoint_id),
    )
