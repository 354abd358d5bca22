"""A graph as SVG."""

from typing import Any

from markupsafe import Markup

from graphtroupe.display.layers import draw_layers
from graphtroupe.display.shapes import Marks, picture
from graphtroupe.display.tree import draw_tree
from graphtroupe.wiring import wiring_of


def diagram(graph: Any, marks: Marks | None = None, *, compact: bool = False) -> Markup:
    """The blocks of a graph from `build`, or the nodes of any other."""
    wiring, marks = wiring_of(graph), marks or Marks()
    return picture(
        draw_tree(wiring.root, marks, compact=compact) if wiring else draw_layers(graph, marks), graph.name
    )
