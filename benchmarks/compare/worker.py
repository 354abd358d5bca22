"""One side on one workload, in a process of its own. It takes orders as JSON lines, and answers each.

It runs in ADK's environment too, so it imports only the standard library and the side.
"""

import asyncio
import importlib
import inspect
import json
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.compare.workloads import REPLY_CHARS


class Worker:
    def __init__(self, side: str, workload: str) -> None:
        self._team = importlib.import_module(f"benchmarks.compare.sides.{side}").Team(workload, Path.cwd())
        self._loop = asyncio.Runner()

    def in_order(self, threads: list[str], how: str | None = None) -> dict[str, float]:
        """A turn on each thread. CPU time is the whole process's: all threads, user and system."""
        take_turn = getattr(self._team, how or "send", None) or self._team.asend
        wall, cpu = time.perf_counter(), time.process_time()
        for thread in threads:
            reply = take_turn(thread)
            _check(self._loop.run(reply) if inspect.iscoroutine(reply) else reply)
        return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}

    def seed(self, thread: str, turns: int) -> dict[str, Any]:
        """Store so many more turns, without running them."""
        self._loop.run(self._team.seed(thread, turns))
        return {}

    def at_once(self, threads: list[str]) -> dict[str, Any]:
        async def take_turn(thread: str) -> None:
            _check(await self._team.asend(thread))

        async def take_all() -> list[Any]:
            return await asyncio.gather(*map(take_turn, threads), return_exceptions=True)

        wall = time.perf_counter()
        errors = [repr(error) for error in self._loop.run(take_all()) if error]
        return {"wall": time.perf_counter() - wall, "errors": errors}

    def stream(self, thread: str) -> dict[str, float]:
        """When the first piece of text came, by the clock that all processes share."""

        async def listen() -> list[float]:
            return [time.time() async for text in self._team.astream(thread) if text]

        if hasattr(self._team, "stream"):
            times = [time.time() for text in self._team.stream(thread) if text]
        else:
            times = self._loop.run(listen())
        return {"first": times[0]}


def _check(reply: str) -> None:
    if len(reply) < REPLY_CHARS:
        raise ValueError(f"The reply is not the model's: {reply!r}")


def _keep_to_loopback(event: str, args: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" and args[0] not in ("127.0.0.1", b"127.0.0.1"):
        raise ConnectionRefusedError(f"The benchmark reaches only loopback, not {args[0]}.")
    if event == "socket.connect" and isinstance(args[1], tuple) and args[1][0] != "127.0.0.1":
        raise ConnectionRefusedError(f"The benchmark reaches only loopback, not {args[1][0]}.")


def main() -> None:
    sys.addaudithook(_keep_to_loopback)
    worker = Worker(*sys.argv[1:])
    for line in sys.stdin:
        order, arguments = json.loads(line)
        print(json.dumps(getattr(worker, order)(**arguments)), flush=True)


if __name__ == "__main__":
    main()
