"""Values that are typed on the command line or piped in."""

import io
import json
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from graphtroupe.common.reading import MB, check_json, encoding_of
from graphtroupe.errors import UsageError

if TYPE_CHECKING:
    from graphtroupe.declare.graphs import Graph


_MAX_PIPED = 20 * MB


def json_or_text(text: str, what: str = "The value") -> Any:
    if text.lstrip().startswith(("[", "{")):
        check_json(text, what)
    try:
        return json.loads(text)
    except ValueError:
        return text


def json_object(text: str) -> dict[str, Any]:
    value = json_or_text(text)
    if not isinstance(value, dict):
        raise UsageError(f'The arguments must be a JSON object, such as {{"amount": 20}}, not: {text}')
    return value


def key_values(pairs: Sequence[str], flag: str, graph: "Graph") -> dict[str, Any]:
    """Each `KEY=VALUE`. A key that holds text takes the value as it is; any other reads it as JSON."""
    values = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (equals and (key := key.strip())):
            raise UsageError(f"{flag} takes KEY=VALUE, not {pair!r}.")
        if key in values:
            raise UsageError(f'{flag} gives "{key}" twice. Give it once; a list is written as JSON.')
        values[key] = text if _holds_text(graph, key) else json_or_text(text, f'{flag} "{key}"')
    return values


def piped_lines(*, as_one_message: bool = False) -> Iterator[str]:
    """Standard input, as UTF-8 or as the UTF-16 that Windows tools write."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        start = sys.stdin.buffer.peek(4)[:4] if isinstance(sys.stdin.buffer, io.BufferedReader) else b""
        sys.stdin.reconfigure(encoding=encoding_of(start), errors="strict", newline=None)
    try:
        size = 0
        while line := sys.stdin.readline(_MAX_PIPED + 1):
            size = size * as_one_message + len(line)
            if size > _MAX_PIPED:
                raise UsageError(f"The piped message is over {_MAX_PIPED // MB} MB. Send a part of it.")
            if "\0" in line:
                raise UnicodeError
            yield line
    except UnicodeError:
        raise UsageError("The input is not UTF-8 text. Save it as UTF-8; files go with --attach.") from None


def _holds_text(graph: "Graph", key: str) -> bool:
    from graphtroupe.wiring import wiring_of

    if wiring := wiring_of(graph):
        return key in wiring.keys and (wiring.keys[key].schema.kinds() or set()) - {"null"} == {"string"}
    return getattr(graph.channels.get(key), "ValueType", None) in (str, str | None)
