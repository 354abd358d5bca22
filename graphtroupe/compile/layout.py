"""Lays blocks out as nodes and edges. Everything is inline but what must run apart from its siblings."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, assert_never

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from graphtroupe.compile.state import inner_schemas
from graphtroupe.declare.blocks import Agent, Ask, ForEach, Loop, Parallel, Sequential, Step, Switch
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import UsageError
from graphtroupe.format import AGAIN, DONE, EXITED, LOG, SKIPPED, RouteEntry, join_name, transfer_label
from graphtroupe.langgraph_internals import untraced
from graphtroupe.nodes import log
from graphtroupe.nodes.agent import run_agent
from graphtroupe.nodes.ask import run_ask
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.node import Level, Node
from graphtroupe.nodes.step import run_step
from graphtroupe.nodes.switch import run_switch
from graphtroupe.nodes.tools import run_block, run_function
from graphtroupe.nodes.workflow_hooks import run_after, run_before
from graphtroupe.nodes.workflows import end_round, hand_out, run_branch, run_branch_graph, run_item, run_join
from graphtroupe.wiring import Case, Site

Targets = Sequence[str]
"""The nodes that start together: one, or the branches of a `Parallel`."""


def entry(site: Site) -> Targets:
    """The nodes that start a block."""
    return [site.before.name] if site.before else _first(site)


def _first(site: Site) -> Targets:
    match site.block:
        case Agent() | Ask() | Step() | ForEach() | Switch():
            return [site.name]
        case Parallel():
            return [branch.name for branch in site.children]
        case Sequential() | Loop():
            return entry(site.children[0])
        case _:
            assert_never(site.block)


class Layout:
    def __init__(self, builder: StateGraph[Any, Any, Any, Any], level: Level) -> None:
        self._builder = builder
        self._level = level

    def place(self, site: Site, then: Targets, on_exit: Targets) -> None:
        """Add a block's nodes. `then` follows it, and `on_exit` follows an `exit_loop` inside it."""
        if site.before:
            routes = {DONE: _first(site), SKIPPED: then, **({EXITED: on_exit} if site.may_exit else {})}
            self._add(site.before.name, site.before, partial(run_before, site), routes)
        if site.after:
            self._add(site.after.name, site.after, partial(run_after, site), _ways_out(site, then, on_exit))
            then = on_exit = [site.after.name]
        match site.block:
            case Agent():
                self._agent(site, then, on_exit)
            case Ask():
                self._add(site.name, site, run_ask, {DONE: then})
            case Step():
                self._add(site.name, site, run_step, _ways_out(site, then, on_exit), subgraph=site.graph)
            case Parallel():
                self._parallel(site, _ways_out(site, then, on_exit))
            case ForEach():
                body = site.children[0]
                self._add(site.name, site, hand_out, _ways_out(site, then, on_exit), {body.name: body.name})
                back = {DONE: [site.name]}
                self._add(body.name, site, run_item, back, subgraph=self._subgraph(body), started_by="send")
            case Switch():
                self._switch(site, then, on_exit)
            case Loop():
                self._in_order(site, [site.name], [site.name])
                self._add(site.name, site, end_round, {AGAIN: _first(site), DONE: then})
            case Sequential():
                self._in_order(site, then, on_exit)
            case _:
                assert_never(site.block)

    def _in_order(self, site: Site, then: Targets, on_exit: Targets) -> None:
        for child, following in zip(site.children, [*map(entry, site.children[1:]), then], strict=True):
            self.place(child, following, on_exit)

    def _agent(self, site: Site, then: Targets, on_exit: Targets) -> None:
        routes = {DONE: then, **({EXITED: on_exit} if site.exits or site.may_exit else {})}
        routes |= {transfer_label(target.name): entry(target) for target in site.transfer_targets()}
        sends = {"": f"{site.name}.tools"} if site.has_tools_node else {}
        for tool in site.tool_blocks:
            shared = tool.name in self._builder.nodes  # Another agent has the same block as a tool.
            sends[tool.name] = f"{site.name}.{tool.name}.call" if shared else tool.name
        self._add(site.name, site, run_agent, routes, sends)
        back = {DONE: [site.name]}
        if site.has_tools_node:
            self._add(sends[""], site, run_function, back, started_by="send")
        for tool in site.tool_blocks:
            self._add(
                sends[tool.name], site, run_block, back, subgraph=self._subgraph(tool), started_by="send"
            )
        for child in site.children:
            self.place(child, then, on_exit)

    def _switch(self, site: Site, then: Targets, on_exit: Targets) -> None:
        # LangGraph draws one edge between two nodes, so values that share a block share a label.
        labels: dict[Case, str] = {}
        routes: dict[str, Targets] = {}
        for case in site.cases:
            label, targets = str(case), entry(case.target) if case.target else then
            while label in (DONE, AGAIN, *targets, *routes):  # Taken, or not drawn.
                label = f"case {label}"
            labels[case], routes[label] = label, targets
        self._add(site.name, site, partial(run_switch, labels), routes)
        for child in site.children:
            self.place(child, then, on_exit)

    def _parallel(self, site: Site, routes: Mapping[str, Targets]) -> None:
        # Each branch is one node, so all end in the same step and the join runs once.
        joined = {DONE: [join_name(site.name)]}
        for branch in site.children:
            work: Callable[[NodeContext], Outcome]
            if isinstance(branch.block, Step):
                work, subgraph = run_step, branch.graph
            elif isinstance(branch.block, Ask):
                work, subgraph = run_ask, None
            elif isinstance(branch.block, Agent) and not (branch.tools or branch.toolsets or branch.children):
                work, subgraph = run_agent, None
            else:
                work, subgraph = run_branch_graph, self._subgraph(branch)
            self._add(
                branch.name,
                branch,
                partial(run_branch, work),
                joined,
                subgraph=subgraph,
                started_by="fan-out",
            )
        self._add(join_name(site.name), site, run_join, routes)

    def _subgraph(self, site: Site) -> Graph:
        keys = [site.space.keys[name] for name in site.shared_writes()]
        state, output = inner_schemas(keys)
        builder: StateGraph[Any, Any, Any, Any] = StateGraph(state, output_schema=output)
        level = Level(self._level.wiring, is_root=False, keys=tuple(key.name for key in keys))
        Layout(builder, level).place(site, [END], [END])
        connect(builder, START, {DONE: entry(site)}, {})
        return builder.compile(name=site.name)

    def _add(
        self,
        name: str,
        site: Site,
        work: Callable[[NodeContext], Outcome],
        routes: Mapping[str, Targets],
        sends: Mapping[str, str] | None = None,
        *,
        subgraph: Graph | None = None,
        started_by: Literal["edge", "fan-out", "send"] = "edge",
    ) -> None:
        node = Node(
            level=self._level,
            site=site,
            work=work,
            started_by=started_by,
            routed=is_routed(routes, sends or {}),
            final_routes=frozenset(route for route, targets in routes.items() if END in targets),
        )
        self._builder.add_node(name, node.runnable(name, subgraph))
        connect(self._builder, name, routes, sends or {}, site.name)


def _ways_out(site: Site, then: Targets, on_exit: Targets) -> dict[str, Targets]:
    return {DONE: then, **({EXITED: on_exit} if _may_exit(site) else {})}


def _may_exit(site: Site) -> bool:
    inside = not isinstance(site.block, Loop) and any(map(_may_exit, site.children))
    return site.exits or site.may_exit or inside


def connect(
    builder: StateGraph[Any, Any, Any, Any],
    source: str,
    routes: Mapping[str, Targets],
    sends: Mapping[str, str],
    block: str = "",
) -> None:
    """Draws a node's ways out: plain edges if it has one, and labelled conditional edges if it has more.

    `sends` gives the node for each name in `Outcome.send`. That of "" takes all other names.
    """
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
        # Release 0.1.0 named no block, so only a route at the end of the log can be this node's.
        if chosen is None or chosen.get("block", block if chosen is state[LOG][-1] else None) != block:
            if DONE not in labels:
                raise UsageError(f'"{block}" chooses its own case. Update the state as the node before it.')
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
    return bool(sends) or routes.keys() != {DONE}
