"""`graphtroupe draw`: the compiled graph as Mermaid text."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from typing import Any

from ui.cli.commands import TARGET_HELP
from ui.cli.output import escape_controls

_ENDS = {"__start__": "start", "__end__": "end"}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help=TARGET_HELP)


def run(args: Namespace) -> int:
    from ui.targets import load_target

    print(escape_controls("\n".join(_mermaid(load_target(args.target).graph.get_graph(xray=True)))))
    return 0


def _mermaid(graph: Any) -> Iterator[str]:
    """LangGraph's own text uses names as ids, so an agent called `end` or `研究` would break it."""
    ids = {name: f"n{number}" for number, name in enumerate(graph.nodes)}
    yield "graph TD"
    yield from _nodes({tuple(name.split(":")): id for name, id in ids.items()}, "  ")
    for edge in graph.edges:
        label = "" if edge.data is None else f"|{_quoted(str(edge.data))}|"
        yield f"  {ids[edge.source]} {'-.->' if edge.conditional else '-->'}{label} {ids[edge.target]}"


def _nodes(ids: Mapping[tuple[str, ...], str], indent: str) -> Iterator[str]:
    subgraphs: dict[str, dict[tuple[str, ...], str]] = {}
    for (name, *rest), id in ids.items():
        if rest:
            subgraphs.setdefault(name, {})[tuple(rest)] = id
        else:
            yield (
                f"{indent}{id}([{_quoted(_ENDS[name])}])"
                if name in _ENDS
                else f"{indent}{id}[{_quoted(name)}]"
            )
    for name, inner in subgraphs.items():
        yield f"{indent}subgraph {next(iter(inner.values()))}_{len(indent)} [{_quoted(name)}]"
        yield from _nodes(inner, f"{indent}  ")
        yield f"{indent}end"


def _quoted(text: str) -> str:
    escaped = re.sub(r'[#"<>&`%\n]', lambda found: f"#{ord(found[0])};", text)
    return f'"{escaped}"'
