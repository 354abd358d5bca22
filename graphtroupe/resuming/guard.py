"""Goes around a run under plain `invoke`, to check a resume and to begin a trace.

No node could check a resume: LangGraph runs none if the one that is due is gone.
"""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command

from graphtroupe.declare.graphs import Graph
from graphtroupe.resuming.check import check_resume
from graphtroupe.runtime.frame import current_frame
from graphtroupe.runtime.threads import off_loop
from graphtroupe.settings import load_settings
from graphtroupe.tracing.spans import Trace, start_trace

logger = logging.getLogger("graphtroupe")


def guarded(graph: Graph) -> Graph:
    """The methods are set on the object, so that its class stays LangGraph's own. `invoke` calls `stream`."""
    vars(graph).update({name: partial(method, graph) for name, method in GUARDED.items()})
    return graph


def is_as_built(graph: Graph) -> bool:
    """False also for a graph that was compiled again from its builder, which may have gained nodes."""
    return GUARDED.keys() <= vars(graph).keys()


def _copy(graph: Graph, update: dict[str, Any] | None = None) -> Graph:
    return guarded(type(graph).copy(graph, update))


def _stream(graph: Graph, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
    if address := _resumed_at(graph, input, config):
        _check(graph, address)
    parts = type(graph).stream(graph, input, config, **options)
    trace = _trace(graph, input, config)
    yield from trace.around(parts) if trace else parts


async def _astream(graph: Graph, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
    if address := _resumed_at(graph, input, config):
        await off_loop(_check, graph, address)
    parts: Any = type(graph).astream(graph, input, config, **options)
    # Loading the settings reads files, which `langgraph dev` refuses on its event loop.
    if trace := await off_loop(_trace, graph, input, config):
        parts = trace.around_async(parts)
    async with aclosing(parts):
        async for part in parts:
            yield part


def _trace(graph: Graph, given: Any, config: Any) -> Trace | None:
    frame = current_frame()
    if frame and not frame.task:  # A `Session` or the server has begun the trace.
        return None
    thread = (config or {}).get("configurable", {}).get("thread_id")
    settings = frame.run.settings if frame else load_settings()
    return start_trace(
        graph.get_name(), settings, thread, resumed=given is None or isinstance(given, Command)
    )


def _resumed_at(graph: Graph, given: Any, config: Any) -> dict[str, Any] | None:
    """A `Session` and the server have checked already. With `goto` or `update`, the caller steers."""
    resumes = given is None or (isinstance(given, Command) and not (given.goto or given.update))
    if not resumes or current_frame() or not isinstance(graph.checkpointer, BaseCheckpointSaver):
        return None
    address = {**(graph.config or {}).get("configurable", {}), **(config or {}).get("configurable", {})}
    return address if "thread_id" in address and not address.get("checkpoint_ns") else None


def _check(graph: Graph, address: dict[str, Any]) -> None:
    with suppress(NotImplementedError):  # A checkpointer with only async methods.
        for notice in check_resume(graph, address):
            logger.warning("%s", notice)


GUARDED: dict[str, Any] = {"stream": _stream, "astream": _astream, "copy": _copy}
