"""Rebuilds a model's whole request from the short form in `ModelStarted` (see nodes/prompt.py).

After the system message, {"role": "repeated", "call": id} stands for that earlier call's other messages.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import takewhile
from typing import Any

from langchain_core.messages import BaseMessage

from graphtroupe.errors import UsageError
from graphtroupe.events import Event, ModelStarted, ToolFinished
from graphtroupe.format import PAST, message_data
from graphtroupe.nodes import recall
from graphtroupe.nodes.file_view import only_newest
from graphtroupe.nodes.history import earlier_turns, summary_messages
from graphtroupe.sessions.thread import StoredThread


def rebuild(
    stored: StoredThread, call: str, turn: int | None, attempt: int | None = None
) -> list[dict[str, Any]]:
    events_of, last = cache(stored.events), stored.turn_number(turn)
    number, started = _find(events_of, [last] if turn else range(last, 0, -1), call, attempt)
    system: list[dict[str, Any]] = []
    messages: list[dict[str, Any]] = []
    while True:  # Not by recursion, since each request of a long conversation repeats the one before.
        whole = list(_expanded(stored, number, started, events_of(number)))
        system = system or whole[:1]
        if not (whole[1:] and whole[1]["role"] == "repeated"):
            return [*system, *whole[1:], *messages]
        messages[:0] = whole[2:]
        number, started = _find(events_of, range(number, 0, -1), whole[1]["call"], None)


def _find(
    events_of: Callable[[int], Sequence[Event]], turns: Iterable[int], call: str, attempt: int | None
) -> tuple[int, ModelStarted]:
    for number in turns:
        events = events_of(number)
        if attempts := [each for each in events if isinstance(each, ModelStarted) and each.call == call]:
            if attempt is not None and attempt not in range(1, len(attempts) + 1):
                raise UsageError(
                    f'The call "{call}" has no attempt {attempt!r}: it has {len(attempts)}, from 1.'
                )
            return number, attempts[int(attempt or 0) - 1]
    raise UsageError(f'There is no model call "{call}". Give the `call` of a ModelStarted event.')


def _expanded(
    stored: StoredThread, turn: int, started: ModelStarted, events: Sequence[Event]
) -> Iterator[dict[str, Any]]:
    before = takewhile(lambda event: event is not started, events)  # A tool may have run again since.
    results = {event.call: event.result for event in (*events, *before) if isinstance(event, ToolFinished)}
    for part in started.messages:
        if part["role"] == "earlier":
            calls = None
            if "calls" in part:
                past = stored.values_after(turn).get(PAST, ())
                calls = recall.as_messages(recall.recalled(past, started.agent), **part["calls"])
            turns = earlier_turns(
                stored.messages()[part.get("from") : part["messages"]], started.agent, calls
            )
            shown = turns[-part["turns"] :] if part["turns"] else []
            groups = [summary_messages(part.get("summary", "")), *only_newest(shown, part.get("files"))]
            yield from (message_data(message) for group in groups for message in group)
        elif part["role"] == "stored":
            found = _run_of(stored, turn, started.time, part["first"], part["count"])
            lost = {"role": "user", "text": f"[{part['count']} messages that were not stored]"}
            yield from map(message_data, found) if found else [lost]
        elif "result" in part:
            rest = {name: value for name, value in part.items() if name != "result"}
            yield {**rest, "text": results.get(part["result"], "[A result that was not stored]")}
        else:
            yield part


def _run_of(stored: StoredThread, turn: int, moment: float, first: str, count: int) -> list[BaseMessage]:
    """`count` messages from the one with the id `first`, as a hand-written node had them."""
    for messages in _message_lists(stored, turn, moment):
        ids = [getattr(message, "id", None) for message in messages]
        if first in ids and len(found := messages[ids.index(first) :][:count]) == count:
            return found
    return []


def _message_lists(stored: StoredThread, turn: int, moment: float) -> Iterator[list[Any]]:
    """Newest first. The node may have been in a subgraph, and a later one may have changed its messages."""
    for saved in stored.saver.list(stored.config(), filter={"turn": turn}):
        if datetime.fromisoformat(saved.checkpoint["ts"]).timestamp() <= moment:
            written = (value for _, channel, value in saved.pending_writes or () if channel == "messages")
            held = saved.checkpoint["channel_values"].get("messages")
            yield from (value for value in (held, *written) if isinstance(value, list))
    yield stored.messages()
