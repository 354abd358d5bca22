"""Users' functions whose parameters name what they read: instructions, steps and tests."""

import copy
import functools
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any, Optional, get_origin, get_type_hints

from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import visible
from graphtroupe.declare.schemas import Schema, explain, schema_of, without_none
from graphtroupe.declare.template import Read
from graphtroupe.errors import UsageError

EMPTY = inspect.Parameter.empty


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Raises `TypeError`, with the reason, if the function cannot be called by parameter name.

    A return type that cannot be found stays text: only a step needs it.
    """
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise TypeError("its signature cannot be read") from None
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f'its parameter "{parameter}" is not an ordinary named one')
        annotation = resolved(parameter.annotation, function)
        if (
            parameter.default is None
            and annotation not in (EMPTY, Any)
            and get_origin(annotation) is not Annotated
        ):
            annotation = Optional[annotation]  # noqa: UP045 - Not every annotation supports `|`.
        parameters.append(parameter.replace(annotation=annotation))
    returns = signature.return_annotation
    with suppress(TypeError):
        returns = resolved(returns, function)
    return signature.replace(parameters=parameters, return_annotation=returns)


def resolved(annotation: Any, function: Any) -> Any:
    """The annotation with types for its quoted names, as under `from __future__ import annotations`."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return resolved(annotation, function.func)
    if not inspect.isroutine(function):
        function = function.__init__ if inspect.isclass(function) else function.__call__
    holder, names = SimpleNamespace(__annotations__={"it": annotation}), getattr(function, "__globals__", {})
    try:
        return get_type_hints(holder, names, _local_names(function), include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError) as error:
        where = "it must be defined at the top level of the module"
        raise TypeError(f"a type in its signature cannot be found ({error}); {where}") from None


def _local_names(function: Any) -> dict[str, Any]:
    """The variables of the function that defined this one, if it is still running."""
    if "<locals>" in getattr(function, "__qualname__", ""):
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            defines = function.__qualname__.startswith(f"{frame.f_code.co_qualname}.<locals>.")
            if defines and frame.f_globals is getattr(function, "__globals__", None):
                return dict(frame.f_locals)
    return {}


def wants_context(parameter: inspect.Parameter) -> bool:
    return without_none(parameter.annotation)[0] is Context


class KeyFunction:
    """`spelling` gives the key for a parameter name, which cannot hold a hyphen or a colon.

    `written_as` gives the types that have validated a key's value already.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        spelling: Callable[[str], str] = str,
        written_as: Callable[[str], Sequence[Schema]] = lambda _: (),
    ) -> None:
        self.function, self._written_as = function, written_as
        signature = signature_of(function)
        self._context = [name for name, parameter in signature.parameters.items() if wants_context(parameter)]
        self._reads = {
            name: Read(
                spelling(name),
                optional=parameter.default is not EMPTY,
                expects=Any if parameter.annotation is EMPTY else parameter.annotation,
            )
            for name, parameter in signature.parameters.items()
            if name not in self._context
        }
        self.reads = tuple(self._reads.values())
        self._types = {name: schema_of(r.expects) for name, r in self._reads.items() if r.expects is not Any}

    def arguments(self, keys: Mapping[str, Any], context: Callable[[], Context]) -> dict[str, Any]:
        """Copies, in the types that the parameters ask for, so that the function cannot edit state."""
        arguments: dict[str, Any] = {name: context() for name in self._context}
        for name, read in self._reads.items():
            if read.key in keys:
                arguments[name] = self._argument(name, read.key, keys[read.key])
        return arguments

    def _argument(self, name: str, key: str, stored: Any) -> Any:
        if name not in self._types:
            return copy.deepcopy(visible(stored))
        try:
            return self._types[name].restore(stored, self._written_as(key))
        except ValueError as error:
            raise UsageError(
                f'It takes "{key}" as {self._types[name]}, but the value does not fit: {explain(error)}. '
                "Give the parameter the type that the value was written with."
            ) from None
