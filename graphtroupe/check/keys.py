"""Finds who writes each key and with what type, and what each block reads."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterator
from typing import Any, Literal, assert_never, get_args, get_origin

from langchain_core.messages import AIMessage
from typing_extensions import TypedDict

from graphtroupe.check.report import Report
from graphtroupe.declare.blocks import Agent, Ask, ForEach, Loop, Parallel, Sequential, Step, Switch
from graphtroupe.declare.functions import EMPTY, KeyFunction, resolved, signature_of
from graphtroupe.declare.graphs import as_graph, input_names, output_types
from graphtroupe.declare.schemas import Schema, explain, schema_of, without_constraints, without_none
from graphtroupe.declare.template import TODAY, USER_PREFIX, Read, Template, is_key, parse_read
from graphtroupe.declare.tools import argument_types
from graphtroupe.langgraph_internals import RESERVED_CHANNELS
from graphtroupe.wiring import Key, Site, fallback_key, gives_answer, wiring_of

_RESERVED = {"messages", TODAY, "remaining_steps", "is_last_step", *RESERVED_CHANNELS}
_TYPE_FIX = "Give a Pydantic model, or a type such as list[str]."
_FUNCTION_FIX = "Give a function whose parameters name keys."


class LoopResult(TypedDict):
    outcome: Literal["exited", "exhausted"]
    iterations: int


def declare_key(
    report: Report, site: Site, name: Any, annotation: Any, inside: Site | None = None
) -> Key | None:
    """Add a key to the site's space. `inside` is the `ForEach` that keeps it private."""
    if not is_key(name):
        fix = "Use letters, digits, - and _, and start with a letter."
        why = " A loop writes its outcome under its name." if isinstance(site.block, Loop) else ""
        report.add(site, f"{name!r} cannot be a key.{why}", fix)
        return None
    if name in _RESERVED or name.startswith("_"):
        report.add(site, f'The key "{name}" is reserved.', "Choose another name.")
        return None
    private = (s.role == "tool" and name not in s.hands_up for s in (site, *site.enclosing()))
    if name.startswith(USER_PREFIX) and (inside or any(private)):
        fix = "Keys there are private. Write it from a block outside."
        fix += "" if inside else f' Or hand it up with Tool(block, writes=["{name}"]).'
        report.add(site, f'"{name}" is written inside a ForEach or a block used as a tool.', fix)
    schema = report.attempt(site, f'The type of "{name}"', _TYPE_FIX, lambda: schema_of(annotation))
    schema = schema or schema_of(Any)
    known = site.space.keys.get(name)
    if known is None:
        known = site.space.add(name, schema)
        known.private_to = inside
        return known
    known.origins += [known.schema, schema]
    first = f'"{known.writers[0].name}"' if known.writers else "the input"
    if inside is site and known.private_to is not None and known.private_to in site.enclosing():
        fix = "Give it another name with item=..."
        report.add(site, f'Its item is "{name}", which a ForEach around it has already.', fix)
    elif known.private_to is not inside and _nested(known.private_to, inside):
        fix = "The body's copy would be lost after each item. Rename one."
        report.add(site, f'"{name}" is written both inside a ForEach and outside it, by {first} too.', fix)
    elif known.private_to is not inside:
        known.schema = known.schema if known.schema.json == schema.json else schema_of(Any)
    elif not _agree(known.schema, schema):
        message = f'It writes "{name}" as {schema}, but {first} has it as {known.schema}.'
        report.add(site, message, "Give both the same type, or use two keys.")
    elif known.schema.annotation is Any:
        known.schema = schema
    return known


def find_writes(report: Report, site: Site, inside: Site | None = None) -> None:
    """Declare every key written at or inside `site`, in the order of a run."""

    def write(name: Any, annotation: Any) -> None:
        if key := declare_key(report, site, name, annotation, inside):
            key.writers.append(site)
            site.writes.append(key.name)

    block = site.block
    match block:
        case Agent():
            _type_value(report, site, "output_schema", lambda: block.output_schema or str)
            _check_fallback(report, site, block)
        case Ask():
            _type_value(report, site, "output_schema", lambda: block.output_schema or str)
        case Step():
            site.graph = as_graph(block.run)
            _warn_of_lost_keys(report, site)
            _type_value(report, site, "The step's function", lambda: _step_type(site, block))
        case Sequential() | Parallel() | Loop() | ForEach() | Switch():
            pass
        case _:
            assert_never(block)
    if isinstance(block, Agent | Ask | Step) and block.output_key is not None:
        write(block.output_key, without_none(site.schema.annotation)[0] if site.schema else Any)
        if isinstance(block, Agent) and block.fallback is not None and site.writes:
            write(fallback_key(block.output_key), bool)
        if (built := wiring_of(site.graph)) and site.writes and block.output_key in built.keys:
            site.space.keys[block.output_key].origins.append(built.keys[block.output_key].schema)
    if isinstance(block, ForEach):
        over = parse_read(block.over) if isinstance(block.over, str) else None
        source = site.space.keys.get(over.key) if over else None
        item = declare_key(report, site, block.item, _item_type(source, over), site)
        if item and source:
            item.origins += [source.schema, *source.origins]
    for child in site.children:
        find_writes(report, child, site if isinstance(block, ForEach) else inside)
    if isinstance(block, ForEach) and block.output_key is not None:
        write(block.output_key, list[_answer_type(site.children[0]) if site.children else Any])  # type: ignore[misc]
        for name in site.writes:
            site.space.keys[name].origins += [inner.schema for inner in site.walk() if inner.schema]
    if isinstance(block, Loop) and isinstance(block.name, str) and block.name.strip():
        write(block.name, LoopResult)
    for tool in site.tool_blocks:
        definition = site.tools.get(tool.name)
        for name, annotation in definition.fields.items() if definition else ():
            if is_key(name) and name != TODAY:
                tool.space.add(name, schema_of(annotation)).origins += _input_schemas(tool)
        find_writes(report, tool)


def find_reads(report: Report, site: Site) -> None:
    block = site.block
    match block:
        case Agent():
            site.reader = instruction_reader(report, site, block.instruction, "The instruction")
        case Ask():
            site.reader = instruction_reader(report, site, block.question, "The question")
        case Loop(until=until) if until is not None:
            site.reader = _function(report, site, until, "until")
        case Step() if site.graph:
            wanted = input_names(site.graph).items()
            site.reads = tuple(Read(name) for name, required in wanted if required and name != "messages")
        case Step() if site.schema:
            site.reader = _function(report, site, block.run, "The step's function")
        case ForEach():
            over = parse_read(block.over) if isinstance(block.over, str) else None
            site.reads = (over,) if over else ()
            if not over:
                report.add(site, f"over is {block.over!r}.", "Give the name of a key that holds a list.")
        case Switch(on=on) if callable(on):
            site.reader = _function(report, site, on, "on")
        case Switch(on=on):
            site.reads = (read,) if isinstance(on, str) and (read := parse_read(on)) else ()
            if not site.reads:
                fix = 'Give a key, a field such as "ticket.kind", or a function whose parameters name keys.'
                report.add(site, f"on is {on!r}.", fix)
        case Sequential() | Parallel() | Loop() | Step():
            pass
        case _:
            assert_never(block)
    if site.reader:
        site.reads = site.reader.reads


def own_arguments(report: Report, site: Site) -> dict[str, Any]:
    """The keys that an agent which is not a tool takes from the user's message, with their types."""
    schema = site.block.input_schema
    if schema is None or site.role == "tool":
        return {}
    return report.attempt(site, "input_schema", _TYPE_FIX, lambda: argument_types(schema)) or {}


def instruction_reader(
    report: Report, site: Site, instruction: Any, what: str
) -> Template | KeyFunction | None:
    return (
        Template(instruction) if isinstance(instruction, str) else _function(report, site, instruction, what)
    )


def _function(report: Report, site: Site, function: Any, what: str) -> KeyFunction | None:
    def written_as(name: str) -> list[Schema]:
        key = site.space.keys.get(name)
        return [key.schema, *key.origins] if key else _input_schemas(site)

    return report.attempt(
        site, what, _FUNCTION_FIX, lambda: KeyFunction(function, site.space.spelling, written_as)
    )


def _input_schemas(site: Site) -> list[Schema]:
    return [schema_of(site.block.input_schema)] if site.block.input_schema else []


def _type_value(report: Report, site: Site, what: str, annotation: Callable[[], Any]) -> None:
    fix = _FUNCTION_FIX if isinstance(site.block, Step) else _TYPE_FIX
    site.schema = report.attempt(site, what, fix, lambda: schema_of(annotation()))
    site.may_be_none = bool(site.schema and "null" in (site.schema.kinds() or ()))


def _step_type(site: Site, step: Step) -> Any:
    if site.graph:
        outputs = output_types(site.graph)
        if step.output_key in outputs:
            return outputs[step.output_key]
        if step.output_key is not None and "messages" not in outputs:
            raise TypeError(f'its graph has neither "{step.output_key}" nor "messages" in its output')
        return str | None if step.output_key is None else str
    returned = resolved(signature_of(step.run).return_annotation, step.run)
    if returned is type(None) and step.output_key is not None:
        raise TypeError(f'it returns None, so it never writes "{step.output_key}"')
    if get_origin(returned) in (Iterator, AsyncIterator, AsyncIterable, AsyncGenerator):
        return list[(*get_args(returned), Any)[0]]  # type: ignore[misc]
    return Any if returned is EMPTY else str if returned is AIMessage else returned


def _warn_of_lost_keys(report: Report, site: Site) -> None:
    if (built := wiring_of(site.graph)) and built.keep and site.is_in_call_or_item:
        message = f'Its graph keeps "{min(built.keep)}", but each item or tool call starts it afresh.'
        report.add(site, message, "Move the step outside, or remove the key from keep.", warning=True)


def _check_fallback(report: Report, site: Site, agent: Agent) -> None:
    if agent.fallback is None or site.schema is None:
        return
    if site.schema.annotation is str:
        report.add(site, "It has a fallback but no output_schema.", "Add a schema, or remove the fallback.")
    elif not callable(agent.fallback):
        try:
            site.schema.clean(agent.fallback)
        except ValueError as error:
            report.add(site, f"The fallback breaks the schema ({explain(error)}).", "Correct it.")


def _item_type(key: Key | None, over: Read | None) -> Any:
    annotation = without_constraints(key.schema.annotation) if key else Any
    for name in over.fields if over else ():
        field = getattr(annotation, "model_fields", {}).get(name)
        annotation = field.annotation if field else Any
    return get_args(annotation)[0] if get_origin(annotation) is list else Any


def _answer_type(site: Site) -> Any:
    """The type of what an item gives, where one block is sure to give it."""
    if any(inner.exits or inner.exit_point or inner.before or inner.after for inner in site.walk()):
        return Any
    last = site
    while isinstance(last.block, Sequential) and last.children:
        last = last.children[-1]
    silent = isinstance(last.block, Step) and (last.may_be_none or not gives_answer(last.block))
    silent = silent or isinstance(last.block, Ask)
    if last.schema is None or last.children or (silent and last is not site):
        return Any
    return last.schema.annotation


def _agree(first: Schema, second: Schema) -> bool:
    return Any in (first.annotation, second.annotation) or first.json == second.json


def _nested(first: Site | None, second: Site | None) -> bool:
    return first is None or second is None or first in second.enclosing() or second in first.enclosing()
