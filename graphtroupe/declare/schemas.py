"""Types as we use them: to validate a value, to store it as JSON, and to describe it to a model."""

import dataclasses
import functools
import hashlib
import json
import operator
import types
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator

from graphtroupe.declare.core_schemas import (
    is_reshaped,
    nodes,
    trusting_instances,
    user_code,
    without_input_bounds,
    without_validators,
)
from graphtroupe.declare.exact import (
    ENVELOPE,
    as_json,
    contents,
    decode,
    encode,
    envelope,
    has_envelope,
    is_same,
    visible,
)
from graphtroupe.declare.type_adapter import type_adapter

JsonSchema = dict[str, Any]

_MAX_PROBLEMS = 5


class Schema:
    """A value is validated once, by `load` or `validate`. `dump` stores it, and `restore` gives it back.

    Raises one of Pydantic's errors if `annotation` is not a type that JSON can hold.
    """

    def __init__(self, annotation: Any) -> None:
        if isinstance(annotation, dict | list | str):
            raise TypeError(f"it is a {type(annotation).__name__}, not a type")
        self.annotation = annotation
        self._adapter = type_adapter(annotation)
        self.json = without_titles(self._adapter.json_schema())

    def __str__(self) -> str:
        annotation = without_constraints(self.annotation)
        if isinstance(annotation, type):
            return annotation.__name__
        return str(annotation).replace("typing.", "").replace("__main__.", "")

    def load(self, data: Any) -> Any:
        """Validates JSON-shaped data from outside, and gives the Python value. Raises `ValueError`."""
        with _validating():
            return self._adapter.validate_json(json.dumps(data), by_name=True)

    def validate(self, value: Any, *, by_name: bool | None = None) -> Any:
        """Validates a Python value. An instance of a model was validated when it was made."""
        with _validating():
            return self._once.validate_python(value, by_name=by_name)

    def dump(self, value: Any) -> Any:
        """The stored form of a value that has been validated. `visible` gives its ordinary JSON."""
        shown = self._shown(value)
        if has_envelope(shown):
            raise ValueError(f'the field name "{ENVELOPE}" is reserved')
        if not (self._code or self._classes) and value is not None and is_same(value, shown):
            return shown
        try:
            exact = encode(value)
        except TypeError:
            return shown
        if self._is_loose and not _holds_object(value):
            return shown
        with suppress(ValueError, TypeError):
            if exact is None or (not self._code and encode(self.load(shown)) == exact):
                return shown
        return envelope(shown, exact, self._fingerprint)

    def clean(self, value: Any) -> Any:
        """A Python value, validated once, in stored form. Raises `ValueError`."""
        if has_envelope(value):
            raise ValueError(f'the field name "{ENVELOPE}" is reserved')
        return self.dump(self.validate(value))

    def restore(self, stored: Any, written_as: Sequence["Schema"] | None = None) -> Any:
        """The Python value for a stored one. Raises `ValueError`.

        `written_as` are the types that validated it, by default this one. Their validators do not run again.
        """
        sources = [self] if written_as is None else written_as
        validated = [code for source in sources for code in source._code]
        if self._is_loose:
            return self.load(visible(stored))
        if held := contents(stored):
            written = [kind for s in sources for kind in (s.annotation, item_type(s.annotation)[1])]
            same = without_none(self.annotation)[0] in [without_none(kind)[0] for kind in written]
            try:
                value = self.decode(held["exact"])
            except ValueError:
                with suppress(ValueError):
                    return self._from_changed_type(held)
                return self.load(held["visible"])
            if same or (self._outer_code and all(code in validated for code in self._outer_code)):
                return value
            with suppress(ValueError):
                return self.validate(value)
            return self.load(held["visible"])
        if isinstance(stored, list) and has_envelope(stored):  # What a ForEach collected.
            return self._restore_items(stored, sources)
        if all(code in validated for code in self._code):
            return self._from_visible(stored)
        return self.load(stored)

    def decode(self, exact: Any) -> Any:
        """The value for an exact form, or for a part of one. Raises `ValueError`."""
        return decode(exact, self._known_classes())

    def refit(self, stored: Any) -> Any:
        """A value that was stored earlier, perhaps under another type, in the stored form of this one.

        Raises `ValueError` if it does not fit. It runs none of the user's validators.
        """
        held = contents(stored)
        if self.annotation is Any or (held and held["type"] == self._fingerprint):
            return stored
        if held and not self._is_loose:
            with suppress(ValueError):
                return self.dump(self._from_changed_type(held))
        if isinstance(stored, list) and has_envelope(stored):
            item = schema_of(item_type(self.annotation)[1])
            stored = [item.refit(each) for each in stored]
        data = visible(stored)
        with _validating():
            (self._checker if held else self._bare_checker).validate_json(text := json.dumps(data))
            if not any(map(is_reshaped, self._nodes)):
                with suppress(ValueError):  # A new field gets its default, and "5" may have to become 5.
                    if self._shown(value := self._builder.validate_json(text)) != data:
                        return self.dump(value)
        return data if held else stored

    def dump_changed(self, value: Any) -> Any:
        """As `dump`, for a value that code may have changed in place. It is checked, if that is harmless."""
        return self.dump(value) if self._outer_code else self.clean(value)

    def _shown(self, value: Any) -> Any:
        if self.annotation is Any:
            return as_json(value)
        try:
            return self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        except ValueError as error:
            if "utf-8" not in str(error):
                raise
            return as_json(self._adapter.dump_python(value, by_alias=True, warnings=False))

    def _from_visible(self, data: Any) -> Any:
        """With no exact form to go by, validating is right only if it changes nothing."""
        if not (self._code or self._classes):
            return self.load(data)
        with suppress(ValueError):
            if self._shown(value := self.load(data)) == data:
                return value
        with suppress(ValueError), _validating():
            if self._shown(value := self._bare_builder.validate_json(json.dumps(data))) == data:
                return value
        return self.load(data)

    def _from_changed_type(self, held: dict[str, Any]) -> Any:
        with _validating():
            return self._builder.validate_python(decode(held["exact"], None), strict=False)

    def _restore_items(self, stored: list[Any], sources: Sequence["Schema"]) -> Any:
        kind, item = item_type(self.annotation)
        if kind is None:
            return self.load(visible(stored))
        inner = [*sources, *(schema_of(item_type(source.annotation)[1]) for source in sources)]
        items = kind(schema_of(item).restore(each, inner) for each in stored)
        return items if self._outer_code == schema_of(item)._outer_code else self.validate(items)

    @functools.cached_property
    def _nodes(self) -> list[dict[str, Any]]:
        return list(nodes(self._adapter.core_schema))

    @functools.cached_property
    def _code(self) -> list[Any]:
        """The user's validators."""
        return [code for node in self._nodes if (code := user_code(node))]

    @functools.cached_property
    def _outer_code(self) -> list[Any]:
        """Those that belong to no class, so that no instance shows that they have run."""
        outer = nodes(self._adapter.core_schema, into_objects=False)
        return [code for node in outer if (code := user_code(node))]

    @functools.cached_property
    def _classes(self) -> list[type]:
        kinds = ("model", "dataclass", "enum", "call")
        return [node.get("cls") or node["function"] for node in self._nodes if node["type"] in kinds]

    def _known_classes(self) -> dict[str, type]:
        found = list(self._classes)
        for kind in found:
            found += kind.__subclasses__() if isinstance(kind, type) else ()
        return {
            name: k for k in reversed(found) for name in (k.__qualname__, f"{k.__module__}:{k.__qualname__}")
        }

    @functools.cached_property
    def _is_loose(self) -> bool:
        """Whether it is a type such as `dict`, which takes JSON-shaped data of any kind."""
        return not (self._code or self._classes) and any(node["type"] == "any" for node in self._nodes)

    @functools.cached_property
    def _fingerprint(self) -> str:
        required, optional = without_none(self.annotation)
        if optional:
            return schema_of(required)._fingerprint
        names = [kind.__qualname__ for kind in self._classes]
        shape = json.dumps([_without_words(self.json, ("description", "default", "examples")), names])
        return hashlib.sha256(shape.encode()).hexdigest()[:12]

    @functools.cached_property
    def _once(self) -> Any:
        return trusting_instances(self._adapter.core_schema) if self._code else self._adapter

    @functools.cached_property
    def _builder(self) -> SchemaValidator:
        return without_validators(self._adapter.core_schema, check_only=False)

    @functools.cached_property
    def _checker(self) -> SchemaValidator:
        return without_validators(self._adapter.core_schema, check_only=True)

    # Older versions stored what a validator gave with no exact form, and so with no mark of its type.
    @functools.cached_property
    def _bare_builder(self) -> SchemaValidator:
        return without_validators(without_input_bounds(self._adapter.core_schema), check_only=False)

    @functools.cached_property
    def _bare_checker(self) -> SchemaValidator:
        return without_validators(without_input_bounds(self._adapter.core_schema), check_only=True)

    @functools.cached_property
    def _stored(self) -> JsonSchema:
        return self._adapter.json_schema(mode="serialization")

    def shapes(self, fields: Sequence[str] = ()) -> list[JsonSchema]:
        """The forms that a stored value, or a field of it, can take. Empty if there is no such field."""
        found = list(self._alternatives(self._stored))
        for name in fields:
            inner = (_field(shape, name) for shape in found)
            found = [option for shape in inner if shape is not None for option in self._alternatives(shape)]
        return found

    def kinds(self, fields: Sequence[str] = ()) -> set[str] | None:
        """The JSON types that a value can have, or None if it can have any."""
        kinds = [shape.get("type") for shape in self.shapes(fields)]
        return {str(kind) for kind in kinds} if all(isinstance(kind, str) for kind in kinds) else None

    def _alternatives(self, shape: JsonSchema) -> Iterator[JsonSchema]:
        if "$ref" in shape:
            yield from self._alternatives(self._stored["$defs"][shape["$ref"].rpartition("/")[2]])
        elif options := shape.get("anyOf") or shape.get("oneOf"):
            for option in options:
                yield from self._alternatives(option)
        else:
            yield shape


def schema_of(annotation: Any) -> Schema:
    try:
        hash(annotation)
    except TypeError:
        return Schema(annotation)
    return _cached(annotation, repr(annotation))


@functools.lru_cache(maxsize=512)
def _cached(annotation: Any, _spelling: str) -> Schema:
    """Keyed by spelling too, because `int | str` equals `str | int`."""
    return Schema(annotation)


def without_constraints(annotation: Any) -> Any:
    """The type with no `Annotated` at any depth."""
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}))["it"]
    except NameError:  # A recursive type that names itself.
        return annotation


def without_none(annotation: Any) -> tuple[Any, bool]:
    """`T` for `T | None`, and whether None was allowed."""
    options = get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else ()
    if type(None) not in options:
        return annotation, False
    return functools.reduce(operator.or_, (kind for kind in options if kind is not type(None))), True


def item_type(annotation: Any) -> tuple[type | None, Any]:
    """The class that makes a collection, and the type of its items. None and `Any` for other types."""
    annotation = without_none(annotation)[0]
    kind, arguments = get_origin(annotation), get_args(annotation)
    if kind is Annotated:
        return item_type(arguments[0])
    if kind in (list, Sequence, Collection, Iterable) and arguments:
        return list, arguments[0]
    if (kind in (set, frozenset) and arguments) or (kind is tuple and arguments[1:] == (...,)):
        return kind, arguments[0]
    return None, Any


def without_titles(schema: Any) -> Any:
    """Pydantic's titles repeat the field names, and would be paid for on every call."""
    return _without_words(schema, ("title",))


def _without_words(schema: Any, words: Collection[str]) -> Any:
    if isinstance(schema, list):
        return [_without_words(part, words) for part in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for word, value in schema.items():
        if word in words:
            continue
        if word in ("properties", "$defs"):
            cleaned[word] = {name: _without_words(part, words) for name, part in value.items()}
        elif word in ("default", "const", "enum", "examples"):
            cleaned[word] = value
        else:
            cleaned[word] = _without_words(value, words)
    return cleaned


def explain(error: Exception) -> str:
    """Each field and its problem, on one line."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_url=False)
    ]
    more = len(problems) - _MAX_PROBLEMS
    return "; ".join(problems[:_MAX_PROBLEMS]) + (f"; and {more} more" if more > 0 else "")


def _field(shape: JsonSchema, name: str) -> JsonSchema | None:
    if shape.get("type", "object") != "object":
        return None
    if name in shape.get("properties", {}):
        return dict(shape["properties"][name])
    others = shape.get("additionalProperties", "properties" not in shape)
    return None if others is False else others if isinstance(others, dict) else {}


@contextmanager
def _validating() -> Iterator[None]:
    try:
        yield
    except (TypeError, LookupError, AttributeError) as error:  # A validator met data of another shape.
        raise ValueError(f"a validator raised {type(error).__name__}: {error}") from error


def _holds_object(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_object, value.values() if isinstance(value, dict) else value))
    return isinstance(value, BaseModel) or dataclasses.is_dataclass(value)
