"""Figures as Markdown tables."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

NAMES = {
    "adk": "ADK",
    "adk_workflow": "ADK Workflow",
    "by_hand": "By hand",
    "create_agent": "`create_agent`",
    "graphtroupe": "graphtroupe",
}

Figures = dict[str, list[float]]
"""For each side, a figure from each round."""


def titles(sides: Iterable[str]) -> list[str]:
    return [NAMES[side] for side in sides]


def compare(title: str, rows: Mapping[str, Figures], *, steady: bool = False) -> None:
    """Every side's figure, and under each rival's ours as a share of it. `steady` leaves out quartiles."""
    sides = [side for side in NAMES if any(side in row for row in rows.values())]

    def cell(row: Figures, side: str) -> str:
        if side not in row:
            return "–"
        figure = f"{statistics.median(row[side]):,.0f}" if steady else spread(row[side])
        if side == "graphtroupe":
            return figure
        return f"{figure}<br>**{statistics.median(ratios(row['graphtroupe'], row[side])):.2f}**"

    lines = [[name, *(cell(row, side) for side in sides)] for name, row in rows.items()]
    table(title, ["", *titles(sides)], lines)


def table(title: str, head: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (head, ["---"] * len(head), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def spread(values: Sequence[float], scale: float = 1) -> str:
    """The median, and the quartiles."""
    if not values:
        return "–"
    low, median, high = (value * scale for value in statistics.quantiles(values, method="inclusive"))
    digits = 0 if median >= 100 else 1 if median >= 3 else 2
    return f"{median:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Round by round, so that a change in the machine's load cancels out."""
    return [mine / other for mine, other in zip(ours, theirs, strict=True)]


def verdict(values: Sequence[float], target: float) -> str:
    return f"≤ {target}" + ("" if statistics.median(values) <= target else ", **missed**")
