"""Measures graphtroupe beside ADK and hand-written LangGraph, and prints Markdown tables."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.compare import building, cost, growth, store, waiting
from benchmarks.compare.bench import Bench, serving


def embedded(_: Bench, rounds: int) -> None:
    if not shutil.which("llama-server"):
        print("\nThe embedded model was not measured: llama.cpp's llama-server is not on PATH.")
        return
    print(flush=True)
    subprocess.run([sys.executable, Path(__file__).parents[1] / "embedded.py", "speed"], check=True)


PARTS: dict[str, Callable[[Bench, int], None]] = {
    "turns": cost.first_turns,
    "long": cost.late_turns,
    "branches": waiting.branches,
    "start": waiting.start,
    "crowd": waiting.crowd,
    "build": building.building,
    "store": store.store,
    "growth": growth.growth,
    "embedded": embedded,
}
_SIZED: dict[str, Callable[..., None]] = {"store": store.store, "growth": growth.growth}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--adk", type=Path, default=Path(".venv-adk"), help="the environment that has ADK")
    parser.add_argument("--rounds", type=int, default=5, help="how often each figure is taken; 2 or more")
    parser.add_argument("--size", type=float, default=1, help="scales the work of `store` and `growth`")
    options = parser.parse_args()
    parts = PARTS | {name: partial(whole, size=options.size) for name, whole in _SIZED.items()}
    adk = options.adk.absolute() / "bin"
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"There is no part {unknown[0]!r}. Choose from: {', '.join(PARTS)}.")
    if options.rounds < 2:
        parser.error("A spread needs at least 2 rounds.")
    if not (adk / "adk").exists():
        parser.error(f"ADK is not installed in {options.adk}. `make bench` installs it.")

    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, LangGraph {version('langgraph')}. "
        f"Medians of {options.rounds} rounds, with quartiles."
    )
    with serving(adk) as bench:
        for part in options.parts or PARTS:
            began = time.monotonic()
            parts[part](bench, options.rounds)
            load = psutil.getloadavg()[0]
            print(f"\n({part} took {time.monotonic() - began:.0f} s, and ended at a load of {load:.1f}.)")


if __name__ == "__main__":
    main()
