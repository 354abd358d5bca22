"""What a tool or step returns, as JSON-shaped data: all of it, or with a note on what was left out.

`str()` will not do, because for tables, arrays and rows it is a shortened display or an address.
"""

import dataclasses
import datetime
import inspect
import json
import math
import re
import sqlite3
import sys
import time
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from types import SimpleNamespace
from typing import Any

from langgraph.types import Command
from pydantic_core import to_jsonable_python

from graphtroupe.common.importing import is_a
from graphtroupe.common.reading import MAX_DEPTH
from graphtroupe.common.versioning import versioned
from graphtroupe.declare.template import as_text
from graphtroupe.files.file import File
from graphtroupe.files.pictures import is_picture, picture_file
from graphtroupe.files.results import Mention, files_in, holds_media, mention
from graphtroupe.files.stored import reference

MAX_VALUES = 500_000
"""Where reading stops. Every 40 characters of text count as one more."""

_CHARS_PER_VALUE = 40
_PRINTABLE_BITS = 14_000  # Python refuses to print an integer of more than 4,300 digits.
_MAX_BITS = 660_000  # About as many digits as a result may have characters.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TABLE_LIBRARIES = ("numpy", "pandas", "pyarrow", "polars", "sqlite3", "sqlalchemy")
# The methods by which Arrow, Polars, PyTorch, `BytesIO` and the like give all that they hold.
_EXPORTS = ("to_pylist", "as_py", "to_dicts", "tolist", "to_list", "getvalue")


@dataclasses.dataclass(frozen=True)
class AsText:
    """Asks `drained` for the value as text, which is what a hook gets from a LangChain tool."""

    value: Any


@versioned
def result_data(result: Any) -> Any:
    """A tool's result as the model gets it."""
    if isinstance(result, Command):
        return {"error": "The tool ran, but returned a Command, which is not applied. Return a value."}
    if isinstance(result, str):
        try:  # A LangChain tool has turned its result into text already.
            return json.loads(result) if result.startswith('{"error"') else result
        except ValueError:
            return result
    reader = _Reader(awaits=False)
    try:
        return reader.noted(reader.read(result))
    except Exception as error:  # It runs the object's own code, such as `__str__`.
        problem = f"{error} (in a result of type {type(result).__name__})"
        return {"error": f"The tool ran, but its result cannot be written as JSON: {problem}"}


def drained(result: Any, deadline: float = math.inf) -> Any:
    """The result itself, or its data if it can be read only once, as a generator or a cursor can.

    Call it where the tool ran, since a cursor may belong to that thread. It gives an awaitable if
    there is something to await.
    """
    if inspect.isawaitable(result):
        return _drained_later(result, deadline)
    if isinstance(result, str | Command):
        return result
    if isinstance(result, AsText):
        value = drained(result.value, deadline)
        return _text_later(value) if inspect.isawaitable(value) else _text(value)
    reader = _Reader(deadline)
    try:
        data = reader.read(result)
    except Exception:
        if reader.used_up:
            raise  # From the body of a generator, so the tool has failed.
        return result  # The tool has not failed, and `result_data` says so.
    if reader.pending:
        return reader.finish(data)
    # Pydantic uses up an iterator in a model's field without a word.
    used_up = reader.used_up or (reader.saw_model and result_data(result) != reader.noted(data))
    return reader.noted(data) if used_up else result


def whole_data(value: Any) -> Any:
    """A step's result, with plain data for its tables, arrays and rows. Raises `ValueError`.

    It is stored, so nothing may be left out. Other values are for the step's type to take or refuse.
    """
    try:
        return _with_plain_tables(value)
    except RecursionError:
        raise ValueError("it holds itself, or is nested too deep") from None


def _with_plain_tables(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, File):
        return reference(value)
    if dataclasses.is_dataclass(kind) and files_in(value):
        return _with_plain_tables(dict(_fields(value) or ()))
    if kind is dict:
        return {key: _with_plain_tables(part) for key, part in value.items()}
    if kind in (list, tuple):
        return kind(map(_with_plain_tables, value))
    # These two are also a `datetime` and a `timedelta`, which the step's type may ask for.
    is_time = kind.__name__ in ("Timestamp", "Timedelta")
    if is_time or kind.__module__.partition(".")[0] not in _TABLE_LIBRARIES:
        return value
    return _Reader(awaits=False, whole=True).read(value)


def listed(items: Iterator[Any] | AsyncIterator[Any]) -> list[Any] | Awaitable[list[Any]]:
    """All that a step yields. Raises `ValueError` if there is no end to it."""
    found: list[Any] = []

    def add(item: Any) -> None:
        if len(found) == MAX_VALUES:
            raise ValueError(f"it yielded more than {MAX_VALUES:,} items")
        found.append(item)

    async def later(items: AsyncIterator[Any]) -> list[Any]:
        async for item in items:
            add(item)
        return found

    if isinstance(items, AsyncIterator):
        return later(items)
    for item in _rows(items):
        add(item)
    return found


async def _drained_later(awaitable: Awaitable[Any], deadline: float) -> Any:
    result = drained(await awaitable, deadline)
    return await result if inspect.isawaitable(result) else result


async def _text_later(awaitable: Awaitable[Any]) -> Any:
    return _text(await awaitable)


def _text(value: Any) -> Any:
    data = result_data(value)
    return value if files_in(data) else as_text(data)


class _Reader:
    """Reads one result. With `whole`, what would be left out is a `ValueError`."""

    def __init__(self, deadline: float = math.inf, *, awaits: bool = True, whole: bool = False) -> None:
        self.pending: list[tuple[AsyncIterable[Any], list[Any]]] = []
        """Async iterables, each with the list in the data that `finish` fills from it."""
        self.used_up = self.saw_model = False
        self._deadline, self._awaits, self._whole = deadline, awaits, whole
        self._room = math.inf if whole else MAX_VALUES
        self._stopped = False
        self._around: set[int] = set()
        self._plain_objects = 0

    def read(self, value: Any) -> Any:
        self._room -= 1
        kind = type(value)
        if value is None or kind is bool or kind is Mention:
            return value
        if isinstance(value, File):
            return mention(value)
        if kind is str:
            self._room -= len(value) // _CHARS_PER_VALUE
            return value
        if kind is int:
            return value if value.bit_length() < _PRINTABLE_BITS else self._digits(value)
        if kind is float:
            return value if math.isfinite(value) else None if math.isnan(value) else json.dumps(value)
        if id(value) in self._around:
            return self._left_out(f"A circular reference to the enclosing {kind.__name__}")
        if len(self._around) > MAX_DEPTH:
            return self._left_out(f"Data nested more than {MAX_DEPTH} deep")
        self._around.add(id(value))
        try:
            return self._convert(value)
        finally:
            self._around.discard(id(value))

    async def finish(self, data: Any) -> Any:
        while self.pending:
            source, items = self.pending.pop(0)
            try:
                async for item in source:
                    if self._is_full():
                        break
                    items.append(self.read(item))
            finally:
                if inspect.isasyncgen(source):
                    await source.aclose()
        return self.noted(data)

    def noted(self, data: Any) -> Any:
        """The note comes first, because the end of so long a result is cut."""
        note = "The result is too long or has no end. Reading stopped, and the rest was left out."
        is_noted = isinstance(data, dict) and data.get("note") == note
        return {"note": note, "result": data} if self._stopped and not is_noted else data

    def _convert(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Enum):
            return self.read(value.value)
        if is_a(value, "numpy", "ndarray", "generic"):
            return self._array(value)
        if is_a(value, "pandas", "DataFrame"):
            return self._table(value)
        if is_a(value, "pandas", "Series"):
            return self._series(value)
        if kind.__name__ in ("NaTType", "NAType"):
            return None
        if isinstance(
            value, str | int | float | datetime.date | datetime.time | datetime.timedelta | re.Pattern
        ):
            stamp: Any = value
            return (
                stamp.isoformat() if getattr(value, "nanosecond", 0) else self.read(to_jsonable_python(value))
            )
        if isinstance(value, bytes | bytearray | memoryview):
            try:
                return self.read(bytes(value).decode())
            except UnicodeDecodeError:
                return self._left_out(f"Binary data of {len(value):,} bytes")
        if hasattr(kind, "__pydantic_serializer__"):
            return self._model(value)
        for library, element in (("xml.etree.ElementTree", "Element"), ("lxml.etree", "_Element")):
            if is_a(value, library, element):
                return self.read(sys.modules[library].tostring(value, encoding="unicode"))
        if is_a(value, "httpx", "Response") or is_a(value, "requests", "Response"):
            body = value.content if b"\0" in value.content else value.text
            return self.read({"status": value.status_code, "body": body})
        if isinstance(value, re.Match):
            return self.read({"match": value[0], "groups": value.groups()})
        if (pairs := _fields(value)) is not None:
            return self._object(pairs)
        if is_picture(value):
            return self._picture(value)
        if export := next((name for name in _EXPORTS if hasattr(kind, name)), None):
            return self.read(getattr(value, export)())
        if isinstance(value, list | tuple | Set):
            return self._list(value)
        # An address range or a parsed page can be iterated too, but its text is what is meant.
        if text := _own_text(value):
            return self.read(text)
        if isinstance(value, Sequence):
            return self._list(value)
        if isinstance(value, Iterable | AsyncIterable) or hasattr(kind, "fetchone"):
            return self._lazy(value)
        return self._other(value)

    def _picture(self, picture: Any) -> Any:
        what = f"An image ({type(picture).__name__})"
        if self._whole:
            return self._left_out(what)
        try:
            return mention(picture_file(picture))
        except Exception as error:  # The rest of the result is still of use.
            cause = str(error) or "its file may have been closed before it was loaded"
            return self._left_out(f"{what} that could not be saved ({cause})")

    def _lazy(self, source: Any) -> Any:
        is_async = isinstance(source, AsyncIterable) and not isinstance(source, Iterable)
        # An iterator that an object holds may be its working state, which reading would change.
        if self._plain_objects or (is_async and not self._awaits):
            return self._left_out(f"An unread {type(source).__name__}")
        self.used_up = True
        if is_async:
            self.pending.append((source, []))
            return self.pending[-1][1]
        try:
            return self._list(_rows(source))
        finally:
            if inspect.isgenerator(source):
                source.close()

    def _other(self, value: Any) -> Any:
        name, text = type(value).__name__, repr(value)
        attributes = {} if inspect.isclass(value) or inspect.ismodule(value) else _attributes(value)
        if _ADDRESS.search(text) and not self._whole:
            attributes |= self._properties(value)
        if self._whole or _is_array(value) or (_ADDRESS.search(text) and not attributes):
            return self._left_out(f"An object of type {name}")
        if not _ADDRESS.search(text):
            # Its author chose what to show, and may have kept a secret out.
            hidden = ", ".join(key for key, part in attributes.items() if not _shows(text, part))
            return f"{text} {self._left_out(f'More of this {name} ({hidden})')}" if hidden else text
        self._plain_objects += 1
        data = self._object(attributes.items())
        self._plain_objects -= 1
        return data

    def _properties(self, value: Any) -> dict[str, Any]:
        found = {}
        for name, _ in inspect.getmembers(type(value), lambda member: isinstance(member, property)):
            try:
                if not name.startswith("_"):
                    found[name] = getattr(value, name)
            except Exception as error:
                found[name] = self._left_out(f"A property that raised {type(error).__name__}")
        return found

    def _model(self, model: Any) -> Any:
        self.saw_model = True
        if holds_media(model):
            return self.read(model.__pydantic_serializer__.to_python(model, by_alias=True, warnings=False))
        try:
            data = to_jsonable_python(model, fallback=_Reader(awaits=False, whole=self._whole).read)
        except (ValueError, TypeError):  # Such as for binary data in one of its fields.
            data = model.__pydantic_serializer__.to_python(model, by_alias=True, warnings=False)
        return self.read(data)

    def _array(self, array: Any) -> Any:
        kind = array.dtype
        if array is getattr(sys.modules.get("numpy.ma"), "masked", None):
            return None
        if array.ndim > 1 or (array.ndim and (kind.names or kind.kind in "mMf" or array.size > self._room)):
            return self._list(array.view(sys.modules["numpy"].ndarray) if hasattr(array, "A1") else array)
        if kind.names:
            return self._object((name, array[name]) for name in kind.names)
        if kind.kind in "mM":  # `tolist` would give a count of nanoseconds.
            return None if str(array) == "NaT" else str(array)
        return self.read(float(str(array)) if kind.kind == "f" else array.tolist())

    def _table(self, table: Any) -> Any:
        """One object for each row. The index comes first, unless it only numbers the rows."""
        if table.empty and not len(table):
            return self.read({"columns": list(table.columns), "rows": []})
        index = table.index
        columns = [] if _is_numbering(index) else [index.get_level_values(n) for n in range(index.nlevels)]
        names = [*("index" if column.name is None else column.name for column in columns), *table.columns]
        columns += [table.iloc[:, n] for n in range(table.shape[1])]
        rows = zip(*map(_cells, columns), strict=True)
        return [self._object(zip(names, row, strict=True)) for row in self._while_room(rows)]

    def _series(self, series: Any) -> Any:
        if not series.index.is_unique:
            return self._table(series.to_frame("value" if series.name is None else series.name))
        if _is_numbering(series.index):
            data: Any = self._list(_cells(series))
        else:
            data = self._object(zip(series.index, _cells(series), strict=True))
        return {series.name: data} if isinstance(series.name, str) else data

    def _list(self, items: Iterable[Any]) -> list[Any]:
        return [self.read(item) for item in self._while_room(items)]

    def _object(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        data: dict[str, Any] = {}
        repeats: dict[str, int] = {}
        for key, value in self._while_room(pairs):
            name = first = key if type(key) is str else _key_text(self.read(key))
            while name in data:  # Two columns of a join, or the keys 1 and "1".
                repeats[first] = repeats.get(first, 1) + 1
                name = f"{first} ({repeats[first]})"
            data[name] = self.read(value)
        return data

    def _while_room(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if self._is_full():
                return
            yield item

    def _is_full(self) -> bool:
        # Nobody waits any more, so a generator must not go on.
        if self.used_up and time.monotonic() > self._deadline:
            raise TimeoutError("The tool timed out. It may or may not have taken effect.")
        self._stopped = self._room <= 0
        return self._stopped

    def _digits(self, number: int) -> Any:
        if number.bit_length() > _MAX_BITS:
            return self._left_out(f"An integer of {number.bit_length():,} bits")
        return self.read(str(Decimal(number)))

    def _left_out(self, what: str) -> str:
        if self._whole:
            raise ValueError(f"{what[0].lower()}{what[1:]} cannot be stored")
        return f"[{what} was left out.]"


def _own_text(value: Any) -> str | None:
    """What its `__str__` says, unless that is an address or the shortened display of a table."""
    if not _has_str(type(value)) or isinstance(value, Iterator) or _is_array(value):
        return None
    text = str(value) or repr(value)
    is_shortened = ".." in text and any(map(_is_array, getattr(value, "__dict__", {}).values()))
    return None if is_shortened or _ADDRESS.search(text) else text


def _is_array(value: Any) -> bool:
    shape = value.shape if hasattr(type(value), "shape") else None
    return isinstance(shape, tuple) and bool(shape)


def _has_str(kind: Any) -> bool:
    return kind.__str__ is not object.__str__


def _fields(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a mapping, a row or a record."""
    kind = type(value)
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, sqlite3.Row):
        return zip(value.keys(), value, strict=True)
    if hasattr(kind, "_fields") and isinstance(value, Iterable):  # A named tuple, or SQLAlchemy's row.
        return zip(value._fields, value, strict=True)  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(kind):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(kind))
    if hasattr(kind, "__attrs_attrs__"):
        return ((field.name, getattr(value, field.name)) for field in kind.__attrs_attrs__ if field.repr)
    if isinstance(value, SimpleNamespace):
        return vars(value).items()
    if hasattr(kind, "_mapping") and isinstance(value._mapping, Mapping):
        return value._mapping.items()
    if callable(getattr(kind, "keys", None)) and hasattr(kind, "__getitem__") and not _has_str(kind):
        names = list(value.keys())
        return ((name, value[name]) for name in names)
    return None


def _rows(source: Any) -> Iterator[Any]:
    """The items of an iterable. A cursor's bare rows get the names of their columns."""
    is_cursor = hasattr(source, "fetchone")
    names = [column[0] for column in getattr(source, "description", None) or ()] if is_cursor else []
    unique = len(set(names)) == len(names)
    for item in source if isinstance(source, Iterable) else iter(source.fetchone, None):
        if names and type(item) is tuple:
            pairs = zip(names, item, strict=True)
            yield dict(pairs) if unique else _Reader()._object(pairs)
        else:
            yield item


def _attributes(value: Any) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if not name.startswith("_")]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _shows(text: str, value: Any) -> bool:
    with suppress(ValueError):  # An integer that is too long to print.
        return any(form in text and "..." not in form for form in (str(value), repr(value)))
    return False


def _cells(column: Any) -> Any:
    """A short float, once it is a Python float, shows digits that it never had."""
    return column.array if str(column.dtype) in ("float16", "float32") else column


def _is_numbering(index: Any) -> bool:
    return bool(index.name is None and index.equals(sys.modules["pandas"].RangeIndex(len(index))))


def _key_text(key: Any) -> str:
    return ",".join(map(_key_text, key)) if isinstance(key, list) else as_text(key)
