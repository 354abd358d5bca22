"""Stores each event of a served run, then passes it to the stream.

Aegra's stream can drop events, so each carries what a client needs to notice that: `position`, the
number of the run's stored events before it, and for `Text`, its `offset` in the reply.
"""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from langgraph.errors import GraphDrained

from graphtroupe.events import Event, ModelStarted, Progress, Text
from ui.server.records import Hold, Records


class RunJournal:
    def __init__(
        self,
        records: Records,
        hold: Hold,
        turn: int,
        position: int,
        over: threading.Event,
        publish: Callable[[dict[str, Any]], Any],
    ) -> None:
        self._records, self._hold, self._turn, self._publish = records, hold, turn, publish
        self._position, self._over = position, over
        self._offsets: Counter[str] = Counter()
        self._lock = threading.Lock()
        self.superseded = False
        """Whether another server has taken the run over."""

    def record(self, event: Event) -> None:
        """Blocks, so that an event is stored before the checkpoint of the node that emits it."""
        data = event.to_json()
        with self._lock:
            if self._over.is_set():  # A tool that timed out, or was cancelled, may still be running.
                return
            marks = {"position": self._position}
            if isinstance(event, Text):
                marks["offset"] = self._offsets[event.call]
                self._offsets[event.call] += len(event.text)
            elif not isinstance(event, Progress):
                if not self._records.append(self._hold, self._turn, data):
                    self.superseded = True
                    raise GraphDrained("superseded")
                self._position += 1
            if isinstance(event, ModelStarted):
                self._offsets[event.call] = 0
            self._publish({**data, **marks})
