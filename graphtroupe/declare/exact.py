"""A validated value as JSON, with nothing lost, and back again without running its validators.

A type's own JSON form may lose something: a secret is masked, a field is excluded, a validator would
change the value a second time. Such a value travels in an envelope, which holds the `visible` form
for people and models, and the `exact` one for code. In the exact form, whatever JSON lacks is an
object with its class under `is`, and either `fields` or `data`. All of these names are stored.
"""

import base64
import dataclasses
import functools
import math
import sys
import weakref
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import PydanticUndefined, to_jsonable_python

from graphtroupe.declare.type_adapter import type_adapter

ENVELOPE = "__graphtroupe__"

_SECRETS = (Secret, SecretStr, SecretBytes)
_COLLECTIONS = (tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, Counter)

# A class that is defined inside a function cannot be found through its module.
_encoded: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


def envelope(shown: Any, exact: Any, fingerprint: str | None = None) -> dict[str, Any]:
    return {ENVELOPE: {"visible": shown, "exact": exact, "type": fingerprint}}


def with_exact_form(value: Any) -> Any:
    """A stored form for a validated value whose type is not at hand, such as a tool's argument."""
    shown = as_json(value, fallback=str)
    with suppress(TypeError):
        return value if has_envelope(value) else envelope(shown, encode(value))
    return shown


def as_json(value: Any, fallback: Any = None) -> Any:
    try:
        return to_jsonable_python(value, fallback=fallback)
    except ValueError:  # Perhaps bytes that are not text.
        python = _adapter(object).dump_python(value, by_alias=True, warnings=False)
        return to_jsonable_python(python, fallback=fallback, bytes_mode="base64")


def sealed(stored: Any) -> dict[str, Any]:
    """Marks an input as validated, so that the turn's first node does not validate it again."""
    return {ENVELOPE: {"visible": visible(stored), "sealed": stored}}


def contents(stored: Any) -> dict[str, Any] | None:
    """What an envelope holds. None for any other value."""
    return stored.get(ENVELOPE) if isinstance(stored, dict) else None


def has_envelope(stored: Any) -> bool:
    if isinstance(stored, dict):
        return ENVELOPE in stored or any(map(has_envelope, stored.values()))
    return isinstance(stored, list) and any(map(has_envelope, stored))


def visible(stored: Any) -> Any:
    """A stored value as people, models and untyped code see it."""
    if not has_envelope(stored):
        return stored
    if isinstance(stored, list):
        return [visible(item) for item in stored]
    held = contents(stored)
    return held["visible"] if held else {name: visible(item) for name, item in stored.items()}


def is_same(value: Any, data: Any) -> bool:
    """Whether a Python value is this JSON-shaped data already."""
    return type(value) is type(data) and (value == data) is True


def field_of(stored: Any, name: str) -> Any:
    """One field of a stored value, in stored form. Raises `KeyError`."""
    held = contents(stored)
    shown = held["visible"] if held else stored
    if not isinstance(shown, dict):
        raise KeyError(name)
    if held and isinstance(exact := _root(held["exact"]), dict):
        own_name = exact.get("aliases", {}).get(name, name)
        if own_name in exact.get("fields", ()):
            return envelope(shown[name], exact["fields"][own_name])
    return shown[name]


def fields_of(stored: Any) -> dict[str, Any]:
    return {name: field_of(stored, name) for name in visible(stored)}


def items_of(stored: Any) -> Any:
    """A stored list, as a list of stored items. Any other value is given in its visible form."""
    if not (held := contents(stored)):
        return stored
    shown, exact = held["visible"], _root(held["exact"])
    exact = exact.get("data") if isinstance(exact, dict) else exact
    if not (isinstance(shown, list) and isinstance(exact, list) and len(shown) == len(exact)):
        return shown
    if sorted(map(repr, shown)) == sorted(map(repr, exact)):  # A serializer may have sorted them.
        exact = shown
    return [envelope(*pair) for pair in zip(shown, exact, strict=True)]


def _root(exact: Any) -> Any:
    return exact["fields"]["root"] if isinstance(exact, dict) and exact.get("root") else exact


def encode(value: Any, around: tuple[int, ...] = ()) -> Any:
    """The exact form. Raises `TypeError` for an object that only its validator knows how to make."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if id(value) in around:
        raise TypeError("it contains itself")
    around = (*around, id(value))
    if kind is list:
        return [encode(item, around) for item in value]
    name = f"{kind.__module__}:{kind.__qualname__}"
    _encoded[name] = kind
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(kind):
        return {"is": name, **_object_parts(value, around)}
    if kind is dict and all(type(key) is str for key in value):
        return {"is": name, "fields": {key: encode(item, around) for key, item in value.items()}}
    if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo):
        return {"is": name, "data": value.isoformat(), "zone": value.tzinfo.key}
    return {"is": name, "data": encode(_data(value), around)}


def _data(value: Any) -> Any:
    kind: type = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, _SECRETS):
        return value.get_secret_value()
    if kind in _MAPPINGS:
        return [list(pair) for pair in value.items()]
    if kind in _COLLECTIONS or hasattr(kind, "_make"):
        return list(value)
    if kind in (bytes, bytearray):
        return base64.b64encode(value).decode()
    if kind is float:
        return repr(value)
    with suppress(PydanticUserError, ValueError):
        data = _adapter(kind).dump_python(value, mode="json", warnings=False)
        if type(again := _adapter(kind).validate_python(data)) is kind and again == value:
            return data
    raise TypeError(f"JSON cannot hold a {kind.__name__}")


def _object_parts(value: Any, around: tuple[int, ...]) -> dict[str, Any]:
    declared = _declared(type(value))
    fields = {name: getattr(value, name) for name in declared if hasattr(value, name)}
    parts: dict[str, Any] = {}
    if isinstance(value, BaseModel):
        fields |= value.model_extra or {}
        private = value.__pydantic_private__ or {}
        parts["unset"] = [name for name in declared if name not in value.model_fields_set]
        parts["root"] = value.__pydantic_root_model__
    else:
        private = {name: item for name, item in getattr(value, "__dict__", {}).items() if name not in fields}
    infos = getattr(type(value), "__pydantic_fields__", {}).items()
    parts["aliases"] = {info.serialization_alias: name for name, info in infos if info.serialization_alias}
    parts["private"] = {}
    for name, item in private.items():
        try:
            parts["private"][name] = encode(item, around)
        except TypeError:  # Such as a lock or a client, which the class has to make anew.
            parts["incomplete"] = True
    encoded = {name: encode(item, around) for name, item in fields.items()}
    return {"fields": encoded, **{name: part for name, part in parts.items() if part}}


def decode(exact: Any, classes: Mapping[str, type] | None) -> Any:
    """The value. Raises `ValueError` if one of its classes is gone, or needs a field that it lacks.

    `classes` are looked in first, by qualified name. With None, objects become dicts, and members of
    enums their values, for a type that has changed.
    """
    if isinstance(exact, list):
        return [decode(item, classes) for item in exact]
    if not isinstance(exact, dict):
        return exact
    kind = _class_named(exact["is"], classes or {})
    if "fields" in exact:
        fields = {name: decode(item, classes) for name, item in exact["fields"].items()}
        if classes is None or kind is dict:
            return fields["root"] if exact.get("root") else fields
    else:
        data = decode(exact["data"], classes)
        if classes is None and (kind is None or issubclass(kind, Enum)):
            return data
    if kind is None:
        raise ValueError(f"its class {exact['is'].partition(':')[2]} is not defined any more")
    if "fields" not in exact:
        value = _from_data(kind, data)
        return value.astimezone(ZoneInfo(exact["zone"])) if "zone" in exact else value
    value = assemble(kind, fields, exact.get("unset", ()))
    if exact.get("incomplete") and isinstance(value, BaseModel):
        value.model_post_init(None)
        vars(value).update(vars(decode({**exact, "incomplete": False}, classes)))
    for name, item in exact.get("private", {}).items():
        holder = value.__pydantic_private__ if isinstance(value, BaseModel) else vars(value)
        if holder is not None:
            holder[name] = decode(item, classes)
    return value


def _from_data(kind: Any, data: Any) -> Any:
    if kind in (bytes, bytearray):
        return kind(base64.b64decode(data))
    if kind in _MAPPINGS:
        return kind(dict(data))
    if hasattr(kind, "_make"):
        return kind._make(data)
    if kind is float or issubclass(kind, (Enum, *_SECRETS, *_COLLECTIONS)):
        return kind(data)
    return _adapter(kind).validate_python(data)


def assemble(kind: Any, fields: Mapping[str, Any], unset: Iterable[str] = ()) -> Any:
    """A model or dataclass with these fields, made without calling its code. The rest get defaults."""
    value, declared = object.__new__(kind), _declared(kind)
    own: dict[str, Any] = {}
    for name, info in declared.items():
        own[name] = fields[name] if name in fields else _default(kind, name, info, own)
    if issubclass(kind, BaseModel):
        extra = {name: item for name, item in fields.items() if name not in declared}
        private = {
            name: info.default_factory() if info.default_factory else info.get_default()
            for name, info in kind.__private_attributes__.items()
            if info.default_factory or info.default is not PydanticUndefined
        }
        own = {"__dict__": own, "__pydantic_fields_set__": set(fields).difference(unset)}
        if not kind.__pydantic_root_model__:
            own["__pydantic_extra__"] = extra if kind.model_config.get("extra") == "allow" else None
            own["__pydantic_private__"] = private if kind.__pydantic_post_init__ else None
        elif private:
            own["__pydantic_private__"] = private
    for name, item in own.items():
        object.__setattr__(value, name, item)
    return value


def _declared(kind: Any) -> Mapping[str, Any]:
    if issubclass(kind, BaseModel):
        return dict(kind.model_fields)
    return {field.name: field for field in dataclasses.fields(kind)}


def _default(kind: type, name: str, info: Any, others: dict[str, Any]) -> Any:
    if isinstance(info, dataclasses.Field):
        if info.default_factory is not dataclasses.MISSING:
            return info.default_factory()
        if info.default is not dataclasses.MISSING:
            return info.default
    elif not info.is_required():
        return info.get_default(call_default_factory=True, validated_data=others)
    raise ValueError(f'it lacks the field "{name}" of {kind.__name__}')


def _class_named(name: str, classes: Mapping[str, type]) -> type | None:
    """Nothing is imported. A user's module has another name when it is run, so that comes second."""
    module, _, qualified = name.partition(":")
    if found := classes.get(name) or classes.get(qualified) or _encoded.get(name):
        return found
    holder: Any = sys.modules.get(module)
    for part in qualified.split("."):
        holder = getattr(holder, part, None)
    return holder if isinstance(holder, type) else None


@functools.lru_cache(maxsize=128)
def _adapter(kind: type) -> TypeAdapter[Any]:
    return type_adapter(kind)
