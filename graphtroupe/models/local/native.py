"""Replies from a model whose chat template knows tools, so that it writes its calls itself."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from graphtroupe.models.local.generation import Exchange
from graphtroupe.models.local.guided import guided_transfer, is_asked_for, ordered_steps, tool_odds
from graphtroupe.models.local.messages import native_chat, situation
from graphtroupe.models.local.server import Chat, Completion
from graphtroupe.models.local.turn import EXIT, TRANSFER, Turn

_CALL_THRESHOLD = 0.15  # Low, because a model that means to answer gives a call next to nothing.
_SMALL_TALK_THRESHOLD = 0.006  # Lower still: this overrules a model that has chosen to call.
_AS_JSON = "Give that answer as JSON, with the schema above."
_BARE_CALL = re.compile(r'\s*\{\s*"name":\s*"([^"]+)",\s*"arguments"')
_ATTACHED = re.compile(r"^\[Attached: (.*?)\](?=$|\[)", re.MULTILINE)
# Without this, the model makes up a web address for an attached file.
_ATTACHMENT_HINT = "To give a tool an attachment, pass its name alone as the URL or path."


def native_reply(exchange: Exchange) -> Completion:
    request = exchange.request
    chat, tools = native_chat(request), _functions(request.tools)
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
    Transfers are guided: left to itself, it often answers for a specialist, or only says that it transfers.
    """
    if exchange.thinking_tokens:  # Then its first token only opens a thought.
        return native_reply(exchange)
    request, turn = exchange.request, Turn()
    if not turn.answered and (transfer := guided_transfer(exchange, turn)):
        return transfer
    specs = {tool["name"]: tool for tool in request.tools if tool["name"] != TRANSFER}
    chat, tools = native_chat(request), _functions(list(specs.values()))
    own = [name for name in specs if name != EXIT]
    for message in chat:
        if own and message["role"] == "user":
            message["content"] = _ATTACHED.sub(rf"\g<0>\n{_ATTACHMENT_HINT}", message["content"])

    if tools and not turn.answered and (step := _due_step(exchange, own)):
        reply = _call(exchange, chat, tools, step)
    elif tools and not turn.answered and _means_to_call(exchange, chat, tools, list(specs)):
        reply = exchange.text(chat) if _is_small_talk(exchange, specs) else _call(exchange, chat, tools)
    elif request.schema is None:
        reply = exchange.text(chat, tools=tools)
    else:
        turn.note_answer()
        return exchange.answer(chat, request.schema, tools=tools, tool_choice="none")  # Its prompt is cached.
    if not reply.calls and (bare := _BARE_CALL.match(reply.text)) and bare[1] in specs:  # Against the odds.
        reply = _call(exchange, chat, tools, bare[1])

    kept: dict[str, list[dict[str, Any]]] = {}
    for index, call in list(reply.calls.items()):
        with suppress(ValueError):  # A call that was cut short.
            arguments = {
                key: _as_attached(value, chat) for key, value in json.loads(call["arguments"]).items()
            }
            earlier = kept.setdefault(call["name"], [])
            if is_asked_for(arguments, earlier, situation(request).message):
                earlier.append(arguments)
                call["arguments"] = json.dumps(arguments)
            else:
                del reply.calls[index]
    return reply


def _is_small_talk(exchange: Exchange, specs: dict[str, dict[str, Any]]) -> bool:
    """Given tools, the model reaches for one even to answer a greeting."""
    request, now = exchange.request, situation(exchange.request)
    last = next((str(message.text) for message in reversed(request.messages) if message.type == "ai"), "")
    answers_a_question = "?" in last or "？" in last  # "Yes" may well call for a tool.
    if now.called or request.schema or EXIT in specs or answers_a_question:
        return False
    about = {name: spec.get("description") or name for name, spec in specs.items()}
    return tool_odds(exchange, now.job, about, now.message) < _SMALL_TALK_THRESHOLD


def _due_step(exchange: Exchange, tools: Sequence[str]) -> str | None:
    """The next of the steps that the instruction lays out. The model tends to answer after the first."""
    now = situation(exchange.request)
    if now.failed or not (now.called or exchange.request.schema):  # Small talk starts no steps.
        return None
    return next((name for name in ordered_steps(exchange, now.job, tools) if name not in now.called), None)


def _call(exchange: Exchange, chat: Chat, tools: list[dict[str, Any]], name: str = "") -> Completion:
    # With the name closed, llama.cpp would leave the first brace of the arguments out of its stream.
    start = name and f'{{"name": "{name}'
    # `tool_choice` alone lets the model write text first, and then keeps it from ever stopping.
    opened = {"role": "assistant", "reasoning_content": "\n\n", "content": f"\n<tool_call>\n{start}"}
    temperature = exchange.request.temperature or 0
    return exchange.text([*chat, opened], tools=tools, tool_choice="required", temperature=temperature)


def _as_attached(value: Any, chat: Chat) -> Any:
    """An attachment's name, in place of a web address that the model made up for it."""
    if not isinstance(value, str) or not value.startswith(("http://", "https://")):
        return value
    said = "\n".join(message["content"] for message in chat)
    name = unquote(value.rpartition("/")[2])
    attached = any(name in names.split(", ") for names in _ATTACHED.findall(said))
    return name if attached and value not in said else value


def _means_to_call(exchange: Exchange, chat: Chat, tools: list[dict[str, Any]], names: Sequence[str]) -> bool:
    """Whether the reply may well open as a call: with a tag, with JSON, or with one of `names`."""
    marks: tuple[str, ...] = ("<",)
    if not exchange.request.schema:  # A typed answer opens as JSON too.
        # A bracket may instead open a link from a result, or a review that copies "[NAME said]".
        marks += ("{",) if situation(exchange.request).called or EXIT in names else ("{", "[")

    def opens_call(token: str) -> bool:
        return token.startswith(marks) or (len(token) > 2 and any(name.startswith(token) for name in names))

    odds = exchange.opening(chat, tools)
    return sum(chance for token, chance in odds.items() if opens_call(token.strip())) > _CALL_THRESHOLD


def _functions(tools: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool} for tool in tools]
