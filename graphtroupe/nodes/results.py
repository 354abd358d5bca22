"""What a subgraph hands back to the graph around it."""

from collections.abc import Mapping, Sequence
from typing import Any

from graphtroupe.nodes import log
from graphtroupe.nodes.answers import value_of
from graphtroupe.nodes.log import Entry

_SPOKEN = ("answer", "summary", "withdraw", "transfer", "active", "spent")


def result_of(output: Mapping[str, Any]) -> Any:
    """A subgraph's last answer, or all those of a `ForEach`. Failing that, what a silent step wrote."""
    if entry := log.last(output[log.LOG], "answer", "summary", "collected"):
        return value_of(entry)
    written = log.last(output[log.LOG], "wrote")
    return output.get(written["key"]) if written else None


def handed_up(entries: Sequence[Entry], *, with_tool_calls: bool) -> list[Entry]:
    """The entries that matter outside the subgraph."""
    kept = log.only(
        entries, *_SPOKEN, "wrote", "collected", "kept", *(("call", "result") if with_tool_calls else ())
    )
    return [*kept, {"kind": "exit"}] if log.exit_pending(entries) else kept
