"""Keeps the bytes of a hand-written graph's files out of its checkpoints.

Its nodes read `messages` themselves, so the bytes are taken out as a checkpoint is written, and put back
as it is read. A built graph holds references all along, and so loads only what a request needs.
"""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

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
