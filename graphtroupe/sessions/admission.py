"""Whether a run may start on a thread, and with which model and user."""

from dataclasses import replace
from typing import Any

from graphtroupe.declare.blocks import Agent
from graphtroupe.errors import UsageError
from graphtroupe.models.choice import choose
from graphtroupe.runtime.outside import outside
from graphtroupe.runtime.run import Run
from graphtroupe.sessions.checkpoints import nodes_due, nodes_run
from graphtroupe.sessions.stored import Stored
from graphtroupe.storage.store import Conversation
from graphtroupe.wiring import wiring_of

_UNNAMED = "LangGraph"


def admit(stored: Stored, run: Run, model: Any, *, resuming: bool) -> Conversation:
    """The conversation's row. Settles the run's model and user."""
    row = stored.row()
    if row is None and resuming:
        raise UsageError(f'There is no conversation "{stored.thread}" to resume. Check the thread id.')
    if row is None:
        row = Conversation(
            stored.thread, stored.graph.get_name(), None, stored.user or "", None, "", "", 0, 0
        )
    check_graph(stored, row)
    if resuming:
        _check_next_nodes(stored)
        model = row.model if model is None else model
    if outside().needs_model and not (resuming and row.status == "done"):
        _check_models(stored, run, model)
    run.options = run.options.model_copy(update={"model": model, "user": row.user or None})
    return replace(row, model=model if isinstance(model, str) else None)


def check_graph(stored: Stored, row: Conversation) -> None:
    if row.graph != stored.graph.name:
        raise UsageError(
            f'The thread "{stored.thread}" belongs to the graph "{row.graph}". Use another thread.'
        )
    # Graphs that were compiled without a name all have the same one, so their nodes must tell.
    if row.graph == _UNNAMED and (saved := stored.saver.get_tuple(stored.config())):
        nodes = nodes_run(saved.checkpoint) | nodes_due(saved.checkpoint)
        if nodes and nodes.isdisjoint(stored.graph.nodes):
            raise UsageError(
                f'The thread "{stored.thread}" belongs to a graph with other nodes '
                f"({', '.join(sorted(nodes))}). Use another thread."
            )


def _check_next_nodes(stored: Stored) -> None:
    """LangGraph would skip a node that is gone, and call the turn finished."""
    saved = stored.saver.get_tuple(stored.config())
    if saved and (gone := sorted(nodes_due(saved.checkpoint).difference(stored.graph.nodes))):
        raise UsageError(
            f'The turn stopped before "{gone[0]}", which the graph no longer has. '
            "Put it back to resume, or send a new message."
        )


def _check_models(stored: Stored, run: Run, model: Any) -> None:
    wiring = wiring_of(stored.graph)
    blocks = [site.block for site in wiring.root.walk(tools=True)] if wiring else []
    wanted = [block.model or model for block in blocks if isinstance(block, Agent)]
    for spec in {spec for spec in wanted if isinstance(spec, str | None)}:
        choose(spec, run.settings, run.api_key)
