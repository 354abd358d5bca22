"""Rebuilds a model's whole request from the short form in `ModelStarted` (see nodes/prompt.py).

After the system message, {"role": "repeated", "call": id} stands for that earlier call's other messages.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import chain, takewhile
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from graphtroupe.errors import UsageError
from graphtroupe.events import Event, ModelStarted, ToolFinished
from graphtroupe.format import PAST, message_data
from graphtroupe.nodes import recall
from graphtroupe.nodes.file_view import only_newest
from graphtroupe.nodes.history import earlier_turns, summary_messages
from graphtroupe.sessions.journal import Record
from graphtroupe.sessions.thread import StoredThread

_SENT = "MessagesSent"  # In the journal, but no event.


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
            found = _run_of(stored, turn, started.time, part)
            lost = {"role": "user", "text": f"[{part['count']} messages that were not stored]"}
            yield from found or [lost]
        elif "result" in part:
            rest = {name: value for name, value in part.items() if name != "result"}
            yield {**rest, "text": results.get(part["result"], "[A result that was not stored]")}
        else:
            yield part


def to_keep(
    saver: BaseCheckpointSaver[Any], thread: str, turn: int, records: Sequence[Record]
) -> list[Record]:
    """Journal records of what hand-written nodes sent, where only the turn's inner checkpoints hold it."""
    calls = [each for each in records if each.get("event") == "ModelStarted"]
    parts = [(call["time"], part) for call in calls for part in call["messages"] if part["role"] == "stored"]
    saved = list(saver.list({"configurable": {"thread_id": thread}}, filter={"turn": turn})) if parts else []
    return [
        {"event": _SENT, "time": moment, "part": part, "messages": sent}
        for moment, part in parts
        if (sent := _run_in(_lists_at(saved, moment), part)) and sent != _run_in(_list_at_end(saved), part)
    ]


def kept(stored: StoredThread, turn: int) -> list[Record]:
    """What compacting has kept of a turn's requests."""
    return [record for record in stored.store.events(stored.thread, turn) if record.get("event") == _SENT]


def _run_of(stored: StoredThread, turn: int, moment: float, part: Record) -> list[Record]:
    """The messages that the part stands for, as a hand-written node had them."""
    for record in kept(stored, turn):
        if (record["time"], record["part"]) == (moment, part):
            return list(record["messages"])
    saved = list(stored.saver.list(stored.config(), filter={"turn": turn}))
    found = _run_in(chain(_lists_at(saved, moment), _list_at_end(saved)), part)
    return found or _run_in([stored.messages()], part)


def _run_in(lists: Iterable[Any], part: Record) -> list[Record]:
    """`count` messages from the one with the id `first`."""
    for messages in (each for each in lists if isinstance(each, list)):
        ids, first, count = [getattr(each, "id", None) for each in messages], part["first"], part["count"]
        if first in ids and len(found := messages[ids.index(first) :][:count]) == count:
            return [message_data(message) for message in found]
    return []


def _lists_at(saved: Sequence[CheckpointTuple], moment: float) -> Iterator[Any]:
    """Newest first. The node may have been in a subgraph, and a later one may have changed its messages."""
    for each in saved:
        if datetime.fromisoformat(each.checkpoint["ts"]).timestamp() <= moment:
            yield each.checkpoint["channel_values"].get("messages")
            yield from (value for _, channel, value in each.pending_writes or () if channel == "messages")


def _list_at_end(saved: Sequence[CheckpointTuple]) -> list[Any]:
    at_root = [each for each in saved if not each.config["configurable"]["checkpoint_ns"]]
    return [last.checkpoint["channel_values"].get("messages") for last in at_root[:1]]
