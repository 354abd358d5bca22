"""Stores each event of a served run, then passes it to the stream.

Aegra's stream can drop events, so each carries what a client needs to notice that: `position`, the
number of the run's stored events before it, and for `Text`, its `offset` in the reply.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from langgraph.errors import GraphDrained

from graphtroupe.events import Event, ModelFinished, ModelStarted, Progress, Text
from graphtroupe.server.records import Hold, Records
from graphtroupe.storage.secrets import redacted


def cut_off(attempted: Iterable[Event]) -> list[ModelFinished]:
    """Ends the model calls that a crash left open, which voids their text. The rerun may use other ids."""
    latest = {event.call: event for event in attempted if isinstance(event, ModelStarted | ModelFinished)}
    error = "Its server was cut off."
    return [
        ModelFinished(path=event.path, span=event.span, call=call, error=error, answered=False, stopped=True)
        for call, event in latest.items()
        if isinstance(event, ModelStarted)
    ]


@dataclass
class RunJournal:
    records: Records
    hold: Hold
    turn: int
    position: int
    over: threading.Event
    receipt: Callable[[], dict[str, Any]]
    """What to store beside a usable reply, so that a rerun need not ask for it again."""
    publish: Callable[[dict[str, Any]], Any]
    superseded: bool = False
    """Whether another server has taken the run over."""
    _offsets: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def record(self, event: Event, **beside: Any) -> None:
        """Blocks, so that an event is stored before the checkpoint of the node that emits it."""
        data = redacted(event.to_json())
        if isinstance(event, ModelFinished) and not event.error:
            beside = redacted(self.receipt())
        with self._lock:
            if self.over.is_set():  # A tool that timed out, or was cancelled, may still be running.
                return
            marks = {"position": self.position}
            if isinstance(event, Text):
                marks["offset"] = self._offsets[event.call]
                self._offsets[event.call] += len(data["text"])
            elif not isinstance(event, Progress):
                if not self.records.append(self.hold, self.turn, data | beside):
                    self._give_way()
                self.position += 1
            if isinstance(event, ModelStarted):
                self._offsets[event.call] = 0
            self.publish({**data, **marks})

    def require_lease(self) -> None:
        if not self.records.is_leased(self.hold):
            self._give_way()

    def _give_way(self) -> NoReturn:
        self.superseded = True
        raise GraphDrained("superseded")
