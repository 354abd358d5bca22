"""Figures as Markdown tables."""

import statistics
from collections.abc import Sequence

NAMES = {
    "adk": "ADK",
    "adk_workflow": "ADK Workflow",
    "by_hand": "By hand",
    "graphtroupe": "graphtroupe",
}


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
