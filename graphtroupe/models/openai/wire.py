"""Messages as chat completions' JSON, in the plainest form, which every compatible service takes.

The library drops `reasoning_content`, sends names and other providers' blocks, and looks at every
letter of every reply.
"""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_openai_data_block

Json = dict[str, Any]

REASONING = "reasoning_content"


def turns(messages: Sequence[BaseMessage]) -> list[Json]:
    """Users' messages in a row become one, since some chat templates insist that roles alternate."""
    made: list[Json] = []
    for message in messages:
        content = message.content
        if isinstance(message, AIMessage):
            made.append(_assistant(message))
        elif isinstance(message, ToolMessage):
            made.append({"role": "tool", "tool_call_id": message.tool_call_id, "content": _plain(content)})
        elif message.type == "system":
            made.append({"role": "system", "content": _plain(content)})
        elif made and made[-1]["role"] == "user":
            made[-1]["content"] = _plain([*_listed(made[-1]["content"]), *_listed(content)])
        else:
            made.append({"role": "user", "content": _plain(content)})
    return made


def _assistant(message: AIMessage) -> Json:
    text = message.content if isinstance(message.content, str) else str(message.text)
    if not (message.tool_calls or message.invalid_tool_calls):
        return {"role": "assistant", "content": text}
    calls: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    turn = {"role": "assistant", "content": text or None, "tool_calls": [_call(call) for call in calls]}
    if REASONING in message.additional_kwargs:
        turn[REASONING] = message.additional_kwargs[REASONING]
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
