"""Users' functions whose parameters name what they read: instructions, steps and tests."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graphtroupe.declare.context import Context
from graphtroupe.declare.schemas import schema_of, without_none
from graphtroupe.declare.template import Read

EMPTY = inspect.Parameter.empty


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Raises `TypeError`, with the reason, if the function cannot be called by parameter name."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except NameError as error:
        raise TypeError(f"a type in its signature cannot be found ({error})") from None
    except ValueError:
        raise TypeError("its signature cannot be read") from None
    for parameter in signature.parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f'its parameter "{parameter}" is not an ordinary named one')
    return signature


def wants_context(parameter: inspect.Parameter) -> bool:
    return without_none(parameter.annotation)[0] is Context


class KeyFunction:
    """`spelling` gives the key for a parameter name, which cannot hold a hyphen or a colon."""

    def __init__(self, function: Callable[..., Any], spelling: Callable[[str], str] = str) -> None:
        self.function = function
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
                value = keys[read.key]
                arguments[name] = (
                    self._types[name].load(value) if name in self._types else copy.deepcopy(value)
                )
        return arguments
