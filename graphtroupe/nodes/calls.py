"""The calls in a reply: tools to start, calls to refuse, and at most one transfer or `exit_loop`."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage

from graphtroupe.declare.tools import EXIT, TRANSFER
from graphtroupe.errors import LimitError
from graphtroupe.events import ToolFinished, ToolStarted
from graphtroupe.format import Call, CallEntry, Entry, ResultEntry, Then, stored_reply
from graphtroupe.nodes import log
from graphtroupe.nodes.call_order import next_calls
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.transfer import ARGUMENT
from graphtroupe.runtime.frame import Frame
from graphtroupe.tracing.spans import refused_call
from graphtroupe.wiring import Site


@dataclass
class ParsedCalls:
    message: dict[str, Any]
    """The reply as JSON-shaped data, intact."""
    calls: list[Call] = field(default_factory=list)
    to_run: list[Call] = field(default_factory=list)
    settled: dict[str, str] = field(default_factory=dict)
    """The results of the calls that run nothing, by id."""
    control: Call | None = None


def parse_calls(reply: AIMessage, prefix: str, site: Site, tools: Collection[str]) -> ParsedCalls:
    targets = [target.name for target in site.transfer_targets()]
    message = stored_reply(reply)
    result = ParsedCalls(message)
    offered = [*tools, *([TRANSFER] if targets else []), *([EXIT] if site.exits else [])]
    wire_ids: set[str] = set()
    for index, made in enumerate([*message["tool_calls"], *message["invalid_tool_calls"]]):
        own_id = f"{prefix}{index}"
        if not made["id"] or made["id"] in wire_ids:
            made["id"] = own_id
        wire_ids.add(made["id"])
        name = made["name"] = made["name"] or "unnamed"
        readable = isinstance(made["args"], dict)
        call: Call = {
            "id": own_id,
            "wire_id": made["id"],
            "name": name,
            "args": made["args"] if readable else {},
        }
        result.calls.append(call)
        if name not in offered:
            known = (
                f"The tools are: {', '.join(offered)}." if offered else "You have no tools. Answer in text."
            )
            call["problem"] = f'There is no tool "{name}". {known}'
        elif not readable and name != EXIT:
            call["problem"] = "The arguments are not a valid JSON object."
        elif name == TRANSFER and call["args"].get(ARGUMENT) not in targets:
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


def start_tools(node: NodeContext, calls: ParsedCalls, then: Then | None) -> Outcome:
    """Logs the reply, and sends each call that is to run to a node of its own."""
    name, span, own = node.site.name, node.frame.span, node.site.agent.max_tool_rounds
    limit = own or node.frame.run.settings.max_tool_rounds
    if sum(entry["span"] == span for entry in log.only(node.own_log, CallEntry)) >= limit:
        raise LimitError(
            f'Agent "{name}" reached its limit of {limit} rounds of tool calls without answering. '
            + (
                "Raise its max_tool_rounds to allow more."
                if own
                else "Raise GRAPHTROUPE_MAX_TOOL_ROUNDS to allow more, or give this agent max_tool_rounds."
            )
        )
    sent = calls.to_run or [calls.calls[0]]  # A tools node is the only way back to this one.
    unsent = [call for call in calls.calls if call not in sent]
    entries: list[Entry] = [
        CallEntry(kind="call", agent=name, span=span, message=calls.message, calls=calls.calls, then=then)
    ]
    for call in unsent:
        text, error = calls.settled[call["id"]], call.get("problem")
        entries.append(
            ResultEntry(kind="result", agent=name, call=call["id"], text=text, error=error, unseen=not error)
        )
    report_refused(node.frame, unsent, calls.settled)
    return Outcome(entries, send=next_calls(node.site, sent))


def report_refused(frame: Frame, calls: Iterable[Call], results: Mapping[str, str]) -> None:
    for call in (call for call in calls if "problem" in call):
        about = {"call": call["id"], "name": call["name"]}
        frame.emit(ToolStarted, **about, args=call["args"])
        frame.emit(ToolFinished, **about, result=results[call["id"]], error=call["problem"])
        refused_call(frame, call, call["problem"])


def error_text(problem: str) -> str:
    return json.dumps({"error": problem}, ensure_ascii=False)
