"""The nodes that run a workflow's `before_agent` and `after_agent` hooks."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage

from graphtroupe.common.strings import map_strings
from graphtroupe.declare.exact import visible
from graphtroupe.declare.schemas import schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tool_results import whole_data
from graphtroupe.events import AgentFinished
from graphtroupe.format import DONE, EXITED, SKIPPED
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import answer_entry, value_of
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.hooks import HookChain, report_failure
from graphtroupe.wiring import Site


def run_before(workflow: Site, node: NodeContext) -> Outcome:
    """A value from the hook is the workflow's answer, and none of its blocks run."""
    node.announce()
    with report_failure(node.frame):
        hooks = _hooks(workflow, node)
        given = hooks.before("before_agent")
        value = None if given is None else hooks.checked("before_agent", _stored, given)
    return _finish(workflow, node, value, DONE if value is None else SKIPPED)


def run_after(workflow: Site, node: NodeContext) -> Outcome:
    """It also runs on the way out to a loop around the workflow."""
    node.announce()
    with report_failure(node.frame):
        hooks, answer = _hooks(workflow, node), _answer(workflow, node)
        given = hooks.after("after_agent", result=answer)
        value = None if given is None else hooks.checked("after_agent", _stored, given)
        if value is not None and visible(value) == visible(_stored(_answer(workflow, node))):
            value = None  # It has been said already.
    return _finish(workflow, node, value, EXITED if log.exit_pending(node.own_log) else DONE)


def _hooks(workflow: Site, node: NodeContext) -> HookChain:
    context = replace(node.context(), agent=workflow.name)
    return HookChain(node.frame, workflow.hooks, lambda: context, node.changes)


def _answer(workflow: Site, node: NodeContext) -> Any:
    """The last answer given inside the workflow, in the type of the block that gave it."""
    sites = {site.name: site for site in workflow.walk()}
    entry = log.last_answer([entry for entry in node.own_log if entry.get("agent") in sites])
    if entry is None:
        return None
    schema = sites[entry["agent"]].schema or schema_of(Any)
    return schema.restore(value_of(entry))


def _stored(value: Any) -> Any:
    return str(value.text) if isinstance(value, AIMessage) else schema_of(Any).clean(whole_data(value))


def _finish(workflow: Site, node: NodeContext, value: Any, route: str) -> Outcome:
    outcome, exits = Outcome(route=route), node.changes.writes.exits
    value = map_strings(value, node.frame.run.redact)
    answer = None if value is None or visible(value) == "" else as_text(value)
    if answer is not None:
        outcome.entries.append(answer_entry(workflow.name, node.frame.task, value))
    if exits:
        outcome.entries.append({"kind": "exit"})
        outcome.route = EXITED
    node.frame.emit(AgentFinished, answer=answer, exited_loop=exits)
    return outcome
