"""Outside input: its encoding, and the limits past which it is refused before it is parsed."""

import json
import re
from itertools import accumulate
from pathlib import Path
from typing import Any

from graphtroupe.errors import UsageError

MB = 2**20
MAX_DEPTH = 100
"""Deeper values overflow the stack of whoever validates or stores them."""
MAX_VALUES = 1_000_000

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def encoding_of(start: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. A code page is never guessed."""
    return json.detect_encoding(start)


def read_bytes(path: Path, limit: int, advice: str) -> bytes:
    """Raises `OSError`, or `UsageError` if there is more than `limit`."""
    with path.open("rb") as file:
        data = b"" if (is_over := path.stat().st_size > limit) else file.read(limit + 1)
    if is_over or len(data) > limit:  # A pipe or a device has no size.
        raise UsageError(f"{path} is over {limit / MB:.0f} MB. {advice}")
    return data


def check_json(text: str, what: str, *, max_values: int = MAX_VALUES, max_depth: int = MAX_DEPTH) -> None:
    """Raises `UsageError` if `text` is nested too deeply or holds too many values."""
    shape, strings = _JSON_STRING.subn("", text, count=2 * max_values)
    if strings == 2 * max_values or sum(map(shape.count, ",[{")) > max_values:
        raise UsageError(f"{what} holds more than {max_values:,} values. Split it.")
    brackets = shape.encode(errors="ignore").translate(None, _NOT_BRACKETS)[: 2 * max_values]
    if max(accumulate(1 if mark in b"[{" else -1 for mark in brackets), default=0) > max_depth:
        raise UsageError(f"{what} is nested too deeply: the limit is {max_depth} levels. Flatten it.")


def is_too_deep(value: Any) -> bool:
    """For JSON that a library has parsed already."""
    level = [value]
    for _ in range(MAX_DEPTH):
        holders = (it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list))
        if not (level := [inner for holder in holders for inner in holder]):
            return False
    return any(isinstance(it, dict | list) for it in level)
