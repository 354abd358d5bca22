"""Waits for a run on its worker thread. Ctrl-C, cancelling, or leaving a stream early stops the run."""

import asyncio
import queue
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future, wait
from typing import NamedTuple

from graphtroupe.events import Event
from graphtroupe.sessions.journal import OnEvent
from graphtroupe.sessions.result import Result


class RunHandle(NamedTuple):
    future: Future[Result]
    stop: Callable[[], None]


def result_of(run: RunHandle) -> Result:
    try:
        while not wait([run.future], 0.5).done:  # On Windows, an endless wait would not see Ctrl-C.
            pass
    except KeyboardInterrupt:
        run.stop()
        wait([run.future])
        raise
    return run.future.result()


async def aresult_of(run: RunHandle) -> Result:
    ended = asyncio.wrap_future(run.future)
    try:
        return await asyncio.shield(ended)
    except asyncio.CancelledError:
        run.stop()
        await asyncio.wait([ended])
        raise


def events_of(launch: Callable[[OnEvent], RunHandle]) -> Generator[Event, None, None]:
    waiting: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    run = launch(waiting.put)
    run.future.add_done_callback(lambda _: waiting.put(None))
    try:
        yield from iter(waiting.get, None)
    finally:
        run.stop()
        wait([run.future])
    run.future.result()


async def aevents_of(launch: Callable[[OnEvent], RunHandle]) -> AsyncGenerator[Event, None]:
    loop = asyncio.get_running_loop()
    waiting: asyncio.Queue[Event | None] = asyncio.Queue()
    run = launch(lambda event: loop.call_soon_threadsafe(waiting.put_nowait, event))
    ended = asyncio.wrap_future(run.future)
    ended.add_done_callback(lambda _: waiting.put_nowait(None))
    try:
        while event := await waiting.get():
            yield event
    finally:
        run.stop()
        await asyncio.wait([ended])
    ended.result()
