"""Pydantic's `TypeAdapter`, made to take `typing.TypedDict` on Python 3.11 too."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from graphtroupe.common.forking import ForkSafeLock

_lock = ForkSafeLock()


def type_adapter(annotation: Any) -> TypeAdapter[Any]:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        if error.code != "typed-dict-version":
            raise
    from pydantic._internal import _generate_schema

    # On 3.11 the class forgets its bases, so Pydantic's own settings are not inherited. Its fields are.
    with _lock:
        before, _generate_schema._SUPPORTS_TYPEDDICT = _generate_schema._SUPPORTS_TYPEDDICT, True
        try:
            return TypeAdapter(annotation)
        finally:
            _generate_schema._SUPPORTS_TYPEDDICT = before
