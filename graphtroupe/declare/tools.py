"""Functions, LangChain tools and blocks, brought to one form that a model can be offered."""

import functools
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Annotated, Any, NotRequired, get_type_hints

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import ConfigDict, Field, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from graphtroupe.declare.blocks import Block
from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import fields_of
from graphtroupe.declare.functions import EMPTY, KeyFunction, signature_of, wants_context
from graphtroupe.declare.options import Tool
from graphtroupe.declare.schemas import Schema, schema_of, without_none, without_titles
from graphtroupe.versioning import versioned

TRANSFER = "transfer_to_agent"
EXIT = "exit_loop"
REQUEST = "request"

_TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # What both Gemini and OpenAI accept.


@dataclass(frozen=True)
class Callee:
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
    function: Callable[..., Any] | None = None
    """The plain function that it was made from, if any."""
    schema: Schema | None = None
    """What `validate` goes by, if it converts the arguments."""

    @property
    def name(self) -> str:
        return str(self.spec["name"])


@versioned
def offered(callee: Callee) -> Callee:
    """The tool as this run uses it. Only the replay of an older recording changes it."""
    return callee


def is_toolset(tool: Any) -> bool:
    return callable(getattr(tool, "get_tools", None))


def unwrapped(tool: Any) -> Tool:
    return tool if isinstance(tool, Tool) else Tool(tool)


def callee_of(declared: Any) -> Callee:
    """Raises `TypeError`, with the reason, if this cannot be a tool."""
    rules = unwrapped(declared)
    tool = rules.tool
    if isinstance(tool, Tool):  # A toolset's rules around those of one of its tools.
        callee = callee_of(tool)
    elif isinstance(tool, Block):
        callee = _from_block(tool)
    elif isinstance(tool, Runnable):
        callee = _from_langchain(tool)
    elif callable(tool):
        callee = _from_function(tool)
    else:
        raise TypeError("it is not a function, a LangChain tool, a toolset or a block")
    if not _TOOL_NAME.fullmatch(callee.name):
        raise TypeError(
            f'providers take only up to 64 ASCII letters, digits, _ and - in a name, not "{callee.name}"'
        )
    validated_as = [callee.schema] if callee.schema else []
    approval = (
        KeyFunction(rules.approval, written_as=lambda _: validated_as)
        if callable(rules.approval)
        else bool(rules.approval)
    )
    if approval and callee.approval:
        approval = True
    return replace(callee, approval=approval or callee.approval, timeout=rules.timeout or callee.timeout)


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


def _from_function(function: Callable[..., Any]) -> Callee:
    fields: dict[str, Any] = {}
    takes_context = []
    given = function.keywords if isinstance(function, functools.partial) else {}
    signature = signature_of(function)
    for name, parameter in signature.parameters.items():
        annotation = _parameter_type(parameter)
        if wants_context(parameter):
            takes_context.append(name)
        elif name in given:
            continue
        elif without_none(annotation)[0] is RunnableConfig:
            raise TypeError(f'the model would be asked for its "{name}"; take a Context, or use @tool')
        elif isinstance(parameter.default, FieldInfo):
            fields[name] = Annotated[annotation, parameter.default]
        elif parameter.default is EMPTY:
            fields[name] = annotation
        else:
            fields[name] = NotRequired[annotation]
    schema, returns = argument_schema(fields), signature.return_annotation
    named = function.func if isinstance(function, functools.partial) else function
    return Callee(
        tool_spec(getattr(named, "__name__", type(named).__name__), inspect.getdoc(named) or "", schema),
        schema.load,
        lambda args, context: function(**args, **{name: context() for name in takes_context}),
        returns=Any if returns is EMPTY or isinstance(returns, str) else returns,
        function=function,
        schema=schema,
    )


def _parameter_type(parameter: inspect.Parameter) -> Any:
    annotation, default = parameter.annotation, parameter.default
    if annotation is EMPTY:
        return type(default) if isinstance(default, bool | int | float) else str
    # LangChain's way to describe a parameter. Pydantic would drop it.
    notes = [note for note in getattr(annotation, "__metadata__", ()) if isinstance(note, str)]
    return Annotated[annotation, Field(description=notes[0])] if notes else annotation


def _from_block(block: Block) -> Callee:
    fields = argument_types(block.input_schema or str)
    wrapped = fields == {REQUEST: block.input_schema or str}
    schema = argument_schema(fields) if wrapped else schema_of(block.input_schema)
    spec = tool_spec(block.name, block.description, schema)
    return Callee(spec, lambda args: fields_of(schema.dump(schema.load(args))), fields=fields, schema=schema)


def _from_langchain(tool: Any) -> Callee:
    from langchain_core.tools import BaseTool, ToolException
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

    def content(message: Any) -> Any:
        if not isinstance(message, ToolMessage):
            return message
        if message.status == "error":
            raise ToolException(message.text)
        if isinstance(message.content, list) and all(isinstance(part, str) for part in message.content):
            return message.content  # A list that the tool returned. `text` would glue it together.
        return str(message.text) or message.content

    async def await_content(request: dict[str, Any]) -> Any:
        return content(await tool.ainvoke(request))

    def call(args: dict[str, Any], context: Callable[[], Context]) -> Any:
        request = {"type": "tool_call", "name": tool.name, "args": args, "id": context().call_id}
        if getattr(tool, "func", True) is None:
            return await_content(request)
        try:
            return content(tool.invoke(request))
        except NotImplementedError:  # How a subclass says that it is async only.
            if hasattr(tool, "func") or type(tool)._arun is BaseTool._arun:
                raise
            return await_content(request)

    spec = {"name": tool.name, "description": described.get("description", ""), "parameters": parameters}
    return Callee(spec, validate if tool.args_schema else dict, call)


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
