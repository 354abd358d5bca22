"""Finds the run that a LangGraph task belongs to, whoever started the graph."""

import asyncio
import threading
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.runtime import Runtime

from graphtroupe.runtime.frame import Frame, current_frame
from graphtroupe.runtime.run import Run, RunOptions
from graphtroupe.runtime.stopping import Signal

# LangGraph makes a stream writer for each invocation, so a run is released together with it.
_runs: WeakKeyDictionary[Any, dict[str, Run]] = WeakKeyDictionary()
_lock = threading.Lock()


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
) -> Frame:
    """The frame of a task. Inside a `Session`, a subgraph or a step, it shares the run around it."""
    task = task_id(runtime)
    outer = current_frame()
    if outer is None:
        return Frame(_run_for(runtime, turn), path, task, task, runtime.stream_writer, loop, cancelled)
    loop, cancelled = loop or outer.loop, cancelled or outer.cancelled
    return Frame(outer.run, path, task, task, outer.writer, loop, cancelled, place=outer.place)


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
    signed_in = runtime.server_info and runtime.server_info.user
    return options.model_copy(update={"user": signed_in.identity}) if signed_in else options
