"""Takes the events of one run: counts usage, stores them, and passes them on."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from graphtroupe import events
from graphtroupe.events import Event
from graphtroupe.sessions.result import Usage, no_usage
from graphtroupe.storage.secrets import redacted
from graphtroupe.storage.store import DamageError, Store

logger = logging.getLogger("graphtroupe")

# The journal is written at a node's last event, just before its checkpoint.
_ENDS_NODE = (
    events.AgentFinished,
    events.ToolFinished,
    events.RoundEnded,
    events.ItemsListed,
    events.ItemFinished,
    events.BranchSkipped,
)
# And before these, so that a reply in the middle of a node is not left unsaved.
_MAY_TAKE_LONG = (events.ModelStarted, events.ToolStarted)


class Journal:
    def __init__(
        self,
        store: Store,
        thread: str,
        turn: int,
        on_event: Callable[[Event], Any] | None,
        earlier: Iterable[Event],
        receipt: Callable[[], dict[str, Any]],
        *,
        beside_checkpoints: bool,
    ) -> None:
        self._store, self._thread, self._turn, self._on_event = store, thread, turn, on_event
        self._unsaved: list[dict[str, Any]] = []
        self._lock = threading.RLock()
        self._closed = False
        self._receipt, self._beside_checkpoints = receipt, beside_checkpoints
        self._holds_reply = False
        self.usage = usage_of(earlier)

    def record(self, event: Event) -> None:
        with self._lock:
            if self._closed:  # A tool that timed out may still be running.
                return
            _count(self.usage, event)
            usable = isinstance(event, events.ModelFinished) and not event.error
            if not isinstance(event, events.Text | events.Progress):
                self._unsaved.append(event.to_json() | (self._receipt() if usable else {}))
            self._holds_reply |= usable
            if _ends_node(event) or (self._holds_reply and isinstance(event, _MAY_TAKE_LONG)):
                # An answer is the last thing that a node does before its writes are stored.
                answered = isinstance(event, events.AgentFinished) and event.answer is not None
                with (
                    self._store.flushed_by_the_next()
                    if answered and self._beside_checkpoints
                    else nullcontext()
                ):
                    self._store.append(self._thread, self._turn, self._unsaved)
                self._unsaved, self._holds_reply = [], False
            self.tell(event)

    def close(self) -> list[dict[str, Any]]:
        """The events that are not stored yet."""
        with self._lock:
            self._closed = True
            return self._unsaved

    def tell(self, event: Event) -> None:
        if self._on_event is None:
            return
        try:
            self._on_event(_without_secrets(event))
        except Exception:  # A broken display must not cost the turn.
            logger.exception("on_event failed, and gets no more of this run's events.")
            self._on_event = None


def read(store: Store, thread: str, turn: int) -> list[Event]:
    records = store.events(thread, turn)
    try:
        return parsed(records)
    except (TypeError, ValueError) as error:
        raise DamageError(thread, turn, records) from error


def read_to_show(store: Store, thread: str, turn: int) -> list[Event]:
    """As `read`, but a notice stands for what is damaged. A resume must not use it: it would repeat calls."""
    try:
        return read(store, thread, turn)
    except DamageError as error:
        kept: list[Event] = []
        for record in error.intact:
            with suppress(TypeError, ValueError):
                kept += parsed([record])
        if not (kept and isinstance(kept[0], events.TurnStarted)):
            kept.insert(0, events.TurnStarted(message="", time=kept[0].time if kept else 0.0))
        return [kept[0], events.Notice(text=str(error), time=kept[0].time), *kept[1:]]


def parsed(records: Iterable[dict[str, Any]]) -> list[Event]:
    return [event for data in records if (event := events.from_json(data))]


def waiting_in(turn: Sequence[Event]) -> list[events.ApprovalNeeded]:
    """What the turn waits for, if it is paused."""
    if not (turn and isinstance(turn[-1], events.TurnEnded) and turn[-1].status == "paused"):
        return []
    began = max(index for index, event in enumerate(turn) if isinstance(event, events.TurnStarted))
    return [event for event in turn[began:] if isinstance(event, events.ApprovalNeeded)]


def usage_of(turn: Iterable[Event]) -> Usage:
    usage = no_usage()
    for event in turn:
        _count(usage, event)
    return usage


def _ends_node(event: Event) -> bool:
    return (
        bool(event.tool_calls) if isinstance(event, events.ModelFinished) else isinstance(event, _ENDS_NODE)
    )


def _without_secrets(event: Event) -> Event:
    fields = redacted(vars(event))
    return event if fields is vars(event) else type(event)(**fields)


def _count(usage: Usage, event: Event) -> None:
    if isinstance(event, events.ModelFinished) and event.answered:
        usage["model_calls"] += 1
        usage["input_tokens"] += event.input_tokens
        usage["output_tokens"] += event.output_tokens
