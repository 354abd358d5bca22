"""Messages as chat completions' JSON, in the plainest form, which every compatible service takes.

The library drops reasoning fields, sends names and other providers' blocks, and looks at every
letter of every reply.
"""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_data_block

from graphtroupe.models.history import NOT_GEMINIS

Json = dict[str, Any]

CALL_FIELDS = "tool_call_fields"  # In `additional_kwargs`: each call's reasoning fields, by its id.

_REASONING = re.compile(r"reasoning|thinking|thought|signature|encrypted|extra_content|provider_specific")


def reasoning_fields(holder: Json) -> Json:
    """The fields of a message or a call that services add for their reasoning, and want back."""
    return {
        name: value
        for name, value in holder.items()
        if value is not None and _REASONING.search(name) and not name.startswith("_")
    }


def turns(messages: Sequence[BaseMessage], without: Collection[str] = ()) -> list[Json]:
    """Users' messages in a row become one, since some chat templates insist that roles alternate.

    `without` holds what the service is known to refuse, by the names in `OpenAI.optional`.
    """
    made: list[Json] = []
    for message in messages:
        content = message.content
        if isinstance(message, AIMessage):
            made.append(_assistant(message, without))
        elif isinstance(message, ToolMessage):
            made.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": _plain(content)})
        elif message.type == "system":
            made.append({"role": "system", "content": _plain(content)})
        elif made and made[-1]["role"] == "user":
            made[-1]["content"] = _plain([*_listed(made[-1]["content"]), *_listed(content)])
        else:
            made.append({"role": "user", "content": _plain(content)})
    return made


def _assistant(message: AIMessage, without: Collection[str]) -> Json:
    beside = {} if "reasoning fields" in without else message.additional_kwargs
    text = message.content if isinstance(message.content, str) else str(message.text)
    turn: Json = {"role": "assistant", "content": text, **reasoning_fields(beside)}
    if "missing reasoning" in without and "reasoning fields" not in without:
        turn.setdefault("reasoning_content", "")
    made: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    if calls := [_call(call) | beside.get(CALL_FIELDS, {}).get(call["id"], {}) for call in made]:
        if "unsigned calls" in without:
            calls[0].setdefault("extra_content", {"google": {"thought_signature": NOT_GEMINIS}})
        turn |= {"content": turn["content"] or None, "tool_calls": calls}
    return turn


def _call(call: Json) -> Json:
    # Servers parse the history, and refuse arguments that are not JSON.
    arguments = json.dumps(call["args"], ensure_ascii=False) if isinstance(call["args"], dict) else "{}"
    return {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": arguments}}


def _listed(content: str | list[Any]) -> list[Any]:
    return [content] if isinstance(content, str) else content


def _plain(content: str | list[Any]) -> str | list[Json]:
    """A string where there is only text."""
    if isinstance(content, str):
        return content
    blocks = [_block(block) for block in content]
    return "\n\n".join(b["text"] for b in blocks) if all(b["type"] == "text" for b in blocks) else blocks


def _block(block: str | Json) -> Json:
    if isinstance(block, str) or block["type"] == "text":
        return {"type": "text", "text": block if isinstance(block, str) else block["text"]}
    return convert_to_openai_data_block(block) if "base64" in block or "url" in block else block
