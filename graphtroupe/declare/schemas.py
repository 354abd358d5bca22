"""Types as we use them: to validate a value, to store it as JSON, and to describe it to a model."""

import functools
import json
import operator
import types
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

JsonSchema = dict[str, Any]

_MAX_PROBLEMS = 5


class Schema:
    """Raises one of Pydantic's errors if `annotation` is not a type that JSON can hold."""

    def __init__(self, annotation: Any) -> None:
        if isinstance(annotation, dict | list | str):
            raise TypeError(f"it is a {type(annotation).__name__}, not a type")
        self.annotation = annotation
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        self.json = without_titles(self._adapter.json_schema())

    def __str__(self) -> str:
        annotation = without_constraints(self.annotation)
        if isinstance(annotation, type):
            return annotation.__name__
        return str(annotation).replace("typing.", "").replace("__main__.", "")

    def load(self, data: Any) -> Any:
        """The Python value for JSON-shaped data. Raises `ValueError`."""
        try:
            # A value is stored under its field's name when only its validation has an alias.
            return self._adapter.validate_json(json.dumps(data), by_name=True)
        except (TypeError, LookupError, AttributeError) as error:  # A validator met data of another shape.
            raise ValueError(f"a validator raised {type(error).__name__}: {error}") from error

    def dump(self, value: Any) -> Any:
        return self._adapter.dump_python(value, mode="json", by_alias=True)

    def clean(self, value: Any) -> Any:
        """A Python value, validated, as JSON-shaped data. Raises `ValueError`."""
        return self.dump(self._adapter.validate_python(value))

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


def without_titles(schema: Any) -> Any:
    """Pydantic's titles repeat the field names, and would be paid for on every call."""
    if isinstance(schema, list):
        return [without_titles(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for word, value in schema.items():
        if word in ("properties", "$defs"):
            cleaned[word] = {name: without_titles(part) for name, part in value.items()}
        elif word in ("default", "const", "enum", "examples"):
            cleaned[word] = value
        elif word != "title":
            cleaned[word] = without_titles(value)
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
