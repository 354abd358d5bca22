"""What an agent is shown of each file, and the tool with which it reads the rest."""

from collections.abc import Callable, Sequence
from functools import cache

from langchain_core.messages import BaseMessage
from langchain_core.tools import ToolException

from graphtroupe.attachments import load_attachment
from graphtroupe.common.versioning import versioned
from graphtroupe.declare.context import Context
from graphtroupe.declare.tools import ToolDefinition, define_tool
from graphtroupe.errors import UsageError
from graphtroupe.files.blocks import Block, file_in, files_of, map_blocks
from graphtroupe.files.file import File, block_type
from graphtroupe.files.text import page_count
from graphtroupe.models.base import Model
from graphtroupe.models.files import PDF, framed, text_of, unreadable
from graphtroupe.runtime.frame import notify

READ = "read_attachment"
PRODUCED = "graphtroupe_produced"
"""Marks the block of an image that was not attached, and so has not been checked."""

EARLIER_BYTES = 8 * 2**20
"""How much of the files before the user's message a request holds."""

_ASSUMED_WINDOW = 128_000
_BYTES_PER_TOKEN = 3
_PART_BYTES = 100_000
# Within every provider's limits for one request.
_NATIVE_BYTES, _NATIVE_PAGES = 12 * 2**20, 100
_PAGE_TOKENS = 1500
_AUDIO_BYTES_PER_TOKEN = 250  # At 64 kbit/s and 32 tokens a second.

Group = list[BaseMessage]
"""Messages that are kept or left out together."""


class FileView:
    """For one request. A message's files get half of the model's window between them."""

    def __init__(self, agent: str, model: Callable[[], Model]) -> None:
        self._agent, self._model = agent, model
        self.has_text = self.is_partial = False
        self._bytes: dict[str, int] = {}
        self._pages: dict[str, int] = {}

    def message(self, message: BaseMessage) -> BaseMessage:
        blocks = message.content if isinstance(message.content, list) and message.type == "human" else ()
        count = sum(isinstance(block, dict) and block["type"] in ("file", "audio") for block in blocks)
        return map_blocks(message, lambda block: self._block(block, count)) if blocks else message

    def groups(self, groups: Sequence[Group], whole: int | None) -> list[Group]:
        """Only the last `whole` files are shown, or all if it is None."""
        self.is_partial |= whole is not None
        return [[self.message(message) for message in group] for group in only_newest(groups, whole)]

    def _block(self, block: Block, count: int) -> Block:
        if (block["type"] not in ("file", "audio") and PRODUCED not in block) or not (file := file_in(block)):
            return block
        try:
            if PRODUCED in block:
                return load_attachment(file).block()
            room = (self._model().context_tokens or _ASSUMED_WINDOW) // 2 // count
            if tokens := self._native_tokens(file, room):
                self._bytes[file.sha256] = file.size
                return file.block() | {"extras": {"name": file.name, "tokens": tokens}}
            text = framed(file, self._text(file, room * _BYTES_PER_TOKEN))
        except UsageError as error:
            notify(f'"{self._agent}" was told only the name and size of {file.name}. {error}')
            text = unreadable(file, error)
        return {"type": "text-plain", "text": text, "extras": {"name": file.name, "sha256": file.sha256}}

    def _native_tokens(self, file: File, room: int) -> int | None:
        """What the file would take in its own form, if the model can have it so."""
        total = sum((self._bytes | {file.sha256: file.size}).values())
        if file.media_type not in self._model().native or total > _NATIVE_BYTES:
            return None
        if file.media_type != PDF:
            return min(room, file.size // _AUDIO_BYTES_PER_TOKEN + 1)
        pages = page_count(file)
        if pages * _PAGE_TOKENS > room or sum((self._pages | {file.sha256: pages}).values()) > _NATIVE_PAGES:
            return None
        self._pages[file.sha256] = pages
        return pages * _PAGE_TOKENS

    def _text(self, file: File, size: int) -> str:
        text, self.has_text = text_of(file), True
        if len(text.encode(errors="replace")) <= size:
            return text
        self.is_partial = True
        notify(f'{file.name} is too long for "{self._agent}" to see at once. It can read it in parts.')
        return _part(file, text, 0, min(size // 2, _PART_BYTES))


@versioned
def newest_count(groups: Sequence[Group]) -> int | None:
    """How many of the newest files are within the budget, or None if all are."""
    sizes = [
        file.size for group in groups for each in group if each.type == "human" for file in files_of(each)
    ]
    first = total = 0
    for index, size in enumerate(sizes):
        total += size
        if total > EARLIER_BYTES:  # A large cut, so that cuts are rare and a prompt cache holds between them.
            while total > EARLIER_BYTES // 2 and first < index + (size > EARLIER_BYTES):
                total -= sizes[first]
                first += 1
    return len(sizes) - first if first else None


def only_newest(groups: Sequence[Group], count: int | None) -> Sequence[Group]:
    """With a line in place of each file but the last `count`."""
    if count is None:
        return groups
    excess = sum(len(files_of(each)) for group in groups for each in group if each.type == "human") - count

    def named(block: Block) -> Block:
        nonlocal excess
        if excess <= 0 or not (file := file_in(block)):
            return block
        excess -= 1
        return {"type": "text", "text": f"\n[{file.name} is no longer shown. {READ} shows it again.]"}

    return [[map_blocks(each, named) if each.type == "human" else each for each in group] for group in groups]


def reader(model: Model) -> ToolDefinition:
    window = model.context_tokens or _ASSUMED_WINDOW
    return _reader(min(window // 5 * _BYTES_PER_TOKEN, _PART_BYTES))


@cache
def _reader(size: int) -> ToolDefinition:
    def read_attachment(name: str, context: Context, start: int = 0) -> str | File:
        """Read a part of a file in this conversation. Note what you need: earlier parts may be hidden later.

        Args:
            name: The file's name.
            start: The character to begin at, from 0.
        """
        if (file := context.files.get(name)) is None:
            raise ToolException(f'There is no file "{name}". Give its name exactly as you were told it.')
        try:
            return file if block_type(file) == "image" else _part(file, text_of(file), max(start, 0), size)
        except UsageError as error:
            raise ToolException(str(error)) from None

    return define_tool(read_attachment)


def _part(file: File, text: str, start: int, size: int) -> str:
    part = text[start : start + size].encode(errors="replace")[:size].decode(errors="ignore")
    if start + len(part) < len(text) and (last := part.rfind("\n")) > len(part) // 2:
        part = part[: last + 1]
    end = min(start + len(part), len(text))
    place = f"characters {min(start, end)} to {end} of {len(text)}"
    if end == len(text):
        return f"{part}\n[This was the last part of {file.name}: {place}.]"
    return f"{part}\n[This was only a part of {file.name}: {place}. For more, call {READ} with start={end}.]"
