"""What code does through its `Context`: it writes keys, and leaves a loop.

Nothing reaches the state before the node ends, so a node that runs again starts from the same keys.
"""

import copy
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import FrozenInstanceError, replace
from typing import Any, NoReturn

from graphtroupe.common.strings import map_strings
from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import has_envelope, visible
from graphtroupe.declare.schemas import Schema, explain
from graphtroupe.declare.tool_results import whole_data
from graphtroupe.errors import ContextError
from graphtroupe.events import KeysWritten, Notice
from graphtroupe.files.results import files_in
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import Writes
from graphtroupe.wiring import Site


class Changes:
    """The writes of one node, or of one function in it."""

    def __init__(self, site: Site, keys: dict[str, Any], initial: Container[str]) -> None:
        """`keys` is kept up to date, so that the code which follows a write sees it."""
        self.site, self.keys, self._initial = site, keys, initial
        self.writes = Writes()
        self._before: dict[str, Any] = {}
        self._frame: Frame | None = None

    def apart(self) -> "Changes":
        """For a tool, which may fail, or go on after its time is up."""
        return Changes(self.site, dict(self.keys), self._initial)

    def apply(self, writes: Writes) -> None:
        if writes.keys and not self.writes.keys:
            self._before = dict(self.keys)
        self.writes.keys.update(writes.keys)
        self.writes.exits |= writes.exits
        overlay(self.keys, writes.keys, self._initial)

    def drop_keys(self) -> None:
        if self.writes.keys:
            self.writes.keys.clear()
            self.keys.clear()
            self.keys.update(self._before)

    def announce(self, keys: Mapping[str, Any]) -> None:
        if keys and self._frame:
            self._frame.emit(KeysWritten, keys=visible(dict(keys)))

    @contextmanager
    def allowing(
        self, context: Context, frame: Frame, who: str, declared: Collection[str] = (), option: str = ""
    ) -> Iterator[Context]:
        """The context for a tool, hook or step. `option` names the class that declares its writes."""
        self._frame = frame
        writer = _Writer(self, frame, who, declared, option)
        keys = ReadOnlyKeys(self.keys, who, declared)
        try:
            yield replace(context, keys=keys, _writer=writer)
        except FrozenInstanceError as error:
            if str(error).endswith("'keys'"):
                keys.update()
            raise
        finally:
            writer.is_open = False
            # Tools often catch every exception, which must not hide a write that was lost.
            if refusal := writer.refusal or keys.refusal:
                raise refusal
        for name in keys.changed_copies():
            if name not in self.writes.keys:
                text = f'{who} changed a copy of "{name}". To keep it, call context.set("{name}", value).'
                frame.emit(Notice, text=text)


def overlay(keys: dict[str, Any], written: Mapping[str, Any], initial: Container[str]) -> dict[str, Any]:
    """None unsets a key, unless it has an initial value and so must always be there to read."""
    for name, value in written.items():
        if value is None and name not in initial:
            keys.pop(name, None)
        else:
            keys[name] = value
    return keys


class UnsetKeyError(KeyError):
    """Code read a key that it writes, before the first write."""

    def __str__(self) -> str:
        return f'"{self.args[0]}" is not set yet. Give it a value with build(initial=...), or use keys.get'


class ReadOnlyKeys(Mapping[str, Any]):
    """Keys that a user's code can read but not change behind the checkpoint's back."""

    def __init__(self, keys: Mapping[str, Any], who: str = "Code", watched: Container[str] = ()) -> None:
        self._keys, self._who, self._watched = keys, who, watched
        self._copies: dict[str, tuple[Any, Any]] = {}
        self.refusal: ContextError | None = None

    def __getitem__(self, name: str) -> Any:
        if name in self._watched and name not in self._keys:
            raise UnsetKeyError(name)
        value = visible(self._keys[name])
        given = copy.deepcopy(value)
        if name in self._watched and isinstance(value, list | dict) and name not in self.changed_copies():
            self._copies[name] = value, given
        return given

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr(dict(self))

    def changed_copies(self) -> list[str]:
        return [name for name, (value, given) in self._copies.items() if value != given]

    def _refuse(self, name: Any = None, /, *_: Any, **named: Any) -> NoReturn:
        key = name if isinstance(name, str) else next(iter(dict(name or named)), "key")
        self.refusal = ContextError(
            f'{self._who} changed context.keys["{key}"], which is read-only. '
            f'Call context.set("{key}", value) in a tool or hook that has writes={{"{key}": type}}.'
        )
        raise self.refusal

    __setitem__ = __delitem__ = __ior__ = update = setdefault = pop = _refuse


class NoWriter:
    """For the code that may only read."""

    def __init__(self, who: str) -> None:
        self._who = who

    def set(self, key: str, value: Any) -> None:
        raise ContextError(
            f'{self._who} cannot write "{key}". Write it from a tool or hook of an Agent, or from a Step.'
        )

    def exit_loop(self) -> None:
        raise ContextError(f"{self._who} cannot end a loop. Do so from a Step, or an Agent's tool or hook.")


class _Writer:
    def __init__(
        self, changes: Changes, frame: Frame, who: str, declared: Collection[str], option: str
    ) -> None:
        self._changes, self._frame, self._who = changes, frame, who
        self._declared, self._option = declared, option
        self.is_open = True
        self.refusal: ContextError | None = None

    def set(self, key: str, value: Any) -> None:
        try:
            self._set(key, value)
        except ContextError as error:
            self.refusal = self.refusal or error
            raise

    def _set(self, key: str, value: Any) -> None:
        self._check_open(f'wrote "{key}"')
        if not (isinstance(key, str) and key in self._declared):
            fix = f'Declare it with {self._option}(..., writes={{"{key}": type}}).'
            fix = fix if self._option else f'Return the value, and give the step output_key="{key}".'
            known = f" It declares: {', '.join(self._declared)}." if self._declared else ""
            raise ContextError(f'{self._who} wrote "{key}", which it does not declare. {fix}{known}')
        site = self._changes.site
        schema = site.space.keys[key].schema
        for file in files_in(value):
            if self._frame.run.files is None:
                raise ContextError(
                    f'{self._who} wrote a file to "{key}", with no store to hold it. Return it.'
                )
            self._frame.run.files.put(file)
        try:
            if value is None and key in site.unsets:
                stored = None
            else:
                value = _with_old_parts(whole_data(value), schema, self._changes.keys.get(key))
                stored = map_strings(schema.clean(value), self._frame.run.redact)
        except ValueError as error:
            wanted = "data that JSON can hold" if schema.annotation is Any else schema
            problem = self._frame.run.redact(explain(error))
            raise ContextError(
                f'{self._who} wrote "{key}", which must be {wanted}: {problem}. '
                "Correct the value, or its type in writes=."
            ) from error
        self._changes.apply(Writes({key: stored}))

    def exit_loop(self) -> None:
        self._check_open("called exit_loop")
        if not self._changes.site.may_exit:
            raise ContextError(
                f"{self._who} called exit_loop, but has no loop to end. Put it in a Loop. "
                "The call never crosses a block used as a tool, or a graph in a Step."
            )
        self._changes.apply(Writes(exits=True))

    def _check_open(self, what: str) -> None:
        if not self.is_open:
            raise ContextError(f"{self._who} {what} after it had returned. Use a context only in its call.")


def _with_old_parts(value: Any, schema: Schema, stored: Any) -> Any:
    """Code reads a key as JSON. Validated afresh, what it hands back would change, or lose its secrets."""
    if not has_envelope(stored):
        return value
    shown, old = visible(stored), schema.restore(stored)
    if isinstance(value, list) and isinstance(old, list):
        by_text = {repr(part): whole for part, whole in zip(shown, old, strict=False)}
        return [by_text.get(repr(part), part) if isinstance(part, dict) else part for part in value]
    if isinstance(value, dict) and isinstance(shown, dict):
        parts = old if isinstance(old, dict) else getattr(old, "__dict__", {})
        return {
            name: parts.get(name, part) if name in shown and shown[name] == part else part
            for name, part in value.items()
        }
    return value
