"""Our every import of LangGraph's private and beta APIs. pyproject.toml bounds its version."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph._internal._constants import CONF, CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_RUNTIME, RESERVED
from langgraph._internal._runnable import RunnableCallable
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer
from langgraph.pregel._read import ChannelRead
from langgraph.runtime import Runtime

RESERVED_CHANNELS = frozenset(RESERVED)
CHECKPOINTER = CONFIG_KEY_CHECKPOINTER  # Lends a subgraph its parent's, in a config.

# A snapshot stores the whole history again, so they are rare. Without any, loading would slow down.
_UPDATES_PER_SNAPSHOT = 1000


def messages_channel() -> DeltaChannel[Any]:
    """Like `add_messages`, but a checkpoint stores only what is new."""
    reducer: Any = _messages_delta_reducer
    return DeltaChannel(reducer, snapshot_frequency=_UPDATES_PER_SNAPSHOT)


def _extend(entries: list[Any], batches: Sequence[list[Any]]) -> list[Any]:
    return [*entries, *(entry for batch in batches for entry in batch)]


def list_channel() -> DeltaChannel[Any]:
    """An append-only list, of which a checkpoint stores only what is new."""
    return DeltaChannel(_extend, snapshot_frequency=_UPDATES_PER_SNAPSHOT)


def untraced(
    name: str, function: Callable[..., Any], twin: Callable[..., Awaitable[Any]] | None = None
) -> Runnable[Any, Any]:
    """A sync and async pair as one node. `RunnableLambda` would add a trace span and its cost to each."""
    return RunnableCallable(function, twin, name=name, trace=False, recurse=False)


def read_channels(config: RunnableConfig, names: str | list[str]) -> Any:
    """The state, for a task that was started by `Send` and so was given only its packet."""
    return ChannelRead.do_read(config, select=names)


def runtime_of(config: RunnableConfig) -> Runtime[Any]:
    runtime: Runtime[Any] = config[CONF][CONFIG_KEY_RUNTIME]
    return runtime


def needs_event_loop(graph: Any) -> bool:
    """Whether a graph has a node that `invoke` cannot run."""
    for node in graph.nodes.values():
        if getattr(node.bound, "func", True) is None:
            return True
        if hasattr(node.bound, "nodes") and needs_event_loop(node.bound):
            return True
    return False
