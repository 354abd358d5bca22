"""Sorts the calls in a reply: tools to run, and at most one transfer or `exit_loop`."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

from graphtroupe.declare.tools import EXIT, TRANSFER
from graphtroupe.nodes.transfer import ARGUMENT

Call = dict[str, Any]
"""`id` (ours: unique and stable), `wire_id` (the provider's), `name`, `args` and perhaps `problem`."""

# What the provider's client needs to send a message back. The rest is statistics.
_METADATA = ("model_provider", "output_version", "signed_by", "signed_after")


@dataclass
class Sorted:
    message: dict[str, Any]
    """The reply as JSON-shaped data, intact."""
    calls: list[Call] = field(default_factory=list)
    to_run: list[Call] = field(default_factory=list)
    settled: dict[str, str] = field(default_factory=dict)
    """The results of the calls that run nothing, by id."""
    control: Call | None = None


def sort_calls(
    reply: AIMessage, prefix: str, tools: Collection[str], targets: Collection[str], *, exits: bool
) -> Sorted:
    message = stored_reply(reply)
    result = Sorted(message)
    offered = [*tools, *([TRANSFER] if targets else []), *([EXIT] if exits else [])]
    wire_ids: set[str] = set()
    for index, made in enumerate([*message["tool_calls"], *message["invalid_tool_calls"]]):
        own_id = f"{prefix}{index}"
        if not made["id"] or made["id"] in wire_ids:
            made["id"] = own_id
        wire_ids.add(made["id"])
        name = made["name"] = made["name"] or "unnamed"
        readable = isinstance(made["args"], dict)
        call = {"id": own_id, "wire_id": made["id"], "name": name, "args": made["args"] if readable else {}}
        result.calls.append(call)
        if name not in offered:
            known = (
                f"The tools are: {', '.join(offered)}." if offered else "You have no tools. Answer in text."
            )
            call["problem"] = f'There is no tool "{name}". {known}'
        elif not readable and name != EXIT:
            call["problem"] = "The arguments are not a valid JSON object."
        elif name == TRANSFER and call["args"].get(ARGUMENT) not in list(targets):
            wanted = call["args"].get(ARGUMENT)
            call["problem"] = (
                f'There is no agent "{wanted}" to transfer to. Use one of: {", ".join(targets)}.'
            )
        if "problem" in call:
            result.settled[own_id] = error_text(call["problem"])
        elif name not in (TRANSFER, EXIT):
            result.to_run.append(call)
        elif result.control is None:
            result.control = call
            result.settled[own_id] = "Done."
        else:
            result.settled[own_id] = error_text("Ignored: an earlier call in this reply came first.")
    return result


def error_text(problem: str) -> str:
    return json.dumps({"error": problem}, ensure_ascii=False)


def stored_reply(reply: AIMessage) -> dict[str, Any]:
    message = reply.model_dump(include={"content", "additional_kwargs", "tool_calls", "invalid_tool_calls"})
    metadata = {name: reply.response_metadata[name] for name in _METADATA if name in reply.response_metadata}
    return {**message, "response_metadata": metadata}
