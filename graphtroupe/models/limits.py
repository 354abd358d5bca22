"""The process-wide limits on calls in flight and on each provider's requests per minute."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from graphtroupe.common.forking import after_fork
from graphtroupe.events import Notice
from graphtroupe.runtime.frame import Frame

_MINUTE = 60.0

_lock = threading.Lock()
_in_flight = 0
_waiting: deque[tuple[Future[None], int]] = deque()
_starts: defaultdict[str, deque[float]] = defaultdict(deque)


@after_fork
def _reset() -> None:
    """The parent's calls in flight never end in a child."""
    global _lock, _in_flight, _waiting, _starts
    _lock, _in_flight, _waiting, _starts = threading.Lock(), 0, deque(), defaultdict(deque)


@contextmanager
def admitted(frame: Frame, provider: str) -> Iterator[None]:
    """Hold a place for one request. A call that waits for its provider's rate holds none meanwhile."""
    limit, told = frame.run.settings.requests_per_minute, False
    while True:
        with _place(frame):
            if not (limit and (delay := _start(provider, limit))):
                yield
                return
        if not told:
            frame.emit(Notice, text=f"Waiting {delay:.0f} s to stay within {limit} requests a minute.")
            told = True
        frame.sleep(delay)


@contextmanager
def _place(frame: Frame) -> Iterator[None]:
    """Hold one place among the calls in flight. Callers are served in order of arrival."""
    global _in_flight
    place: Future[None] = Future()
    entry = (place, frame.run.settings.max_concurrent_calls)
    try:
        with _lock:
            _waiting.append(entry)
            _admit()
        frame.finishes(place, None)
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


def _start(provider: str, limit: int) -> float:
    """Count a request and give 0, or give the seconds until fewer than `limit` began in the last minute."""
    with _lock:
        now, starts = time.monotonic(), _starts[provider]
        while starts and starts[0] <= now - _MINUTE:
            starts.popleft()
        if len(starts) >= limit:
            return starts[-limit] + _MINUTE - now
        starts.append(now)
        return 0
