"""How long a person waits: for branches, for a process to start, and among many conversations."""

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.compare.bench import Bench, alternating, order_all
from benchmarks.compare.report import NAMES, Figures, compare, ratios, spread, table, titles
from benchmarks.compare.workloads import CHAIN, sides_of

_LATENCY = 0.2
_CONVERSATIONS, _WAVES = 100, 5

# Each workload's title, and its critical path in seconds.
_BRANCHING = {"uneven": ("Uneven branches", CHAIN * _LATENCY), "fan_out": ("50 branches", _LATENCY)}
_RIVALS = {"adk": "asend", "adk_workflow": "asend", "by_hand": "send"}
_OURS = {"send": "Session.send", "asend": "Session.asend", "invoke": "invoke", "ainvoke": "ainvoke"}


def branches(bench: Bench, rounds: int) -> None:
    ways = [*_RIVALS.items(), *(("graphtroupe", how) for how in _OURS)]
    rows = {}
    for workload, (title, critical_path) in _BRANCHING.items():
        taken = defaultdict(list)
        with bench.workers(sides_of(workload), workload) as workers:
            by_side = {worker.side: worker for worker in workers}
            for number, (side, how) in alternating(ways, 1 + rounds):
                answer = by_side[side].order("in_order", _LATENCY, threads=[f"{how}-{number}"], how=how)
                if number:  # The first round warms up.
                    taken[side, how].append(answer["wall"] / critical_path)
        for how, name in _OURS.items():
            rivals = {side: taken[side, way] for side, way in _RIVALS.items() if how.endswith("send")}
            rows[f"{title}, `{name}`"] = rivals | {"graphtroupe": taken["graphtroupe", how]}
    compare("Wall time over the critical path, with 200 ms for each model call", rows)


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
    rows = [[f"`{name}`", spread(taken[name], 1000), spread(share)] for name, share in shares.items()]
    rows[0][2] = ""
    table("Commands", ["", "ms", "Of `adk --help`"], rows)

    first: Figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for number, side in alternating(sides_of("poet"), 1 + rounds):
            (home := Path(folder, side)).mkdir(exist_ok=True)
            began = time.time()
            with bench.worker(side, "poet", home) as worker:
                heard = worker.order("stream", thread=f"thread-{number}")["first"]
            if number:  # The first round also creates the databases.
                first[side].append(heard - began)
    compare("From a new process to the first token, in s", {"One agent": first})


def crowd(bench: Bench, rounds: int) -> None:
    """Each wave is new conversations, so that the work stays the same and any growth is memory kept."""
    speeds, memory, errors = defaultdict(list), defaultdict(list), defaultdict(list)
    # The hand-written graph is synchronous, and `create_agent` stands for LangGraph here.
    with bench.workers([side for side in sides_of("assistant") if side != "by_hand"], "assistant") as workers:
        order_all(workers, "at_once", threads=["warm"])
        for wave, worker in alternating(workers, _WAVES):
            threads = [f"{wave}-{number}" for number in range(_CONVERSATIONS)]
            answer = worker.order("at_once", _LATENCY, threads=threads)
            speeds[worker.side].append((len(threads) - len(answer["errors"])) / answer["wall"])
            memory[worker.side].append(psutil.Process(worker.process.pid).memory_info().rss / 1e6)
            errors[worker.side] += answer["errors"]
    turns = _WAVES * _CONVERSATIONS
    compare(
        f"{_CONVERSATIONS} conversations at once, with 200 ms for each model call", {"Turns a second": speeds}
    )
    rows = [
        [f"Turns that failed, of {turns}", *(len(errors[side]) for side in speeds)],
        [f"MB after {_CONVERSATIONS} turns", *(f"{memory[side][0]:.0f}" for side in speeds)],
        [f"MB after {turns} turns", *(f"{memory[side][-1]:.0f}" for side in speeds)],
    ]
    table("Failures and memory", ["", *titles(speeds)], rows)
    for side, failures in errors.items():
        for failure in sorted(set(failures))[:3]:
            print(f"\n{NAMES[side]}: {failure}")
