"""Shows how a request differs from a recorded one."""

import difflib
import json
import textwrap
from collections.abc import Iterator
from typing import Any

_WIDTH = 100
_MOST_LINES = 40


def lines_of(request: dict[str, Any]) -> list[str]:
    return [part for line in _lines(request) for part in _wrapped(line)]


def likeness(recorded: dict[str, Any], now: dict[str, Any]) -> float:
    return difflib.SequenceMatcher(None, lines_of(recorded), lines_of(now)).ratio()


def difference(recorded: dict[str, Any], now: dict[str, Any]) -> str:
    diff = difflib.unified_diff(lines_of(recorded), lines_of(now), "recorded", "now", n=1, lineterm="")
    lines = ["..." if line.startswith("@@") else line for line in diff]
    more = len(lines) - _MOST_LINES
    return "\n".join(lines[:_MOST_LINES] + [f"... and {more} more lines"] * (more > 0))


def _lines(request: dict[str, Any]) -> Iterator[str]:
    for name, value in request.items():
        if name == "messages":
            for message in value:
                yield f"[{message.get('role')}]"
                yield from str(message.get("text", "")).split("\n")
                rest = {key: part for key, part in message.items() if key not in ("role", "text")}
                yield from _lines(rest)
        else:
            for part in value if isinstance(value, list) else [value]:
                yield f"{name}: {json.dumps(part, ensure_ascii=False, sort_keys=True)}"


def _wrapped(line: str) -> list[str]:
    line = line.replace("\r", "\\r").replace("\t", "\\t")
    line += "·" * line.endswith(" ")  # Or a change in the spaces at its end could not be seen.
    return textwrap.wrap(line, _WIDTH, drop_whitespace=False) or [""]
