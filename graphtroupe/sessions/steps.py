"""The root-level steps of a turn, at which it can be forked."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from langgraph.constants import START
from langgraph.types import PregelTask, StateSnapshot

from graphtroupe.declare.blocks import Parallel, Switch
from graphtroupe.declare.open_keys import open_channel, public_keys
from graphtroupe.format import (
    BRANCHES,
    COMPACTED,
    LOG,
    TURN_START,
    ItemEntry,
    ResultEntry,
    RouteEntry,
    join_name,
)
from graphtroupe.nodes import log
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.wiring import Wiring, wiring_of


@dataclass(frozen=True)
class ForkPoint:
    """The moment just after a step."""

    id: str
    turn: int
    name: str
    """The block that had just finished, or "turn.start". In a hand-written graph, the node or nodes."""
    keys: dict[str, Any]
    """The keys that the step wrote, with their values. A `Parallel` has its branches'."""


class Step(NamedTuple):
    point: ForkPoint
    nodes: list[str]
    after: StateSnapshot
    """Where a fork starts, which `nodes` led to."""


def steps_of(stored: StoredThread, turn: int) -> list[Step]:
    wiring = wiring_of(stored.graph)
    open_keys = open_channel(stored.graph)
    history = stored.graph.get_state_history(stored.config(), filter={"turn": turn})
    steps: list[Step] = []
    written: set[str] = set()
    for before, after in itertools.pairwise([None, *reversed(list(history))]):
        assert after is not None
        checkpoint = after.config["configurable"]["checkpoint_id"]
        if last := dict(after.metadata or {}).get(COMPACTED):
            if nodes := [node for node in last["nodes"] if node in stored.graph.nodes and node != START]:
                block = wiring and _block_finished(wiring, (PregelTask("", nodes[0], ()),))
                keys = _values(after, set(last["wrote"]))
                steps.append(Step(ForkPoint(checkpoint, turn, block or ", ".join(nodes), keys), nodes, after))
            continue
        if before is None:
            continue
        if (after.metadata or {}).get("source") == "update":  # A fork's edit belongs to the step before it.
            if steps:
                point, nodes, _ = steps.pop()
                old, new = public_keys(before.values), public_keys(after.values)
                edited = [name for name, value in new.items() if value != old.get(name)]
                keys = _values(after, {*point.keys, *edited})
                steps.append(Step(replace(point, id=checkpoint, keys=keys), nodes, after))
            continue
        written.update(name for task in before.tasks for name in task.result or ())
        written.update(name for task in before.tasks for name in (task.result or {}).get(open_keys, ()))
        nodes = list(dict.fromkeys(task.name for task in before.tasks))
        if nodes == [TURN_START] and wiring:
            written = set(after.values)  # Inputs, and what was kept from earlier turns.
        name = _block_finished(wiring, before.tasks) if wiring else ", ".join(nodes)
        if name and name != START:
            step = Step(ForkPoint(checkpoint, turn, name, _values(after, written)), nodes, after)
            # A fork at a Switch starts just before it, so that an edited key decides the case.
            is_switch = wiring and name in wiring.sites and isinstance(wiring.sites[name].block, Switch)
            steps.append(steps[-1]._replace(point=step.point) if is_switch and steps else step)
            written = set()
    return steps


def is_compacted(stored: StoredThread, turn: int) -> bool:
    saved = stored.saver.list(stored.config(checkpoint_ns=""), filter={"turn": turn})
    return any(COMPACTED in each.metadata for each in saved)


def steps_back(stored: StoredThread, last_turn: int) -> Iterator[Step]:
    for turn in range(last_turn, 0, -1):
        yield from reversed(steps_of(stored, turn))


def _values(snapshot: StateSnapshot, names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in public_keys(snapshot.values).items() if name in names}


def _block_finished(wiring: Wiring, tasks: tuple[PregelTask, ...]) -> str | None:
    """None for the steps inside a block: tool calls, items, and branches before their join."""
    if not tasks:
        return None
    node, result = tasks[0].name, tasks[0].result or {}
    if node == TURN_START:
        return node
    entries = result.get(LOG, ())
    route = log.last(entries, RouteEntry)
    if BRANCHES in result or (route and "send" in route):
        return None
    for site in wiring.root.walk():
        if node in (hook.name for hook in (site.before, site.after) if hook):
            return node
        if node == (join_name(site.name) if isinstance(site.block, Parallel) else site.name):
            inside = log.last(entries, ResultEntry, ItemEntry) and not route and node == site.name
            return None if inside else site.name
    return None
