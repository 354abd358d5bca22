"""The process-wide limits on calls in flight and on requests per minute."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from graphtroupe.events import Notice
from graphtroupe.runtime.forking import after_fork
from graphtroupe.runtime.frame import Frame

_MINUTE = 60.0

_lock = threading.Lock()
_in_flight = 0
_waiting: deque[tuple[Future[None], int]] = deque()
_starts: deque[float] = deque()


@after_fork
def _reset() -> None:
    """The parent's calls in flight never end in a child."""
    global _lock, _in_flight, _waiting, _starts
    _lock, _in_flight, _waiting, _starts = threading.Lock(), 0, deque(), deque()


@contextmanager
def admitted(frame: Frame) -> Iterator[None]:
    """Hold one place among the calls in flight. Callers are served in order of arrival."""
    global _in_flight
    place: Future[None] = Future()
    entry = (place, frame.run.settings.max_concurrent_calls)
    try:
        with _lock:
            _waiting.append(entry)
            _admit()
        frame.finishes(place, None)
        _pace(frame)
        yield
    finally:
        with _lock:
            if place.done():
                _in_flight -= 1
            elif entry in _waiting:
                _waiting.remove(entry)
            _admit()


def _admit() -> None:
    global _in_flight
    while _waiting and _in_flight < _waiting[0][1]:
        _in_flight += 1
        _waiting.popleft()[0].set_result(None)


def _pace(frame: Frame) -> None:
    """Wait until fewer requests than the limit began in the last minute, as providers count them."""
    limit = frame.run.settings.requests_per_minute
    told = False
    while limit:
        with _lock:
            now = time.monotonic()
            while _starts and _starts[0] <= now - _MINUTE:
                _starts.popleft()
            if len(_starts) < limit:
                _starts.append(now)
                return
            delay = _starts[-limit] + _MINUTE - now
        if not told:
            frame.emit(Notice, text=f"Waiting {delay:.0f} s to stay within {limit} requests a minute.")
            told = True
        frame.sleep(delay)
