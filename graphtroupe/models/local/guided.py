"""Tools, transfers and `exit_loop` for a model that was never taught to call a tool."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from graphtroupe.models.local import decide
from graphtroupe.models.local.exchange import Exchange
from graphtroupe.models.local.server import Completion
from graphtroupe.models.local.transcript import Situation, plain_chat, situation
from graphtroupe.runtime.frame import current_frame

_TRANSFER, _EXIT = "transfer_to_agent", "exit_loop"
_MOST_CALLS = 3
# In nats. A supervisor's description, and an agent's own long instruction, fit almost any message.
_BROAD = -4.0
_REVIEW = "Give your verdict in a few sentences: say what is wrong and must change, or that all is correct."


@dataclass
class _Turn:
    """What a request does not say about the turn so far."""

    ruled_out: dict[str, set[str]] = field(default_factory=dict)
    """For an agent that was just handed the message, the agents that it was preferred to."""
    answered: set[str] = field(default_factory=set)
    """Spans that gave an answer. A further request in one asks to correct it."""


def guided_reply(exchange: Exchange) -> Completion:
    request, frame = exchange.request, current_frame()
    turn: _Turn = frame.run.shared(_Turn, _Turn) if frame else _Turn()
    path, span = (frame.path, frame.span) if frame else ((), "")
    agent = path[-1] if path else ""
    now = situation(request.messages)
    tools = {tool["name"]: tool for tool in request.tools}
    transfer, may_exit = tools.pop(_TRANSFER, None), tools.pop(_EXIT, None) is not None
    about = {name: tool.get("description") or name for name, tool in tools.items()}

    if span not in turn.answered:
        if transfer and not now.called:
            targets = _targets(transfer)
            ruled_out = turn.ruled_out.pop(agent, set())
            left = {name: text for name, text in targets.items() if name not in ruled_out}
            if target := _route(exchange, now, left, about, path):
                # A parent may know better, and is free to hand the message on, or back.
                turn.ruled_out[target] = set() if target in path else {agent, *targets}
                return _calling(_TRANSFER, [{"agent_name": target}])
        if name := _next_tool(exchange, now, about):
            return _call(exchange, now, tools[name])

    reply = _answer(exchange, may_exit)
    if span and request.schema:
        turn.answered.add(span)
    if may_exit and reply.finish == "stop" and reply.text.strip() and decide.approves(exchange, reply.text):
        reply.calls = _calling(_EXIT, [{}]).calls
    return reply


def _targets(transfer: dict[str, Any]) -> dict[str, str]:
    described = dict(re.findall(r"^- ([^:\n]+): (.+)", transfer.get("description", ""), re.MULTILINE))
    names = transfer["parameters"]["properties"]["agent_name"]["enum"]
    return {name: described.get(name, name) for name in names}


def _route(
    exchange: Exchange, now: Situation, targets: dict[str, str], tools: dict[str, str], path: tuple[str, ...]
) -> str | None:
    if not targets or not now.message.strip():
        return None
    # A sentence that names another agent describes that agent's work, and would draw its messages here.
    sentences = re.split(r"(?<=[.!?。\n])\s*", now.job)
    own_job = " ".join(part for part in sentences if not any(name in part for name in targets))
    options: list[tuple[str | None, str, float]] = [
        *((name, text, _BROAD if name in path else 0) for name, text in targets.items()),
        (None, own_job, _BROAD),
        *((None, text, 0) for text in (*tools.values(), decide.SMALL_TALK)),
    ]
    return options[decide.likeliest(exchange, now.message, [option[1:] for option in options])][0]


def _next_tool(exchange: Exchange, now: Situation, tools: dict[str, str]) -> str | None:
    """No tool is called twice for one message, so the model cannot get stuck on one."""
    if not tools or now.failed:
        return None
    steps = decide.steps(exchange, now.job, list(tools))
    if now.called:
        return next((name for name in steps if name not in now.called), None)
    # A typed answer has no room for small talk, and would be made up without the steps.
    if not (steps and exchange.request.schema) and not decide.needs_tool(
        exchange, now.job, tools, now.message
    ):
        return None
    if steps or len(tools) == 1 or not now.message.strip():
        return next(iter(steps or tools))
    return list(tools)[decide.likeliest(exchange, now.message, [(text, 0) for text in tools.values()])]


def _call(exchange: Exchange, now: Situation, tool: dict[str, Any]) -> Completion:
    name, schema = tool["name"], dict(tool.get("parameters") or {})
    if not schema.get("properties"):
        return _calling(name, [{}])
    shared = {key: schema.pop(key) for key in ("$defs", "definitions") if key in schema}
    fields = "".join(
        f"\n- {key}: {value.get('description') or value.get('type', 'value')}"
        for key, value in schema["properties"].items()
    )
    closing = (
        f"Do not reply yet. Call {name}: {tool.get('description', '')}\nIts arguments:{fields}\n"
        "Take their values from the text above. Write a JSON list, with one object of arguments per call."
    )
    calls = {"type": "array", "items": schema, "minItems": 1, "maxItems": _MOST_CALLS, **shared}
    reply = exchange.json(plain_chat(exchange.request.messages, closing), calls, temperature=0)
    if reply.finish != "stop":
        return reply
    wanted, *others = json.loads(reply.text)
    kept = [wanted]
    for other in others:  # The model likes to fill a list, so a further call must be one that was asked for.
        new = [value for key, value in other.items() if value != wanted.get(key)]
        if new and other not in kept and all(str(value).lower() in now.message.lower() for value in new):
            kept.append(other)
    return _calling(name, kept)


def _calling(name: str, calls: list[dict[str, Any]]) -> Completion:
    return Completion(
        calls={i: {"name": name, "arguments": json.dumps(args)} for i, args in enumerate(calls)}
    )


def _answer(exchange: Exchange, reviewing: bool) -> Completion:
    request = exchange.request
    if request.schema:
        return exchange.answer(plain_chat(request.messages), request.schema)
    return exchange.text(plain_chat(request.messages, _REVIEW if reviewing else None))
