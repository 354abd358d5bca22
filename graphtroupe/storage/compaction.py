"""Drops the inner checkpoints of a finished turn.

The turn's last checkpoint stays. A `DeltaChannel` is rebuilt from the writes of a checkpoint's ancestors,
so one new, nearly empty parent takes over the snapshots and writes that are still needed. It has a new id,
so a reader that is half-way through the old ancestors finds one missing, and never counts a write twice.

Values are moved as bytes. Decoding them would lose those whose classes this process cannot import.
"""

import itertools
import json
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import ormsgpack
from langgraph.checkpoint.base import BaseCheckpointSaver, writes_sort_key

from graphtroupe.format import COMPACTED
from graphtroupe.storage.adapters import COMPRESSED
from graphtroupe.storage.chunks import REFERENCE
from graphtroupe.storage.store import DamageError
from graphtroupe.storage.text import key

if TYPE_CHECKING:
    from graphtroupe.storage.sql import SqlStore

_SENDS = "__pregel_tasks"
_ONE_STEP_ONLY = ("__start__", "branch:to:")
_ROOT = "thread_id = ? AND checkpoint_ns = ''"
_ONE = f"{_ROOT} AND checkpoint_id = ?"

_Statement = tuple[str, Sequence[Any]]


class _Row(NamedTuple):
    id: str
    parent: str | None
    metadata: dict[str, Any]


class _Saved(NamedTuple):
    kind: str
    checkpoint: dict[str, Any]
    held: set[str]
    """The channels whose values it stores."""


@dataclass(frozen=True)
class Turn:
    number: int
    chain: list[_Row]
    """Its root checkpoints that are not compacted yet, oldest first."""
    namespaces: Counter[str]
    """Those of its subgraphs' runs, each with its number of checkpoints."""

    @property
    def inner_checkpoints(self) -> int:
        return len(self.chain) - 1 + self.namespaces.total()


class Compactor:
    """For one thread. It needs no lock, because no run changes a finished turn."""

    _writes, _value = "writes", "value"

    def __init__(self, store: "SqlStore", saver: BaseCheckpointSaver[Any], thread: str) -> None:
        self._store, self._saver, self._thread, self._key = store, saver, thread, key(thread)

    def turns(self) -> Iterator[Turn]:
        """The turns that have inner checkpoints, finished or not."""
        query = "SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, metadata FROM checkpoints"
        chains: defaultdict[Any, list[_Row]] = defaultdict(list)
        namespaces: defaultdict[Any, Counter[str]] = defaultdict(Counter)
        rows = self._store._rows(f"{query} WHERE thread_id = ? ORDER BY checkpoint_id", self._key)
        for namespace, id, parent, stored in rows:
            try:
                metadata = stored if isinstance(stored, dict) else dict(json.loads(stored))
            except (ValueError, TypeError) as error:
                raise DamageError(self._thread) from error
            if COMPACTED in metadata:
                chains[metadata.get("turn")].clear()
            elif not namespace:
                chains[metadata.get("turn")].append(_Row(id, parent, metadata))
            elif ":" in namespace:  # Without a task's id, it is a subgraph's memory across turns.
                namespaces[metadata.get("turn")][namespace] += 1
        children = Counter(parent for namespace, _, parent, _ in rows if not namespace)
        for number, chain in chains.items():
            is_line = all(b.parent == a.id and children[a.id] == 1 for a, b in itertools.pairwise(chain))
            if type(number) is int and is_line and any(map(_follows_a_step, chain[1:])):
                yield Turn(number, chain, namespaces[number])

    def compact(self, turn: Turn, records: Sequence[dict[str, Any]]) -> bool:
        """`records` are added to its journal. False if another process has compacted or deleted it."""
        exists = f"SELECT 1 FROM checkpoints WHERE {_ONE}", (self._key, turn.chain[0].id)
        try:  # Before the transaction, which keeps other writers waiting.
            statements = [*self._statements(turn), *self._merge_journal(turn.number)]
        except (LookupError, ValueError, TypeError, zlib.error) as error:
            if self._store._rows(exists[0], *exists[1]):
                raise DamageError(self._thread, turn.number) from error
            return False
        with self._store._transaction(self._key) as execute:
            self._store._prepare_files(execute)
            if not list(execute(*exists)):
                return False
            for statement in statements:
                execute(*statement)
            if records:
                self._store._append(execute, self._thread, turn.number, records)
        return True

    def _merge_journal(self, turn: int) -> Iterator[_Statement]:
        """Each batch repeats the answers of the one before, so together they compress far better."""
        query = "SELECT id, events FROM journal WHERE thread_id = ? AND turn = ? ORDER BY id"
        rows = self._store._rows(query, self._key, turn)
        for is_large, batches in itertools.groupby(rows, lambda row: bool(REFERENCE.fullmatch(row[1]))):
            if not is_large:
                (first, *others), packed = zip(*batches, strict=True)
                merged = b"[%b]" % b",".join(filter(None, (zlib.decompress(each)[1:-1] for each in packed)))
                yield "UPDATE journal SET events = ? WHERE id = ?", (zlib.compress(merged, 9), first)
                yield from (("DELETE FROM journal WHERE id = ?", (id,)) for id in others)
        # Its input was kept there in case its run died before the first checkpoint.
        yield "DELETE FROM journal WHERE thread_id = ? AND turn = ?", (self._key, -turn)

    def _statements(self, turn: Turn) -> Iterator[_Statement]:
        *inner, last = turn.chain
        saved = {row.id: self._load(row.id) for row in turn.chain}
        end = saved[last.id]
        # As LangGraph does, take a channel that has a version and no value to be rebuilt from writes.
        needed = {name for name in end.checkpoint["channel_versions"] if not name.startswith(_ONE_STEP_ONLY)}
        needed -= end.held
        seeds: dict[str, _Saved] = {}
        writes: list[Sequence[Any]] = []
        query = f"SELECT task_path, task_id, idx, channel, type, {self._value} FROM {self._writes}"
        for row in reversed(inner):
            found = self._store._rows(f"{query} WHERE {_ONE}", self._key, row.id)
            writes[:0] = sorted((w for w in found if w[3] in needed), key=lambda w: writes_sort_key(*w[:3]))
            seeds |= dict.fromkeys(needed & saved[row.id].held, saved[row.id])
            needed -= seeds.keys()

        id = str(uuid.UUID(int=uuid.UUID(inner[-1].id).int + 1))  # Ids must sort as the chain does.
        parent = {name: saved[inner[-1].id].checkpoint[name] for name in ("v", "ts")}
        parent |= {"id": id, "versions_seen": {}}
        for part in ("channel_values", "channel_versions"):
            holders = ((name, holder.checkpoint[part]) for name, holder in seeds.items())
            parent[part] = {name: values[name] for name, values in holders if name in values}
        kind = max((holder.kind for holder in seeds.values()), key=len, default="msgpack")
        metadata = {"source": "loop", "step": inner[-1].metadata["step"], "parents": {}}
        yield (
            "INSERT INTO checkpoints (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, "
            "metadata, type, checkpoint) VALUES (?, '', ?, ?, ?, ?, ?)",
            (self._key, id, inner[0].parent, self._json(metadata), *self._encoded(kind, parent)),
        )
        for index, (*_, channel, kind, value) in enumerate(writes):
            yield (
                f"INSERT INTO {self._writes} (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, "
                f"idx, channel, type, {self._value}) VALUES (?, '', ?, '-', '', ?, ?, ?, ?)",
                (self._key, id, index, channel, *_compressed(kind, value)),
            )
        metadata = last.metadata | {COMPACTED: self._last_step(turn.chain, saved)}
        yield (
            "UPDATE checkpoints SET parent_checkpoint_id = ?, metadata = ?, type = ?, checkpoint = ? "
            f"WHERE {_ONE}",
            (id, self._json(metadata), *self._encoded(end.kind, end.checkpoint), self._key, last.id),
        )
        for row, table in itertools.product(inner, ("checkpoints", self._writes)):
            yield f"DELETE FROM {table} WHERE {_ONE}", (self._key, row.id)
        for namespace, table in itertools.product(turn.namespaces, self._store._checkpoint_tables):
            yield f"DELETE FROM {table} WHERE thread_id = ? AND checkpoint_ns = ?", (self._key, namespace)
        yield from self._release([saved[row.id] for row in inner], [parent, end.checkpoint], inner[0].parent)

    def _last_step(self, chain: list[_Row], saved: dict[str, _Saved]) -> dict[str, list[str]]:
        """What a fork needs to know of it: the nodes that ran, and the channels that they wrote."""
        at = max(index for index, row in enumerate(chain) if _follows_a_step(row))  # An edit may follow.
        before, *after = (saved[row.id].checkpoint for row in chain[at - 1 :])
        seen = after[0]["versions_seen"].items()
        nodes = [name for name, versions in seen if versions != before["versions_seen"].get(name, {})]
        if not nodes:  # A task that was started by `Send` leaves no mark there.
            place = {"thread_id": self._thread, "checkpoint_ns": "", "checkpoint_id": before["id"]}
            found = self._saver.get_tuple({"configurable": place})
            sends = found.checkpoint["channel_values"].get(_SENDS, ()) if found else ()
            nodes = list(dict.fromkeys(send.node for send in sends))
        wrote = {name for each in after for name in each.get("updated_channels") or ()}
        return {"nodes": nodes, "wrote": sorted(wrote)}

    def _load(self, id: str) -> _Saved:
        ((kind, data),) = self._store._rows(
            f"SELECT type, checkpoint FROM checkpoints WHERE {_ONE}", self._key, id
        )
        checkpoint = ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext, option=ormsgpack.OPT_NON_STR_KEYS)
        return _Saved(kind, checkpoint, set(checkpoint["channel_values"]))

    def _encoded(self, kind: str, checkpoint: dict[str, Any]) -> tuple[str | None, Any]:
        return _compressed(kind, ormsgpack.packb(checkpoint, option=ormsgpack.OPT_NON_STR_KEYS))

    def _json(self, value: Any) -> Any:
        return json.dumps(value, separators=(",", ":")).encode()

    def _release(self, dropped: list[_Saved], kept: list[Any], before: str | None) -> Iterator[_Statement]:
        """Deletes the values that only the dropped checkpoints had. In SQLite they went with them."""
        return iter(())


class PostgresCompactor(Compactor):
    """Here a checkpoint is JSON, and its values are rows that it shares with its neighbours."""

    _writes, _value = "checkpoint_writes", "blob"

    def _load(self, id: str) -> _Saved:
        ((checkpoint, blobs),) = self._store._rows(
            "SELECT checkpoint, ARRAY(SELECT channel FROM jsonb_each_text(checkpoint -> 'channel_versions') "
            f"JOIN checkpoint_blobs ON channel = key AND version = value AND {_ROOT} AND type <> 'empty') "
            f"FROM checkpoints WHERE {_ONE}",
            *(self._key, self._key, id),
        )
        return _Saved("", checkpoint, {*checkpoint["channel_values"], *blobs})

    def _encoded(self, kind: str, checkpoint: dict[str, Any]) -> tuple[str | None, Any]:
        return None, self._json(checkpoint)

    def _json(self, value: Any) -> Any:
        return json.dumps(value)

    def _release(self, dropped: list[_Saved], kept: list[Any], before: str | None) -> Iterator[_Statement]:
        # Versions only rise, so one that both neighbours lack is in no other checkpoint.
        kept = [*kept, self._load(before).checkpoint] if before else kept
        used = {pair for checkpoint in kept for pair in checkpoint["channel_versions"].items()}
        had = {(name, s.checkpoint["channel_versions"].get(name)) for s in dropped for name in s.held}
        for channel, version in had - used:
            query = f"DELETE FROM checkpoint_blobs WHERE {_ROOT} AND channel = ? AND version = ?"
            yield query, (self._key, channel, str(version))


def _follows_a_step(row: _Row) -> bool:
    return row.metadata.get("source") == "loop"


def _compressed(kind: str, data: bytes) -> tuple[str, bytes]:
    # A reference must stay in sight, or the value that it names would be freed.
    if (
        kind.endswith(COMPRESSED)
        or REFERENCE.search(data)
        or len(packed := zlib.compress(data, 9)) >= len(data)
    ):
        return kind, data
    return kind + COMPRESSED, packed
