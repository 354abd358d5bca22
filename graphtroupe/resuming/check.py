"""Refuses a resume that an edit of the graph would make skip work, repeat it or fail."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import PregelTask

from graphtroupe.declare.blocks import Ask, ForEach
from graphtroupe.declare.exact import visible
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.schemas import explain
from graphtroupe.errors import UsageError
from graphtroupe.events import AgentStarted, Event, ItemsListed, QuestionAsked
from graphtroupe.format import (
    BRANCHES,
    LOG,
    TURN,
    CallEntry,
    Entry,
    ItemEntry,
    ItemsEntry,
    is_question,
)
from graphtroupe.nodes import log
from graphtroupe.nodes.call_order import must_wait, results_of
from graphtroupe.nodes.keys import stored_keys
from graphtroupe.resuming.keys import PROMISED, follow_keys
from graphtroupe.resuming.order import Changed, Order, speakers
from graphtroupe.resuming.progress import Progress
from graphtroupe.resuming.routes import Routes, reachable
from graphtroupe.wiring import Site, Wiring, wiring_of

_Copy = tuple[str, ...]
"""The items that a subgraph is inside, by their tasks' ids. Each item runs its blocks anew."""


def check_resume(
    graph: Graph, address: Mapping[str, Any], journal: Sequence[Event] | None = None
) -> list[str]:
    """Raises `UsageError`, having changed nothing. Gives what the user should be told if the turn goes on.

    Args:
        graph: With its checkpointer.
        address: Has the thread's id, and perhaps a checkpoint's.
        journal: The turn's events, if they are kept.
    """
    assert isinstance(graph.checkpointer, BaseCheckpointSaver)
    place = {name: address[name] for name in ("thread_id", "checkpoint_id") if address.get(name)}
    place |= {"thread_id": str(place["thread_id"]), "checkpoint_ns": ""}
    progress = Progress.read(graph, graph.checkpointer, place)
    # A fork at the last step has nothing due, and yet is not finished.
    if progress is None or not (progress.due or progress.saved.metadata.get("source") == "update"):
        return []
    try:
        return _check_graph(progress, journal)
    except Changed as change:
        asked = any(isinstance(event, QuestionAsked) for event in journal or ())
        how = " with new_turn=True (--new-turn on the command line)" if asked else ""
        raise UsageError(
            f"The graph has changed since this turn began: {change}. "
            f"Undo that edit to resume, or send a new message{how} to give the turn up."
        ) from None


def _check_graph(progress: Progress, journal: Sequence[Event] | None) -> list[str]:
    if wiring := wiring_of(progress.graph):
        turn = progress.saved.checkpoint["channel_values"].get(TURN, {})
        return _Check(wiring, journal, turn.get("blocks", ())).run(progress, wiring.root, {})
    _require_nodes(progress)  # A hand-written graph's order is decided by its own code.
    inner = (progress.inside(task) for task, _ in progress.unfinished())
    return [notice for each in inner if each for notice in _check_graph(each, None)]


def _require_nodes(progress: Progress) -> None:
    """LangGraph would skip a node that is gone, and call the turn finished."""
    if gone := sorted(progress.due.difference(progress.graph.nodes)):
        raise _gone(gone[0])


def _gone(node: str) -> Changed:
    what = f'the tools of "{node.removesuffix(".tools")}"' if node.endswith(".tools") else f'"{node}"'
    return Changed(f"it stopped before {what}, which the graph no longer has at that place")


class _Check:
    """For one tree of blocks: a graph from `build`, or a block used as a tool."""

    def __init__(self, wiring: Wiring, journal: Sequence[Event] | None, blocks: Sequence[str]) -> None:
        self._wiring, self._journal, self._blocks = wiring, journal, blocks
        began = (event.path[-1] for event in journal or () if isinstance(event, AgentStarted))
        self._started = None if journal is None else set(began)
        self._finished: defaultdict[_Copy, set[str]] = defaultdict(set)
        self._to_come: defaultdict[_Copy, list[str]] = defaultdict(list)
        self._skipped: list[str] = []
        self._notices: list[str] = []

    def run(self, progress: Progress, top: Site, keys: Mapping[str, Any]) -> list[str]:
        try:
            self._level(progress, top, keys, ())
        finally:  # A block that was moved explains whatever else was found.
            if (problem := self._misplaced()) and not progress.was_set_by_hand():
                raise Changed(problem)
        return self._notices

    def _misplaced(self) -> str | None:
        for copy in self._finished:
            for outer in (copy[:length] for length in range(len(copy) + 1)):
                for done, coming in ((copy, outer), (outer, copy)):
                    for name in (name for name in self._to_come[coming] if name in self._finished[done]):
                        return f'"{name}" has run, and now comes after the point where the turn stopped'
        if self._skipped:
            return f'"{self._skipped[0]}" has not run, and the turn is past the place where it now stands'
        return None

    def _level(self, progress: Progress, top: Site, outer: Mapping[str, Any], copy: _Copy) -> dict[str, Any]:
        """Checks one graph and the subgraphs under way in it. Gives the keys that it will end with."""
        _require_nodes(progress)
        if not progress.has_begun:
            keys = {**outer, **dict.fromkeys(self._wiring.inputs if top.parent is None else (), PROMISED)}
            self._to_come[copy] += [site.name for site in top.walk()] if top.parent else []
            if top.parent:
                follow_keys(self._wiring, top, keys, set(top.walk()), {})
            return keys
        routes, values = Routes(progress.graph, top), progress.snapshot.values
        tasks = list(progress.unfinished())
        entries = values.get(LOG, [])
        if not (tasks or progress.sends):  # The step had finished, so its entries are past the checkpoint.
            written = sum(len((task.result or {}).get(LOG, ())) for task in progress.snapshot.tasks)
            entries = entries[: len(entries) - written]
        here = _position(progress, routes, entries)
        defaults = self._wiring.defaults if top.parent is None else {}
        keys = {**defaults, **outer, **stored_keys(values, top.space.keys)}

        order = Order(progress, routes, here, entries, self._blocks)
        self._finished[copy] |= order.finished()
        self._to_come[copy] += order.to_come()
        self._skipped += order.skipped(self._started)
        for new, old in order.renamed.items():
            text = f'"{old}" ran in this turn, and "{new}" is now in its place. It is not run again.'
            self._notices += [text] if text not in self._notices and not old.endswith(".join") else []
        waiting = {task.name for task, _ in tasks}
        results = [task.result or {} for task in progress.snapshot.tasks]
        joining = [result[BRANCHES] for result in results if BRANCHES in result]
        for branch in (*joining, *(values.get(BRANCHES, ()) if not joining else ())):
            if branch["name"] in routes.branches and branch["name"] not in waiting:
                spoke = speakers(branch["entries"])
                self._finished[copy] |= spoke
                self._skipped += order.skipped_inside(branch["name"], spoke, self._started)
        if not tasks and (wrong := sorted(progress.chosen - _next_nodes(routes, here))):
            raise _gone(wrong[0])

        under_way = {}
        for task, packet in tasks:
            ends_with = self._task(progress, routes, task, packet, entries, keys, copy)
            if ends_with is not None and task.name in routes.branches:
                under_way[routes.sites[task.name]] = ends_with
        # The blocks between an `exit_loop` and the end of its loop are passed over, with their keys.
        stored = [*joining, *values.get(BRANCHES, ()), *log.only(entries, ItemEntry)]
        if log.exit_pending(entries) or any(log.exit_pending(each["entries"]) for each in stored):
            return dict.fromkeys(top.space.keys, PROMISED)
        starts = {node for node in here if node in waiting or node not in routes.branches}
        ends_with = dict(keys)
        for edges, held, known in ((routes.forward, ends_with, under_way), (routes.all, dict(keys), {})):
            nodes = {*starts, *reachable(edges, here)}
            to_run = {site for node in nodes for site in (routes.sites[node], *routes.inner(node))}
            follow_keys(self._wiring, top, held, to_run, known)
        return ends_with

    def _task(
        self,
        progress: Progress,
        routes: Routes,
        task: PregelTask,
        packet: Any,
        entries: Sequence[Entry],
        keys: Mapping[str, Any],
        copy: _Copy,
    ) -> dict[str, Any] | None:
        site, inner = routes.sites[routes.senders.get(task.name, task.name)], progress.inside(task)
        if packet and "call" in packet:
            asked = log.last(entries, CallEntry)
            assert asked is not None
            call = next(call for call in asked["calls"] if call["id"] == packet["call"])
            block = next((tool for tool in site.tool_blocks if tool.name == call["name"]), None)
            offered = site.tool_called(call["name"]) or site.toolsets or "problem" in call
            if not offered or ("problem" not in call and bool(block) == task.name.endswith(".tools")):
                raise Changed(f'"{site.name}" no longer has the tool "{call["name"]}" that it has called')
            if inner and block:
                self._check_arguments(site, call)
                given = dict.fromkeys([*site.tools[block.name].fields, *block.passed_down], PROMISED)
                self._notices += _Check(self._wiring, self._journal, self._blocks).run(inner, block, given)
        elif packet:
            assert isinstance(site.block, ForEach)
            self._check_items(site, entries, keys)
            if inner:
                given = dict.fromkeys([site.block.item, *site.writes], PROMISED)
                self._level(inner, site.children[0], {**keys, **given}, (*copy, task.id))
        elif inner and site.graph:
            self._notices += _check_graph(inner, None)
        elif inner and task.name in routes.branches:
            return self._level(inner, site, keys, copy)
        elif progress.had_blocks(task):
            raise Changed(f'it stopped inside "{site.name}", which no longer has those blocks or tools')
        elif any(is_question(each.value) for each in task.interrupts) and not isinstance(site.block, Ask):
            raise Changed(f'"{site.name}" has asked a question, and is no longer an Ask')
        return None

    def _check_arguments(self, site: Site, call: Mapping[str, Any]) -> None:
        """A block that has begun took its arguments. To refuse them now would drop its unfinished work."""
        hooks = (self._wiring.hooks, getattr(site.block, "hooks", None))
        if site.tools[call["name"]].approval or any(each and each.before_tool for each in hooks):
            return  # A person or a hook may have corrected them.
        try:
            site.tools[call["name"]].validate(call["args"])
        except (ValueError, TypeError) as error:
            raise Changed(f'"{call["name"]}" no longer takes its arguments ({explain(error)})') from None

    def _check_items(self, site: Site, entries: Sequence[Entry], keys: Mapping[str, Any]) -> None:
        """Items are told apart by their places in the list."""
        began, over = log.last(entries, ItemsEntry, block=site.name), site.reads[0]
        if began is None:
            return
        same = began.get("over", str(over)) == str(over)
        if "over" not in began and keys.get(over.key, PROMISED) is not PROMISED:
            for event in self._journal or ():  # Release 0.1.0 named the list nowhere, but showed it here.
                if isinstance(event, ItemsListed) and event.span == began["span"]:
                    try:
                        same = list(event.items) == over.value({over.key: visible(keys[over.key])})
                    except LookupError:
                        same = False
        if not same:
            raise Changed(f'"{site.name}" is part of the way through another list than "{over}"')


def _position(progress: Progress, routes: Routes, entries: Sequence[Entry]) -> set[str]:
    """The nodes at which the turn stands. Raises `Changed` if one is no longer what it was."""
    sent = {send.node for send in progress.sends}
    if moved := sorted((sent - routes.senders.keys()) | (progress.due - sent - routes.sites.keys())):
        raise _gone(moved[0])
    here = {routes.senders.get(node, node) for node in progress.due}
    if len(here) > 1 and (apart := sorted(here.difference(routes.branches.get(min(here), [min(here)])))):
        raise Changed(f'"{min(here)}" and "{apart[0]}" were running side by side, and no longer do')
    if beside := sorted({branch for node in here for branch in routes.branches.get(node, ())} - here):
        raise Changed(f'"{beside[0]}" is a new branch of a Parallel that has begun')

    passes = {entry["block"]: entry["span"] for entry in log.only(entries, ItemsEntry)}
    for name in (name for name, span in passes.items() if span is not None):
        if name not in here or name in routes.branches or not isinstance(routes.sites[name].block, ForEach):
            raise _gone(name)
    latest = next((entry for entry in reversed(entries) if entry["kind"] not in ("spent", "route")), None)
    if latest and latest["kind"] in ("call", "result") and (asked := log.last(entries, CallEntry)):
        name, then = asked["agent"], asked["then"] or {}
        if sent and here != {name}:
            raise _gone(name)
        if here == {name}:
            site = routes.sites[name]
            if "transfer" in then and then["transfer"] not in _names(site.transfer_targets()):
                raise Changed(f'"{name}" is about to transfer to "{then["transfer"]}", and no longer can')
            if "answer" in then and not site.exits:
                raise Changed(f'"{name}" has called exit_loop, which it no longer has')
            _check_calls(site, asked, entries, progress)
    return here


def _check_calls(site: Site, asked: CallEntry, entries: Sequence[Entry], progress: Progress) -> None:
    results, unfinished = results_of(asked, entries)
    if not site.may_exit and any(result.get("exits") for result in results):
        raise Changed(f'a tool of "{site.name}" has ended a loop, and no longer can')
    sent = {send.arg.get("call") for send in progress.sends}
    untouched = {packet["call"] for task, packet in progress.unfinished() if packet and not task.interrupts}
    for call in must_wait(site, asked, entries):
        tool = site.tool_called(call["name"])
        # It would be sent again later, without its answer or the work that it has done.
        if call["id"] in sent and (call["id"] not in untouched or (tool and tool.call is None)):
            raise Changed(f'calls of "{site.name}" were under way side by side, and now share a key')
    for call in (call for call in unfinished if call["id"] not in sent):
        if not (site.tool_called(call["name"]) or site.toolsets):
            raise Changed(f'"{site.name}" no longer has the tool "{call["name"]}" that it has called')


def _next_nodes(routes: Routes, here: set[str]) -> set[str]:
    tools = (node for node, sender in routes.senders.items() if sender in here)
    return {*here, *tools, *(target for node in here for target in routes.all[node])}


def _names(sites: Iterable[Site]) -> set[str]:
    return {site.name for site in sites}
