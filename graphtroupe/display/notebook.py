"""How a graph looks as a notebook cell's value."""

from typing import Any

from graphtroupe.display.diagram import diagram


def graph_bundle(graph: Any) -> dict[str, Any]:
    svg = str(diagram(graph))
    # As HTML it takes the notebook's text colour. Viewers that strip SVG from HTML use the image.
    return {"text/html": svg, "image/svg+xml": svg, "text/plain": f"<graph {graph.name}>"}
