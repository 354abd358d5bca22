"""Threads for blocking work, an event loop for the coroutines that it awaits, and ways to wait and stop."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from graphtroupe.common.forking import after_fork, leave_open

T = TypeVar("T")

_LONGEST_WAIT = 2.0  # On Windows, Ctrl-C is seen only between waits.
_IDLE_SECONDS = 30
_jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
_idle = threading.Semaphore(0)
_loop_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None


@after_fork
def _reset() -> None:
    global _jobs, _idle, _loop_lock, _loop
    _jobs, _idle, _loop_lock, _loop = queue.SimpleQueue(), threading.Semaphore(0), threading.Lock(), None


def submit(function: Callable[..., T], *args: Any) -> Future[T]:
    """Run `function` at once on another thread, in a copy of this context.

    The standard pool will not do: it makes branches queue, and it joins its threads at exit, so
    one hung tool would keep the process alive.
    """
    future: Future[T] = Future()
    _jobs.put((future, functools.partial(contextvars.copy_context().run, function, *args)))
    if not _idle.acquire(blocking=False):
        threading.Thread(target=_work, name="graphtroupe-worker", daemon=True).start()
    return future


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Await blocking work, which runs on a worker."""
    return await asyncio.wrap_future(submit(function, *args))


def _work() -> None:
    while True:
        try:
            _settle(*_jobs.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            if _idle.acquire(blocking=False):
                return
        else:
            _idle.release()


def _settle(future: Future[Any], job: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)


def start_loop() -> asyncio.AbstractEventLoop:
    """A new event loop, which runs on a thread of its own until the process ends."""
    loop = asyncio.new_event_loop()
    after_fork(lambda: leave_open(loop))

    def serve() -> None:
        while True:
            with contextlib.suppress(SystemExit):  # A task's `sys.exit` is for its caller alone.
                loop.run_forever()

    threading.Thread(target=serve, name="graphtroupe-loop", daemon=True).start()
    return loop


def submit_awaitable(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop | None = None) -> Future[T]:
    """Await on `loop`, or on the background loop of our own clients, which the user's code cannot block."""
    global _loop

    async def wait() -> T:
        return await awaitable

    if loop is None:
        with _loop_lock:
            loop = _loop = _loop or start_loop()
    return asyncio.run_coroutine_threadsafe(wait(), loop)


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
    """Waits for work or a stop request, whichever comes first.

    Polling for the request would cost more CPU than all the rest of a model call of a few seconds.
    """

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
