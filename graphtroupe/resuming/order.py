"""Whether today's graph could have taken a turn to where it stands, with no block skipped or repeated."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import dropwhile
from typing import Any

from langgraph.constants import END

from graphtroupe.declare.blocks import Agent, Ask, Step, Switch
from graphtroupe.format import TURN_START, Entry
from graphtroupe.resuming.progress import Progress
from graphtroupe.resuming.routes import Routes, reachable
from graphtroupe.wiring import Site


class Changed(Exception):
    """The turn cannot go on with this graph. The text says what is different."""


class Order:
    def __init__(
        self,
        progress: Progress,
        routes: Routes,
        here: set[str],
        entries: Sequence[Entry],
        blocks: Sequence[str],
    ) -> None:
        """`here` has the nodes at which the turn stands, and `blocks` the names that it began with."""
        self._routes, self._here = routes, here
        current = set(map(routes.name, here))
        self._blocks = set(blocks)
        self._were_later = set(dropwhile(lambda name: name not in current, blocks))
        self.renamed: dict[str, str] = {}
        """For a node that is new, the finished one in whose place it stands."""
        self._done = {node: at for node, at in progress.ran.items() if node not in here}
        self._done.pop(TURN_START, None)
        self._heard = _speakers(entries)
        for loop, index in _open_loops(entries).items():
            site = routes.sites.get(loop)
            inside = list(site.walk()) if site else []
            hooks = (hook for inner in inside[1:] for hook in (inner.before, inner.after) if hook)
            members = {inner.name for inner in (*inside, *hooks)}
            if not here or not members.issuperset(map(routes.name, here)):
                raise Changed(
                    f'the turn is in a later round of the loop "{loop}", which is no longer around it'
                )
            # What ran in an earlier round is to run again.
            ended = progress.ran.get(loop)
            self._done = {
                node: at
                for node, at in self._done.items()
                if routes.name(node) not in members or (node != loop and (ended is None or at > ended))
            }
            self._heard = {name: at for name, at in self._heard.items() if name not in members or at > index}
        for node in (routes.first, *sorted(self._done.keys() & routes.sites.keys())):
            self._match_renamed(node)

    def finished(self) -> set[str]:
        """The names of the blocks that have run, and that no loop is bringing back."""
        names = {self._routes.name(node) for node in self._done} | self._heard.keys()
        return names - set(map(self._routes.name, self._here))

    def to_come(self) -> list[str]:
        """The names of the blocks that follow, with no transfer and no new round."""
        nodes = reachable(self._routes.onward, sorted(self._here))
        sites = (site for node in nodes for site in (self._routes.sites[node], *self._routes.inner(node)))
        return [
            site.name for site in sites if isinstance(site.block, Agent | Ask | Step) or site.name in nodes
        ]

    def skipped(self, started: set[str] | None) -> Iterator[str]:
        """The blocks that would never run. `started` has those that the journal names, if there is one."""
        routes, passed = self._routes, self._done.keys() | self._here
        frontier = reachable(routes.forward, [routes.first], self._done)
        for node in (routes.first, *frontier):
            if node in passed:
                yield from (branch for branch in routes.branches.get(node, ()) if branch not in passed)
            if node == routes.first or node in self._done:
                ways = routes.forward[node]
                if passed.isdisjoint(ways) and (self._here or END not in ways):
                    yield from (routes.name(way) for way in ways if way != END)
        if not self._here.issubset(frontier):
            yield from (routes.name(node) for node in frontier if node not in passed)
        for node in frontier:
            if node in self._done and node not in self.renamed:
                yield from self.skipped_inside(node, self._heard, started)

    def skipped_inside(self, node: str, spoke: Container[str], started: set[str] | None) -> Iterator[str]:
        """For a finished branch or `ForEach`. Its checkpoints are not read, so this goes by who spoke."""
        inner = self._routes.inner(node)
        if inner and any(site.name in spoke for site in inner):
            for site in _sure_to_run(inner[0], spoke):
                traced = started is not None or isinstance(site.block, Agent)  # A step may log nothing.
                if traced and site.name not in spoke and site.name not in (started or ()):
                    yield site.name

    def _match_renamed(self, node: str) -> None:
        """A node that has not run stands for one that ran at the same point, and is gone."""
        routes, done = self._routes, self._done
        while new := self._new_ways(node):
            later = [at for at in done.values() if node not in done or at > done[node]]
            step = min(later, default=None)
            gone = sorted(old for old, at in done.items() if at == step and old not in routes.sites)
            if not gone or (len(new) > len(gone) and new[0] in routes.branches):
                return
            if any(site.name in self._were_later for way in new for site in routes.sites[way].walk()):
                return  # It was moved here, and its work is still owed.
            for node, old in zip(new, gone, strict=False):
                done[node], self.renamed[node] = done.pop(old), old

    def _new_ways(self, node: str) -> list[str]:
        routes = self._routes
        ways = [way for way in routes.onward[node] if way not in (END, *self._here) and way not in self._done]
        if node in routes.sites and isinstance(routes.sites[node].block, Switch):
            # A case that the turn began with has not run because it was not chosen.
            return [way for way in ways if way.partition(".")[0] not in self._blocks]
        return ways


def _sure_to_run(site: Site, spoke: Container[str]) -> Iterator[Site]:
    """The agents and steps that a block runs whenever it finishes, by the route of those who spoke."""
    if site.before and not any(inner.name in spoke for child in site.children for inner in child.walk()):
        return  # Its hook may have answered in its place.
    if isinstance(site.block, Agent | Ask | Step) and not site.children:
        yield site
    for child in site.children:
        inside = list(child.walk())
        certain = child.role in ("step", "branch") and child.name not in getattr(site.block, "optional", ())
        if certain or any(inner.name in spoke for inner in inside):
            yield from _sure_to_run(child, spoke)
        if child.role == "step" and any(inner.exits or inner.may_exit for inner in inside):
            return


def speakers(entries: Sequence[Entry]) -> set[str]:
    return set(_speakers(entries))


def _speakers(entries: Sequence[Entry]) -> dict[str, int]:
    """Each block that ended with an answer or a transfer, and where the log last says so."""
    found = {}
    closed = {entry["block"]: index for index, entry in enumerate(entries) if entry["kind"] == "items"}
    for index, entry in enumerate(entries):
        asked = entry["kind"] == "question" and "value" in entry  # Not in a tool or an inner graph.
        if entry["kind"] in ("answer", "withdraw", "transfer") or (entry["kind"] == "question" and asked):
            found[entry["agent"]] = index
        elif entry["kind"] == "item" and index < closed[entry["block"]]:
            found |= dict.fromkeys(_speakers(entry["entries"]), index)
    return found


def _open_loops(entries: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """Each loop that is past its first round, and where the last round ended."""
    ends = {entry["loop"]: index for index, entry in enumerate(entries) if entry["kind"] == "round"}
    return {loop: index for loop, index in ends.items() if entries[index]["outcome"] is None}
