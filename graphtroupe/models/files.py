"""Files on their way to a model, and those in its reply."""

from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from graphtroupe.common.secrets import redacted
from graphtroupe.errors import UsageError
from graphtroupe.files.blocks import Block, file_in, made_in, map_blocks
from graphtroupe.files.file import File
from graphtroupe.files.results import describe, mention
from graphtroupe.files.stored import FileStore, keep
from graphtroupe.format import FILES, file_name

PDF = "application/pdf"
AUDIO = ("audio/wav", "audio/mpeg")  # What every model that hears takes.


def native_types(profile: dict[str, Any]) -> frozenset[str]:
    """The kinds that a model reads itself, beside images."""
    return frozenset([PDF] * bool(profile.get("pdf_inputs")) + [*AUDIO] * bool(profile.get("audio_inputs")))


def text_of(file: File) -> str:
    """Raises `UsageError`."""
    return str(redacted(file.text()))


def framed(file: File, text: str) -> str:
    return f"[The file {file.name} begins]\n{text}\n[The file {file.name} ends]"


def unreadable(file: File, error: UsageError) -> str:
    return f"[The file {describe(file)} cannot be shown to you. {error}]"


def as_sent(messages: Sequence[BaseMessage], native: Collection[str]) -> list[BaseMessage]:
    """With each of our files in the form that providers take, or as text if its type is not `native`."""

    def sent(block: Block) -> Block:
        if not file_name(block):
            return block
        if block["type"] == "text-plain":
            return {"type": "text", "text": f"\n{block.get('text', '')}"}
        if (file := file_in(block)) is None:
            return block
        if file.media_type not in native:
            try:
                return {"type": "text", "text": f"\n{framed(file, text_of(file))}"}
            except UsageError as error:
                return {"type": "text", "text": f"\n{unreadable(file, error)}"}
        # OpenAI wants a PDF's `filename`, and takes a sound's format from the end of its type.
        media_type = "audio/mp3" if file.media_type == "audio/mpeg" else file.media_type
        return block | {"mime_type": media_type, "extras": {"name": file.name, "filename": file.name}}

    return [map_blocks(message, sent) for message in messages]


def media_of(reply: AIMessage) -> list[File]:
    """The images, sounds and files that a model made."""
    beside = reply.additional_kwargs
    blocks = [*(reply.content if isinstance(reply.content, list) else ()), *(beside.get("images") or ())]
    if isinstance(audio := beside.get("audio"), dict):
        blocks.append(_sound(audio.get("data")))
    elif isinstance(audio, bytes):
        blocks.append(_sound(audio))
    return [file for block in blocks if (file := _made(block))]


def without_media(reply: AIMessage, store: FileStore | None) -> AIMessage:
    """With references in place of its files. A reply of nothing else has their names for its text."""
    if not (files := media_of(reply)):
        return reply
    content: Any = reply.content
    if isinstance(content, list):
        content = [block for block in content if not _made(block)]
    if not (reply.text.strip() or reply.tool_calls):
        content = "\n".join(map(mention, files))
    beside = {name: part for name, part in reply.additional_kwargs.items() if name not in ("images", "audio")}
    beside[FILES] = [keep(file, store) for file in files]
    return reply.model_copy(update={"content": content, "additional_kwargs": beside})


def _sound(data: Any) -> Block:
    is_mp3 = isinstance(data, str) and data.startswith(("SUQz", "//"))  # The reply does not name its format.
    return {"type": "audio", "data": data, "mime_type": "audio/mpeg" if is_mp3 else "audio/wav"}


def _made(block: Any) -> File | None:
    if isinstance(block, dict) and block.get("type") == "image_generation_call":
        media_type = f"image/{block.get('output_format') or 'png'}"
        block = {"type": "image", "base64": block.get("result"), "mime_type": media_type}
    return made_in(block)
