"""How a graph and a result look as a notebook cell's value."""

from typing import Any

from graphtroupe.display.diagram import diagram
from graphtroupe.display.markup import data, prose, tag
from graphtroupe.money import dollars
from graphtroupe.sessions.result import Result

_QUIET = "opacity:.7;font-size:.9em"
_CELL = "text-align:left;vertical-align:top"


def graph_bundle(graph: Any) -> dict[str, Any]:
    svg = str(diagram(graph))
    # As HTML it takes the notebook's text colour. Viewers that strip SVG from HTML use the image.
    return {"text/html": svg, "image/svg+xml": svg, "text/plain": f"<graph {graph.name}>"}


def result_html(result: Result) -> str:
    usage = ", ".join(f"{name.replace('_', ' ')}: {number:,}" for name, number in result.usage.items())
    usage += f", cost: {dollars(result.cost)}"
    waiting = [
        (tag("p", f"{call.agent or 'The graph'} waits for an answer to {call.name}:"), data(call.args))
        for call in result.approvals
    ]
    rows = [
        tag("tr", tag("th", name, style=_CELL), tag("td", data(value), style=_CELL))
        for name, value in result.state.items()
    ]
    return str(
        tag(
            "div.tex2jax_ignore.mathjax_ignore",  # Or "$120 to $135" would be set as a formula.
            result.reply and prose(result.reply),
            result.error and tag("p", result.error, style="color:#e5484d"),
            waiting,
            rows and tag("details", tag("summary", f"Keys: {', '.join(result.state)}"), tag("table", rows)),
            tag("p", tag("b", result.status), f" · {usage} · thread {result.thread}", style=_QUIET),
            style="border-left:3px solid #7c6cf0;padding-left:12px",
        )
    )
