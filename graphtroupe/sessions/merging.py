"""Applies a person's edit of a value's JSON, and leaves what they did not touch as it was.

The JSON that they were shown has aliases, masked secrets and the results of validators. Validated
afresh, it would change in places that they never edited.
"""

from contextlib import suppress
from typing import Any

from graphtroupe.declare.exact import contents, encode
from graphtroupe.declare.schemas import Schema


def merged(schema: Schema, stored: Any, edited: Any) -> Any:
    """The new stored value. Raises `ValueError`, or `TypeError` if the value has no exact form."""
    held = contents(stored)
    assert held is not None
    shown, exact = held["visible"], held["exact"]
    if edited == shown:
        return stored

    def validated(data: Any) -> Any:
        return encode(schema.validate(_as_input(schema, data, shown, exact, is_top=True), by_name=True))

    # Validating the old value too shows which parts of the result the edit had no bearing on.
    new = validated(edited)
    with suppress(ValueError):
        new = _keeping_old(new, validated(shown), exact)
    return schema.dump(schema.decode(new))


def _as_input(schema: Schema, data: Any, shown: Any, exact: Any, *, is_top: bool = False) -> Any:
    """`data` under its fields' own names, with the true value of each part that is as it was shown."""
    if data == shown and not is_top:
        return schema.decode(exact)
    if isinstance(data, list) and isinstance(shown, list) and isinstance(exact, list):
        if len(shown) != len(exact):
            return data
        items = []
        for index, item in enumerate(data):
            is_in_place = len(data) == len(shown) and (item == shown[index] or item not in shown)
            old = index if is_in_place else shown.index(item) if item in shown else None
            items.append(item if old is None else _as_input(schema, item, shown[old], exact[old]))
        return items
    if not (isinstance(data, dict) and isinstance(shown, dict) and _has_fields(exact)):
        return data
    fields, aliases = exact["fields"], exact.get("aliases", {})
    dumped = {aliases.get(name, name) for name in shown}
    given = {name: schema.decode(part) for name, part in fields.items() if name not in dumped}
    for name, part in data.items():
        own = aliases.get(name, name)
        if name not in shown:
            given[own] = part
        elif own in fields:  # Any other is computed.
            given[own] = _as_input(schema, part, shown[name], fields[own])
    return given


def _keeping_old(new: Any, unedited: Any, old: Any) -> Any:
    if new == unedited:
        return old
    if all(isinstance(each, list) for each in (new, unedited, old)) and len(unedited) == len(old):
        return [old[unedited.index(item)] if item in unedited else item for item in new]
    if all(map(_has_fields, (new, unedited, old))) and new["is"] == old["is"]:
        known = unedited["fields"].keys() & old["fields"].keys()
        fields = {
            name: _keeping_old(part, unedited["fields"][name], old["fields"][name]) if name in known else part
            for name, part in new["fields"].items()
        }
        return {**new, "fields": fields}
    return new


def _has_fields(exact: Any) -> bool:
    return isinstance(exact, dict) and "fields" in exact and not exact.get("root")
