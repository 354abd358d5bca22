"""The nodes and edges of one compiled graph. Reading these, and not the blocks, serves any kind of block."""

from collections import defaultdict
from collections.abc import Container, Iterable

from langgraph.constants import END, START

from graphtroupe.declare.graphs import Graph
from graphtroupe.format import AGAIN, TURN_START, join_name, transfer_label
from graphtroupe.wiring import Site

Edges = defaultdict[str, list[str]]


class Routes:
    def __init__(self, graph: Graph, top: Site) -> None:
        self.first = TURN_START if TURN_START in graph.nodes else START
        self.sites: dict[str, Site] = {}
        """The block of each node that an edge starts."""
        self.branches: dict[str, list[str]] = {}
        """For each branch, all those of its `Parallel`."""
        self.senders: dict[str, str] = {}
        """For each node of a tool or an item, the node that sends it work."""
        self._index(top, graph.nodes)

        self.onward: Edges = defaultdict(list)
        """The edges that lead on. They form no cycle."""
        self.forward: Edges = defaultdict(list)
        """Those, and transfers."""
        self.all: Edges = defaultdict(list)
        """Those, and the way back to the start of a loop."""
        edges = [(source, "", target) for source, target in sorted(graph.builder.edges)]
        for source, conditions in graph.builder.branches.items():
            for condition in conditions.values():
                edges += [(source, str(label), target) for label, target in (condition.ends or {}).items()]
        for source, label, target in edges:
            if source not in self.sites and source != self.first:
                self.senders[source] = target
            elif target in self.sites or target == END:
                again = label in (AGAIN, f"{AGAIN} ({target})")
                site = self.sites.get(source)
                transfer = site and site.transfer_targets() and label.startswith(transfer_label(""))
                for kind in (self.all, self.forward, self.onward)[: 1 if again else 2 if transfer else 3]:
                    kind[source].append(target)

    def name(self, node: str) -> str:
        """What its author calls a node."""
        return self.sites[node].name if node in self.sites else node

    def inner(self, node: str) -> list[Site]:
        """The blocks that a node runs in a subgraph, tools aside."""
        site = self.sites[node]
        if node in self.branches:
            return list(site.walk())
        return [inner for child in site.children if child.role == "body" for inner in child.walk()]

    def _index(self, site: Site, nodes: Container[str]) -> None:
        self.sites |= {hook.name: hook for hook in (site.before, site.after) if hook and hook.name in nodes}
        branches = [child.name for child in site.children if child.role == "branch"]
        if (node := join_name(site.name) if branches else site.name) in nodes:
            self.sites[node] = site
        for child in site.children:
            if child.role == "branch":
                self.sites[child.name], self.branches[child.name] = child, branches
            elif child.role != "body":
                self._index(child, nodes)


def reachable(edges: Edges, starts: Iterable[str], through: Container[str] | None = None) -> list[str]:
    """The nodes that one edge or more lead to, nearest first. Only those in `through` are passed."""
    found: dict[str, None] = {}
    queue = list(starts)
    for node in queue:
        for target in edges[node]:
            if target not in found and target != END:
                found[target] = None
                if through is None or target in through:
                    queue.append(target)
    return list(found)
