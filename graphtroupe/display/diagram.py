"""A graph as SVG. A tree of blocks is laid out here, from top to bottom."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from markupsafe import Markup

from graphtroupe.declare.blocks import Agent, Ask, ForEach, Loop, Parallel, Sequential, Switch
from graphtroupe.display import shapes
from graphtroupe.display.layers import draw_layers
from graphtroupe.display.markup import join
from graphtroupe.display.shapes import BOX_HEIGHT, Figure, Marks, edge, picture
from graphtroupe.wiring import Site, wiring_of

_PADDING = 14
_HEADING = 30
_BETWEEN = 14
_TALL = 170
_FAN = 34  # The height in which lines spread to a row, or gather from it.


def diagram(graph: Any, marks: Marks | None = None, *, compact: bool = False) -> Markup:
    """The blocks of a graph from `build`, or the nodes of any other."""
    wiring, marks = wiring_of(graph), marks or Marks()
    return picture(
        _draw_tree(wiring.root, marks, compact=compact) if wiring else draw_layers(graph, marks), graph.name
    )


def _draw_tree(root: Site, marks: Marks, *, compact: bool = False) -> Figure:
    """`compact` leaves out the two ends of a tall diagram."""
    started, body = bool(marks.states), _draw(root, marks)
    if compact and body.height > _TALL:
        return body
    figures = [shapes.terminal("message", started), body, shapes.terminal("reply", marks.finished)]
    return shapes.column(figures, [started, started, marks.finished])


def _draw(site: Site, marks: Marks) -> Figure:
    if not (site.before or site.after):
        return _block(site, marks)
    parts = [part for part in (site.before, site, site.after) if part]
    return shapes.column([_block(part, marks) for part in parts], [marks.reached(p.path) for p in parts])


def _block(site: Site, marks: Marks) -> Figure:
    match site.block:
        case Sequential():
            return _in_order(site, marks)
        case Parallel():
            branches = [(_draw(child, marks), _states_inside(child, marks)) for child in site.children]
            return _framed(site, _side_by_side(branches), "parallel", marks, through=True)
        case Switch():
            return _switch(site, marks)
        case Loop(max_iterations=cap):
            return _framed(site, _round(site, marks), f"loop, at most {cap}", marks)
        case ForEach(over=over):
            return _framed(site, _round(site, marks), f"for each of {over}", marks)
    worker = _with_block_tools(site, _worker(site, marks), marks)
    return _supervising(site, worker, marks) if site.children else worker


def _in_order(site: Site, marks: Marks) -> Figure:
    figures = [_draw(child, marks) for child in site.children]
    return shapes.column(figures, [marks.reached(child.path) for child in site.children])


def _row(figures: Sequence[Figure]) -> tuple[list[float], float]:
    """Where each figure starts, and the width of them all."""
    *starts, end = accumulate((figure.width + _BETWEEN for figure in figures), initial=0.0)
    return starts, end - _BETWEEN


def _states_inside(site: Site, marks: Marks) -> set[str]:
    return {state for path, state in marks.states.items() if path[: len(site.path)] == site.path}


def _switch(site: Site, marks: Marks) -> Figure:
    """The choice, over each case's values and block."""
    cases = []
    for case in site.cases:
        taken = (site.name, case.target.name if case.target else "") in marks.moves
        blocks = [_draw(case.target, marks)] if case.target else []
        figure = shapes.column([shapes.terminal(str(case), taken), *blocks], [taken] * (1 + len(blocks)))
        states = _states_inside(case.target, marks) if case.target else {"done"} if taken else set()
        cases.append((figure, states))
    note = f"switch on {', '.join(map(str, site.reads))}" if site.reads else "switch"
    head = shapes.box(site.name, note, marks.states.get(site.path), tinted=False)
    return shapes.column([head, _side_by_side(cases)], [False, False], gap=0)


def _side_by_side(ways: Sequence[tuple[Figure, set[str]]]) -> Figure:
    """Lines spread to the figures, and gather from them. Each comes with the states of the work in it."""
    figures = [figure for figure, _ in ways]
    starts, width = _row(figures)
    axes = [start + figure.axis for start, figure in zip(starts, figures, strict=True)]
    axis = (axes[(len(axes) - 1) // 2] + axes[len(axes) // 2]) / 2
    bottom = _FAN + max(figure.height for figure in figures)
    parts = []
    # A line that was taken is drawn last, over the stretch that it shares.
    for (figure, states), start, x in sorted(
        zip(ways, starts, axes, strict=True), key=lambda w: bool(w[0][1])
    ):
        gather = [(x, _FAN + figure.height), (x, bottom + 14), (axis, bottom + 14), (axis, bottom + 24)]
        parts += [
            edge([(axis, 0), (axis, 12), (x, 12), (x, _FAN)], bool(states)),
            edge(gather, states == {"done"}, head=False),
            figure.at(start, _FAN),
        ]
    return Figure(join(parts), width, bottom + 24, axis)


def _round(site: Site, marks: Marks) -> Figure:
    """The body, with the way back to its start on the left."""
    body, lane = _in_order(site, marks), 24
    axis, bottom = lane + body.axis, body.height + 22
    back = [(axis, bottom - 22), (axis, bottom - 6), (0, bottom - 6), (0, 0), (axis - 2, 0)]
    parts = [
        edge([(axis, -_HEADING), (axis, 16)], marks.reached(site.path)),
        edge([(x, y + 16 * (y > 0)) for x, y in back], (site.name, site.name) in marks.moves, dashed=True),
        body.at(lane, 16),
    ]
    return Figure(join(parts), body.width + 2 * lane, bottom + 10, axis)


def _framed(site: Site, inner: Figure, kind: str, marks: Marks, *, through: bool = False) -> Figure:
    """A frame, with the block's name left of the line that enters it and its kind on the right."""
    note = marks.notes.get(site.path, kind)
    left = max(inner.axis, shapes.text_width(site.name, 11.5) + 6) + _PADDING
    room = max(shapes.text_width(kind, 11), shapes.text_width(note, 11)) + 6
    width = left + max(inner.width - inner.axis, room) + _PADDING
    top = _HEADING - 12 if through else _HEADING
    height = top + inner.height + (0 if through else _PADDING)
    parts = [
        shapes.frame(width, height),
        shapes.label(site.name, _PADDING, 19, 11.5, "name", "start"),
        shapes.label(note, width - _PADDING, 19, 11, "note", "end"),
        through and edge([(left, 0), (left, top)], marks.reached(site.path), head=False),
        inner.at(left - inner.axis, top),
    ]
    return Figure(join(parts), width, height, left, is_frame=True)


def _worker(site: Site, marks: Marks) -> Figure:
    """An agent or a step, with its function tools inside it."""
    is_agent = isinstance(site.block, Agent)
    role = "supervisor" if site.children else "agent" if is_agent else "step"
    keys = ", ".join(dict.fromkeys([*site.writes[:1], *site.sets]))
    about = f"→ {keys}" if keys else f"{role} as a tool" if site.role == "tool" else role
    if isinstance(site.block, Ask):
        about = f"asks the user → {site.writes[0]}" if site.writes else "asks the user"
    note = " · ".join(filter(None, [about, marks.notes.get(site.path)]))
    blocks = {block.name for block in site.tool_blocks}
    names = [*site.tools, *(type(rules.tool).__name__ for rules in site.toolsets)]
    tools = [shapes.chip(name, marks.states.get((*site.path, name))) for name in names if name not in blocks]
    return shapes.box(site.name, note, marks.states.get(site.path), tools, tinted=is_agent)


def _with_block_tools(site: Site, own: Figure, marks: Marks) -> Figure:
    """The blocks that an agent uses as tools stand on its right."""
    parts, width, x, y, level = [own.svg], own.width, own.width + 36, 0.0, BOX_HEIGHT / 2
    for block in site.tool_blocks:
        figure = _draw(block, marks)
        line = [(own.width, level), (x - 22, level), (x - 22, y + level), (x, y + level)]
        parts += [edge(line, marks.reached(block.path), dashed=True), figure.at(x, y)]
        width, y = max(width, x + figure.width), y + figure.height + _BETWEEN
    bottom = max(own.height, y - _BETWEEN)
    if bottom > own.height:
        left = marks.states.get(site.path) == "done"
        parts.append(edge([(own.axis, own.height), (own.axis, bottom)], left, head=False))
    return Figure(join(parts), width, bottom, own.axis)


def _supervising(site: Site, head: Figure, marks: Marks) -> Figure:
    """A supervisor over its specialists. Any of them may answer, so the way out starts at the frame."""
    figures = [_draw(child, marks) for child in site.children]
    starts, width = _row(figures)
    axis = max(head.axis, width / 2)
    shift, top = axis - width / 2, head.height + _FAN + 6
    bottom = top + max(figure.height for figure in figures)
    places = {
        child.name: (shift + start + figure.axis, top + figure.height)
        for child, start, figure in zip(site.children, starts, figures, strict=True)
    }
    parts = [
        head.at(axis - head.axis, 0),
        *(f.at(shift + x, top) for f, x in zip(figures, starts, strict=True)),
    ]
    for name, (x, y) in places.items():
        down = [(axis, head.height), (axis, top - 22), (x, top - 22), (x, top)]
        parts.append(edge(down, (site.name, name) in marks.moves, dashed=True))
        if (name, site.name) in marks.moves:
            parts.append(edge(down[::-1], True, dashed=True))
        for peer, end in places.items():
            if peer != name and (name, peer) in marks.moves:
                parts.append(edge([(x, y), (x, bottom + 18), (end[0], bottom + 18), end], True, dashed=True))
    inner = Figure(join(parts), max(shift + width, axis - head.axis + head.width), bottom + 12, axis)
    outer_width, height = inner.width + 2 * _PADDING, inner.height + 2 * _PADDING + 4
    entry = edge([(axis + _PADDING, 0), (axis + _PADDING, _PADDING + 4)], marks.reached(site.path))
    drawn = join([shapes.frame(outer_width, height), entry, inner.at(_PADDING, _PADDING + 4)])
    return Figure(drawn, outer_width, height, axis + _PADDING, is_frame=True)


def graph_bundle(graph: Any) -> dict[str, Any]:
    """How a graph looks as a notebook cell's value."""
    svg = str(diagram(graph))
    # As HTML it takes the notebook's text colour. Viewers that strip SVG from HTML use the image.
    return {"text/html": svg, "image/svg+xml": svg, "text/plain": f"<graph {graph.name}>"}
