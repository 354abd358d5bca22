"""Integers of over 64 bits, which neither msgpack nor orjson can write, as marked text and back."""

import copy
import dataclasses
import re
from collections import deque
from collections.abc import Callable
from typing import Any

from langgraph.types import Send
from pydantic import BaseModel

_FITTING = range(-(2**63), 2**64)
_MARK = "\ufdd0="  # Text that has been through `escape` never starts so.
_MARKED = re.compile(f"{_MARK}-?0x[0-9a-f]+")


def marked(value: Any) -> Any:
    return _mapped(value, lambda it: _MARK + hex(it) if type(it) is int and it not in _FITTING else it)


def unmarked(value: Any) -> Any:
    def restore(it: Any) -> Any:
        return int(it.removeprefix(_MARK), 16) if isinstance(it, str) and _MARKED.fullmatch(it) else it

    return _mapped(value, restore)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy with each leaf changed, through the containers that LangGraph stores."""
    if isinstance(value, dict):
        return {_mapped(name, change): _mapped(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return getattr(value, "_make", type(value))(_mapped(item, change) for item in value)
    if isinstance(value, BaseModel):
        names = list(vars(value))
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
    elif isinstance(value, Send):
        names = ["arg"]
    else:
        return change(value)
    clone = copy.copy(value)
    for name in names:
        object.__setattr__(clone, name, _mapped(getattr(value, name), change))  # It may be frozen.
    return clone
