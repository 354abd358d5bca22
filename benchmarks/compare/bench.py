"""Starts the server and the workers, with an environment that points at nothing but loopback."""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.compare.workloads import MODEL, MODEL_CALLS

T = TypeVar("T")

_ROOT = Path(__file__).parents[2]
_FOREIGN = ("GRAPHTROUPE_", "GOOGLE_", "GEMINI_", "ADK_", "LANGCHAIN_", "LANGSMITH_", "OTEL_", "PYTHON")


@dataclass(frozen=True)
class Bench:
    url: str
    adk: Path
    """The folder that holds the programs of ADK's environment."""

    def environment(self, folder: str) -> dict[str, str]:
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_FOREIGN) and not name.upper().endswith("_PROXY")
        }
        return {
            **kept,
            "HOME": folder,  # ADK sends usage data only if a file there consents.
            "PYTHONPATH": str(_ROOT),
            "PYTHONWARNINGS": "ignore",
            "GOOGLE_API_KEY": "a-key-for-loopback",
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "GRAPHTROUPE_HOME": folder,
            "GRAPHTROUPE_MODEL": f"gemini:{MODEL}",
            "GRAPHTROUPE_MAX_CONCURRENT_CALLS": "100",  # ADK has no such limit.
        }

    def reset(self, latency: float = 0) -> dict[str, int]:
        """The server's counts since the last reset."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{self.url}/reset?latency={latency}", b"") as response:
            return dict(json.load(response))

    @contextmanager
    def worker(self, side: str, workload: str, kept: Path | None = None) -> Iterator["Remote"]:
        """It stores its conversations in `kept`, or by default in a new folder."""
        python = self.adk / "python" if side.startswith("adk") else sys.executable
        command = [python, "-m", "benchmarks.compare.worker", side, workload]
        with (
            nullcontext(str(kept)) if kept else tempfile.TemporaryDirectory() as folder,
            _running(command, cwd=folder, env=self.environment(folder)) as process,
        ):
            yield Remote(self, side, workload, process, Path(folder))

    @contextmanager
    def workers(self, sides: Sequence[str], workload: str) -> Iterator[list["Remote"]]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.worker(side, workload)) for side in sides]


@dataclass(frozen=True)
class Remote:
    bench: Bench
    side: str
    workload: str
    process: "subprocess.Popen[str]"
    folder: Path

    def order(self, name: str, latency: float = 0, **arguments: Any) -> dict[str, Any]:
        return order_all([self], name, latency, **arguments)


def order_all(workers: Sequence[Remote], name: str, latency: float = 0, **arguments: Any) -> dict[str, Any]:
    """The last worker's answer and the server's counts. A wrong number of model calls ends the benchmark."""
    bench, workload = workers[0].bench, workers[0].workload
    bench.reset(latency)
    for worker in workers:
        print(json.dumps([name, arguments]), file=worker.process.stdin, flush=True)
    for worker in workers:
        assert worker.process.stdout
        if not (line := worker.process.stdout.readline()):
            sys.exit(f"{worker.side} failed on {workload}; its error is above.")
    answer = {**json.loads(line), **bench.reset()}
    expected = MODEL_CALLS[workload] * len(arguments.get("threads", ())) * len(workers)
    if "threads" in arguments and answer["calls"] != expected and not answer.get("errors"):
        sides = " and ".join(worker.side for worker in workers)
        sys.exit(f"{sides} made {answer['calls']} model calls on {workload}, not {expected}.")
    return answer


@contextmanager
def serving(adk: Path) -> Iterator[Bench]:
    with _running([sys.executable, "-m", "benchmarks.compare.server"], cwd=_ROOT) as server:
        assert server.stdout
        yield Bench(f"http://127.0.0.1:{int(server.stdout.readline())}", adk)


def alternating(sides: Sequence[T], rounds: int) -> Iterator[tuple[int, T]]:
    """Each side once in each round, with another going first each time."""
    for number in range(rounds):
        first = number % len(sides)
        yield from ((number, side) for side in (*sides[first:], *sides[:first]))


@contextmanager
def _running(command: Sequence[Any], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.kill()
