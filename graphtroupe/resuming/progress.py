"""How far a turn has come in one graph or subgraph, read from its last checkpoint.

Of the tree, only names are kept. LangGraph's channel versions count the steps of a thread, so they say
which nodes the turn has run, and when. pyproject.toml bounds its version.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, Checkpoint, CheckpointTuple
from langgraph.constants import START
from langgraph.types import PregelTask, Send, StateSnapshot

from graphtroupe.declare.graphs import Graph, as_graph
from graphtroupe.format import LOG, TURN, TURN_START
from graphtroupe.langgraph_internals import CHECKPOINTER

_TRIGGER = "branch:to:"
_SENDS = "__pregel_tasks"


def nodes_run(checkpoint: Checkpoint) -> set[str]:
    return {name for name in checkpoint["versions_seen"] if not name.startswith("__")}


def nodes_due(checkpoint: Checkpoint) -> set[str]:
    values = checkpoint["channel_values"]
    by_edge = {name.removeprefix(_TRIGGER) for name in values if name.startswith(_TRIGGER)}
    return by_edge | {send.node for send in values.get(_SENDS, ())}


@dataclass
class Progress:
    graph: Graph
    """As it is now."""
    saver: BaseCheckpointSaver[Any]
    config: RunnableConfig
    saved: CheckpointTuple

    @classmethod
    def read(cls, graph: Graph, saver: BaseCheckpointSaver[Any], place: dict[str, Any]) -> "Progress | None":
        """`place` has a thread id, and perhaps a namespace or a checkpoint's id."""
        saved = saver.get_tuple({"configurable": place})
        config: RunnableConfig = {"configurable": {**place, CHECKPOINTER: saver}}
        return cls(graph, saver, config, saved) if saved else None

    @cached_property
    def snapshot(self) -> StateSnapshot:
        return self.graph.get_state(self.config)

    @property
    def has_begun(self) -> bool:
        """False if the input is stored and no block has been chosen yet."""
        return START not in self.saved.checkpoint["channel_values"] and TURN_START not in self.due

    @cached_property
    def ran(self) -> dict[str, Any]:
        """Each node that an edge started in this turn, with a version that orders their last runs."""
        seen = self.saved.checkpoint["versions_seen"]
        versions = {node: triggers.get(_TRIGGER + node) for node, triggers in seen.items()}
        return {node: version for node, version in versions.items() if self._in_this_turn(version)}

    @cached_property
    def sends(self) -> list[Send]:
        return list(self.saved.checkpoint["channel_values"].get(_SENDS, ()))

    @cached_property
    def due(self) -> set[str]:
        # The trigger of a node that was removed is never cleared, so it may be an earlier turn's.
        versions = self.saved.checkpoint["channel_versions"]
        due = nodes_due(self.saved.checkpoint)
        current = {node for node in due if self._in_this_turn(versions.get(_TRIGGER + node))}
        return current | {send.node for send in self.sends}

    @property
    def chosen(self) -> set[str]:
        """Where the tasks that have finished since the checkpoint lead."""
        writes = self.saved.pending_writes or ()
        by_edge = {name.removeprefix(_TRIGGER) for _, name, _ in writes if name.startswith(_TRIGGER)}
        return by_edge | {send.node for _, name, send in writes if name == _SENDS}

    def unfinished(self) -> Iterator[tuple[PregelTask, Any]]:
        """The tasks that a resume would run, each with the packet that it was sent, if any."""
        for task in self.snapshot.tasks:
            if task.name in self.snapshot.next or task.interrupts:
                sent = isinstance(task.path[1], int)
                if not (sent and task.result and not task.interrupts):
                    yield task, self.sends[int(str(task.path[1]))].arg if sent else None

    def inside(self, task: PregelTask) -> "Progress | None":
        """The progress of a task's subgraph, if it has one that has begun."""
        graph = next(filter(None, map(as_graph, self.graph.nodes[task.name].subgraphs)), None)
        if graph is None:
            return None
        return self.read(graph, self.saver, self._place(task, own_thread=graph.checkpointer is True))

    def had_blocks(self, task: PregelTask) -> bool:
        """Whether the task was running a subgraph of blocks."""
        saved = self.saver.get_tuple({"configurable": self._place(task)})
        return saved is not None and LOG in (v := saved.checkpoint["channel_versions"]) and TURN not in v

    def was_set_by_hand(self) -> bool:
        """Whether `update_state` moved this turn. It may jump over nodes on purpose; our own forks do not."""
        place = {name: self.saved.config["configurable"][name] for name in ("thread_id", "checkpoint_ns")}
        turn = self.saved.checkpoint["channel_versions"].get(TURN)
        return any(
            "turn" not in saved.metadata and saved.checkpoint["channel_versions"].get(TURN) == turn
            for saved in list(self.saver.list({"configurable": place}, filter={"source": "update"}))
        )

    def _in_this_turn(self, version: Any) -> bool:
        checkpoint = self.saved.checkpoint
        began = checkpoint["channel_versions"].get(TURN)
        began = began or checkpoint["versions_seen"].get(START, {}).get(START)
        return version is not None and (began is None or version >= began)

    def _place(self, task: PregelTask, *, own_thread: bool = False) -> dict[str, Any]:
        outer = self.saved.config["configurable"]
        parts = [*filter(None, outer["checkpoint_ns"].split("|")), f"{task.name}:{task.id}"]
        parts = [part.partition(":")[0] for part in parts] if own_thread else parts
        return {"thread_id": outer["thread_id"], "checkpoint_ns": "|".join(parts)}
