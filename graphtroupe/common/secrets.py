"""The one place that masks API keys, in text, in data and in serialised bytes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from graphtroupe.common.strings import map_strings

MASK = "[secret]"

_SHORTEST = 8
# A dummy key such as "anything" or "not-needed" is also ordinary text, or part of a checkpoint's structure.
_PLAIN_WORDS = re.compile(r"(?!sk-)(?=.{,15}$)[a-z]+([-_][a-z]+)?")

_hidden: ContextVar[tuple[str, ...]] = ContextVar("graphtroupe_secrets", default=())


def secrets_among(values: Iterable[str | None]) -> tuple[str, ...]:
    """The values that are masked. The longest come first, since one may hold another."""
    long = {value for value in values if value and len(value) >= _SHORTEST}
    real = (value for value in long if not _PLAIN_WORDS.fullmatch(value))
    return tuple(sorted(real, key=lambda value: (-len(value), value)))


def redact(text: str, secrets: Iterable[str | None]) -> str:
    return _replace(text, secrets_among(secrets))


@contextmanager
def hiding(secrets: Iterable[str | None]) -> Iterator[None]:
    """Name the secrets for `redacted` and `masked`, which guard whatever is stored or reported."""
    token = _hidden.set(secrets_among([*_hidden.get(), *secrets]))
    try:
        yield
    finally:
        _hidden.reset(token)


def redacted(value: Any) -> Any:
    """JSON-shaped data without the secrets. The same object, if it holds none."""
    secrets = _hidden.get()
    text = repr(value) if secrets else ""
    found = [secret for secret in secrets if repr(secret)[1:-1] in text]
    return map_strings(value, lambda text: _replace(text, found)) if found else value


def masked(data: bytes) -> bytes:
    """Serialised data without the secrets. The format counts bytes, so each mask is as long as its secret."""
    for secret in (secret.encode(errors="replace") for secret in _hidden.get()):
        data = data.replace(secret, MASK.encode().ljust(len(secret), b"*"))
    return data


def _replace(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
