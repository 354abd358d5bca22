"""Replies from a model whose chat template knows tools, so that it writes its calls itself."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from graphtroupe.models.local.generation import Exchange
from graphtroupe.models.local.messages import native_chat
from graphtroupe.models.local.server import Completion
from graphtroupe.models.local.turn import EXIT, TRANSFER, Turn, targets_of

_CALL_THRESHOLD = 0.15  # Low, because a model that means to answer gives a call next to nothing.
# `tool_choice` alone lets the model write text first, and then keeps it from ever stopping.
_OPEN_CALL = {"role": "assistant", "reasoning_content": "\n\n", "content": "\n<tool_call>\n"}
_AS_JSON = "Give that answer as JSON, with the schema above."
_ATTACHED = re.compile(r"^\[Attached: .*\]$", re.MULTILINE)
# Without this, the model makes up a web address for an attached file.
_ATTACHMENT_HINT = "To give a tool an attachment, pass its name alone as the URL or path."


def native_reply(exchange: Exchange) -> Completion:
    request = exchange.request
    chat, tools = native_chat(request.messages), _functions(request.tools)
    if request.schema is None:
        return exchange.text(chat, tools=tools)
    # llama.cpp takes tools or a grammar, not both. So the tools get their chance first, as does thinking.
    free = (
        exchange.text(chat, shown=False, tools=tools) if tools or exchange.thinking_tokens else Completion()
    )
    if free.calls:
        return free
    exchange.notice = None
    if exchange.thinking_tokens and free.text.strip():
        chat += [{"role": "assistant", "content": free.text}, {"role": "user", "content": _AS_JSON}]
    return exchange.answer(chat, request.schema)


def assisted_reply(exchange: Exchange) -> Completion:
    """For SmolLM3, which knows when to call a tool, but often leaves out the tag that opens a call.

    It then writes bare JSON, or the tool's name, which the user would get as the answer. So the odds of its
    first token are read beforehand, and if they point to a call in any form, the tag is written for it.
    """
    if exchange.thinking_tokens:  # Then its first token only opens a thought.
        return native_reply(exchange)
    request, turn = exchange.request, Turn()
    chat, specs = native_chat(request.messages), {tool["name"]: tool for tool in request.tools}
    targets = targets_of(specs[TRANSFER]) if TRANSFER in specs else {}
    if targets and not turn.open_targets(targets):
        del specs[TRANSFER]
    tools = _functions(list(specs.values()))
    if specs.keys() - {TRANSFER, EXIT}:
        for message in (message for message in chat if message["role"] == "user"):
            message["content"] = _ATTACHED.sub(rf"\g<0>\n{_ATTACHMENT_HINT}", message["content"])
    if tools and not turn.answered:
        share = call_share(exchange.opening(chat, tools), [*specs, *targets], typed=bool(request.schema))
        if share > _CALL_THRESHOLD:
            options = {"tools": tools, "tool_choice": "required", "temperature": request.temperature or 0}
            reply = exchange.text([*chat, _OPEN_CALL], **options)
            for call in reply.calls.values():
                with suppress(ValueError, KeyError):  # A call that was cut short.
                    if call["name"] == TRANSFER:
                        turn.note_transfer(json.loads(call["arguments"])["agent_name"], targets)
            return reply
    if request.schema is None:
        return exchange.text(chat, tools=tools)
    turn.note_answer()
    return exchange.answer(chat, request.schema, tools=tools, tool_choice="none")  # Its prompt is cached.


def call_share(odds: Mapping[str, float], names: Sequence[str], *, typed: bool) -> float:
    """The probability that a reply opens as a call: with a tag, with JSON, or with one of `names`."""
    marks = ("<",) if typed else ("<", "{")  # A typed answer opens with a brace too.

    def opens_call(token: str) -> bool:
        return token.startswith(marks) or (len(token) > 2 and any(name.startswith(token) for name in names))

    return sum(chance for token, chance in odds.items() if opens_call(token.strip()))


def _functions(tools: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool} for tool in tools]
