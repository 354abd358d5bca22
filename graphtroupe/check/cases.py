"""Compares a `Switch`'s cases with the values that its key or function can give."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError

from graphtroupe.check.report import Report, suggestion
from graphtroupe.declare.blocks import Switch
from graphtroupe.declare.functions import EMPTY, signature_of
from graphtroupe.declare.schemas import JsonSchema, Schema, schema_of
from graphtroupe.declare.template import TODAY, Read
from graphtroupe.wiring import Site, same_value

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}


def check_function_cases(report: Report, site: Site, switch: Switch) -> None:
    with suppress(TypeError, PydanticUserError, PydanticUndefinedAnnotation):  # Then it may return anything.
        if callable(switch.on) and (returns := signature_of(switch.on).return_annotation) is not EMPTY:
            _compare(report, site, "its function's result", schema_of(returns).shapes(), may_be_absent=False)


def check_key_cases(report: Report, site: Site, read: Read, *, may_be_unset: bool) -> None:
    """A key that is unset, and a field of None, count as None."""
    schema = schema_of(str) if read.key == TODAY else site.space.keys[read.key].schema
    outer = [read.fields[:depth] for depth in range(1, len(read.fields))]
    shapes = schema.shapes(read.fields)
    if may_be_unset or any("null" in (schema.kinds(fields) or ()) for fields in outer):
        shapes.append({"type": "null"})
    _compare(report, site, f'"{read}"', shapes, may_be_absent=_may_lack(schema, read.fields))


def _compare(
    report: Report, site: Site, what: str, shapes: Sequence[JsonSchema], *, may_be_absent: bool
) -> None:
    given = [value for case in site.cases for value in case.values]
    listed = [value for shape in shapes for value in _values(shape) or ()]
    kinds = [shape.get("type") for shape in shapes if _values(shape) is None]
    allowed = dict.fromkeys([*map(repr, listed), *(f"any {kind}" for kind in kinds)])
    for value in given:
        if _among(value, listed) or (value is None and may_be_absent) or any(_is(value, k) for k in kinds):
            continue
        fix = suggestion(str(value), (each for each in listed if isinstance(each, str)))
        fix += "Give each value a case of its own. " if isinstance(value, list) else ""
        message = f"It has a case for {value!r}, which {what} can never be."
        report.add(site, message, f"{fix}It can be: {', '.join(allowed)}.")
    missing = dict.fromkeys(repr(value) for value in listed if not _among(value, given))
    if missing and not any(case.is_default for case in site.cases):
        fix = "Add each to cases, or give a default. Either may be None, to do nothing."
        report.add(site, f"It has no case for {', '.join(missing)}, which {what} can be.", fix)


def _values(shape: JsonSchema) -> list[Any] | None:
    """All the values of a type, if they can be listed."""
    if "const" in shape:
        return [shape["const"]]
    fixed: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
    return shape.get("enum") or fixed.get(str(shape.get("type")))


def _among(value: Any, values: Sequence[Any]) -> bool:
    return any(same_value(value, each) for each in values)


def _is(value: Any, kind: Any) -> bool:
    return str(kind) not in _TYPES or type(value) in _TYPES[kind]


def _may_lack(schema: Schema, fields: Sequence[str]) -> bool:
    """Whether a field may be left out, as one of a dict, or of only some members of a union, can."""
    return any(
        name not in shape.get("required", ()) and "default" not in shape.get("properties", {}).get(name, ())
        for depth, name in enumerate(fields)
        for shape in schema.shapes(fields[:depth])
    )
