"""How long a person waits: for branches, for a process to start, and among many conversations."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.compare.bench import Bench, alternating
from benchmarks.compare.report import NAMES, ratios, spread, table, verdict
from benchmarks.compare.workloads import CHAIN

_LATENCY = 0.2
_CONVERSATIONS, _WAVES = 100, 10

# Each workload's title, its critical path in seconds, and its target.
_BRANCHING = {"uneven": ("Uneven branches", CHAIN * _LATENCY, 1.1), "fan_out": ("50 branches", _LATENCY, 1.5)}
_WAYS = [
    ("adk", "asend"),
    ("by_hand", "send"),
    *(("graphtroupe", how) for how in ("invoke", "ainvoke", "send", "asend")),
]


def branches(bench: Bench, rounds: int) -> None:
    rows = [[NAMES[side] + (f" `{how}`" if side == "graphtroupe" else "")] for side, how in _WAYS]
    for workload, (_, critical_path, target) in _BRANCHING.items():
        taken = defaultdict(list)
        with ExitStack() as stack:
            workers = {side: stack.enter_context(bench.worker(side, workload)) for side in dict(_WAYS)}
            for number, (side, how) in alternating(_WAYS, 1 + rounds):
                answer = workers[side].order("in_order", _LATENCY, threads=[f"{how}-{number}"], how=how)
                if number:  # The first round warms up.
                    taken[side, how].append(answer["wall"] / critical_path)
        for row, way in zip(rows, _WAYS, strict=True):
            row += [spread(taken[way]), verdict(taken[way], target) if way[1].endswith("invoke") else ""]
    head = ["", *(text for title, *_ in _BRANCHING.values() for text in (title, "Target"))]
    table("Wall time over the critical path, with 200 ms for each model call", head, rows)


def start(bench: Bench, rounds: int) -> None:
    ours = Path(sys.executable).with_name("graphtroupe")
    commands = {
        "adk --help": bench.adk / "adk",
        "graphtroupe --help": ours,
        "graphtroupe list": ours,
    }
    taken = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for number, name in alternating(list(commands), 1 + rounds):
            began = time.perf_counter()
            command = [commands[name], name.split()[1]]
            subprocess.run(
                command, cwd=folder, env=bench.environment(folder), check=True, capture_output=True
            )
            if number:  # The first round writes bytecode.
                taken[name].append(time.perf_counter() - began)
    shares = {name: ratios(taken[name], taken["adk --help"]) for name in commands}
    rows = [
        [f"`{name}`", spread(taken[name], 1000), spread(share), verdict(share, 0.25)]
        for name, share in shares.items()
    ]
    rows[0][2:] = ["", ""]
    table("Commands", ["", "ms", "Of ADK's", "Target"], rows)

    sides = ["adk", "by_hand", "graphtroupe"]
    with tempfile.TemporaryDirectory() as folder:
        for number, side in alternating(sides, 1 + rounds):
            began = time.time()
            with bench.worker(side, "pipeline", Path(folder)) as worker:
                first = worker.order("stream", thread=f"thread-{number}")["first"]
            if number:  # The first round also creates the databases.
                taken[side].append(first - began)
    row = [*(spread(taken[side]) for side in sides), spread(ratios(taken["graphtroupe"], taken["adk"]))]
    table("From a new process to the first token, in s", [*map(NAMES.__getitem__, sides), "Of ADK's"], [row])


def crowd(bench: Bench, rounds: int) -> None:
    """Each wave is new conversations, so that the work stays the same and any growth is memory kept."""
    speeds, memory, errors = defaultdict(list), defaultdict(list), defaultdict(list)
    with bench.worker("adk", "pipeline") as adk, bench.worker("graphtroupe", "pipeline") as ours:
        for worker in (adk, ours):
            worker.order("at_once", threads=["warm"])
        for wave, worker in alternating([adk, ours], _WAVES):
            threads = [f"{wave}-{number}" for number in range(_CONVERSATIONS)]
            answer = worker.order("at_once", _LATENCY, threads=threads)
            speeds[worker.side].append((len(threads) - len(answer["errors"])) / answer["wall"])
            memory[worker.side].append(psutil.Process(worker.process.pid).memory_info().rss / 1e6)
            errors[worker.side] += answer["errors"]
    waves = (1, 2, _WAVES // 2, _WAVES)
    head = ["", "Turns a second", "Errors", *(f"MB after {wave * _CONVERSATIONS:,} turns" for wave in waves)]
    rows = [
        [NAMES[side], spread(speeds[side]), len(errors[side]), *(f"{memory[side][w - 1]:.0f}" for w in waves)]
        for side in speeds
    ]
    table(f"{_CONVERSATIONS} conversations at once, with 200 ms for each model call", head, rows)
    for side, failures in errors.items():
        for failure in sorted(set(failures))[:3]:
            print(f"\n{NAMES[side]}: {failure}")
