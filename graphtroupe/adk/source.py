"""Reads the source of a project's tools, callbacks and custom agents for the state keys that they write.

What it finds is a hint and no more: code can write a key in ways that no reading would see.
"""

import ast
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType
from typing import Any

from google.adk.agents import LlmAgent

from graphtroupe.adk.places import is_adks

ANY = "*"
"""Stands in a key for a part that the code computes."""

_STATE = re.compile(r"state|delta", re.IGNORECASE)
_MOST_FUNCTIONS = 500


@dataclass
class Seen:
    keys: dict[str, str | None] = field(default_factory=dict)
    """The keys that are written, each with its `file:line`."""
    escalates: bool = False
    compares: bool = False
    """It tests whether one value is above another, as code that counts rounds does."""


def read_code(code: object) -> Seen:
    """`code` is a function or any other object. The project's functions that it names are read too."""
    seen, done = Seen(), set[CodeType]()
    waiting = list(_functions(code, methods=True))
    home = {_package(function) for function, _ in waiting}
    while waiting and len(done) < _MOST_FUNCTIONS:
        function, owner = waiting.pop()
        if function.__code__ in done:
            continue
        done.add(function.__code__)
        names = _names(function, owner)
        for definition in _definitions(function.__code__):
            for named in _Reader(definition, names, function.__code__.co_filename, seen).read():
                if isinstance(named, LlmAgent) and named.output_key and named is not owner:
                    seen.keys.setdefault(named.output_key, None)  # As for `ctx.run_node(agent)`.
                found = _functions(named, methods=inspect.isclass(named))
                waiting += [it for it in found if _package(it[0]) in home or not _is_library(it[0])]
    return seen


def _functions(code: object, *, methods: bool) -> Iterator[tuple[FunctionType, object]]:
    """The plain functions behind a callable, each with its `self`."""
    if isinstance(code, functools.partial):
        yield from _functions(code.func, methods=methods)
    elif isinstance(code, staticmethod | classmethod):
        yield from _functions(code.__func__, methods=False)
    elif isinstance(code, MethodType):
        yield from ((function, code.__self__) for function, _ in _functions(code.__func__, methods=False))
    elif isinstance(code, FunctionType):
        yield from ((it, None) for it in {code, inspect.unwrap(code)} if isinstance(it, FunctionType))
    elif methods:
        kinds = (code if inspect.isclass(code) else type(code)).__mro__
        declared = [it for kind in kinds for it in vars(kind).values()]
        members = (it.__func__ if isinstance(it, staticmethod | classmethod) else it for it in declared)
        functions = (it for it in members if isinstance(it, FunctionType) and not is_adks(it))
        own = kinds[0].__module__.partition(".")[0]
        yield from ((it, code) for it in functions if _package(it) == own or not _is_library(it))


def _package(function: FunctionType) -> str:
    return str(function.__module__).partition(".")[0]


def _is_library(function: FunctionType) -> bool:
    return "-packages" in function.__code__.co_filename or _package(function) in sys.stdlib_module_names


def _names(function: FunctionType, owner: object) -> dict[str, Any]:
    """What the names in a function stand for, as far as that is known before it runs."""
    code = function.__code__
    names = {name: value for name, value in function.__globals__.items() if name not in code.co_varnames}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            names[name] = cell.cell_contents
    return names | ({"self": owner} if owner is not None else {})


def _definitions(code: CodeType) -> list[ast.AST]:
    """`inspect.getsource` gives text that does not parse for a lambda, or around a string's margin."""
    return _by_line("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])


@functools.lru_cache(maxsize=64)
def _by_line(source: str) -> dict[int, list[ast.AST]]:
    found: dict[int, list[ast.AST]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                line = min(it.lineno for it in (node, *getattr(node, "decorator_list", ())))
                found.setdefault(line, []).append(node)
    return found


class _Reader:
    def __init__(self, definition: ast.AST, names: Mapping[str, Any], file: str, seen: Seen) -> None:
        self._nodes, self._names, self._file, self._seen = list(ast.walk(definition)), names, file, seen
        self._assigned = {
            target.id: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name)
        }

    def read(self) -> Iterator[Any]:
        """Note what the function does, and yield the values that it names."""
        for node in self._nodes:
            for key in self._written(node):
                self._seen.keys.setdefault(key, f"{self._file}:{getattr(node, 'lineno', 1)}")
            match node:
                case ast.Attribute(attr="escalate", ctx=ast.Store()) | ast.keyword(arg="escalate"):
                    self._seen.escalates = True
                case ast.Name(id="exit_loop"):
                    self._seen.escalates = True
                case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE(), *_]):
                    self._seen.compares = True
                case ast.Name() | ast.Attribute():
                    yield self._value(node)

    def _written(self, node: ast.AST) -> list[str]:
        match node:
            case ast.Subscript(value=holder, slice=key, ctx=ast.Store()) if self._is_state(holder):
                return [self._key(key)]
            case ast.Call(func=ast.Attribute(holder, "setdefault"), args=[key, *_]) if self._is_state(holder):
                return [self._key(key)]
            case ast.Call(func=ast.Attribute(holder, "update")) if self._is_state(holder):
                return self._keys_of_call(node)
            case ast.keyword(arg="state_delta" | "state", value=given):
                return [] if isinstance(given, ast.Attribute) and given.attr == "state" else self._keys(given)
            case ast.Assign(targets=[ast.Attribute(attr="state_delta")], value=given):
                return self._keys(given)
            case ast.keyword(arg="output_key", value=key):
                return [self._key(key)]
        return []

    def _is_state(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name):
            return bool(_STATE.search(node.id)) or self._is_state_attribute(self._assigned.get(node.id))
        return self._is_state_attribute(node)

    def _is_state_attribute(self, node: ast.expr | None) -> bool:
        return isinstance(node, ast.Attribute) and node.attr in ("state", "state_delta")

    def _keys(self, node: ast.expr) -> list[str]:
        """The keys of a dict."""
        match self._local(node):
            case ast.Dict(keys=keys):
                return [self._key(key) if key else ANY for key in keys]
            case ast.Call(func=ast.Name(id="dict")) as call:
                return [ANY] * len(call.args) + [it.arg or ANY for it in call.keywords]
        return list(map(str, known)) if isinstance(known := self._value(node), dict) else [ANY]

    def _keys_of_call(self, call: ast.Call) -> list[str]:
        return [key for arg in call.args for key in self._keys(arg)] + [it.arg or ANY for it in call.keywords]

    def _key(self, node: ast.expr, depth: int = 5) -> str:
        match self._local(node) if depth else None:
            case ast.Constant(value=str(text)):
                return text
            case ast.JoinedStr(values=parts):
                return "".join(self._key(part, depth - 1) for part in parts)
            case ast.FormattedValue(value=inner):
                return self._key(inner, depth - 1)
            case ast.BinOp(left, ast.Add(), right):
                return self._key(left, depth - 1) + self._key(right, depth - 1)
        return "".join(known) if isinstance(known := self._value(node), str) else ANY  # Also of a StrEnum.

    def _local(self, node: ast.expr) -> ast.expr:
        return self._assigned.get(node.id, node) if isinstance(node, ast.Name) else node

    def _value(self, node: ast.expr) -> Any:
        """The value of a dotted name. No property is run for it."""
        if isinstance(node, ast.Name):
            return self._names.get(node.id)
        if not isinstance(node, ast.Attribute) or (owner := self._value(node.value)) is None:
            return None
        value = inspect.getattr_static(owner, node.attr, None)
        is_method = isinstance(value, FunctionType) and not inspect.ismodule(owner)
        return MethodType(value, owner) if is_method else value
