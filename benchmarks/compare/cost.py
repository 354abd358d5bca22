"""CPU time and request bytes for each turn."""

import statistics
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from benchmarks.compare.bench import Bench, Remote, alternating, order_all
from benchmarks.compare.report import NAMES, ratios, spread, table, verdict

# Each workload's title, its turns in a round, and its targets for CPU and bytes as shares of ADK's.
_FIRST_TURNS = {
    "pipeline": ("two-agent pipeline", 20, 0.75, 0.55),
    "searchers": ("three searchers and a join", 8, 0.75, 0.55),
    "refiner": ("three review rounds and a presenter", 8, 0.75, 0.55),
    "fan_out": ("50 parallel agents", 2, 0.6, 1.05),
}
_LATE_TURNS, _LATE_TARGETS = (50, 500), (0.5, 0.65)
_WITH_HISTORY = ("adk", "by_hand", "graphtroupe")


@dataclass
class Row:
    title: str
    cpu_target: float
    bytes_target: float
    figures: dict[str, dict[str, list[float]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    def measure(self, worker: Remote, threads: list[str]) -> None:
        answer = worker.order("in_order", threads=threads)
        for name in ("cpu", "wall", "bytes"):
            self.figures[name][worker.side].append(answer[name] / len(threads))


def first_turns(bench: Bench, rounds: int) -> None:
    """The first turn of a new conversation, in a warm process."""
    rows = []
    for workload, (title, turns, *targets) in _FIRST_TURNS.items():
        rows.append(row := Row(title, *targets))
        with ExitStack() as stack:
            workers = [stack.enter_context(bench.worker(side, workload)) for side in NAMES]
            for worker in workers:
                worker.order("in_order", threads=[f"warm-{turn}" for turn in range(turns)])
            for number, worker in alternating(workers, rounds):
                row.measure(worker, [f"{number}-{turn}" for turn in range(turns)])
    _report(rows)


def late_turns(bench: Bench, rounds: int) -> None:
    """One long conversation. Each round is one of the turns around the one that is named."""
    rows, taken = [], 0
    with ExitStack() as stack:
        workers = [stack.enter_context(bench.worker(side, "pipeline")) for side in _WITH_HISTORY]
        for turn in _LATE_TURNS:
            rows.append(row := Row(f"the pipeline at turn {turn}", *_LATE_TARGETS))
            before = max(0, turn - 1 - rounds // 2 - taken)
            order_all(workers, "in_order", threads=["long"] * before)  # At once, since it is not measured.
            for _, worker in alternating(workers, rounds):
                row.measure(worker, ["long"])
            taken += before + rounds
        sizes = [f"{sum(file.stat().st_size for file in w.folder.glob('*.db*')) / 1e6:,.1f}" for w in workers]
    _report(rows)
    table(f"Stored after {taken} turns, in MB", [NAMES[side] for side in _WITH_HISTORY], [sizes])


def _report(rows: list[Row]) -> None:
    sides = [side for side in NAMES if side in rows[0].figures["cpu"]]
    head = ["Workload", *(NAMES[side] for side in sides), "Of ADK's", "Target"]
    cpu: list[list[Any]] = []
    sent: list[list[Any]] = []
    wall: list[list[Any]] = []
    for row in rows:
        share = {name: ratios(taken["graphtroupe"], taken["adk"]) for name, taken in row.figures.items()}
        for name, lines in (("cpu", cpu), ("wall", wall)):
            lines.append(
                [row.title, *(spread(row.figures[name][s], 1000) for s in sides), spread(share[name])]
            )
        cpu[-1].append(verdict(share["cpu"], row.cpu_target))
        sizes = (f"{statistics.median(row.figures['bytes'][side]):,.0f}" for side in sides)
        of_adk = f"{statistics.median(share['bytes']):.2f}"
        sent.append([row.title, *sizes, of_adk, verdict(share["bytes"], row.bytes_target)])
    table("Request bytes for each turn", head, sent)
    table("CPU for each turn, in ms", head, cpu)
    table("Wall time for each turn, with a model that answers at once, in ms", head[:-1], wall)
