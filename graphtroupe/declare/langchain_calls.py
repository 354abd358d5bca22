"""Calls a LangChain tool, and takes its whole result out of the message that it gives."""

import functools
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import ToolMessage

from graphtroupe.declare.tool_results import AsText
from graphtroupe.files.blocks import made_in
from graphtroupe.files.results import files_in
from graphtroupe.runtime.frame import notify

_MEDIA = ("image", "image_url", "audio", "video", "file", "document")
_PAYLOADS = ("base64", "data", "source", "image_url", "file")


def call(tool: Any, args: dict[str, Any], call_id: str | None) -> Any:
    """The result, or an awaitable of it, for `drained`."""
    from langchain_core.tools import BaseTool

    returned: list[Any] = []
    watched = _watched(tool, returned)
    request = {"type": "tool_call", "name": tool.name, "args": args, "id": call_id}

    async def later() -> Any:
        return _result(tool, await watched.ainvoke(request), returned)

    if getattr(tool, "func", True) is None:
        return later()
    try:
        return _result(tool, watched.invoke(request), returned)
    except NotImplementedError:  # How a subclass says that it is async only.
        if hasattr(tool, "func") or type(tool)._arun is BaseTool._arun:
            raise
        return later()


def _watched(tool: Any, returned: list[Any]) -> Any:
    """A copy that runs the tool itself and keeps what it returns, which LangChain passes through `str`."""

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        returned.append(tool._run(*args, **kwargs))
        return returned[-1]

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        returned.append(await tool._arun(*args, **kwargs))
        return returned[-1]

    copy = tool.model_copy()
    vars(copy).update(_run=run, _arun=arun)
    return copy


def _result(tool: Any, message: Any, returned: list[Any]) -> Any:
    from langchain_core.tools import ToolException

    if not isinstance(message, ToolMessage):
        return message
    if message.status == "error":
        raise ToolException(message.text)
    if files := files_in(message.artifact):
        return [message.content, *files]
    if message.artifact is not None:
        kind = type(message.artifact).__name__
        notify(f'The artifact of "{tool.name}" ({kind}) was left out. Only its content goes to the model.')
    if isinstance(message.content, list):
        return _blocks(message.content)
    value = returned[-1] if returned else message.content
    if returned and tool.response_format == "content_and_artifact":
        value = value[0]
    return message.content if isinstance(value, str | ToolMessage) else AsText(value)


def _blocks(content: Sequence[Any]) -> Any:
    """LangChain takes any list of texts, or of dicts with a `type` that it knows, for content blocks."""
    if all(isinstance(part, str) for part in content):
        return content
    parts = [_block(part) for part in content]
    return "\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _block(block: Any) -> Any:
    if isinstance(block, str):
        return block
    if block.get("type") == "text" and block.keys() <= {"type", "text", "id", "cache_control"}:
        return block.get("text", "")
    if file := made_in(block):
        return file
    if block.get("type") in _MEDIA and any(_is_encoded(block.get(name)) for name in _PAYLOADS):
        return f"[A block of type {block['type']} was left out.]"
    return block


def _is_encoded(payload: Any) -> bool:
    """Whether it holds the bytes themselves. An address or plain text is of use to the model."""
    if isinstance(payload, dict):
        return any(_is_encoded(payload.get(name)) for name in ("data", "url", "file_data"))
    return bool(payload) and not (isinstance(payload, str) and (" " in payload or payload.startswith("http")))
