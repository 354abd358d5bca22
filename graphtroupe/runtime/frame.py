"""Where in a run the current code is. It follows calls into tools, hooks and subgraphs."""

import asyncio
import inspect
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from langgraph.errors import GraphDrained
from langgraph.runtime import Runtime

from graphtroupe.common.forking import ForkSafeLock
from graphtroupe.events import Event, Notice, Progress
from graphtroupe.runtime.loops import submit_user_code
from graphtroupe.runtime.run import Run, RunOptions, deps_in
from graphtroupe.runtime.threads import Signal, Waiter, submit_awaitable
from graphtroupe.tracing.spans import annotate

T = TypeVar("T")


@dataclass(frozen=True)
class Frame:
    run: Run
    path: tuple[str, ...] = ()
    span: str = ""
    task: str = ""
    """Identifies the LangGraph task. It is the same when the task is run again."""
    writer: Callable[[Any], None] | None = None
    """LangGraph's `custom` stream."""
    loop: asyncio.AbstractEventLoop | None = None
    """The caller's event loop under `ainvoke`. Async tools and hooks run there."""
    cancelled: Signal | None = None
    """Set when the awaiting task was cancelled."""
    counter: Iterator[int] = field(default_factory=itertools.count)
    place: tuple[int, ...] = ()
    """Which item, or which call of a reply, at each level. It tells twins apart in every run alike."""
    from_code: bool = False
    """Inside `ask_model` or `call_tool`."""
    thread: str | None = None
    graph_deps: Any = field(default=None, repr=False)
    """The `deps` of the nearest graph that was built with some."""

    @property
    def deps(self) -> Any:
        return self.graph_deps if self.run.options.deps is None else self.run.options.deps

    @property
    def agent(self) -> str:
        return self.path[-1] if self.path else ""

    @property
    def stopping(self) -> bool:
        return self.run.stopping.is_set() or (self.cancelled is not None and self.cancelled.is_set())

    def next_id(self) -> str:
        """A stable id for the task's next model call."""
        return f"{self.task}-m{next(self.counter)}"

    def skip_past(self, call: str) -> None:
        """After a model call that is not made again, the later ones must get the ids that they had."""
        while next(self.counter) < int(call.rpartition("-m")[2]):
            pass

    def emit(self, kind: type[Event], **fields: Any) -> None:
        event = kind(**{"path": self.path, "span": self.span, **fields})
        annotate(event)
        if self.run.listener:
            self.run.listener(event)
        elif self.writer and not self.stopping:
            self.writer(event.to_json())

    def progress_of(self, call: str | None) -> Callable[[str], None]:
        """For `context.progress`, which a tool may call from a thread of its own."""
        variables = copy_context()  # LangGraph's stream writer reads its config from them.

        def report(text: str) -> None:
            label = self.run.redact(text).encode(errors="replace").decode()
            variables.copy().run(self.emit, Progress, label=label, done=0, from_code=True, call=call)

        return report

    def check_stop(self) -> None:
        """Leave the node, unfinished and resumable, if the run was asked to stop."""
        if self.stopping:
            raise GraphDrained("stopped")

    def sleep(self, seconds: float) -> None:
        """Sleep, unless the run is stopped meanwhile."""
        self.finishes(Future(), seconds)

    def finishes(self, future: Future[Any], timeout: float | None) -> bool:
        """Wait for `future`, unless the run is stopped meanwhile. False if the time ran out."""
        if future.done():
            return True
        waiter = Waiter(future, [self.run.stopping, self.cancelled])
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not future.done():
            self.check_stop()
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            waiter.wait(left)
        return True

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a user's function, sync or async."""
        result = function(*args, **kwargs)
        return self.wait_for(result) if inspect.isawaitable(result) else result

    def wait_for(self, awaitable: Awaitable[T], *, ours: bool = False) -> T:
        """Await on the caller's event loop. If the caller is cancelled, so is this.

        What is `ours` never blocks, so it may use a server's loop too.
        """
        future = (submit_awaitable if ours else submit_user_code)(awaitable, self.loop)
        waiter = Waiter(future, [self.cancelled])
        while not future.done():
            if self.cancelled is not None and self.cancelled.is_set():
                future.cancel()
                raise GraphDrained("cancelled")
            waiter.wait()
        return future.result()


_current: ContextVar[Frame | None] = ContextVar("graphtroupe_frame", default=None)


def current_frame() -> Frame | None:
    return _current.get()


@contextmanager
def entered(frame: Frame) -> Iterator[Frame]:
    token = _current.set(frame)
    try:
        yield frame
    finally:
        _current.reset(token)


# LangGraph makes a stream writer for each invocation, so a run is released together with it.
_runs: WeakKeyDictionary[Any, dict[str, Run]] = WeakKeyDictionary()
_lock = ForkSafeLock()


def task_id(runtime: Runtime[Any]) -> str:
    """A short id that is the same when the task is run again."""
    assert runtime.execution_info is not None
    return runtime.execution_info.task_id.replace("-", "")[:14]


def frame_for(
    runtime: Runtime[Any],
    path: tuple[str, ...],
    *,
    turn: str = "",
    loop: asyncio.AbstractEventLoop | None = None,
    cancelled: Signal | None = None,
    deps: Any = None,
) -> Frame:
    """The frame of a task. Inside a `Session`, a subgraph or a step, it shares the run around it."""
    task = task_id(runtime)
    outer = current_frame()
    if outer is None:
        outer = Frame(_run_for(runtime, turn), writer=runtime.stream_writer)
    return Frame(
        outer.run,
        path,
        task,
        task,
        outer.writer,
        loop or outer.loop,
        cancelled or outer.cancelled,
        place=outer.place,
        thread=outer.thread or _thread(runtime),
        graph_deps=outer.graph_deps if deps is None else deps,
    )


def _thread(runtime: Runtime[Any]) -> str | None:
    thread = runtime.execution_info and runtime.execution_info.thread_id
    return None if thread is None else str(thread)


def _run_for(runtime: Runtime[Any], turn: str) -> Run:
    with _lock:
        runs = _runs.setdefault(runtime.stream_writer, {})
        if turn not in runs:
            # The task that starts a turn names it, so any other that finds no run is resuming.
            resumed = bool(turn) and turn != task_id(runtime)
            runs[turn] = Run(_options(runtime), counted=set() if resumed else None)
        return runs[turn]


def _options(runtime: Runtime[Any]) -> RunOptions:
    context = runtime.context
    if isinstance(context, Mapping):
        context = RunOptions(**{name: context[name] for name in RunOptions.model_fields if name in context})
    options = context if isinstance(context, RunOptions) else RunOptions()
    # On LangGraph's own server the context comes from a client, which must not stand in for our objects.
    options = options.model_copy(update={"deps": None if runtime.server_info else deps_in(runtime.context)})
    signed_in = runtime.server_info and runtime.server_info.user
    return options.model_copy(update={"user": signed_in.identity}) if signed_in else options


def notify(text: str) -> None:
    """A `Notice`, once in a run. Outside any run it is logged."""
    if (frame := current_frame()) is None:
        logging.getLogger("graphtroupe").warning(text)
    elif frame.run.first_time(text):
        frame.emit(Notice, text=frame.run.redact(text))
