"""Waiting for work or a stop request, whichever comes first.

Polling for the request would cost more CPU than all the rest of a model call of a few seconds.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

_LONGEST_WAIT = 2.0  # On Windows, Ctrl-C is seen only between waits.


class Signal(threading.Event):
    """An event that also wakes the `Waiter`s that watch it."""

    def __init__(self) -> None:
        super().__init__()
        self.sleepers: set[threading.Event] = set()

    def set(self) -> None:
        super().set()
        for sleeper in self.sleepers.copy():
            sleeper.set()


class Waiter:
    def __init__(self, future: Future[Any], signals: Sequence[Signal | None]) -> None:
        self._signals = [signal for signal in signals if signal is not None]
        self._woken = woken = threading.Event()
        future.add_done_callback(lambda _: woken.set())

    def wait(self, seconds: float = _LONGEST_WAIT) -> None:
        """Until the future is done or a signal is set. It may return early, so call it in a loop."""
        try:
            for signal in self._signals:
                signal.sleepers.add(self._woken)
            if not any(signal.is_set() for signal in self._signals):
                self._woken.wait(min(seconds, _LONGEST_WAIT))
        finally:
            for signal in self._signals:
                signal.sleepers.discard(self._woken)
