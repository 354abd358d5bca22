"""The nodes that answer one tool call: with a function, or with a block in a subgraph."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from graphtroupe.declare.exact import visible
from graphtroupe.declare.options import Tool, exit_loop
from graphtroupe.declare.tools import EXIT, TRANSFER, Callee, callee_of, offered
from graphtroupe.errors import HookError, StepError
from graphtroupe.format import LOG, CallEntry, Entry, ResultEntry, SpentEntry
from graphtroupe.nodes import log
from graphtroupe.nodes.prompt import global_instruction
from graphtroupe.nodes.results import result_of
from graphtroupe.nodes.tool_call import Execute, perform
from graphtroupe.nodes.transfer import transfer_spec
from graphtroupe.nodes.user_code import blamed, hooks_of, reported
from graphtroupe.nodes.view import Outcome, View
from graphtroupe.runtime.notices import notify
from graphtroupe.runtime.outside import outside
from graphtroupe.wiring import Site

_EXIT_SPEC = {
    "name": EXIT,
    "description": exit_loop.__doc__,
    "parameters": {"type": "object", "properties": {}},
}


def tools_of(view: View) -> dict[str, Callee]:
    """The agent's tools, with those that its toolsets offer now."""
    site, frame = view.site, view.frame
    tools = {callee.name: callee for callee in map(offered, site.tools.values())}
    for rules in site.toolsets:
        with blamed(frame, f'The toolset {type(rules.tool).__name__} of "{site.name}"'):
            for callee in outside().toolset(frame, rules, partial(_listed, view, rules)):
                if callee.call is None:
                    raise TypeError(f'it offers the block "{callee.name}"; list that in tools=[...] instead')
                if callee.name in (*tools, TRANSFER, EXIT):
                    raise TypeError(f'the tool name "{callee.name}" is a duplicate')
                tools[callee.name] = callee
    for callee in tools.values():
        if callee.warning:
            notify(" ".join(callee.warning))
    return tools


def specs_of(site: Site, tools: Mapping[str, Callee]) -> list[dict[str, Any]]:
    """What the model is offered: the tools, and any transfer or `exit_loop`."""
    specs = [tool.spec for tool in tools.values()]
    specs += [transfer_spec(targets)] if (targets := site.transfer_targets()) else []
    return [*specs, _EXIT_SPEC] if site.exits else specs


def run_function(view: View) -> Outcome:
    return _answer_call(view, None, [])


def run_block(view: View) -> Outcome:
    """`view.site` is the calling agent, and `view.subgraph` the block."""
    spent: list[Entry] = []

    def execute(arguments: dict[str, Any]) -> Any:
        scope = replace(
            view.scope,
            active={},
            keys=arguments,
            log=(),
            parent_call=view.packet["call"],
            arguments=arguments,
            instruction=global_instruction(view),
        )
        try:
            output = view.run_subgraph(scope)
        except (StepError, HookError) as error:
            # Plain code that fails is a tool that failed. A hook is a guard, unless it says otherwise.
            if isinstance(error, HookError) and type(error.__cause__).__name__ != "ToolException":
                raise
            return {"error": str(error.__cause__ if isinstance(error, HookError) else error)}
        spent.extend(log.only(output[LOG], SpentEntry))
        result = visible(result_of(output))
        return {"error": "It finished without an answer."} if result is None else result

    return _answer_call(view, execute, spent)


def _answer_call(view: View, execute: Execute | None, spent: list[Entry]) -> Outcome:
    asked = log.last(view.own_log, CallEntry)
    assert asked is not None
    call = next(call for call in asked["calls"] if call["id"] == view.packet["call"])
    view = view.in_span(asked["span"])
    with reported(view.frame):
        declared = view.site.tool_called(call["name"])
        known = {call["name"]: offered(declared)} if declared else tools_of(view)
        callee = None if "problem" in call else known.get(call["name"])
        text, error = perform(view.frame, call, callee, hooks_of(view, call["id"]), execute)
    result = ResultEntry(kind="result", agent=view.site.name, call=call["id"], text=text, error=error)
    return Outcome([*spent, result])


def _listed(view: View, rules: Tool) -> list[Callee]:
    return [_adopted(view, rules, tool) for tool in view.frame.call(rules.tool.get_tools)]


def _adopted(view: View, rules: Tool, tool: Any) -> Callee:
    # The tool is held too, so that its id is not reused.
    held = view.frame.run.shared((id(rules), id(tool)), lambda: (callee_of(replace(rules, tool=tool)), tool))
    callee: Callee = held[0]
    return callee
