"""Functions, LangChain tools and blocks, brought to one form that a model can be offered."""

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Annotated, Any, NotRequired, get_args, get_origin, get_type_hints

from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import ConfigDict, Field, WithJsonSchema, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict, Unpack

from graphtroupe.common.versioning import versioned
from graphtroupe.declare import docstrings, langchain_calls
from graphtroupe.declare.blocks import Block
from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import fields_of
from graphtroupe.declare.functions import (
    EMPTY,
    VAR_KEYWORD,
    VAR_POSITIONAL,
    KeyFunction,
    by_name,
    docstring_of,
    name_of,
    signature_of,
    unbound,
    wants_context,
)
from graphtroupe.declare.options import Tool, key_names
from graphtroupe.declare.schemas import Schema, schema_of, without_none, without_titles

TRANSFER = "transfer_to_agent"
EXIT = "exit_loop"
REQUEST = "request"

_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What both Gemini and OpenAI accept.
# Spelled out, because some providers refuse a parameter that has no type.
_ANY_JSON = [{"type": kind} for kind in ("string", "number", "boolean", "object")]
_UNTYPED = Annotated[
    Any, WithJsonSchema({"anyOf": [*_ANY_JSON, {"type": "array", "items": {"anyOf": _ANY_JSON}}]})
]


@dataclass(frozen=True)
class ToolDefinition:
    spec: dict[str, Any]
    """`name`, `description` and `parameters`, as the model gets them."""
    validate: Callable[[dict[str, Any]], dict[str, Any]]
    """Arguments as `call` takes them. Raises `ValueError`."""
    call: Callable[[dict[str, Any], Callable[[], Context]], Any] | None = None
    """May return an awaitable. None for a block, which runs as a subgraph."""
    approval: bool | KeyFunction = False
    timeout: float | None = None
    fields: dict[str, Any] = field(default_factory=dict)
    """For a block: the type of each key that a call starts with."""
    returns: Any = Any
    """For a function: its return type, in which a replay gives back a recorded result."""
    schema: Schema | None = None
    """What `validate` goes by, if it converts the arguments."""
    source: Any = None
    """The function or LangChain tool that it was made from."""
    warning: tuple[str, str] | None = None
    """What the tool asks for and does not get, and what to do about it."""
    doubts: tuple[tuple[str, str], ...] = ()
    """What its signature leaves open, and what to do about it. Only `build` tells of these."""
    former_name: str | None = None
    """For a partial with a name of its own: its function's, by which older versions stored its calls."""
    writes: tuple[str, ...] = ()
    """The keys that a call may write."""

    @property
    def name(self) -> str:
        return str(self.spec["name"])


@versioned
def offered(definition: ToolDefinition) -> ToolDefinition:
    """The tool as this run uses it. Only the replay of an older recording changes it."""
    return definition


def is_toolset(tool: Any) -> bool:
    return callable(getattr(tool, "get_tools", None))


def unwrapped(tool: Any) -> Tool:
    return tool if isinstance(tool, Tool) else Tool(tool)


def define_tool(declared: Any) -> ToolDefinition:
    """Raises `TypeError`, with the reason, if this cannot be a tool."""
    rules = unwrapped(declared)
    tool = rules.tool
    if isinstance(tool, Tool):  # A toolset's rules around those of one of its tools.
        definition = define_tool(tool)
    elif isinstance(tool, Block):
        definition = _from_block(tool)
    elif isinstance(tool, Runnable):
        definition = _from_langchain(tool)
    elif callable(tool):
        definition = _from_function(tool)
    else:
        raise TypeError("it is not a function, a LangChain tool, a toolset or a block")
    if not _TOOL_NAME.fullmatch(definition.name):
        advice = "; a lambda has no name until a variable holds it" if definition.name == "<lambda>" else ""
        raise TypeError(
            f"providers take only up to 64 ASCII letters, digits, _ and - in a name, "
            f'not "{definition.name}"{advice}'
        )
    validated_as = [definition.schema] if definition.schema else []
    approval = (
        KeyFunction(rules.approval, written_as=lambda _: validated_as)
        if callable(rules.approval)
        else bool(rules.approval)
    )
    if approval and definition.approval:
        approval = True
    return replace(
        definition,
        approval=approval or definition.approval,
        timeout=rules.timeout or definition.timeout,
        writes=(*definition.writes, *key_names(rules.writes)),
    )


def argument_types(input_schema: Any) -> dict[str, Any]:
    """The keys that an `input_schema` gives: its fields, or `request` if it has none."""
    shapes = schema_of(input_schema).shapes()
    if len(shapes) != 1 or "properties" not in shapes[0]:
        return {REQUEST: input_schema}
    declared = getattr(input_schema, "model_fields", {})
    types = {info.serialization_alias or name: info.annotation for name, info in declared.items()}
    if is_dataclass(input_schema):
        with suppress(NameError):
            types = get_type_hints(input_schema)
    return {name: types.get(name, Any) for name in shapes[0]["properties"]}


def tool_spec(name: str, description: str, schema: Schema) -> dict[str, Any]:
    parameters = dict(schema.json)
    if "$ref" in parameters:  # A recursive model; providers want the object itself on top.
        parameters.update(parameters["$defs"][parameters.pop("$ref").rpartition("/")[2]])
    if parameters.get("additionalProperties") is False:
        del parameters["additionalProperties"]
    return {"name": name, "description": description, "parameters": parameters}


def argument_schema(fields: dict[str, Any]) -> Schema:
    shape = TypedDict("Arguments", fields)  # type: ignore[misc]
    return Schema(with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))(shape))


def _from_function(function: Callable[..., Any]) -> ToolDefinition:
    signature, given, docstring = signature_of(function), unbound(function)[2], docstring_of(function)
    entries = docstrings.entries_of(docstring)
    takes_context = [name for name, parameter in signature.parameters.items() if wants_context(parameter)]
    fields: dict[str, Any] = {}
    for name, parameter in signature.parameters.items():
        if name not in takes_context and name not in given:
            fields |= _fields(parameter, entries.get(name), alone=len(signature.parameters) == 1)
    schema, returns, call = argument_schema(fields), signature.return_annotation, by_name(function, signature)
    own_name, plain_name = name_of(function), name_of(unbound(function)[0])
    spec = tool_spec(own_name if _TOOL_NAME.fullmatch(own_name) else plain_name, "", schema)
    # An entry moves to its parameter, unless that has a description of its own.
    moved = {name: entry for name, entry in entries.items() if name in takes_context or name in given}
    properties = spec["parameters"]["properties"] = dict(spec["parameters"]["properties"])
    for name in (name for name in entries if name in properties):
        properties[name] = {"description": entries[name].description, **properties[name]}
        if properties[name]["description"] == entries[name].description:
            moved[name] = entries[name]
    return ToolDefinition(
        {**spec, "description": docstrings.without(docstring, moved)},
        schema.load,
        lambda args, context: call(**args, **{name: context() for name in takes_context}),
        returns=Any if returns is EMPTY or isinstance(returns, str) else returns,
        schema=schema,
        source=function,
        doubts=tuple(_doubts(spec["name"], signature, fields)),
        former_name=plain_name if plain_name != spec["name"] else None,
    )


def _doubts(tool: str, signature: inspect.Signature, fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    untyped = [name for name, kind in fields.items() if kind in (_UNTYPED, NotRequired[_UNTYPED])]
    if untyped:
        wanted = "Context" if untyped[0] in ("context", "ctx", "tool_context") else "str"
        yield (
            f'The tool "{tool}" has no type for {", ".join(untyped)}, so it gets whatever the model sends: '
            'a code such as "90210" may arrive as a number, and a number as text.',
            f"Write `{untyped[0]}: {wanted}`, or the type that it should have.",
        )
    for rest in (each for each in signature.parameters.values() if each.kind is VAR_KEYWORD):
        is_meant = len(signature.parameters) == 1 or rest.annotation not in (EMPTY, Any, object)
        if is_meant and rest.name[0] != "_" and get_origin(rest.annotation) not in (Unpack, typing.Unpack):
            yield (
                f'The model cannot fill in the "**{rest.name}" of the tool "{tool}".',
                "Name its parameters, or take a dict. If a decorator made it, that needs functools.wraps.",
            )


def _fields(parameter: inspect.Parameter, entry: docstrings.Entry | None, *, alone: bool) -> dict[str, Any]:
    """What the model is asked for, for one parameter."""
    name, default, kind = parameter.name, parameter.default, _parameter_type(parameter, entry)
    if parameter.kind is VAR_KEYWORD:
        if get_origin(kind) not in (Unpack, typing.Unpack):
            return {}
        shape = get_args(kind)[0]
        hints = get_type_hints(shape, include_extras=True)
        return {
            key: hint if key in shape.__required_keys__ else NotRequired[hint] for key, hint in hints.items()
        }
    if parameter.kind is VAR_POSITIONAL:  # `*numbers: float` is meant for the model, and `*args` is not.
        meant = name.lstrip("_") not in ("args", "") and (alone or parameter.annotation is not EMPTY)
        return {name: NotRequired[list[kind]]} if meant else {}  # type: ignore[valid-type]
    if without_none(kind)[0] is RunnableConfig:
        raise TypeError(f'the model would be asked for its "{name}"; take a Context, or use @tool')
    if isinstance(default, FieldInfo):
        return {name: Annotated[kind, default]}
    return {name: kind if default is EMPTY else NotRequired[kind]}


def _parameter_type(parameter: inspect.Parameter, entry: docstrings.Entry | None) -> Any:
    annotation, default = parameter.annotation, parameter.default
    if annotation is EMPTY:
        if entry and entry.type:
            return entry.type | None if default is None else entry.type
        is_telling = isinstance(default, int | float) or type(default) in (str, list, dict)
        return type(default) if is_telling else _UNTYPED
    # LangChain's way to describe a parameter. Pydantic would drop it.
    notes = [note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, str)]
    return Annotated[annotation, Field(description=notes[0])] if notes else annotation


def _from_block(block: Block) -> ToolDefinition:
    fields = argument_types(block.input_schema or str)
    wrapped = fields == {REQUEST: block.input_schema or str}
    schema = argument_schema(fields) if wrapped else schema_of(block.input_schema)
    spec = tool_spec(block.name, block.description, schema)
    return ToolDefinition(
        spec, lambda args: fields_of(schema.dump(schema.load(args))), fields=fields, schema=schema
    )


def _from_langchain(tool: Any) -> ToolDefinition:
    from langchain_core.tools import BaseTool
    from langchain_core.utils.function_calling import convert_to_openai_function

    if not isinstance(tool, BaseTool):
        raise TypeError("it is not a tool; to use a graph as one, put it in a Step")
    described = convert_to_openai_function(tool)
    parameters = without_titles(described.get("parameters") or {"type": "object", "properties": {}})
    if injected := _injected(tool):
        raise TypeError(f'nothing here fills in its "{injected[0]}"; use a function that takes a Context')

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        if check := getattr(tool.tool_call_schema, "model_validate", None):
            check(args)  # Now, so that nobody is asked to approve a call that cannot run.
        return args

    def call(args: dict[str, Any], context: Callable[[], Context]) -> Any:
        return langchain_calls.call(tool, args, context().call_id)

    spec = {"name": tool.name, "description": described.get("description", ""), "parameters": parameters}
    definition = ToolDefinition(spec, validate if tool.args_schema else dict, call, source=tool)
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if function and "v__args" in parameters.get("properties", ()):
        # LangChain renames a parameter that is called `args`, and then cannot call the function.
        own = _from_function(function)
        if "args" in own.spec["parameters"]["properties"]:
            definition = replace(own, spec={**spec, "parameters": own.spec["parameters"]}, source=tool)
    if tool.return_direct:
        warning = (
            f'return_direct has no effect: the result of "{tool.name}" goes back to the model.',
            "To answer with a function's result, make it a Step.",
        )
        definition = replace(definition, warning=warning)
    return definition


def _injected(tool: Any) -> list[str]:
    """The required arguments that LangGraph's `ToolNode` would fill in, such as its state."""
    from langchain_core.tools import InjectedToolCallId

    shown = getattr(tool.tool_call_schema, "model_fields", None)
    return [
        name
        for name, info in getattr(tool.args_schema, "model_fields", {}).items()
        if shown is not None and name not in shown and info.is_required()
        if not any(InjectedToolCallId in (note, type(note)) for note in info.metadata)
    ]


callee_of = define_tool  # Its name in release 0.1.0, which copies of that `react` scenario import.
