"""What a subgraph hands back to the graph around it."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphtroupe.format import LOG, Entry, WroteEntry
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import value_of

_HANDED_UP = ("answer", "summary", "withdraw", "transfer", "active", "spent", "wrote", "collected", "kept")


def result_of(output: Mapping[str, Any]) -> Any:
    """A subgraph's last answer, or all those of a `ForEach`. Failing that, what a silent step wrote."""
    if entry := next(
        (e for e in reversed(output[LOG]) if e["kind"] in ("answer", "summary", "collected")), None
    ):
        return value_of(entry)
    written = log.last(output[LOG], WroteEntry)
    return output.get(written["key"]) if written else None


def handed_up(entries: Sequence[Entry], *, with_tool_calls: bool) -> list[Entry]:
    """The entries that matter outside the subgraph."""
    kinds = (*_HANDED_UP, "call", "result") if with_tool_calls else _HANDED_UP
    kept = [entry for entry in entries if entry["kind"] in kinds]
    return [*kept, {"kind": "exit"}] if log.exit_pending(entries) else kept
