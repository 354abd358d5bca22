"""Whether a run may start on a thread, and with which model and user."""

import shlex
from dataclasses import replace
from typing import Any

from graphtroupe.errors import UsageError
from graphtroupe.events import Notice
from graphtroupe.models.choice import choose
from graphtroupe.resuming.check import check_resume
from graphtroupe.resuming.progress import nodes_due, nodes_run
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.run import Run
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.storage.store import Conversation
from graphtroupe.wiring import wiring_of

_UNNAMED = "LangGraph"


def admit(stored: StoredThread, run: Run, model: Any, *, resuming: bool) -> Conversation:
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
        model = row.model if model is None else model
    if current_effects().needs_model and not (resuming and row.status == "done"):
        _check_models(stored, run, model)
    run.options = run.options.model_copy(update={"model": model, "user": row.user or None})
    return replace(row, model=model if isinstance(model, str) else None)


def another_graph(row: Conversation, name: str | None) -> UsageError:
    return UsageError(
        f'The thread "{row.thread}" belongs to the graph "{row.graph}", not to "{name}". If that is this '
        "graph's old name, carry the conversation over with `graphtroupe adopt TARGET --thread "
        f"{shlex.quote(row.thread)}` or `Session(graph, thread).adopt()`. Otherwise, use another thread."
    )


def check_graph(stored: StoredThread, row: Conversation) -> None:
    if row.graph != stored.graph.name:
        raise another_graph(row, stored.graph.name)
    # Graphs that were compiled without a name all have the same one, so their nodes must tell.
    if row.graph == _UNNAMED and (saved := stored.saver.get_tuple(stored.config())):
        nodes = nodes_run(saved.checkpoint) | nodes_due(saved.checkpoint)
        if nodes and nodes.isdisjoint(stored.graph.nodes):
            raise UsageError(
                f'The thread "{stored.thread}" belongs to a graph with other nodes '
                f"({', '.join(sorted(nodes))}). Use another thread."
            )


def check_turn(stored: StoredThread, checkpoint_id: str | None = None) -> list[Notice]:
    """Before a resume: raises `UsageError` if the graph has been edited so that the turn cannot go on."""
    config = stored.config(checkpoint_id=checkpoint_id) if checkpoint_id else stored.config()
    saved, last = stored.saver.get_tuple(config), stored.turn_number(None)
    turn: Any = dict(saved.metadata).get("turn", last) if saved else None
    if not turn or (turn != last and not checkpoint_id):  # The last turn has stored nothing yet.
        return []
    notices = check_resume(stored.graph, config["configurable"], stored.events(turn))
    return [Notice(text=text) for text in notices]


def _check_models(stored: StoredThread, run: Run, model: Any) -> None:
    wiring = wiring_of(stored.graph)
    wanted = [own or model for own in wiring.models] if wiring else []
    for spec in {spec for spec in wanted if isinstance(spec, str | None)}:
        choose(spec, run.settings, run.api_key)
