"""Which nodes of an ADK `Workflow` are due, by ADK's rules, from records that a checkpoint holds.

A node that finishes leaves a trigger for each node that its route names. A node runs once for each of
its triggers, and a join once for a trigger from every predecessor. Each record has one writer, so the
nodes of one step never conflict.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict

from google.adk.workflow import START, BaseNode, Edge, Workflow

from graphtroupe.adk import workflow_internals as internals


@dataclass(eq=False)
class Site:
    """One of ADK's nodes, where it stands. An object may stand in several workflows."""

    node: BaseNode
    parent: "Site | None" = None
    name: str = ""
    """Of its node in our graph."""
    children: dict[str, "Site"] = field(default_factory=dict)
    """Empty unless it is a workflow whose nodes are nodes of our graph."""
    edges: list[Edge] = field(default_factory=list)

    @property
    def end(self) -> str:
        """For a workflow: the node that runs when a branch ends, and that finishes it after the last."""
        return f"{self.name}.done"

    @property
    def path(self) -> tuple[str, ...]:
        return (*(self.parent.path if self.parent else ()), self.node.name)

    @cached_property
    def exits(self) -> list[Edge]:
        return [e for e in self.parent.edges if e.from_node.name == self.node.name] if self.parent else []

    @cached_property
    def sources(self) -> list[str]:
        edges = self.parent.edges if self.parent else ()
        return list(dict.fromkeys(e.from_node.name for e in edges if e.to_node.name == self.node.name))

    @cached_property
    def lasting_sources(self) -> set[str]:
        """For a join: those that count again in each round, because the cycle does not rerun them."""
        assert self.parent is not None
        reached, frontier = set[str](), [self.node.name]
        while frontier:
            found = {edge.to_node.name for edge in self.parent.children[frontier.pop()].exits} - reached
            reached |= found
            frontier += found
        lasting = set(self.sources) - reached if self.node.name in reached else {START.name}
        return lasting if set(self.sources) - lasting else set()

    def walk(self) -> Iterator["Site"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


def site_tree(root: BaseNode) -> Site:
    def place(node: BaseNode, parent: Site | None) -> Site:
        site = Site(node, parent)
        # Only what runs as one piece can be timed out, so such a workflow is left to ADK's scheduler.
        if (
            isinstance(node, Workflow)
            and node.graph
            and internals.is_stock_workflow(node)
            and not node.timeout
        ):
            site.edges = node.graph.edges
            members = (each for each in node.graph.nodes if each.name != START.name)
            site.children = {each.name: place(each, site) for each in members}
        return site

    tree = place(root, None)
    uses = Counter(site.node.name for site in tree.walk())
    for site in tree.walk():
        site.name = site.node.name if uses[site.node.name] == 1 else "/".join(site.path)
    return tree


class Trigger(TypedDict):
    """Stored in checkpoints, as `Run` is, so a field may be added but never renamed."""

    to: str
    source: str
    value: dict[str, Any]
    branch: str | None
    forks: bool
    """Whether the node gets a branch of its own."""


class Run(TypedDict):
    """A node's latest run."""

    number: int
    status: Literal["open", "waiting", "talking", "idle", "done"]
    """A workflow is open. A node waits for answers, talks with the user, or is idle for want of output."""
    triggers: NotRequired[list[Trigger]]
    branch: NotRequired[str | None]
    calls: NotRequired[list[str]]
    """The ids of the requests that wait for answers."""
    output: NotRequired[dict[str, Any]]


_BUSY = ("open", "waiting", "talking")


class Schedule:
    """The records as a step begins. `writes` takes one node's changes, with None for a deletion."""

    def __init__(self, root: Site, records: Mapping[str, Any]) -> None:
        self._root, self._records = root, records
        self.writes: dict[str, Any] = {}
        self._inboxes: dict[str, dict[str, Trigger]] = {}
        for key, record in records.items():
            if "to" in record:
                self._inboxes.setdefault(record["to"], {})[key] = record

    def names(self) -> set[str]:
        """The nodes that have something left to do."""
        return {*self._inboxes, *(key for key, run in self._records.items() if run.get("status") in _BUSY)}

    def run_of(self, site: Site) -> Run:
        run: Run = self._records.get(site.name) or Run(number=0, status="idle")
        return run

    def take(self, site: Site) -> Run | None:
        """The run that the node is due to make or to go on with."""
        run = self.run_of(site)
        if run["status"] in _BUSY:
            return run if site is self.next_to_ask() else None
        if site.parent and site not in self._due(site.parent):
            return None
        triggers = self._triggers(site)
        self.writes |= dict.fromkeys(self._used_up(site))
        return Run(number=run["number"] + 1, status="open", triggers=list(triggers.values()))

    def send(self, source: str, number: int, targets: list[Site], value: Any, branch: str | None) -> None:
        for target in targets:
            trigger = Trigger(
                to=target.name, source=source, value=value, branch=branch, forks=len(targets) > 1
            )
            self.writes[f"{source}@{number}>{target.name}"] = trigger

    def is_over(self, workflow: Site) -> bool:
        statuses = (self.run_of(child)["status"] for child in workflow.children.values())
        is_open = self.run_of(workflow)["status"] == "open"
        return is_open and not any(status in _BUSY for status in statuses) and not self._due(workflow)

    def clear(self, workflow: Site) -> None:
        for child in workflow.children.values():
            self.writes |= dict.fromkeys([child.name, *self._inboxes.get(child.name, ())])

    def next_to_ask(self) -> Site | None:
        """A person is asked only when nothing else can run, so that no branch waits for the answer."""
        sites = list(self._root.walk())
        if any(self._due(site) or self.is_over(site) for site in sites if site.children):
            return None
        return next((site for site in sites if self.run_of(site)["status"] in ("waiting", "talking")), None)

    def following(self, workflow: Site) -> list[str]:
        """The nodes that may be due after this step. One that turns out not to be does nothing."""
        due, records = self._due(workflow), {**self._records, **self.writes}
        for key in (key for site in due for key in self._used_up(site)):
            records[key] = None
        after = Schedule(self._root, {key: record for key, record in records.items() if record})
        members = workflow.children.values()
        beside = {s.node.name for s in members if s in due or (s.children and self.is_over(s))}

        def may_run(site: Site) -> bool:
            arrived = {trigger["source"] for trigger in after._inboxes.get(site.name, {}).values()}
            if not internals.is_join(site.node):
                return bool(arrived)
            return bool(arrived - site.lasting_sources or arrived >= set(site.sources)) and (
                arrived | beside >= set(site.sources)
            )

        return [site.name for site in members if may_run(site)] or [workflow.end]

    def _due(self, workflow: Site) -> list[Site]:
        sites = {site.name: site for site in workflow.children.values()}
        statuses = {name: self.run_of(site)["status"] for name, site in sites.items()}
        if "talking" in statuses.values():
            return []
        free = (sites[name] for name in self._inboxes if name in sites and statuses[name] not in _BUSY)
        due = [site for site in free if self._triggers(site)]
        assert isinstance(workflow.node, Workflow)
        if (limit := workflow.node.max_concurrency or 0) > 0:
            return due[: max(0, limit - list(statuses.values()).count("open"))]
        return due

    def _triggers(self, site: Site) -> dict[str, Trigger]:
        """What its next run takes, by key."""
        inbox = self._inboxes.get(site.name, {})
        if not internals.is_join(site.node):
            return dict(list(inbox.items())[:1])
        return inbox if {trigger["source"] for trigger in inbox.values()} >= set(site.sources) else {}

    def _used_up(self, site: Site) -> list[str]:
        lasting = site.lasting_sources if internals.is_join(site.node) else ()
        return [key for key, trigger in self._triggers(site).items() if trigger["source"] not in lasting]
