"""ADK's contents as LangChain's messages, and back."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from google.genai import types
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from graphtroupe.adk.step import as_json
from graphtroupe.common.secrets import redacted
from graphtroupe.files.blocks import files_of, unnamed, with_bytes
from graphtroupe.files.file import File
from graphtroupe.format import stored_reply
from graphtroupe.models.history import is_signed
from graphtroupe.models.json_text import strip_thoughts
from graphtroupe.nodes.calls import error_text
from graphtroupe.nodes.history import GO_ON, joined
from graphtroupe.runtime.frame import notify

UNREADABLE = "__unreadable__"
"""The one argument of a call whose own were not a JSON object."""

# A provider wants its signed reasoning back. ADK keeps this field of a part, and shows it to no other agent.
_SIGNED = b"graphtroupe:"


def user_content(message: BaseMessage) -> types.Content:
    parts = [types.Part(text=str(message.text))] if message.text else []
    for file in files_of(with_bytes(message)):
        blob = types.Blob(data=file.data, mime_type=file.media_type, display_name=file.name)
        parts.append(types.Part(inline_data=blob))
    return types.Content(role="user", parts=parts or [types.Part(text="")])


def model_content(reply: AIMessage, files: Iterable[File]) -> types.Content:
    text = strip_thoughts(str(reply.text))
    parts = [types.Part(text=text)] if text.strip() else []
    parts += [types.Part.from_bytes(data=file.data, mime_type=file.media_type) for file in files]
    parts += [types.Part.from_function_call(name=name, args=args) for name, args in _calls(reply)]
    if parts and is_signed(reply) and not reply.invalid_tool_calls:
        parts[-1].thought_signature = _SIGNED + json.dumps(as_json(stored_reply(reply))).encode()
    return types.Content(role="model", parts=parts)


def messages_of(contents: Iterable[types.Content]) -> list[BaseMessage]:
    """In a form that every provider takes: each call is followed by its result, and no message is empty."""
    messages: list[BaseMessage] = []
    waiting: list[tuple[types.FunctionCall, str]] = []

    def close_calls() -> None:
        text = error_text("The turn was given up before this call had a result.")
        messages.extend(ToolMessage(text, tool_call_id=id, name=call.name) for call, id in waiting)
        waiting.clear()

    for number, content in enumerate(contents):
        parts = content.parts or []
        if content.role == "model":
            if (reply := _reply(parts, number)) is not None:
                close_calls()
                calls = [part.function_call for part in parts if part.function_call]
                waiting += zip(calls, (str(call["id"]) for call in reply.tool_calls), strict=True)
                messages += [reply] if messages else [HumanMessage(GO_ON), reply]
            continue
        blocks = list(_blocks(parts))
        for response in (part.function_response for part in parts if part.function_response):
            blocks += _blocks(response.parts or ())
            text = redacted(response_text(response))
            named = [pair for pair in waiting if pair[0].name == response.name]
            if pair := next(
                (pair for pair in named if pair[0].id == response.id), named[0] if named else None
            ):
                waiting.remove(pair)
                messages.append(ToolMessage(text, tool_call_id=pair[1], name=response.name))
            else:
                blocks.append({"type": "text", "text": f'The tool "{response.name}" returned: {text}'})
        if blocks:
            close_calls()
            is_text = all(block["type"] == "text" for block in blocks)
            messages.append(HumanMessage("\n".join(b["text"] for b in blocks) if is_text else list(blocks)))
    close_calls()
    return joined(messages if messages and messages[-1].type != "ai" else [*messages, HumanMessage(GO_ON)])


def response_text(response: types.FunctionResponse) -> str:
    return json.dumps(as_json(response.response or {}), ensure_ascii=False).encode(errors="replace").decode()


def _calls(reply: AIMessage) -> list[tuple[str, dict[str, Any]]]:
    unreadable = [
        (call["name"] or "unnamed", {UNREADABLE: call["args"]}) for call in reply.invalid_tool_calls
    ]
    return [*((call["name"], call["args"]) for call in reply.tool_calls), *unreadable]


def _reply(parts: list[types.Part], number: int) -> AIMessage | None:
    text = "\n".join(block.get("text", "[A file]") for block in _blocks(parts))
    calls = [
        {"id": call.id or f"call_{number}_{index}", "name": call.name, "args": as_json(call.args or {})}
        for index, part in enumerate(parts)
        if (call := part.function_call)
    ]
    plain = AIMessage(text, tool_calls=calls)
    for signature in (part.thought_signature or b"" for part in parts):
        if signature.startswith(_SIGNED):
            signed = AIMessage(**json.loads(signature.removeprefix(_SIGNED)))
            if (signed.text.strip(), _calls(signed)) == (
                text.strip(),
                _calls(plain),
            ):  # No callback changed it.
                return signed
    return plain if text or calls else None


def _blocks(parts: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for part in parts:
        if (blob := part.inline_data) is not None:
            data, name = blob.data or b"", getattr(blob, "display_name", None)
            yield (File(name, data, blob.mime_type) if name else unnamed(data, blob.mime_type)).block()
        elif part.file_data is not None:
            notify(f"The model is not shown {part.file_data.file_uri}. Give a file's bytes, not its address.")
            yield {"type": "text", "text": f"[The file at {part.file_data.file_uri} cannot be shown to you.]"}
        elif isinstance(part, types.Part):
            code, result = part.executable_code, part.code_execution_result
            text = part.text or (code and f"```\n{code.code}\n```") or (result and result.output)
            if text:
                yield {"type": "text", "text": text}
