"""What `Session.stream` and its kin return. Each is a generator of events, which starts when it is read."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any, Literal, overload

from graphtroupe.errors import UsageError
from graphtroupe.events import Event, Progress
from graphtroupe.sessions import handles
from graphtroupe.sessions.handles import RunHandle
from graphtroupe.sessions.journal import OnEvent
from graphtroupe.sessions.reply_text import ReplyText
from graphtroupe.sessions.result import Result

Launch = Callable[[OnEvent, asyncio.AbstractEventLoop | None], RunHandle]


class _Stream:
    def __init__(self, launch: Launch, reply: Callable[[bool], ReplyText]) -> None:
        runs: list[RunHandle] = []

        # It must not refer to `self`: dropping a stream stops its turn, and a cycle would delay that.
        def start(on_event: OnEvent, loop: asyncio.AbstractEventLoop | None = None) -> RunHandle:
            runs.append(launch(on_event, loop))
            return runs[0]

        self._runs, self._start, self._reply = runs, start, reply

    @property
    def result(self) -> Result:
        """How the run ended, once the stream has been read to its end or closed."""
        if not (self._runs and self._runs[0].future.done()):
            raise UsageError("The stream has no result yet. Read it to its end first.")
        return self._runs[0].future.result()


class Stream(_Stream, Generator[Event, None, None]):
    """A run's events. They hold instructions and tool results, so give an end user `reply_text()`.

    A `Session` makes it. Once it has been read to its end or closed, `result` is the run's `Result`.
    """

    def __init__(self, launch: Launch, reply: Callable[[bool], ReplyText]) -> None:
        super().__init__(launch, reply)
        self._events = handles.events_of(self._start)

    def send(self, value: None, /) -> Event:
        return self._events.send(value)

    def throw(self, *error: Any) -> Event:
        return self._events.throw(*error)

    @overload
    def reply_text(
        self, *, live: bool = True, progress: Literal[False] = False
    ) -> Generator[str, None, None]: ...
    @overload
    def reply_text(self, *, live: bool = True, progress: bool) -> Generator[str | Progress, None, None]: ...
    def reply_text(
        self, *, live: bool = True, progress: bool = False
    ) -> Generator[str | Progress, None, None]:
        """The pieces of `result.reply`, and nothing else. A turn with no reply gives none.

        Raises `ReplyWithdrawnError`, once the run has ended, if a model failed after its text had gone out.

        Args:
            live: False holds all text back until the turn is done, so that none is ever withdrawn.
            progress: Also yield a `Progress` event for each call of `context.progress`.
        """
        reply = self._reply(live)
        with closing(self._events):
            for event in self._events:
                if piece := _for_user(event, reply, progress):
                    yield piece
        if rest := reply.rest(self.result):
            yield rest


class AsyncStream(_Stream, AsyncGenerator[Event, None]):
    """The async form of `Stream`."""

    def __init__(self, launch: Launch, reply: Callable[[bool], ReplyText]) -> None:
        super().__init__(launch, reply)
        start = self._start
        self._events = handles.aevents_of(lambda on_event: start(on_event, asyncio.get_running_loop()))

    async def asend(self, value: None, /) -> Event:
        return await self._events.asend(value)

    async def athrow(self, *error: Any) -> Event:
        return await self._events.athrow(*error)

    async def aclose(self) -> None:
        await self._events.aclose()

    @overload
    def reply_text(
        self, *, live: bool = True, progress: Literal[False] = False
    ) -> AsyncGenerator[str, None]: ...
    @overload
    def reply_text(self, *, live: bool = True, progress: bool) -> AsyncGenerator[str | Progress, None]: ...
    async def reply_text(
        self, *, live: bool = True, progress: bool = False
    ) -> AsyncGenerator[str | Progress, None]:
        """The async form of `Stream.reply_text`."""
        reply = self._reply(live)
        async with aclosing(self._events):
            async for event in self._events:
                if piece := _for_user(event, reply, progress):
                    yield piece
        if rest := reply.rest(self.result):
            yield rest


def _for_user(event: Event, reply: ReplyText, progress: bool) -> str | Progress:
    return event if progress and isinstance(event, Progress) and event.from_code else reply.add(event)
