"""How the cost of `build` grows with the number of agents."""

import gc
import time
from collections import defaultdict
from typing import Any

from benchmarks.compare.bench import Bench, alternating
from benchmarks.compare.report import ratios, spread, table
from benchmarks.compare.workloads import search
from graphtroupe import Agent, Parallel, Sequential, build

_SIZES = (100, 1000)


def sequence(size: int) -> Any:
    rest = [Agent(f"a{n}", f"Improve {{k{n - 1}}}.", output_key=f"k{n}") for n in range(1, size)]
    return Sequential("team", [Agent("a0", "Write.", output_key="k0"), *rest])


def fan_out(size: int) -> Any:
    return Parallel("team", [Agent(f"a{n}", "Write.", output_key=f"k{n}") for n in range(size)])


def with_tools(size: int) -> Any:
    return Parallel(
        "team", [Agent(f"a{n}", "Find.", output_key=f"k{n}", tools=[search]) for n in range(size)]
    )


_SHAPES = {
    "a sequence, each reading the key before": sequence,
    "parallel agents": fan_out,
    "parallel agents with a tool": with_tools,
}


def building(_: Bench, rounds: int) -> None:
    rows = []
    for title, shape in _SHAPES.items():
        build(shape(2))
        taken = defaultdict(list)
        for _number, size in alternating(_SIZES, rounds):
            root = shape(size)
            gc.collect()  # Or this build would pay for the last one's garbage.
            began = time.process_time()
            graph = build(root)
            taken[size].append(time.process_time() - began)
            del graph
        small, large = (taken[size] for size in _SIZES)
        rows.append(
            [title.capitalize(), spread(small, 1000), spread(large, 1000), spread(ratios(large, small))]
        )
    table("CPU of `build`, in ms", ["Shape", *(f"{size:,} agents" for size in _SIZES), "Ratio"], rows)
