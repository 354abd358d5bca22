"""Takes the events of one run: folds them, stores them, and passes them on."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

from graphtroupe import events
from graphtroupe.common.secrets import redacted
from graphtroupe.events import Event
from graphtroupe.files.stored import Read
from graphtroupe.sessions.result import Result, with_totals
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.storage.store import DamageError, Store

if TYPE_CHECKING:  # Reading a journal must not load LangChain.
    from graphtroupe.runtime.receipts import Receipts

logger = logging.getLogger("graphtroupe")

Record = dict[str, Any]
"""An event as it is stored."""

OnEvent = Callable[[Event], Any]

# A batch is written at a node's last event, just before its checkpoint.
_ENDS_NODE = (
    events.AgentFinished,
    events.ToolFinished,
    events.KeysWritten,
    events.RoundEnded,
    events.ItemsListed,
    events.ItemFinished,
    events.BranchSkipped,
)
# And before a wait, so that a kill loses neither a reply in mid-node nor the call that hung.
_MAY_TAKE_LONG = (events.ModelStarted, events.ToolStarted)
# One of those soon follows these. If these waited for the lock too, branches would pass it in single file.
_LEADS_ON = (events.AgentStarted, events.ModelFinished)


class Sink(Protocol):
    """Where a run's events go."""

    @property
    def batches(self) -> bool:
        """False if each event must be stored before it is published."""

    def store(self, turn: int, records: Sequence[Record], status: str | None = None) -> None:
        """Add to the turn's journal, and in the same transaction set the thread's status, if one is given."""

    def publish(self, event: Event) -> None:
        """Pass an event on to whoever listens."""


class Journal:
    def __init__(self, sink: Sink, turn: int, earlier: Sequence[Event], receipts: "Receipts") -> None:
        self._sink, self._turn, self._receipts = sink, turn, receipts
        self._unsaved: list[Record] = []
        self._arrived: deque[Event] = deque()
        self._lock = threading.RLock()
        self._closed = self._due = False
        self.timeline = Timeline(earlier)

    def start(self, opening: Sequence[Event], beside_first: Record) -> None:
        first, *others = (event.to_json() for event in opening)
        self._sink.store(self._turn, [first | beside_first, *others], "running")
        for event in opening:
            self.timeline.add(event)
            self._sink.publish(event)

    def record(self, event: Event) -> None:
        """Blocks, so that an event is stored before the checkpoint of the node that emits it.

        Whoever has the lock takes all events that have arrived, so that branches share a transaction.
        """
        if not self._sink.batches:
            with self._lock:
                self._take([event])
            return
        self._arrived.append(event)
        waits = _ends_batch(event) or not isinstance(event, _LEADS_ON)
        while self._lock.acquire(blocking=waits):
            try:
                self._take([self._arrived.popleft() for _ in range(len(self._arrived))])
            finally:
                self._lock.release()
            waits = False
            if not self._arrived:
                break

    def totals(self, result: Result, read: Read) -> Result:
        """Under the lock, since a branch or a tool may have outlived a run that failed."""
        with self._lock:
            return with_totals(result, self.timeline, read)

    def end(self, result: Result) -> None:
        with self._lock:
            self._closed = True
            records = [*self._unsaved, *(event.to_json() for event in last_events(result))]
            self._sink.store(self._turn, records, result.status)

    def _take(self, arrived: Sequence[Event]) -> None:
        if self._closed:  # A tool that timed out may still be running.
            return
        for event in arrived:
            if not isinstance(event, events.Text | events.Progress):
                self.timeline.add(event)
                self._keep(event)
        if self._due:  # It stays due after a failure, so that no branch goes on as if it were stored.
            self._sink.store(self._turn, self._unsaved)
            self._unsaved, self._due = [], False
        for event in arrived:
            self._sink.publish(event)

    def _keep(self, event: Event) -> None:
        record = event.to_json() | self._receipts.beside(event)
        if self._sink.batches:
            self._unsaved.append(record)
            self._due |= _ends_batch(event)
        else:
            self._sink.store(self._turn, [record])


class Listener:
    """A caller's `on_event`, which is shown no secret and cannot fail the turn."""

    def __init__(self, on_event: OnEvent | None) -> None:
        self._on_event = on_event

    def tell(self, event: Event) -> None:
        if self._on_event is None:
            return
        try:
            self._on_event(_without_secrets(event))
        except Exception:  # A broken display must not cost the turn.
            logger.exception("on_event failed, and gets no more of this run's events.")
            self._on_event = None


def last_events(result: Result) -> list[Event]:
    ended = events.TurnEnded(status=result.status, reply=result.reply, error=result.error)
    asked = [result.asked] if result.asked and result.status == "paused" else []
    return [*result.approvals, *asked, ended]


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


def _ends_batch(event: Event) -> bool:
    if isinstance(event, events.ModelFinished):
        return bool(event.tool_calls or event.error)  # After an error comes the wait for a retry.
    return isinstance(event, _ENDS_NODE + _MAY_TAKE_LONG)


def _without_secrets(event: Event) -> Event:
    fields = redacted(vars(event))
    return event if fields is vars(event) else type(event)(**fields)
