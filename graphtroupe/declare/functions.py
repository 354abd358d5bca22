"""Users' functions whose parameters name what they read: instructions, steps and tests."""

import copy
import functools
import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from types import SimpleNamespace
from typing import Annotated, Any, Optional, get_origin, get_type_hints

from pydantic import PydanticUserError

from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import visible
from graphtroupe.declare.schemas import Schema, explain, schema_of, without_none
from graphtroupe.declare.template import Read
from graphtroupe.errors import UsageError

EMPTY = inspect.Parameter.empty
VAR_POSITIONAL, VAR_KEYWORD = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD

# People import these under `TYPE_CHECKING`, and linters move the import there.
_OUR_NAMES = {"Context": Context, "graphtroupe": SimpleNamespace(Context=Context)}


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Raises `TypeError`, with the reason, if it cannot be read.

    A type that cannot be found stays text where it may not be needed: for the result, for `*args` and
    `**kwargs`, and for a keyword that a partial gives.
    """
    inner, args, given = unbound(function)
    try:
        # Made anew, since `update_wrapper` on a partial hides what it binds.
        signature = inspect.signature(functools.partial(inner, *args, **given) if args or given else inner)
    except ValueError:
        raise TypeError("its signature cannot be read") from None
    if [parameter.kind for parameter in signature.parameters.values()] == [VAR_POSITIONAL, VAR_KEYWORD] and (
        not all(name.startswith("_") for name in signature.parameters)
    ):
        raise TypeError("it names no parameter; if a decorator made it, that needs functools.wraps")
    parameters = []
    for parameter in signature.parameters.values():
        annotation = parameter.annotation
        with suppress(TypeError) if parameter.name in given or is_variadic(parameter) else nullcontext():
            annotation = resolved(annotation, function)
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


def unbound(function: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The function inside any number of partials, and the arguments that they give it."""
    if not isinstance(function, functools.partial):
        return function, (), {}
    inner, args, given = unbound(function.func)
    return inner, (*args, *function.args), {**given, **function.keywords}


def is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (VAR_POSITIONAL, VAR_KEYWORD)


def by_name(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    """The function, taking every argument by name: also a positional-only one, and a list for `*args`."""
    parameters = signature.parameters.values()
    if not any(parameter.kind in (parameter.POSITIONAL_ONLY, VAR_POSITIONAL) for parameter in parameters):
        return function

    def call(**arguments: Any) -> Any:
        args: list[Any] = []
        for parameter in parameters:
            if parameter.kind is VAR_POSITIONAL:
                args += arguments.pop(parameter.name, ())
            elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                args.append(arguments.pop(parameter.name, parameter.default))
        return function(*args, **arguments)

    return call


def name_of(function: Callable[..., Any]) -> str:
    """A partial may have been given a name. A lambda has that of the variable that holds it, if any."""
    if isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    name = getattr(function, "__name__", type(function).__name__)
    if name != "<lambda>":
        return name
    variables = {**getattr(function, "__globals__", {}), **_local_names(function)}
    return next((variable for variable, value in variables.items() if value is function), name)


def docstring_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial) and not vars(function).get("__doc__"):
        return docstring_of(function.func)
    text = inspect.getdoc(function) or ""
    if (
        inspect.isroutine(function)
        or inspect.isclass(function)
        or "__doc__" in getattr(function, "__dict__", ())
    ):
        return text
    if text.startswith(f"{type(function).__name__}("):  # What a dataclass says of itself.
        text = ""
    method = type(function).__call__
    own = inspect.cleandoc(method.__doc__ or "") if inspect.isfunction(method) else ""
    return "\n\n".join(part for part in dict.fromkeys((text, own)) if part)


def resolved(annotation: Any, function: Any) -> Any:
    """The annotation with types for its quoted names, as under `from __future__ import annotations`."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return resolved(annotation, function.func)
    if not inspect.isroutine(function):
        function = inspect.unwrap(function.__init__ if inspect.isclass(function) else function.__call__)
    holder = SimpleNamespace(__annotations__={"it": annotation})
    names = {**_OUR_NAMES, **getattr(function, "__globals__", {})}
    try:
        return get_type_hints(holder, names, _local_names(function), include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError) as error:
        where = "it must be defined at the top level of the module, and not under TYPE_CHECKING"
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
        signature, given = signature_of(function), unbound(function)[2]
        self.function, self._written_as = by_name(function, signature), written_as
        self._takes_rest = any(parameter.kind is VAR_KEYWORD for parameter in signature.parameters.values())
        named = {name: one for name, one in signature.parameters.items() if not is_variadic(one)}
        if not named and not self._takes_rest and any(name[0] != "_" for name in signature.parameters):
            raise TypeError(f'nothing fills in its "*{next(iter(signature.parameters))}"')
        self._context = [name for name, parameter in named.items() if wants_context(parameter)]
        self._reads = {
            name: Read(
                spelling(name),
                optional=parameter.default is not EMPTY,
                expects=Any if parameter.annotation is EMPTY else parameter.annotation,
            )
            for name, parameter in named.items()
            if name not in self._context
        }
        # A partial's keyword is a default, so it needs no key of its name, nor a type that a key can have.
        self.reads = tuple(read for name, read in self._reads.items() if name not in given)
        self._types = {}
        for name, read in self._reads.items():
            with suppress(TypeError, PydanticUserError) if name in given else nullcontext():
                if read.expects is not Any:
                    self._types[name] = schema_of(read.expects)
        self._named = {*signature.parameters, *given, *(read.key for read in self._reads.values())}

    def arguments(self, keys: Mapping[str, Any], context: Callable[[], Context]) -> dict[str, Any]:
        """Copies, in the types that the parameters ask for, so that the function cannot edit state."""
        arguments: dict[str, Any] = {name: context() for name in self._context}
        for name, read in self._reads.items():
            if read.key in keys:
                arguments[name] = self._argument(name, read.key, keys[read.key])
        if self._takes_rest:
            arguments |= {key: copy.deepcopy(visible(keys[key])) for key in keys if key not in self._named}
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
