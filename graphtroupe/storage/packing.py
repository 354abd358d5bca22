"""Keeps the bytes of a hand-written graph's files out of its checkpoints.

Its nodes read `messages` themselves, so the bytes are taken out as a checkpoint is written, and put back
as it is read. A built graph holds references all along, and so loads only what a request needs.
"""

import base64
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from graphtroupe.files.blocks import Block, map_blocks
from graphtroupe.files.file import File
from graphtroupe.files.stored import FileStore

_PACKED = "graphtroupe_base64"
"""In place of a block's `base64`: the hash of its bytes."""


@dataclass(frozen=True)
class Repacking:
    """Changes each content block in the channels that hold the conversation."""

    change: Callable[[Block], Block]

    def channel(self, name: str, value: Any) -> Any:
        if name == "__start__" and isinstance(value, dict):
            return self.values(value)
        if name != "messages":
            return value
        if type(value) is list:
            return [map_blocks(message, self.change) for message in value]
        return map_blocks(value, self.change)

    def values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.channel(name, value) for name, value in values.items()}

    def checkpoint(self, checkpoint: Any) -> Any:
        return {**checkpoint, "channel_values": self.values(checkpoint["channel_values"])}

    def writes(self, writes: Iterable[Any]) -> list[Any]:
        return [(*write[:-1], self.channel(*write[-2:])) for write in writes]

    def found(self, found: CheckpointTuple) -> CheckpointTuple:
        writes = found.pending_writes and self.writes(found.pending_writes)
        return found._replace(checkpoint=self.checkpoint(found.checkpoint), pending_writes=writes)

    def histories(self, histories: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: {**history, "writes": self.writes(history["writes"])}
            | ({"seed": self.channel(name, history["seed"])} if "seed" in history else {})
            for name, history in histories.items()
        }


def packing(files: FileStore) -> Repacking:
    def pack(block: Block) -> Block:
        try:
            file = File("", base64.b64decode(block["base64"]))
        except (KeyError, ValueError, TypeError):
            return block
        if base64.b64encode(file.data).decode() != block["base64"]:  # It would not come back as it was.
            return block
        files.put(file)
        return {name: part for name, part in block.items() if name != "base64"} | {_PACKED: file.sha256}

    return Repacking(pack)


def unpacking(files: FileStore) -> Repacking:
    def unpack(block: Block) -> Block:
        if _PACKED not in block or not str(block[_PACKED]).isalnum():
            return block
        if (data := files.read(str(block[_PACKED]))) is None:
            return block
        rest = {name: part for name, part in block.items() if name != _PACKED}
        return rest | {"base64": base64.b64encode(data).decode()}

    return Repacking(unpack)
