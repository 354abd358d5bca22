"""Makes one exact sequence of a run's events from a stream that may drop, repeat or delay them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphtroupe.events import Event, ModelFinished, ModelStarted, Progress, Text, from_json


class EventSequence:
    """The marks that it goes by are explained in `graphtroupe.server.attempt`."""

    def __init__(self, tell: Callable[[Event], Any]) -> None:
        self._tell = tell
        self.count = 0
        """How many of the run's stored events were passed on."""
        self._replies: dict[str, tuple[int, str]] = {}
        """For each open model call: the position of its start, and its text so far."""

    def is_behind(self, streamed: Mapping[str, Any]) -> bool:
        return bool(streamed["position"] > self.count)

    def take_stored(self, stored: Iterable[Mapping[str, Any]]) -> None:
        """The stored events from `count` on."""
        for data in stored:
            self._advance(from_json(data))

    def take_streamed(self, data: Mapping[str, Any]) -> None:
        event = from_json(data)
        if isinstance(event, Text):
            began, text = self._replies.get(event.call, (None, ""))
            if began is not None and began < data["position"] <= self.count and data["offset"] == len(text):
                self._replies[event.call] = began, text + event.text
                self._tell(event)
        elif isinstance(event, Progress):
            self._tell(event)
        elif data["position"] == self.count:
            self._advance(event)

    def _advance(self, event: Event | None) -> None:
        if isinstance(event, ModelStarted):
            self._replies[event.call] = self.count, ""
        elif isinstance(event, ModelFinished):
            _, text = self._replies.pop(event.call, (0, ""))
            if not event.error and event.text.startswith(text) and (rest := event.text[len(text) :]):
                self._tell(
                    Text(path=event.path, span=event.span, time=event.time, call=event.call, text=rest)
                )
        self.count += 1
        if event:
            self._tell(event)
