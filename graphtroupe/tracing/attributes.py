"""Every attribute that a span gets, by version 0.1 of OpenTelemetry's GenAI conventions.

The conventions still rename things, so no other module spells out a name.
"""

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphtroupe.events import ModelFinished

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from graphtroupe.models.request import ModelRequest

Attributes = dict[str, Any]
Named = tuple[str, Attributes]
"""A span's name, and the attributes that it starts with."""

ERROR_TYPE = "error.type"
CONVERSATION = "gen_ai.conversation.id"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
STATUS = "graphtroupe.status"
RESUMED = "graphtroupe.resumed"
TRANSFER = "graphtroupe.transfer_to"
FAILED_ATTEMPT = "graphtroupe.failed_attempt"
MESSAGE = "graphtroupe.message"

_OPERATION = "gen_ai.operation.name"
_AGENT = "gen_ai.agent.name"
_TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
_PROVIDERS = {
    "gcp.vertex_ai": "vertex",
    "gcp.gemini": "gemini|googleapis",
    "azure.ai.openai": "azure",
    "aws.bedrock": "bedrock",
    "anthropic": "anthropic",
    "deepseek": "deepseek",
    "groq": "groq",
    "mistral_ai": "mistral",
    "cohere": "cohere",
    "perplexity": "perplexity",
    "x_ai": r"xai|\bx\.ai",
    "openai": "openai",
}
_ROLES = {"human": "user", "ai": "assistant"}


def workflow(name: str) -> Named:
    # Viewers that follow the conventions before 0.1 look for the last of these.
    named = {_OPERATION: "invoke_workflow", _AGENT: name, "gen_ai.workflow.name": name}
    return f"invoke_workflow {name}", named


def agent(name: str) -> Named:
    return f"invoke_agent {name}", {_OPERATION: "invoke_agent", _AGENT: name}


def position(rounds: dict[str, int], items: dict[str, int]) -> Attributes:
    """The round and the item of the innermost loop and `ForEach`."""
    found = {"graphtroupe.round": rounds, "graphtroupe.item": items}
    return {name: list(each.values())[-1] for name, each in found.items() if each}


def tool(name: str, call: str, caller: str) -> Named:
    about = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call, "gen_ai.tool.type": "function"}
    return f"execute_tool {name}", {_OPERATION: "execute_tool", _AGENT: caller, **about}


def chat(model: str, sellers: Sequence[str], request: "ModelRequest") -> Named:
    """`sellers` are hints at the provider, the most exact first. The last is used if none is well known."""
    known = (name for hint in sellers for name, words in _PROVIDERS.items() if re.search(words, hint.lower()))
    found = {
        _OPERATION: "chat",
        "gen_ai.provider.name": next(known, sellers[-1]),
        "gen_ai.request.model": model,
        "gen_ai.request.temperature": request.temperature,
        "gen_ai.request.max_tokens": request.max_output_tokens,
        "gen_ai.request.stop_sequences": tuple(request.stop) or None,
        "gen_ai.output.type": "json" if request.schema else None,
    }
    return f"chat {model}", {name: value for name, value in found.items() if value is not None}


def usage(answers: Sequence[ModelFinished], cost: float | None) -> Attributes:
    """Over the attempts that were answered. What is unknown is left out."""
    counts = {name: sum(getattr(answer, field) for answer in answers) for field, name in _TOKENS.items()}
    found = {name: count for name, count in counts.items() if count}
    return {
        **found,
        **({"gen_ai.response.model": answers[-1].model} if answers[-1].model else {}),
        **({} if cost is None else {"graphtroupe.cost": cost}),
    }


def request_content(request: "ModelRequest") -> dict[str, str]:
    system = [part for m in request.messages if m.type == "system" for part in _parts(m)]
    said = [
        {"role": _ROLES.get(m.type, m.type), "parts": _parts(m)}
        for m in request.messages
        if m.type != "system"
    ]
    tools = [{"type": "function", **spec} for spec in request.tools]
    found = {
        "gen_ai.system_instructions": system,
        "gen_ai.input.messages": said,
        "gen_ai.tool.definitions": tools,
    }
    return {name: as_json(value) for name, value in found.items() if value}


def reply_content(text: str, calls: Sequence[Any] = ()) -> dict[str, str]:
    reason = "tool_call" if calls else "stop"
    message = {"role": "assistant", "parts": _said(text, calls), "finish_reason": reason}
    return {"gen_ai.output.messages": as_json([message])}


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _parts(message: "BaseMessage") -> list[Attributes]:
    """Text and calls. The bytes of an attachment are never exported."""
    if message.type == "tool":
        call = getattr(message, "tool_call_id", None)
        return [{"type": "tool_call_response", "id": call, "response": str(message.text)}]
    return _said(str(message.text), getattr(message, "tool_calls", ()))


def _said(text: str, calls: Sequence[Any]) -> list[Attributes]:
    made = [{"type": "tool_call", "id": c["id"], "name": c["name"], "arguments": c["args"]} for c in calls]
    return [{"type": "text", "content": text}, *made] if text else made
