"""Functions, LangChain tools and blocks, brought to one form that a model can be offered."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NotRequired

from langchain_core.messages import ToolMessage
from langchain_core.runnables import Runnable
from pydantic import ConfigDict, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from graphtroupe.declare.blocks import Block
from graphtroupe.declare.context import Context
from graphtroupe.declare.functions import EMPTY, KeyFunction, signature_of, wants_context
from graphtroupe.declare.options import Tool
from graphtroupe.declare.schemas import Schema, schema_of, without_titles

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

    @property
    def name(self) -> str:
        return str(self.spec["name"])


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
    approval = KeyFunction(rules.approval) if callable(rules.approval) else bool(rules.approval)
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
    return {name: types.get(name, Any) for name in shapes[0]["properties"]}


def _spec(name: str, description: str, schema: Schema) -> dict[str, Any]:
    parameters = dict(schema.json)
    if "$ref" in parameters:  # A recursive model; providers want the object itself on top.
        parameters.update(parameters["$defs"][parameters.pop("$ref").rpartition("/")[2]])
    if parameters.get("additionalProperties") is False:
        del parameters["additionalProperties"]
    return {"name": name, "description": description, "parameters": parameters}


def _arguments(fields: dict[str, Any]) -> Schema:
    shape = TypedDict("Arguments", fields)  # type: ignore[misc]
    return Schema(with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))(shape))


def _from_function(function: Callable[..., Any]) -> Callee:
    fields: dict[str, Any] = {}
    takes_context = []
    given = function.keywords if isinstance(function, functools.partial) else {}
    signature = signature_of(function)
    for name, parameter in signature.parameters.items():
        annotation = str if parameter.annotation is EMPTY else parameter.annotation
        if wants_context(parameter):
            takes_context.append(name)
        elif name in given:
            continue
        elif isinstance(parameter.default, FieldInfo):
            fields[name] = Annotated[annotation, parameter.default]
        elif parameter.default is EMPTY:
            fields[name] = annotation
        else:
            fields[name] = NotRequired[annotation]
    schema = _arguments(fields)
    named = function.func if isinstance(function, functools.partial) else function
    return Callee(
        _spec(getattr(named, "__name__", type(named).__name__), inspect.getdoc(named) or "", schema),
        schema.load,
        lambda args, context: function(**args, **{name: context() for name in takes_context}),
        returns=Any if signature.return_annotation is EMPTY else signature.return_annotation,
    )


def _from_block(block: Block) -> Callee:
    fields = argument_types(block.input_schema or str)
    wrapped = fields == {REQUEST: block.input_schema or str}
    schema = _arguments(fields) if wrapped else schema_of(block.input_schema)
    spec = _spec(block.name, block.description, schema)
    return Callee(spec, lambda args: dict(schema.dump(schema.load(args))), fields=fields)


def _from_langchain(tool: Any) -> Callee:
    from langchain_core.tools import BaseTool, ToolException
    from langchain_core.utils.function_calling import convert_to_openai_function

    if not isinstance(tool, BaseTool):
        raise TypeError("it is not a tool; to use a graph as one, put it in a Step")
    described = convert_to_openai_function(tool)
    parameters = without_titles(described.get("parameters") or {"type": "object", "properties": {}})
    asynchronous = getattr(tool, "func", True) is None

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        if check := getattr(tool.tool_call_schema, "model_validate", None):
            check(args)  # Now, so that nobody is asked to approve a call that cannot run.
        return args

    def content(message: Any) -> Any:
        if not isinstance(message, ToolMessage):
            return message
        if message.status == "error":
            raise ToolException(message.text)
        return str(message.text) or message.content

    async def await_content(request: dict[str, Any]) -> Any:
        return content(await tool.ainvoke(request))

    def call(args: dict[str, Any], context: Callable[[], Context]) -> Any:
        request = {"type": "tool_call", "name": tool.name, "args": args, "id": context().call_id}
        return await_content(request) if asynchronous else content(tool.invoke(request))

    spec = {"name": tool.name, "description": described.get("description", ""), "parameters": parameters}
    return Callee(spec, validate if tool.args_schema else dict, call)
