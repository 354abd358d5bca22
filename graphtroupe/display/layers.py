"""Lays out any LangGraph graph in layers, by each node's distance from the start."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from langgraph.graph import END, START

from graphtroupe.display import shapes
from graphtroupe.display.markup import join, tag
from graphtroupe.display.shapes import Figure, Marks, Point

_BETWEEN = 22
_DOWN = 44
_LANE = 14


def draw_layers(graph: Any, marks: Marks) -> Figure:
    drawable = graph.get_graph()
    states, taken = _route(drawable, marks)
    reached = {name for link in taken for name in link}
    runs = Counter(name for step in marks.steps for name in step)
    depths = _depths(list(drawable.nodes), [(link.source, link.target) for link in drawable.edges])
    ends = {START: "message", END: "reply"}
    figures = {
        name: shapes.terminal(ends[name], name in reached)
        if name in ends
        else shapes.box(name, f"×{runs[name]}" * (runs[name] > 1), states.get(name))
        for name in depths
    }
    rows = defaultdict(list)
    for name in sorted(depths, key=depths.__getitem__):
        rows[depths[name]].append(name)
    widths = {depth: sum(figures[n].width + _BETWEEN for n in row) - _BETWEEN for depth, row in rows.items()}
    width, y = max(widths.values()), 0.0
    parts, tops = [], {}
    for depth, row in rows.items():
        x = (width - widths[depth]) / 2
        for name in row:
            parts.append(tag(f"g.{'taken' if name in reached else ''}", figures[name].at(x, y)))
            tops[name] = (x + figures[name].axis, y)
            x += figures[name].width + _BETWEEN
        y += max(figures[name].height for name in row) + _DOWN

    # Edges that skip a layer pass on the right, and those that go back on the left.
    lanes = {False: 0, True: 0}
    for link in drawable.edges:
        (x1, y1), (x2, y2) = tops[link.source], tops[link.target]
        y1 += figures[link.source].height
        drop = depths[link.target] - depths[link.source]
        points: list[Point] = [(x1, y1), (x1, y2 - 22), (x2, y2 - 22), (x2, y2)]
        if drop != 1:
            lanes[drop > 0] += 1
            side = 1 if drop > 0 else -1
            lane = (width if drop > 0 else 0) + side * (8 + _LANE * lanes[drop > 0])
            x1, x2 = x1 + side * 20, x2 + side * 20
            points = [(x1, y1), (x1, y1 + 13), (lane, y1 + 13), (lane, y2 - 16), (x2, y2 - 16), (x2, y2)]
        parts.append(shapes.edge(points, (link.source, link.target) in taken, dashed=link.conditional))
    margin = 8 + _LANE * max(lanes.values())
    drawn = Figure(join(parts), width, y - _DOWN, width / 2)
    return Figure(drawn.at(margin, 0), width + 2 * margin, drawn.height + (14 if END not in depths else 0), 0)


def _route(drawable: Any, marks: Marks) -> tuple[dict[str, str], set[tuple[str, str]]]:
    """The state of each node that ran, and the edges that were followed."""
    if not (marks.finished or marks.unfinished):
        return {}, set()
    steps = [[START], *marks.steps]
    now = dict.fromkeys(_under_way(drawable, steps[-1], marks), marks.unfinished or "")
    states = {name: "done" for step in marks.steps for name in step} | now
    steps.append([END] if marks.finished else list(now))
    taken = {(source, target) for step, after in pairwise(steps) for source in step for target in after}
    # A join, or the end, may come several steps after its source.
    ran = {*states, *steps[-1]}
    taken |= {
        (e.source, e.target)
        for e in drawable.edges
        if not e.conditional and states.get(e.source) == "done" and e.target in ran
    }
    return states, taken


def _under_way(drawable: Any, last: Sequence[str], marks: Marks) -> set[str]:
    """The nodes of the step that is not stored yet, as far as events or the edges tell."""
    paths = [path for path, state in marks.states.items() if state == marks.unfinished]
    callers = {path[-2] for path in paths if len(path) > 1 and f"{path[-2]}.tools" in drawable.nodes}
    if callers and marks.unfinished != "failed":  # A tool's failure is only its result.
        return {f"{name}.tools" for name in callers}
    following = [link for link in drawable.edges if link.source in last and not marks.finished]
    sure = {following[0].target} if len(following) == 1 and not following[0].conditional else set()
    return {name for path in paths for name in path if name in drawable.nodes} or sure - {END}


def _depths(names: list[str], links: list[tuple[str, str]]) -> dict[str, int]:
    following = defaultdict(list)
    for source, target in links:
        following[source].append(target)
    depths, waiting = {START: 0}, [START]
    for name in waiting:
        for target in following[name]:
            if target not in depths and target != END:
                depths[target] = depths[name] + 1
                waiting.append(target)
    # A node that only a `Command` leads to has no edge.
    depths |= dict.fromkeys((n for n in names if n not in depths and n != END), max(depths.values()) + 1)
    return depths | ({END: max(depths.values()) + 1} if END in names else {})
