"""A request as `ModelStarted` carries it: whole, except for what is stored elsewhere.

An item's `role` is "system", "user", "assistant" or "tool". Besides those:
    {"role": "earlier", "messages": n, "turns": k}   the last k of `earlier_turns(messages[:n])`
    {"role": "stored", "first": id, "count": n}      n of the conversation's messages, as they are
A tool result that was sent unchanged has `result`, the id of its `ToolFinished`, for `text`.
"""

from collections.abc import Sequence
from itertools import dropwhile, takewhile
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.config import get_config

from graphtroupe.format import Entry, ResultEntry, message_data
from graphtroupe.langgraph_internals import read_channels
from graphtroupe.nodes import log


def shown(
    messages: Sequence[BaseMessage],
    known: Sequence[BaseMessage],
    marker: dict[str, Any],
    entries: Sequence[Entry] = (),
) -> list[dict[str, Any]]:
    """`marker` stands for the `known` messages, if they still follow the system message."""
    results = {
        entry["call"]: entry["text"] for entry in log.only(entries, ResultEntry) if not entry.get("unseen")
    }
    end = 1 + len(known)
    if known and list(messages[1:end]) == list(known):
        return [
            message_data(messages[0]),
            marker,
            *(message_data(message, results) for message in messages[end:]),
        ]
    return [message_data(message, results) for message in messages]


def stored_among(messages: Sequence[BaseMessage]) -> tuple[Sequence[BaseMessage], dict[str, Any]]:
    """Those at the start that are a run of the graph's `messages`, and the marker that stands for them."""
    try:
        held = read_channels(get_config(), "messages") or ()
    except (RuntimeError, KeyError):  # Outside any graph, or in one without messages.
        held = ()
    first = messages[0].id if messages else None
    if first is None:
        return (), {}
    run = dropwhile(lambda message: getattr(message, "id", None) != first, held)
    same = [mine for mine, _ in takewhile(lambda pair: pair[0] == pair[1], zip(messages, run, strict=False))]
    return same, {"role": "stored", "first": first, "count": len(same)}
