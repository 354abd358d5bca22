"""Messages and tools as Gemini's JSON.

The library builds and walks a Pydantic object for every part, which dominates the cost of a long
conversation. It also leaves out call ids, and mixes up the results of a reused id.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_google_genai.chat_models import _convert_ai_message_content, _convert_to_parts

from graphtroupe.models.history import GEMINI_SIGNATURES, NOT_GEMINIS

Json = dict[str, Any]

_MADE_UP = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # By the library, for a call with no id.
_OWN_BLOCKS = (
    "text",
    "thinking",
    "executable_code",
    "code_execution_result",
    "server_tool_call",
    "server_tool_result",
)
_PLAIN_KEYWORDS = {"type", "description", "title", "default", "enum", "items", "properties", "required"}


def contents(messages: Sequence[BaseMessage], signed: bool) -> list[Json]:
    """The conversation, less system messages. With `signed`, each turn of calls needs a signature."""
    turns: list[Json] = []
    calls: dict[str, str] = {}
    last = ""
    for message in messages:
        kind = message.type
        if isinstance(message, AIMessage):
            parts = _model_parts(message, signed)
            calls = {p["functionCall"]["id"]: p["functionCall"]["name"] for p in parts if "functionCall" in p}
        elif isinstance(message, ToolMessage):
            parts = _result_parts(message, calls.get(message.tool_call_id))
        else:
            parts = [] if kind == "system" else _user_parts(message.content)
        if not parts:
            continue
        if kind == last:
            turns[-1]["parts"] += parts
        else:
            turns.append({"role": "model" if isinstance(message, AIMessage) else "user", "parts": parts})
        if kind == "tool" and len(calls) > 1:
            _order_results(turns[-1]["parts"], list(calls))
        last = kind
    return turns


def drop_ids(turns: list[Json], *, made_up_only: bool) -> None:
    """For endpoints of Vertex AI that give calls no ids, and refuse them."""
    for part in (part for turn in turns for part in turn["parts"]):
        held = part.get("functionCall") or part.get("functionResponse")
        if held and (not made_up_only or _MADE_UP.fullmatch(held["id"])):
            del held["id"]


def declaration(tool: Json) -> Json:
    """One function. Gateways know `parameters` best, but it holds only part of JSON Schema."""
    declared = {"name": tool["name"], "description": tool.get("description", "")}
    schema = tool.get("parameters") or {}
    if schema.get("properties") or schema.get("additionalProperties") or "$ref" in schema:
        declared["parameters" if _is_plain(schema) else "parametersJsonSchema"] = schema
    return declared


def _is_plain(schema: Any) -> bool:
    if not isinstance(schema, dict) or not schema.keys() <= _PLAIN_KEYWORDS:
        return False
    kind = schema.get("type")
    if "enum" in schema:
        return kind == "string" and all(schema["enum"])
    if kind == "object":
        return bool(schema.get("properties")) and all(map(_is_plain, schema["properties"].values()))
    return (
        _is_plain(schema.get("items"))
        if kind == "array"
        else kind in ("string", "number", "integer", "boolean")
    )


def _user_parts(content: str | list[Any]) -> list[Json]:
    if isinstance(content, str):
        return [{"text": content}] if content else []
    parts: list[Json] = []
    for block in content:
        if isinstance(block, str) or block.get("type") == "text":
            parts += _user_parts(block if isinstance(block, str) else block["text"])
        elif block.get("type") in ("image", "audio", "file") and block.keys() >= {"base64", "mime_type"}:
            parts.append({"inlineData": {"mimeType": block["mime_type"], "data": block["base64"]}})
        else:
            parts += _dumped(_convert_to_parts([block]))
    return parts


def _model_parts(message: AIMessage, signed: bool) -> list[Json]:
    parts = _spoken_parts(message)
    if not (message.tool_calls or message.invalid_tool_calls):
        return parts
    signatures = message.additional_kwargs.get(GEMINI_SIGNATURES, {})
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    for index, call in enumerate(calls):
        args = call["args"] if isinstance(call["args"], dict) else {}
        part: Json = {"functionCall": {"id": call["id"], "name": call["name"], "args": args}}
        if signature := signatures.get(call["id"]) or (signed and index == 0 and NOT_GEMINIS):
            part["thoughtSignature"] = signature
        parts.append(part)
    return parts


def _spoken_parts(message: AIMessage) -> list[Json]:
    if isinstance(message.content, str):
        return [{"text": message.content}] if message.content else []
    blocks: list[Any] = [
        {"type": "text", "text": block} if isinstance(block, str) else block for block in message.content
    ]
    standard = message.response_metadata.get("output_version") == "v1"
    if any(block.get("type") not in (("text",) if standard else _OWN_BLOCKS) for block in blocks):
        return _dumped(
            _convert_ai_message_content(message, None, exclude_function_calls=True, use_vertexai=False)
        )
    parts: list[Json] = []
    for block in blocks:
        part = _part(block)
        if signature := block.get("signature") or (block.get("extras") or {}).get("signature"):
            part["thoughtSignature"] = signature
        elif "executableCode" in part and parts and parts[-1].get("thought"):
            part["thoughtSignature"] = parts.pop()["thoughtSignature"]
        elif part.get("thought") or part == {"text": ""}:
            continue  # A summary is for people. The thought itself is in the next signature.
        parts.append(part)
    return parts


def _part(block: Json) -> Json:
    match block["type"]:
        case "thinking":
            return {"text": block["thinking"], "thought": True}
        case "executable_code":
            return {"executableCode": {"language": block["language"], "code": block["executable_code"]}}
        case "code_execution_result":
            outcome = "OUTCOME_OK" if block["outcome"] == 1 else "OUTCOME_FAILED"
            return {"codeExecutionResult": {"outcome": outcome, "output": block["code_execution_result"]}}
        case "server_tool_call":
            return {"toolCall": {"id": block["id"], **_tool_type(block["name"]), "args": block["args"]}}
        case "server_tool_result":
            kind = _tool_type(block["extras"]["block_type"])
            return {"toolResponse": {"id": block["tool_call_id"], **kind, "response": block["output"]}}
    return {"text": block["text"]}


def _tool_type(name: str) -> Json:
    return {} if name == "media_processing" else {"toolType": name.upper()}  # The library's name for none.


def _result_parts(message: ToolMessage, name: str | None) -> list[Json]:
    parts = _user_parts(message.content)
    text = "\n".join(part["text"] for part in parts if "text" in part)
    result = {"id": message.tool_call_id, "name": name or message.name, "response": _response(text)}
    return [{"functionResponse": result}, *(part for part in parts if "text" not in part)]


def _response(text: str) -> Json:
    if '"$ref"' in text:  # Gemini would take it for a reference to an attached file.
        return {"output": text}
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        return {"output": text}
    if isinstance(value, dict) and value:
        return value
    return {"output": value if isinstance(value, list) else text}


def _order_results(parts: list[Json], ids: list[str]) -> None:
    """Models that ignore ids pair calls and results by position."""
    places = {call: place for place, call in enumerate(ids)}
    parts.sort(key=lambda part: places.get(part.get("functionResponse", {}).get("id"), len(ids)))


def _dumped(parts: list[Any]) -> list[Json]:
    return [part.model_dump(mode="json", by_alias=True, exclude_none=True) for part in parts]
