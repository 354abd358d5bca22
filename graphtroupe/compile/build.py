"""From a tree of blocks to a plain compiled `StateGraph`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, START, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer, Send

from graphtroupe.check.check import check
from graphtroupe.compile.layout import Layout, connect, entry
from graphtroupe.compile.state import root_schemas
from graphtroupe.declare.blocks import Block, Instruction
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.options import Hooks
from graphtroupe.errors import Problem, WiringError
from graphtroupe.format import DONE, TURN_START
from graphtroupe.langgraph_internals import read_channels, untraced
from graphtroupe.nodes.node import Level
from graphtroupe.nodes.turn import start_turn
from graphtroupe.resuming.guard import guarded
from graphtroupe.runtime.run import RunOptions
from graphtroupe.runtime.threads import off_loop
from graphtroupe.wiring import Wiring

# `invoke` would run only cores + 4 branches at once. Model calls have a limit of their own.
MAX_TASKS = 1024


def build(
    root: Block,
    *,
    name: str | None = None,
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    keep: Sequence[str] = (),
    initial: Mapping[str, Any] | None = None,
    instruction: Instruction | None = None,
    hooks: Hooks | None = None,
    deps: Any = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
) -> Graph:
    """Check the wiring, and compile it. Raises `WiringError` with every problem found.

    Args:
        root: The block that takes each turn.
        name: The name that conversations belong to. By default the root's, which an edit may change.
        inputs: Keys that come with the message, and their types. `str | None` makes one optional.
        keep: Keys that keep their value from turn to turn.
        initial: The values of keys when a turn starts and nothing kept or given has set them.
        instruction: Put before every agent's own instruction.
        hooks: Run around every agent's own hooks.
        deps: `context.deps` in runs that bring none, as in the console, the command line and a server.
        checkpointer: As for `StateGraph.compile`. A `Session` brings its own.
        store: Holds the `user:` keys. A `Session` brings its own.
    """
    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        problem = Problem(("build",), f"name is {name!r}.", 'Give one line of text, such as "shop".')
        raise WiringError([problem])
    wiring = check(root, inputs, keep, instruction, hooks, initial)
    wiring.deps = deps
    state, given, output = root_schemas(wiring)
    builder: StateGraph[Any, Any, Any, Any] = StateGraph(
        state, RunOptions, input_schema=given, output_schema=output
    )
    level = Level(wiring, is_root=True, keys=tuple(wiring.keys))
    _add_turn_start(builder, wiring, level)
    Layout(builder, level).place(wiring.root, [END], [END])
    connect(builder, TURN_START, {DONE: entry(wiring.root)}, {})
    graph = builder.compile(checkpointer, store=store, name=name or root.name)
    graph.config = {**(graph.config or {}), "max_concurrency": MAX_TASKS}
    draw_offline(graph)
    return guarded(graph)


def draw_offline(graph: Any) -> None:
    """For notebooks. LangGraph's own picture comes from a web service."""
    vars(graph)["_repr_mimebundle_"] = functools.partial(_picture, graph)


def _picture(graph: Any, **_: Any) -> dict[str, Any]:
    from graphtroupe.display.diagram import graph_bundle

    return graph_bundle(graph)


def _add_turn_start(builder: StateGraph[Any, Any, Any, Any], wiring: Wiring, level: Level) -> None:
    def start(state: Mapping[str, Any], config: RunnableConfig) -> dict[str, Any]:
        if not wiring.inputs:
            return start_turn(wiring, state, (), config)
        return start_turn(wiring, read_channels(config, level.channels), state["given"], config)

    def tell_inputs(_: Mapping[str, Any], config: RunnableConfig) -> Send:
        # Only here can an input that came now be told from one that is left from the last turn.
        raw = read_channels(config, START) or {}
        return Send(TURN_START, {"given": [name for name in wiring.inputs if name in raw]})

    async def astart(state: Mapping[str, Any], config: RunnableConfig) -> dict[str, Any]:
        return await off_loop(start, state, config)

    builder.add_node(TURN_START, untraced(TURN_START, start, astart))
    if wiring.inputs:
        builder.add_conditional_edges(START, untraced("inputs", tell_inputs), [TURN_START])
    else:
        builder.add_edge(START, TURN_START)
