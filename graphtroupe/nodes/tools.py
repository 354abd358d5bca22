"""The nodes that answer one tool call: with a function, or with a block in a subgraph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from graphtroupe.declare.exact import visible
from graphtroupe.declare.options import Tool, ask_user, exit_loop, key_names
from graphtroupe.declare.tools import EXIT, TRANSFER, ToolDefinition, define_tool, offered
from graphtroupe.errors import HookError, StepError
from graphtroupe.format import LOG, CallEntry, Entry, QuestionEntry, ResultEntry, SpentEntry
from graphtroupe.models.resolve import resolve
from graphtroupe.nodes import log
from graphtroupe.nodes.ask import call_ask_user
from graphtroupe.nodes.call_order import must_wait
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.file_view import READ, reader
from graphtroupe.nodes.files import files_entry, produced_in
from graphtroupe.nodes.hooks import attribute_errors, hooks_of, report_failure
from graphtroupe.nodes.prompt import global_instruction
from graphtroupe.nodes.questions import without_value
from graphtroupe.nodes.tool_call import Execute, run_tool_call
from graphtroupe.nodes.transfer import transfer_spec
from graphtroupe.nodes.workflows import result_of
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.frame import notify
from graphtroupe.runtime.receipts import Writes
from graphtroupe.wiring import Site

_EXIT_SPEC = {
    "name": EXIT,
    "description": exit_loop.__doc__,
    "parameters": {"type": "object", "properties": {}},
}


def tools_of(node: NodeContext) -> dict[str, ToolDefinition]:
    """The agent's tools, with those that its toolsets offer now."""
    site, frame = node.site, node.frame
    tools = {definition.name: definition for definition in map(offered, site.tools.values())}
    for rules in site.toolsets:
        with attribute_errors(frame, f'The toolset {type(rules.tool).__name__} of "{site.name}"'):
            for definition in current_effects().toolset(frame, rules, partial(_listed, node, rules)):
                if definition.call is None:
                    raise TypeError(
                        f'it offers the block "{definition.name}"; list that in tools=[...] instead'
                    )
                if definition.name in (*tools, TRANSFER, EXIT):
                    raise TypeError(f'the tool name "{definition.name}" is a duplicate')
                for key in (key for key in definition.writes if key not in key_names(rules.writes)):
                    raise TypeError(f'its tool writes "{key}"; declare that with Tool(toolset, writes=...)')
                tools[definition.name] = definition
    for definition in tools.values():
        if definition.warning:
            notify(" ".join(definition.warning))
    return tools


def specs_of(site: Site, tools: Mapping[str, ToolDefinition]) -> list[dict[str, Any]]:
    """What the model is offered: the tools, and any transfer or `exit_loop`."""
    specs = [tool.spec for tool in tools.values()]
    specs += [transfer_spec(targets)] if (targets := site.transfer_targets()) else []
    return [*specs, _EXIT_SPEC] if site.exits else specs


def run_function(node: NodeContext) -> Outcome:
    return _answer_call(node, None, [])


def run_block(node: NodeContext) -> Outcome:
    """`node.site` is the calling agent, and `node.subgraph` the block."""
    spent: list[Entry] = []

    def execute(arguments: dict[str, Any], writes: Writes) -> Any:
        name, keys = node.subgraph and node.subgraph.name, node.scope.keys
        block = next(block for block in node.site.tool_blocks if block.name == name)
        scope = replace(
            node.scope,
            active={},
            keys={key: keys[key] for key in block.passed_down if key in keys} | arguments,
            log=(),
            parent_call=node.packet["call"],
            arguments=arguments,
            instruction=global_instruction(node),
        )
        try:
            output = node.run_subgraph(scope)
        except (StepError, HookError) as error:
            # Plain code that fails is a tool that failed. A hook is a guard, unless it says otherwise.
            if isinstance(error, HookError) and type(error.__cause__).__name__ != "ToolException":
                raise
            return {"error": str(error.__cause__ if isinstance(error, HookError) else error)}
        spent.extend(log.only(output[LOG], SpentEntry))
        spent.extend(map(without_value, log.only(output[LOG], QuestionEntry)))
        spent.extend(files_entry(node.site.name, list(produced_in(output[LOG])), node.packet["call"]))
        result = visible(result_of(output))
        writes.keys = {key: output[key] for key in block.hands_up if key in output}
        if result is None:
            return "" if writes.keys else {"error": "It finished without an answer."}
        return result

    return _answer_call(node, execute, spent)


def _answer_call(node: NodeContext, execute: Execute | None, spent: list[Entry]) -> Outcome:
    asked = log.last(node.own_log, CallEntry)
    assert asked is not None
    call = next(call for call in asked["calls"] if call["id"] == node.packet["call"])
    if call in must_wait(node.site, asked, node.own_log):
        return Outcome()  # The agent's node sends it again.
    node = node.in_span(asked["span"])
    with report_failure(node.frame):
        declared = node.site.tool_called(call["name"])
        known = {call["name"]: offered(declared)} if declared else tools_of(node)
        definition = None if "problem" in call else known.get(call["name"])
        if definition is None and call["name"] == READ and "problem" not in call:
            definition = reader(resolve(node.site.agent.model, node.frame))
        if definition and definition.source is ask_user:
            execute = partial(_ask_user, node, spent)
        result = run_tool_call(node.frame, call, definition, hooks_of(node, call["id"]), execute)
    entry = ResultEntry(
        kind="result", agent=node.site.name, call=call["id"], text=result.text, error=result.error
    )
    if result.writes.exits:
        entry["exits"] = True
    spent += files_entry(node.site.name, result.writes.files, call["id"])
    # A receipt may hold a key that has been edited out since.
    return Outcome([*spent, entry], {k: v for k, v in result.writes.keys.items() if k in node.site.sets})


def _ask_user(node: NodeContext, entries: list[Entry], arguments: dict[str, Any], _: Writes) -> Any:
    return call_ask_user(node, entries, arguments)


def _listed(node: NodeContext, rules: Tool) -> list[ToolDefinition]:
    return [_adopted(node, rules, tool) for tool in node.frame.call(rules.tool.get_tools)]


def _adopted(node: NodeContext, rules: Tool, tool: Any) -> ToolDefinition:
    # The tool is held too, so that its id is not reused.
    held = node.frame.run.shared(
        (id(rules), id(tool)), lambda: (define_tool(replace(rules, tool=tool)), tool)
    )
    definition: ToolDefinition = held[0]
    return definition
