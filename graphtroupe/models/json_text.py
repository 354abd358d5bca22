"""Finds the answer in a model's reply: drops its thoughts, and picks JSON out of fences and prose.

Each function passes over the text once. The patterns are possessive, so none backtracks.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from graphtroupe.common.reading import MAX_DEPTH

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
_TAG_OR_QUOTATION = re.compile(
    r"""
      (?P<open>^[ \t\ufeff]*+<think>(?![ ]++(?:tags?|blocks?|is|and)\b))
    | (?P<close></think>)
    | \w[ ]</think>(?![\r\n])        # in mid-sentence
    | (?P<mention><think>)
    | ```(?:"(?:[^"\\\n]|\\.)*+"?|[^`]|`(?!``))*+(?:```)?    # strings in a code block may hold fences
    | `(?![{\[])[^`\n]*+` | '</think>'
    | (?<!\d)"(?:[^"\\\n]|\\.)*+"?                           # after a digit it means inches
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)

_STRING = r'"(?:[^"\\]|\\.)*+"'
_SCALAR = rf"{_STRING}|-?\d[\d.eE+-]*+|true|false|null"
_LONE_SCALAR = re.compile(rf"\s*+({_SCALAR})\s*+\Z", re.DOTALL)
# A bracket starts a value, sound or broken, only if data follows it: "[see below" and "{name}" are prose.
_START = re.compile(
    rf"""
      (?P<fence>```(?:[a-zA-Z]\w*+(?=[\s{{\["]))?\s*+)(?:(?P<scalar>{_SCALAR})\s*+```)?
    | (?P<member>":\s*+)?
      (?P<bracket>
          \{{(?=\s*+(?:["'“}}/\#]|[\w-]++\s*+:))
        | \[(?=\s*+(?:["'“{{\[\]/\#\d-]|\.\.\.|\w++\s*+[,\]]))
      )
    """,
    re.VERBOSE | re.DOTALL,
)
_INSIDE = re.compile(rf"{_STRING}?|(?<!\w)'[^'\"\n]*+'|[\[\]{{}}]|```", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING}?)|,(?=\s*+[\]}}])", re.DOTALL)


def strip_thoughts(text: str) -> str:
    """`text` without `<think>` blocks. Tags in code, in quotes or in mid-sentence are not thoughts."""
    if THINK_OPEN not in text and THINK_CLOSE not in text:
        return text
    kept: list[str] = []
    start = position = 0
    opened = False
    while found := _TAG_OR_QUOTATION.search(text, position):
        position = found.end()
        if found["open"] or (found["mention"] and found.start() == start > 0):
            before = text[start : found.start()]
            end = text.find(THINK_CLOSE, position)
            if end < 0:
                if not any(part.strip() for part in (*kept, before)):
                    return ""  # The reply was cut off while thinking.
                break
            kept.append(before)
            start = position = end + len(THINK_CLOSE)
        elif found["close"] and not opened:
            start = position  # The chat template wrote the opening tag.
        opened = opened or found.lastgroup is not None
    return "".join([*kept, text[start:]]).strip() if start else text


def json_candidates(text: str) -> Iterator[Any]:
    """The JSON values in a reply, most likely first: the whole text, fenced ones, then those in prose.

    Within a kind the longer comes first, which puts a citation such as `[1]` last. Nothing inside
    another value is offered, even if that one is broken or cut off.
    """
    text = strip_thoughts(text).removeprefix("\ufeff")
    whole = _LONE_SCALAR.match(text)
    spans = [(True, whole[1])] if whole else _spans(text)
    for _, source in sorted(spans, key=lambda span: (not span[0], -len(span[1]))):
        source = _TRAILING_COMMA.sub(r"\1", source)
        try:
            value = json.loads(source, strict=False)  # Models put real line breaks in strings.
            json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # NaN, 1e999, half a surrogate
        except ValueError:
            continue
        yield value


def _spans(text: str) -> Iterator[tuple[bool, str]]:
    """The outermost stretches that may be JSON, each with whether a fence opens just before it."""
    position, fence_end, seen = 0, -1, False
    while found := _START.search(text, position):
        position = found.end()
        if found["scalar"]:
            yield True, found["scalar"]
        elif found["fence"]:
            fence_end = position
        else:
            start = found.start("bracket")
            position, usable = _end_of_value(text, start)
            # `"key": {...}` after a value is the rest of that value, which a stray bracket closed early.
            if usable and not (seen and found["member"]):
                yield start == fence_end, text[start:position]
            seen = True


def _end_of_value(text: str, start: int) -> tuple[int, bool]:
    """Where the bracket at `start` ends, and whether it was closed without going too deep."""
    closers: list[str] = []
    deepest = 0
    for token in _INSIDE.finditer(text, start):
        mark = token[0]
        if mark == "```":
            return token.start(), False
        if mark in ("{", "["):
            closers.append("}" if mark == "{" else "]")
            deepest = max(deepest, len(closers))
        elif mark == closers[-1]:
            closers.pop()
            if not closers:
                return token.end(), deepest <= MAX_DEPTH
    return len(text), False
