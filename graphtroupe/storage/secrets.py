"""The last guard: whichever way an API key came into a run's data, it is not written."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from graphtroupe.storage.text import map_strings

_SHORTEST = 16  # A dummy key such as "anything" is also a word, or part of a checkpoint's structure.
_MASK = "[secret]"

_hidden: ContextVar[tuple[str, ...]] = ContextVar("graphtroupe_secrets", default=())


@contextmanager
def hiding(secrets: Iterable[str]) -> Iterator[None]:
    token = _hidden.set((*_hidden.get(), *(secret for secret in secrets if len(secret) >= _SHORTEST)))
    try:
        yield
    finally:
        _hidden.reset(token)


def redacted(value: Any) -> Any:
    """JSON-shaped data without the secrets. The same object, if it holds none."""
    secrets = _hidden.get()
    text = repr(value) if secrets else ""
    for secret in (secret for secret in secrets if repr(secret)[1:-1] in text):
        value = map_strings(value, lambda text: text.replace(secret, _MASK))  # noqa: B023
    return value


def masked(data: bytes) -> bytes:
    """Serialised data without the secrets. The format counts bytes, so each mask is as long as its secret."""
    for secret in (secret.encode(errors="replace") for secret in _hidden.get()):
        data = data.replace(secret, _MASK.encode().ljust(len(secret), b"*"))
    return data
