"""Requests as release 000ec59 built them, which is what a recording of version 1 holds.

To change what a model is sent, mark the function that builds that part `@versioned`, and put its old
form here, with the same parameters, in `FORMS`. Then add a case to `tests/testing/version_1`.
"""

import functools
import inspect
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from pydantic import Field
from pydantic.fields import FieldInfo

from graphtroupe.declare import tools
from graphtroupe.declare.functions import EMPTY, signature_of, wants_context
from graphtroupe.declare.tools import Callee
from graphtroupe.versioning import Forms


def _offered(callee: Callee) -> Callee:
    """The whole docstring was the description, and a parameter with no type was text."""
    if (function := callee.function) is None:
        return callee
    named, given = (
        (function.func, function.keywords) if isinstance(function, functools.partial) else (function, {})
    )
    fields: dict[str, Any] = {}
    for name, parameter in signature_of(function).parameters.items():
        if wants_context(parameter) or name in given:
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
    spec = tools.tool_spec(callee.name, inspect.getdoc(named) or "", schema)
    return replace(callee, spec=spec, validate=schema.load)


FORMS: Forms = {
    tools.offered: _offered,
}
