"""A `Step`'s node: the user's function or hand-written graph, with its result checked."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.types import Command

from graphtroupe.common.strings import map_strings
from graphtroupe.declare.blocks import Step
from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import has_envelope, sealed, visible
from graphtroupe.declare.graphs import input_names
from graphtroupe.declare.options import exit_loop
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tool_results import listed, result_data, whole_data
from graphtroupe.errors import StepError
from graphtroupe.events import AgentFinished
from graphtroupe.files.blocks import with_bytes
from graphtroupe.files.results import files_in
from graphtroupe.files.stored import Reference
from graphtroupe.format import EXACT, EXITED, LOG, Entry, KeptEntry, WroteEntry
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import answer_entry
from graphtroupe.nodes.context import NodeContext, Outcome, within
from graphtroupe.nodes.files import files_entry, produce, produced_in
from graphtroupe.nodes.history import earlier_turns, opening, this_turn
from graphtroupe.nodes.hooks import attribute_errors, evaluate, report_failure
from graphtroupe.nodes.keys import stored_keys
from graphtroupe.nodes.nested import kept_entry, notes_in, with_notes
from graphtroupe.nodes.questions import entries_of, last_said
from graphtroupe.wiring import gives_answer, wiring_of


class _Validated(NamedTuple):
    """A key of a built graph."""

    stored: Any


def run_step(node: NodeContext) -> Outcome:
    site, step = node.site, node.site.block
    assert isinstance(step, Step)
    node.announce()
    outcome, answer = Outcome(), None
    called: list[Reference] = []
    node = replace(node, scope=replace(node.scope, called_files=called))
    with report_failure(node.frame), within(node.scope), ExitStack() as stack:
        if site.reader is not None:
            who = f'The step "{site.name}"'

            def context() -> Context:
                return stack.enter_context(node.changes.allowing(node.context(), node.frame, who))

            returned = evaluate(node, site.reader, who, node.scope.readable, context)
        else:
            with attribute_errors(node.frame, f'The step "{site.name}"'):
                returned = _run_graph(node, step, outcome.entries)
        if isinstance(returned, Iterator | AsyncIterator):
            with attribute_errors(node.frame, f'The step "{site.name}"'):
                returned = node.frame.call(listed, returned)
        value = map_strings(_checked(node, returned), node.frame.run.redact)
        try:
            files = produce(node.frame, files_in(returned))
        except ValueError as error:
            raise StepError(f'The step "{site.name}" ran, but {error}.') from None
    outcome.entries += files_entry(site.name, [*(each for each in called if each not in files), *files])
    if value is not None and step.output_key is not None:
        outcome.keys[step.output_key] = value
    if value is not None and visible(value) != "" and gives_answer(step):
        entry = answer_entry(site.name, node.frame.task, value, step.output_key)
        entry["text"] = answer = (
            node.frame.run.redact(as_text(result_data(returned))) if files else as_text(value)
        )
        outcome.entries.append(entry)
    else:
        outcome.entries += [WroteEntry(kind="wrote", key=key) for key in outcome.keys]
    if exits := node.changes.writes.exits or step.run is exit_loop:
        outcome.entries.append({"kind": "exit"})
        outcome.route = EXITED
    node.frame.emit(AgentFinished, answer=answer, keys=visible(outcome.keys), exited_loop=exits, files=files)
    return outcome


def _checked(node: NodeContext, returned: Any) -> Any:
    site = node.site
    assert site.schema is not None and isinstance(site.block, Step)
    if isinstance(returned, _Validated):
        return returned.stored
    if isinstance(returned, AIMessage):  # As from `ask_model`.
        returned = str(returned.text)
    if returned is None and site.block.output_key is not None and not site.may_be_none:
        raise StepError(
            f'The step "{site.name}" returned None, so "{site.block.output_key}" is unset. '
            'Return a value, or add "| None" to its return type.'
        )
    if isinstance(returned, Command):
        raise StepError(f'The step "{site.name}" returned a Command. Return a value, or give it a graph.')
    schema = site.schema
    if schema.annotation is Any and site.writes:  # Another writer may have given the key a type.
        schema = site.space.keys[site.writes[0]].schema
    try:
        return schema.clean(whole_data(returned))
    except ValueError as error:
        wanted = "data that JSON can hold" if schema.annotation is Any else schema
        problem = node.frame.run.redact(explain(error))
        raise StepError(f'The step "{site.name}" must return {wanted}: {problem}.') from error


def _run_graph(node: NodeContext, step: Step, entries: list[Entry]) -> Any:
    """Adds what the graph keeps for its next run to `entries`."""
    assert node.subgraph is not None
    scope, names = node.scope, input_names(node.subgraph)
    given = {name: visible(value) for name, value in scope.readable.items() if name in names}
    shown: list[BaseMessage] = []
    if "messages" in names:
        turns = earlier_turns(scope.earlier, step.name) if scope.arguments is None else []
        groups = [*turns, opening(scope, ()), *this_turn(scope, step.name, given)]
        if not wiring_of(node.subgraph):
            groups = [[with_bytes(message) for message in group] for group in groups]
        # Copies, because LangGraph gives a message an id by changing it.
        given["messages"] = shown = [message.model_copy() for group in groups for message in group]
        if (kept := log.last(scope.log, KeptEntry, step=step.name)) and not node.site.is_in_call_or_item:
            shown[:1] = with_notes(shown[:1], kept["notes"]) or shown[:1]
    if built := wiring_of(node.subgraph):
        for name in given.keys() & scope.keys.keys():
            if node.site.space.keys[name].schema.annotation == built.keys[name].schema.annotation:
                given[name] = sealed(scope.keys[name]) if has_envelope(scope.keys[name]) else given[name]
        output = node.run_subgraph(scope, given, output_keys=["messages", *built.keys, EXACT, LOG])
        entries += files_entry(step.name, list(produced_in(output[LOG])))
    else:
        output = node.run_subgraph(scope, given)
    said = [each for each in output.get("messages") or () if isinstance(each, BaseMessage)]
    seen = {each.id for each in shown}
    entries += entries_of(each for each in said if each.id not in seen)
    if notes := {name: note for name, note in notes_in(said).items() if name}:
        entries.append(kept_entry(step.name, notes))
    if built and step.output_key in built.keys and step.output_key in output:
        return _Validated(stored_keys(output, [step.output_key])[step.output_key])
    if step.output_key in node.subgraph.builder.schemas[node.subgraph.builder.output_schema]:
        return output.get(step.output_key)
    last = last_said(output.get("messages") or ())
    is_new = isinstance(last, AIMessage) and not any(
        last is old or last.id == (old.id or "") for old in shown
    )
    return str(last.text) if is_new else None
