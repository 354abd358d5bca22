"""Requests as release 0.1.0 built them, which is what a recording of version 1 holds.

To change what a model is sent, mark the function that builds that part `@versioned`, and put its old
form here, with the same parameters, in `FORMS`. Then add a case to `tests/testing/version_1`.
"""

import functools
import inspect
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.types import Command
from pydantic import Field
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from graphtroupe.common.versioning import Forms
from graphtroupe.declare import template, tool_results, tools
from graphtroupe.declare.functions import EMPTY, is_variadic, signature_of, wants_context
from graphtroupe.declare.schemas import without_titles
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.files.blocks import files_of
from graphtroupe.files.file import File
from graphtroupe.format import Note
from graphtroupe.nodes import file_view, history, nested, recall


def _offered(definition: ToolDefinition) -> ToolDefinition:
    """The whole docstring was the description, and a parameter with no type was text."""
    if (function := definition.source) is None:
        return definition
    if isinstance(function, Runnable):
        parameters = convert_to_openai_function(function).get("parameters") or definition.spec["parameters"]  # type: ignore[arg-type]
        return replace(definition, spec={**definition.spec, "parameters": without_titles(parameters)})
    named, given = (
        (function.func, function.keywords) if isinstance(function, functools.partial) else (function, {})
    )
    fields: dict[str, Any] = {}
    for name, parameter in signature_of(function).parameters.items():
        if wants_context(parameter) or name in given or is_variadic(parameter):
            continue
        kind, default = parameter.annotation, parameter.default
        if kind is EMPTY:
            kind = type(default) if isinstance(default, bool | int | float) else str
        elif notes := [note for note in getattr(kind, "__metadata__", ()) if isinstance(note, str)]:
            kind = Annotated[kind, Field(description=notes[0])]
        if isinstance(default, FieldInfo):
            fields[name] = Annotated[kind, default]
        else:
            fields[name] = kind if default is EMPTY else NotRequired[kind]
    schema = tools.argument_schema(fields)
    spec = tools.tool_spec(
        getattr(named, "__name__", type(named).__name__), inspect.getdoc(named) or "", schema
    )
    return replace(definition, spec=spec, validate=schema.load)


def _result_data(result: Any) -> Any:
    """What JSON cannot hold went through `str`. A recording holds a tool's result, but not a hook's."""
    if isinstance(result, str | Command):
        return inspect.unwrap(tool_results.result_data)(result)
    try:
        return to_jsonable_python(result, fallback=str, inf_nan_mode="null")
    except (ValueError, TypeError) as error:
        return {"error": f"The tool ran, but its result cannot be written as JSON: {error}"}


def _parts_of(old: template.Template) -> list[str | template.Read]:
    """`{ key? }` was plain text."""
    return [part if isinstance(part, str) else part.spaced or part for part in old.parts]


def _notes_in(messages: object) -> dict[str, Note]:
    """A graph inside another began every turn afresh."""
    return {}


def _recalled(past: object, agent: str) -> list[object]:
    """An agent saw no tool calls of earlier turns."""
    return []


def _attached(message: object) -> list[File]:
    """An agent was shown only images."""
    return [file for file in files_of(message) if file.media_type.startswith("image/")]


def _newest_count(groups: object) -> None:
    """Every earlier image was sent again."""


FORMS: Forms = {
    history.attached: _attached,
    file_view.newest_count: _newest_count,
    recall.recalled: _recalled,
    template.parts_of: _parts_of,
    nested.notes_in: _notes_in,
    tool_results.result_data: _result_data,
    tools.offered: _offered,
}
