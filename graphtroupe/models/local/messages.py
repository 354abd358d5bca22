"""A request's messages as a chat template takes them, and the parts of them that decisions rest on."""

import json
import re
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from graphtroupe.models.local.server import Chat
from graphtroupe.models.request import ModelRequest

_INTRODUCTION = re.compile(r'\AYou are the agent "[^\n]*?"\.\s*')
_NOT_THE_USER = re.compile(r"\[[^\n]+ said\]\n|\[[^\n]+ handed the conversation to you\]\Z|Go on\.\Z")
_ANOTHER_AGENT = re.compile(r"\[[^\n]+ said\]\n")
_LONGEST_REMINDER = 300
_LONGEST_RESULT = 4000  # Characters. A processor reads only some dozens of tokens a second.
_USE_RESULTS = "Now reply to my message above. Use these results, and add no facts of your own."
_ADMIT_FAILURE = "You have no result. Tell me in one sentence that this failed, and why."


@dataclass(frozen=True)
class Situation:
    job: str
    """The agent's own instruction, or else the graph's."""
    message: str
    """What the user last said. Where the instruction quotes the whole request, that."""
    called: list[str]
    """The tools that were called since."""
    failed: bool
    """Whether the last call failed."""


def situation(request: ModelRequest) -> Situation:
    messages = request.messages
    system = _INTRODUCTION.sub("", next((str(m.text) for m in messages if m.type == "system"), ""))
    job = system.removeprefix(request.shared_instruction.strip()).strip() or system
    said = [str(m.text) for m in messages if m.type == "human"]
    own = [text for text in said if not _NOT_THE_USER.match(text)] or [system]
    start = max((index for index, m in enumerate(messages) if m.type == "human"), default=0)
    called = [call["name"] for m in messages[start:] if isinstance(m, AIMessage) for call in m.tool_calls]
    return Situation(job, own[-1], called, _error_in(messages[-1]) is not None)


def native_chat(request: ModelRequest) -> Chat:
    """For a template that knows tool calls."""
    chat: Chat = []
    for message in request.messages:
        if isinstance(message, ToolMessage):
            chat.append({"role": "tool", "content": str(message.text), "tool_call_id": message.tool_call_id})
        elif isinstance(message, AIMessage) and (calls := [*message.tool_calls, *message.invalid_tool_calls]):
            wire = [{"id": call["id"], "type": "function", "function": _function(call)} for call in calls]
            chat.append({"role": "assistant", "content": str(message.text), "tool_calls": wire})
        else:
            _append(chat, _role(message), str(message.text))
    if reminder := _reminder(request):
        _append(chat, "user", reminder)
    return chat


def _reminder(request: ModelRequest) -> str | None:
    """A small model heeds the last message. If that is another agent's, it would repeat those words."""
    last = request.messages[-1]
    if last.type != "human" or not _ANOTHER_AGENT.match(str(last.text)):
        return None
    return "Now do your own job. " + situation(request).job.partition("\n")[0][:_LONGEST_REMINDER]


def _function(call: Any) -> dict[str, str]:
    arguments = call["args"] if isinstance(call["args"], dict) else {}  # Templates parse them again.
    return {"name": call["name"], "arguments": json.dumps(arguments, ensure_ascii=False)}


def plain_chat(request: ModelRequest, closing: str | None = None) -> Chat:
    """For a template that does not. Results become user text, since a small model would imitate calls.

    `closing` ends the last message. By default it says what to do with results, or with others' words.
    """
    messages = request.messages
    chat: Chat = []
    calls: dict[str | None, str] = {}
    for message in messages:
        if isinstance(message, AIMessage) and (message.tool_calls or message.invalid_tool_calls):
            for call in message.tool_calls:
                calls[call["id"]] = f"{call['name']} {json.dumps(call['args'], ensure_ascii=False)}"
        elif isinstance(message, ToolMessage):
            name, error = calls.get(message.tool_call_id, "a tool"), _error_in(message)
            text = f"Result of {name}:\n{message.text}" if error is None else f"{name} failed: {error}"
            _append(chat, "user", text if len(text) <= _LONGEST_RESULT else text[:_LONGEST_RESULT] + " […]")
        else:
            _append(chat, _role(message), str(message.text))
    if closing is None and isinstance(messages[-1], ToolMessage):
        closing = _USE_RESULTS if _error_in(messages[-1]) is None else _ADMIT_FAILURE
    elif closing is None:
        closing = _reminder(request)
    if closing:
        _append(chat, "user", closing)
    return chat


def _role(message: BaseMessage) -> str:
    return {"system": "system", "ai": "assistant"}.get(message.type, "user")


def _append(chat: Chat, role: str, text: str) -> None:
    """Many templates refuse two messages in a row from one side."""
    if chat and chat[-1]["role"] == role and "tool_calls" not in chat[-1]:
        chat[-1]["content"] += f"\n\n{text}"
    else:
        chat.append({"role": role, "content": text})


def _error_in(message: BaseMessage) -> str | None:
    if not isinstance(message, ToolMessage):
        return None
    try:
        return str(json.loads(str(message.text))["error"] or "") or None
    except (ValueError, LookupError, TypeError):
        return str(message.text) if message.status == "error" else None
