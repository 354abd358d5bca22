"""A `Switch`'s node. It finds the value, and takes the edge of that value's case."""

import reprlib
from collections.abc import Mapping
from typing import Any

from graphtroupe.common.strings import map_strings
from graphtroupe.declare.blocks import Agent
from graphtroupe.declare.exact import as_json, visible
from graphtroupe.errors import StepError
from graphtroupe.events import AgentFinished, CaseChosen
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.hooks import evaluate, report_failure
from graphtroupe.wiring import Case, Site, same_value

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 200


def run_switch(labels: Mapping[Case, str], node: NodeContext) -> Outcome:
    site = node.site
    node.announce()
    with report_failure(node.frame):
        value = _value(node)
        shown = map_strings(value, node.frame.run.redact)
        own = next((case for case in site.cases if any(same_value(value, v) for v in case.values)), None)
        chosen = own or next((case for case in site.cases if case.is_default), None)
        if chosen is None:
            raise StepError(_no_case(site, shown))
    node.frame.emit(CaseChosen, value=shown, to=chosen.target and chosen.target.name, by_default=own is None)
    node.frame.emit(AgentFinished)
    return Outcome(route=labels[chosen])


def _value(node: NodeContext) -> Any:
    site, keys = node.site, node.scope.readable
    if site.reader:
        return as_json(evaluate(node, site.reader, f'The function of "{site.name}"', keys), fallback=repr)
    try:
        return visible(site.reads[0].value(keys))
    except LookupError:
        return None


def _no_case(site: Site, value: Any) -> str:
    read = None if site.reader else site.reads[0]
    what = f'"{read}" is' if read else "its function gave"
    cases = ", ".join(repr(each) for case in site.cases for each in case.values)
    fix = "Add a case for it or a default, and resume."
    key = site.space.keys.get(read.key) if read else None
    if key and key.schema.annotation is str and any(isinstance(w.block, Agent) for w in key.writers):
        fix += f" To hold the model to these, give its agent output_schema=Literal[{cases}]."
    return (
        f'"{site.name}" has no case for the value: {what} {_BRIEF.repr(value)}. Its cases are {cases}. {fix}'
    )
