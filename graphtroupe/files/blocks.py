"""Files as the content blocks of a message: with their bytes, or as references to the store."""

import base64
from collections.abc import Callable
from typing import Any, TypeVar

from graphtroupe.errors import UsageError
from graphtroupe.files.file import File, block_type, extension_of
from graphtroupe.files.stored import FileStore, Read, StoredFile, reference

M = TypeVar("M")
Block = dict[str, Any]

STORED = "graphtroupe_file"
"""In a block that has no bytes: its reference."""

_TYPES = ("image", "image_url", "input_image", "file", "input_file", "document", "media", "audio", "video")


def block_of(file: File) -> Block:
    """It loads nothing: a stored file stays a reference."""
    return _stored_block(file) if isinstance(file, StoredFile) else file.block()


def files_of(message: Any, read: Read | None = None) -> list[File]:
    """The message's files, under distinct names. Their content is not checked."""
    found: dict[str, File] = {}
    for block in _blocks(message):
        if file := file_in(block, read, len(found) + 1):
            name, copy = file.name, len(found)
            while name in found:
                copy += 1
                name = numbered(file.name, copy)
            found[name] = renamed(file, name, read)
    return list(found.values())


def file_in(block: Any, read: Read | None = None, number: int = 1) -> File | None:
    """The file that a block holds, in LangChain's form or a provider's. `number` names one with no name."""
    if not isinstance(block, dict):
        return None
    try:
        if STORED in block:
            return StoredFile(block[STORED], read)
        media_type, data = _content(block)
    except (ValueError, TypeError, LookupError, AttributeError):
        return None
    if not data:
        return None
    kind = "image" if media_type.startswith("image/") else "file"
    return File(name_of(block) or f"{kind}-{number}{extension_of(media_type)}", data, media_type)


def made_in(block: Any) -> File | None:
    """The file in a block from a tool or a model. With no name it gets one that no other file has."""
    if not isinstance(block, dict) or STORED in block or not (file := file_in(block)):
        return None
    return file if name_of(block) else unnamed(file.data, file.media_type)


def unnamed(data: bytes, media_type: str | None) -> File:
    file = File("", data, media_type)
    return File(f"{block_type(file)}-{file.sha256[:8]}{extension_of(file.media_type)}", data, media_type)


def numbered(name: str, number: int) -> str:
    stem, dot, extension = name[-180:].rpartition(".")
    return f"{stem}-{number}.{extension}" if dot else f"{extension}-{number}"


def renamed(file: File, name: str, read: Read | None = None) -> File:
    if name == file.name:
        return file
    if isinstance(file, StoredFile):
        return StoredFile(reference(file) | {"name": name}, read)
    return File(name, file.data, file.media_type)


def with_references(message: M, store: FileStore) -> M:
    """Moves the bytes to the store. Raises `UsageError` for a reference to a file that it does not hold."""
    files = iter(files_of(message, store.read))

    def stored(block: Block) -> Block:
        if not file_in(block):
            return block
        store.put(file := next(files))
        return _stored_block(file)

    return map_blocks(message, stored)


def with_bytes(message: M, read: Read | None = None, *, only_images: bool = False) -> M:
    """With each reference made a real block again."""

    def real(block: Block) -> Block:
        if only_images and block.get("type") != "image":
            return block
        try:
            return file.block() if STORED in block and (file := file_in(block, read)) else block
        except UsageError as error:
            return {"type": "text", "text": f"\n[{error}]"}

    return map_blocks(message, real)


def map_blocks(message: M, change: Callable[[Block], Block]) -> M:
    blocks = _blocks(message)
    content = [change(block) if isinstance(block, dict) else block for block in blocks]
    if all(new is old for new, old in zip(content, blocks, strict=True)):
        return message
    return message.model_copy(update={"content": content})  # type: ignore[attr-defined, no-any-return]


def name_of(block: Block) -> str | None:
    for fields in (block.get("extras"), block.get("metadata"), block.get("file"), block):
        if isinstance(fields, dict) and isinstance(name := _first(fields, "name", "filename", "title"), str):
            return name
    return None


def _stored_block(file: File) -> Block:
    return {"type": block_type(file), "extras": {"name": file.name}, STORED: reference(file)}


def _blocks(message: Any) -> list[Any]:
    content = getattr(message, "content", None)
    return content if isinstance(content, list) else []


def _content(block: Block) -> tuple[str, bytes]:
    """Raises, or gives no bytes, if the block holds no file."""
    if block["type"] == "input_audio":
        return f"audio/{block['input_audio']['format']}", base64.b64decode(block["input_audio"]["data"])
    if block["type"] == "text-plain" and "text" in block:
        return block.get("mime_type") or "text/plain", block["text"].encode(errors="replace")
    if block["type"] not in (*_TYPES, "text-plain"):
        return "", b""
    nested = (block.get(key) for key in ("image_url", "source", "file"))
    fields = next((part for part in nested if isinstance(part, dict)), block)
    content = _first(fields, "base64", "data", "file_data")
    media_type = _first(fields, "mime_type", "mimeType", "media_type")
    url = _first(fields, "url", "image_url") or content
    if isinstance(url, str) and url.startswith("data:"):
        header, _, content = url.partition(",")
        media_type = header[5:].partition(";")[0] if header.endswith(";base64") else None
    if fields.get("type") == "text":  # Anthropic's plain document.
        content = content.encode(errors="replace")
    if "image" in block["type"] and not media_type.lower().startswith("image/"):
        return "", b""
    return media_type.lower(), content if isinstance(content, bytes) else base64.b64decode(content + "==")


def _first(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key)), None)
