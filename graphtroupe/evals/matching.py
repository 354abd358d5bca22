"""Tests on a value: a reply, a key or a call's arguments."""

import json
import re
import subprocess
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphtroupe.declare.template import as_text
from graphtroupe.wiring import same_value

Matcher = Callable[[Any], str | None]
"""Says what is wrong with a value, in words that follow its name; None if it fits."""

_SHOWN_CHARS = 160
_SEARCH_SECONDS = 5
_SEARCH = "import json, re, sys; print(bool(re.search(*json.load(sys.stdin))))"
_PLAIN = str.maketrans("‘’“”\u00a0", "''\"\" ")


def shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}…"


def is_set(value: Any) -> str | None:
    return "is unset" if value is None else None


def equal(wanted: Any, spelling: str | None = None) -> Matcher:
    """`spelling` is how the file wrote it, so that `007` and `no` also match those texts."""

    def check(value: Any) -> str | None:
        if isinstance(value, str) and spelling is not None:
            fits = _canonical(value).strip() == _canonical(spelling).strip()
        else:
            fits = same_value(value, wanted)
        return None if fits else is_set(value) or f"is {shown(value)}, not {shown(wanted)}"

    return check


def containing(part: str, *, wanted: bool = True) -> Matcher:
    def check(value: Any) -> str | None:
        if value is not None and (_loose(part) in _loose(as_text(value))) == wanted:
            return None
        return is_set(value) or f"{'lacks' if wanted else 'contains'} {shown(part)}: {shown(value)}"

    return check


def matching(pattern: re.Pattern[str]) -> Matcher:
    def check(value: Any) -> str | None:
        try:
            if value is not None and _search(pattern.pattern, as_text(value)):
                return None
        except subprocess.TimeoutExpired:
            return (
                f"could not be searched for /{pattern.pattern}/ in {_SEARCH_SECONDS} s. Simplify the pattern."
            )
        return is_set(value) or f"does not match /{pattern.pattern}/: {shown(value)}"

    return check


def _search(pattern: str, text: str) -> bool:
    """In a process of its own: a search that backtracks without end cannot be stopped, and holds the GIL."""
    command, given = [sys.executable, "-I", "-S", "-c", _SEARCH], json.dumps([pattern, text]).encode()
    done = subprocess.run(command, input=given, capture_output=True, timeout=_SEARCH_SECONDS, check=True)
    return done.stdout.strip() == b"True"


def with_fields(fields: Mapping[str, Matcher]) -> Matcher:
    """Other fields are ignored. A name may be a path, as in `report.reason` or `plan.0`."""

    def check(value: Any) -> str | None:
        problems = (f"{name} {why}" for name, test in fields.items() if (why := test(at(value, name))))
        return is_set(value) or next((f"has a wrong field: {problem}" for problem in problems), None)

    return check


def with_only(fields: Mapping[str, Matcher]) -> Matcher:
    def check(value: Any) -> str | None:
        if not isinstance(value, dict) or value.keys() != fields.keys():
            return is_set(value) or f"does not have just the fields {shown(list(fields))}: {shown(value)}"
        return with_fields(fields)(value)

    return check


def with_items(items: Sequence[Matcher]) -> Matcher:
    def check(value: Any) -> str | None:
        if not isinstance(value, list) or len(value) != len(items):
            return is_set(value) or f"is not a list of {len(items)}: {shown(value)}"
        return with_fields({str(index): test for index, test in enumerate(items)})(value)

    return check


def every(tests: Sequence[Matcher]) -> Matcher:
    return lambda value: next(filter(None, (test(value) for test in tests)), None)


def at(value: Any, path: str) -> Any:
    """The part of `value` at a dotted path, or None."""
    if isinstance(value, dict) and path in value:
        return value[path]
    for name in path.split("."):
        if isinstance(value, list) and name.isdecimal() and int(name) < len(value):
            value = value[int(name)]
        else:
            value = value.get(name) if isinstance(value, dict) else None
    return value


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(_PLAIN)


def _loose(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())
