"""The agent loop: ask the model, act on its reply, and ask again until there is an answer.

Tools run in nodes of their own and then come back here, so that an approval or a crash never
repeats the model call that asked for them. A provider's outage is retried in `models/call.py`.
"""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from graphtroupe.declare.tools import EXIT
from graphtroupe.errors import ModelError
from graphtroupe.events import Notice
from graphtroupe.format import FILES, CallEntry, SpentEntry, Then
from graphtroupe.models.faults import ContextOverflow, NoVision
from graphtroupe.models.resolve import resolve
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import Answer, Answering, SchemaMismatch, arguments_of, reply_text
from graphtroupe.nodes.call_order import next_calls, results_of
from graphtroupe.nodes.calls import ParsedCalls, parse_calls, report_refused, start_tools
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.file_view import READ, reader
from graphtroupe.nodes.files import files_entry
from graphtroupe.nodes.history import result_group, result_message
from graphtroupe.nodes.hooks import hooks_of, report_failure
from graphtroupe.nodes.prompt import Prompt, ask_through_hooks
from graphtroupe.nodes.summary import Summary
from graphtroupe.nodes.tool_call import run_tool_call
from graphtroupe.nodes.tools import specs_of, tools_of
from graphtroupe.nodes.transfer import ARGUMENT, hand_to_active, transfer
from graphtroupe.wiring import ATTEMPTS


def run_agent(node: NodeContext) -> Outcome:
    """An agent's node. It runs when the agent begins, and again after each round of tools."""
    latest = next((entry for entry in reversed(node.own_log) if entry["kind"] != "spent"), None)
    if latest and latest["kind"] == "result" and (called := log.last(node.own_log, CallEntry)):
        node = node.in_span(called["span"])
        results, held_back = results_of(called, node.own_log)
        if held_back:
            return Outcome(send=next_calls(node.site, held_back))
        then = called["then"]
        if any(result.get("exits") for result in results):
            then = {"answer": then.get("answer") if then else None}
        with report_failure(node.frame):
            return _leave(node, then) if then else _loop(node, arguments_of(node))

    if node.site.children and (handed := hand_to_active(node)):
        return handed
    with report_failure(node.frame):
        node.announce()
        arguments = arguments_of(node)
        if (given := hooks_of(node).before("before_agent")) is not None:
            answering = Answering(node)
            return answering.record(answering.from_hook("before_agent", given))
        return Answering(node).leave() if node.changes.writes.exits else _loop(node, arguments)


def _loop(node: NodeContext, arguments: Mapping[str, Any]) -> Outcome:
    """Asks until a reply can be acted on. One that cannot is sent back with what is wrong with it."""
    site, frame, hooks, answering = node.site, node.frame, hooks_of(node), Answering(node)
    tools = tools_of(node)
    summary = Summary(node)
    prompt = Prompt(node, arguments, specs_of(site, tools), summary.recap)
    corrections: list[BaseMessage] = []
    attempts = readings = 0
    outcome = None
    while outcome is None:
        request, show = prompt.request(corrections)
        try:
            reply, from_model = ask_through_hooks(frame, hooks, site.agent.model, request, show)
        except (NoVision, ContextOverflow) as refusal:
            if prompt.shrink(request, refusal):
                continue
            raise
        attempts += 1
        if hooks.exits and (reply.tool_calls or reply.invalid_tool_calls or not reply_text(reply).strip()):
            outcome = answering.leave()
            break

        names = [*tools, READ] if prompt.offers_reader else list(tools)
        calls = parse_calls(reply, f"{frame.task}-t{attempts + readings}.", site, names)
        if prompt.offers_reader and not site.has_tools_node and (read := _read_files(node, calls)):
            prompt.so_far.append(read)
            attempts, readings = attempts - 1, readings + 1
            continue
        try:
            outcome = _act(node, reply, calls, has_tools=bool(tools))
        except SchemaMismatch as mismatch:
            if not from_model:  # Asking again would not mend a hook, so this fails the turn.
                answering.from_hook("model", reply_text(reply))
            if attempts == ATTEMPTS:
                outcome = answering.finish(answering.fallback(mismatch), exits=calls.control is not None)
            else:
                frame.emit(Notice, text=f'The answer of "{site.name}" was sent back: {mismatch}.')
                complaint = f"That answer does not fit the schema: {mismatch}. Give it again, corrected."
                corrections += [AIMessage(reply_text(reply) or "…"), HumanMessage(complaint)]
            continue

        if outcome is None:
            report_refused(frame, calls.calls, calls.settled)
            if attempts == ATTEMPTS:
                problem = calls.calls[0]["problem"]
                raise ModelError(f'Agent "{site.name}" made a wrong call {ATTEMPTS} times. {problem}')
            results = (result_message(call, calls.settled[call["id"]]) for call in calls.calls)
            corrections += [AIMessage(**calls.message), *results]

    frame.run.recount(frame.task, 0)
    cost = frame.run.task_costs.get(frame.task, 0.0)
    spent = SpentEntry(kind="spent", task=frame.task, calls=attempts + readings + summary.calls, cost=cost)
    files = files_entry(site.name, reply.additional_kwargs.get(FILES, ()))
    outcome.entries[:0] = [spent, *summary.entries, *files]
    return outcome


def _read_files(node: NodeContext, calls: ParsedCalls) -> list[BaseMessage]:
    """Reads for an agent that has no tools node. Gives the round, unless the reply asks for more."""
    results = {}
    definition = reader(resolve(node.site.agent.model, node.frame))
    for call in [call for call in calls.to_run if call["name"] == READ]:
        result = run_tool_call(node.frame, call, definition, hooks_of(node, call["id"]))
        results[call["id"]] = result_group(call, result.text, result.writes.files)
        calls.settled[call["id"]] = result.text
        calls.to_run.remove(call)
    if not results or len(results) < len(calls.calls):
        return []
    replies = [group[0] for group in results.values()]
    return [AIMessage(**calls.message), *replies, *(each for group in results.values() for each in group[1:])]


def _act(node: NodeContext, reply: AIMessage, calls: ParsedCalls, *, has_tools: bool) -> Outcome | None:
    """None if every call was wrong and there is no tools node to say so. Raises `SchemaMismatch`."""
    answering = Answering(node)
    if not calls.calls:
        return answering.finish(answering.from_reply(reply))
    then: Then | None = None
    if calls.control and calls.control["name"] == EXIT:
        then = {"answer": vars(answering.from_reply(reply)) if reply_text(reply).strip() else None}
    elif calls.control:
        then = {"transfer": calls.control["args"][ARGUMENT]}
    if calls.to_run or (has_tools and then is None and node.site.has_tools_node):
        return start_tools(node, calls, then)
    if then is None:
        return None
    report_refused(node.frame, calls.calls, calls.settled)
    return _leave(node, then)


def _leave(node: NodeContext, then: Then) -> Outcome:
    """Takes a reply's transfer or exit, once the tools that came with it have run."""
    if "transfer" in then:
        return transfer(node, then["transfer"])
    return Answering(node).finish(Answer(**then["answer"]) if then["answer"] else None, exits=True)
