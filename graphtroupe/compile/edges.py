"""Draws a node's ways out: plain edges if it has one, and labelled conditional edges if it has more."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from langgraph.graph import StateGraph
from langgraph.types import Send

from graphtroupe.errors import UsageError
from graphtroupe.format import DONE, LOG, RouteEntry
from graphtroupe.langgraph_internals import untraced
from graphtroupe.nodes import log

Targets = Sequence[str]
"""The nodes that start together: one, or the branches of a `Parallel`."""


def connect(
    builder: StateGraph[Any, Any, Any, Any],
    source: str,
    routes: Mapping[str, Targets],
    sends: Mapping[str, str],
    block: str = "",
) -> None:
    """`sends` gives the node for each name in `Outcome.send`. That of "" takes all other names."""
    if not is_routed(routes, sends):
        for target in routes[DONE]:
            builder.add_edge(source, target)
        return
    labels = {
        route: [route] if len(targets) == 1 else [f"{route} ({target})" for target in targets]
        for route, targets in routes.items()
    }
    path_map: dict[Hashable, str] = {}
    for route, targets in routes.items():
        path_map.update(zip(labels[route], targets, strict=True))
    # A label that equals its node's name is not drawn. A node could be called "done", though.
    path_map.update({f"call {node}" if node in path_map else node: node for node in sends.values()})

    def choose(state: Mapping[str, Any]) -> list[str] | list[Send]:
        chosen = log.last(state[LOG], RouteEntry)
        if chosen is None or chosen.get("block", block) != block:
            return labels[DONE]  # `update_state(..., as_node=source)` stood in for the node.
        if "send" in chosen:
            return [Send(sends.get(name) or sends[""], packet) for name, packet in chosen["send"]]
        if chosen["to"] not in labels:  # A fork takes a stored route again, perhaps after an edit.
            raise UsageError(
                f'"{block}" left by the route "{chosen["to"]}", which the graph no longer has. '
                "Undo that edit, or fork at an earlier step."
            )
        return labels[chosen["to"]]

    async def achoose(state: Mapping[str, Any]) -> list[str] | list[Send]:
        return choose(state)

    builder.add_conditional_edges(source, untraced("route", choose, achoose), path_map)


def is_routed(routes: Mapping[str, Targets], sends: Mapping[str, str]) -> bool:
    return bool(sends) or len(routes) > 1
