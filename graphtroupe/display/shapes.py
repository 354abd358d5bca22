"""The pieces of a diagram. They carry their own look, since notebooks may drop style sheets."""

import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from graphtroupe.display.markup import join, tag

Path = tuple[str, ...]
Point = tuple[float, float]

GAP = 28
BOX_HEIGHT = 46
CHIP_HEIGHT = 21

_ACCENT = "#7c6cf0"
_LINE = "#8b8fa3"
_LONGEST_LABEL = 32
_MARGIN = 8


@dataclass
class Marks:
    """What a turn has done, to be shown on the diagram. A tool's path is its agent's and its name."""

    states: dict[Path, str] = field(default_factory=dict)
    """running, done, failed, waiting or stopped."""
    notes: dict[Path, str] = field(default_factory=dict)
    moves: set[tuple[str, str]] = field(default_factory=set)
    """Transfers and cases, by name. A loop that went round again moved to itself, and an empty case to ''."""
    finished: bool = False
    unfinished: str | None = None
    """The state of a turn that has begun, and is not finished."""
    steps: Sequence[Sequence[str]] = ()
    """For a hand-written graph: the nodes of each finished step, in order."""

    def reached(self, path: Path) -> bool:
        return any(marked[: len(path)] == path for marked in self.states)


@dataclass(frozen=True)
class Figure:
    """A drawing that is entered at the top and left at the bottom, both at x = `axis`."""

    svg: Markup
    width: float
    height: float
    axis: float
    is_frame: bool = False
    """The line that enters it goes on inside, so it needs no arrowhead."""

    def at(self, x: float, y: float) -> Markup:
        return tag("g", self.svg, transform=f"translate({x:g} {y:g})")


def text_width(text: str, size: float) -> float:
    """An estimate, on the wide side: the font is the reader's."""
    return size * sum(1 if unicodedata.east_asian_width(letter) in "WF" else 0.54 for letter in _cut(text))


def label(text: str, x: float, y: float, size: float, kind: str = "note", anchor: str = "middle") -> Markup:
    look = {"font_weight": 600} if kind == "name" else {"fill_opacity": 0.7}
    place = {"x": f"{x:g}", "y": f"{y:g}", "text_anchor": anchor}
    return tag(f"text.{kind}", _cut(text), font_size=size, fill="currentColor", **place, **look)


def box(
    name: str, note: str, state: str | None, tools: Sequence[Figure] = (), *, tinted: bool = True
) -> Figure:
    widths = [text_width(name, 13.5) + 22, text_width(note, 11) + 18, *(tool.width + 20 for tool in tools)]
    width, step = round(max(104, *widths)), CHIP_HEIGHT + 6
    height = BOX_HEIGHT + (len(tools) * step + 2 if tools else 0)
    drawn = tag(
        f"g.node.{state or ''}",
        tag("title", f"{name}: {state}" if state else name),
        _rectangle(width, height, 10, _ACCENT if tinted else _LINE, fill_opacity=0.1, stroke_opacity=0.55),
        label(name, width / 2, 20 if note else 28, 13.5, "name"),
        note and label(note, width / 2, 36, 11),
        state and _badge(state, width - 3),
        data_agent=name,
    )
    inside = (tool.at(width / 2 - tool.axis, BOX_HEIGHT + index * step) for index, tool in enumerate(tools))
    return Figure(join([drawn, inside]), width, height, width / 2)


def chip(name: str, state: str | None) -> Figure:
    width = round(text_width(f"{name}()", 11) + 12)
    drawn = tag(
        f"g.tool.{state or ''}",
        tag("title", f"{name}: {state}" if state else name),
        _rectangle(width, CHIP_HEIGHT, 6, _LINE, fill_opacity=0.14, stroke_opacity=0.4),
        label(f"{name}()", width / 2, 14.5, 11),
    )
    return Figure(drawn, width, CHIP_HEIGHT, width / 2)


def terminal(name: str, reached: bool) -> Figure:
    width = max(68, round(text_width(name, 11)) + 16)
    drawn = tag(
        f"g.terminal.{'taken' if reached else ''}",
        len(name) > _LONGEST_LABEL and tag("title", name),
        _rectangle(width, 22, 11, _LINE, fill_opacity=0.16, stroke_opacity=0),
        label(name, width / 2, 15, 11),
    )
    return Figure(drawn, width, 22, width / 2)


def frame(width: float, height: float) -> Markup:
    outline = _rectangle(width, height, 14, _LINE, fill_opacity=0.05, stroke_opacity=0.35)
    return tag("g.frame", outline)


def edge(points: Sequence[Point], taken: bool, *, dashed: bool = False, head: bool = True) -> Markup:
    """A line through `points`, with rounded corners."""
    points = [point for index, point in enumerate(points) if not index or point != points[index - 1]]
    route = ["M{:g} {:g}".format(*points[0])]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        bend = (*_towards(corner, before, 9), *corner, *_towards(corner, after, 9))
        route.append("L{:g} {:g}Q{:g} {:g} {:g} {:g}".format(*bend))
    (x, y), (from_x, from_y) = points[-1], points[-2]
    route.append("L{:g} {:g}".format(*(_towards((x, y), (from_x, from_y), 4) if head else (x, y))))
    turned = f"translate({x:g} {y:g}) rotate({math.degrees(math.atan2(y - from_y, x - from_x)):g})"
    return tag(
        f"g.edge.{'taken' if taken else ''}",
        tag("path", d="".join(route), fill="none", stroke_dasharray="4 4" if dashed else None),
        head and tag("path", d="M-1 0l-6 -3.2v6.4z", transform=turned),
        stroke=_LINE,
        fill=_LINE,
        stroke_width=1.2,
        stroke_linejoin="round",
    )


def column(figures: Sequence[Figure], taken: Sequence[bool], gap: float = GAP) -> Figure:
    """One under another. `taken` says for each whether the arrow into it was followed."""
    axis = max(figure.axis for figure in figures)
    parts: list[Markup] = []
    y = 0.0
    for figure, followed in zip(figures, taken, strict=True):
        if parts and gap:
            parts.append(edge([(axis, y - gap), (axis, y)], followed, head=not figure.is_frame))
        parts.append(figure.at(axis - figure.axis, y))
        y += figure.height + gap
    width = axis + max(figure.width - figure.axis for figure in figures)
    return Figure(join(parts), width, y - gap, axis, figures[0].is_frame)


def picture(figure: Figure, name: str) -> Markup:
    width, height = round(figure.width) + 2 * _MARGIN, round(figure.height) + 2 * _MARGIN
    return tag(
        "svg.gt-diagram",
        figure.at(_MARGIN, _MARGIN),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=f"Diagram of {name}",
        font_family="Source Sans, system-ui, sans-serif",
    )


# A state has a sign as well as a colour.
_SIGNS = {
    "done": "M-3.2 0l2.2 2.4l4.2 -4.8",
    "failed": "M-2.6 -2.6l5.2 5.2m0 -5.2l-5.2 5.2",
    "waiting": "M-1.8 -3v6m3.6 0v-6",
    "stopped": "M-2 -2h4v4h-4z",
    "running": "M0 -3.6a3.6 3.6 0 1 1 -3.6 3.6",
}


def _badge(state: str, x: float) -> Markup:
    sign = tag("path", d=_SIGNS[state], fill="none", stroke="white", stroke_width=1.7, stroke_linecap="round")
    return tag("g.badge", tag("circle", r=7.5, fill=_ACCENT), sign, transform=f"translate({x:g} 3)")


def _rectangle(width: float, height: float, radius: float, colour: str, **look: Any) -> Markup:
    return tag(
        "rect", width=f"{width:g}", height=f"{height:g}", rx=radius, fill=colour, stroke=colour, **look
    )


def _towards(start: Point, end: Point, distance: float) -> Point:
    share = min(0.5, distance / math.dist(start, end))
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"
