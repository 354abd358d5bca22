"""CPU time and request bytes for each turn."""

from collections import defaultdict
from dataclasses import dataclass, field

from benchmarks.compare.bench import Bench, Remote, alternating, order_all
from benchmarks.compare.report import Figures, compare, table, titles
from benchmarks.compare.workloads import sides_of

# Each row's workload, its conversations in a round, and the turns of each.
_SHORT = {
    "One agent with tools": ("assistant", 8, 1),
    "Ten turns with tools": ("assistant", 1, 10),
    "Two-agent pipeline": ("pipeline", 10, 1),
    "Three searchers and a join": ("searchers", 3, 1),
    "Three review rounds and a presenter": ("refiner", 4, 1),
    "50 parallel agents": ("fan_out", 1, 1),
}
_LATE_TURNS = (50, 500)


@dataclass
class Row:
    cpu: Figures = field(default_factory=lambda: defaultdict(list))
    bytes: Figures = field(default_factory=lambda: defaultdict(list))

    def measure(self, worker: Remote, threads: list[str]) -> None:
        answer = worker.order("in_order", threads=threads)
        self.cpu[worker.side].append(answer["cpu"] * 1000 / len(threads))
        self.bytes[worker.side].append(answer["bytes"] / len(threads))


def first_turns(bench: Bench, rounds: int) -> None:
    """New conversations, in a warm process."""
    rows = {title: Row() for title in _SHORT}
    for workload in dict.fromkeys(workload for workload, *_ in _SHORT.values()):
        with bench.workers(sides_of(workload), workload) as workers:
            order_all(workers, "in_order", threads=["warm", "warmer"])
            for title, (its_workload, conversations, turns) in _SHORT.items():
                if its_workload == workload:
                    for number, worker in alternating(workers, rounds):
                        threads = [f"{turns}-{number}-{each}" for each in range(conversations)]
                        rows[title].measure(worker, threads * turns)
    _report(rows)


def late_turns(bench: Bench, rounds: int) -> None:
    """One long conversation. Each round is one of the turns around the one that is named.

    The rivals would take a quarter of an hour to get there, so their earlier turns are written straight to
    their stores. Ours are all run.
    """
    rows, taken = {}, 1
    with bench.workers(sides_of("long_pipeline"), "long_pipeline") as workers:
        order_all(workers, "in_order", threads=["long"])
        for turn in _LATE_TURNS:
            rows[f"The pipeline at turn {turn}"] = row = Row()
            before = max(0, turn - 2 - rounds // 2 - taken)
            for worker in workers:
                if worker.side == "graphtroupe":
                    worker.order("in_order", threads=["long"] * before)
                else:
                    worker.order("seed", thread="long", turns=before)
            order_all(workers, "in_order", threads=["long"])  # So that no side is measured cold.
            for _, worker in alternating(workers, rounds):
                row.measure(worker, ["long"])
            taken += before + 1 + rounds
        # Seeding writes the same events as ADK's turns do, but not the hand-written graph's checkpoints.
        sizes = {w.side: sum(file.stat().st_size for file in w.folder.glob("*.db*")) for w in workers}
        del sizes["by_hand"]
    _report(rows)
    table(f"Stored after {taken} turns, in MB", titles(sizes), [[f"{n / 1e6:.1f}" for n in sizes.values()]])


def _report(rows: dict[str, Row]) -> None:
    sent = {title: row.bytes for title, row in rows.items()}
    compare("Request bytes for each turn", sent, steady=True)
    compare("CPU for each turn, in ms", {title: row.cpu for title, row in rows.items()})
