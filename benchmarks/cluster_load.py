"""Many conversations at once, on one server and on two. Run it with `make bench-cluster`.

It starts its own Postgres, Redis and model stand-in on loopback. Each conversation has two turns of
`poet_and_translator`, so four model calls. It fails unless every message is stored exactly once.
"""

import argparse
import asyncio
import re
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any

import psutil
import psycopg
from httpx import AsyncClient, Limits
from langgraph_sdk.client import LangGraphClient

from tests.cluster.machines import TOKENS, Redis, Server, server_env
from tests.support.providers import FakeProvider
from tests.support.stores import PostgresServer, postgres_binaries

GRAPH = "poet_and_translator"
TURNS = 2


async def converse(clients: list[Any], number: int) -> list[float]:
    """The seconds that each turn took. Successive turns go through different servers."""
    thread = (await clients[number % len(clients)].threads.create())["thread_id"]
    seconds, expected = [], []
    for turn in range(TURNS):
        client, message = clients[(number + turn) % len(clients)], f"Topic {number}.{turn}"
        began = time.monotonic()
        parts = [part async for part in client.runs.stream(thread, GRAPH, input={"messages": message})]
        assert all(part.event != "error" for part in parts), f"Conversation {number} got {parts[-2:]}"
        seconds.append(time.monotonic() - began)
        expected += [message, f"Poem on {message}", f"French for Poem on {message}"]
    stored = [each["content"] for each in (await client.threads.get_state(thread))["values"]["messages"]]
    assert stored == expected, f"Conversation {number} holds {stored}"
    return seconds


async def load(servers: list[Server], conversations: int) -> list[float]:
    options: Any = {"headers": {"X-Api-Key": TOKENS["ann"]}, "timeout": 600}
    async with AsyncExitStack() as stack:
        https = [
            AsyncClient(base_url=server.url, limits=Limits(max_keepalive_connections=0), **options)
            for server in servers
        ]
        clients = [LangGraphClient(await stack.enter_async_context(http)) for http in https]
        each = await asyncio.gather(*(converse(clients, number) for number in range(conversations)))
    return [seconds for turns in each for seconds in turns]


def measure(postgres: PostgresServer, folder: Path, count: int, conversations: int, latency: float) -> str:
    def reply(request: Any) -> str:
        time.sleep(latency)
        topic = re.findall(
            r"Topic \d+\.\d+", request.last.text if request.agent == "poet-agent" else request.system
        )[-1]
        return f"Poem on {topic}" if request.agent == "poet-agent" else f"French for Poem on {topic}"

    with ExitStack() as stack:
        model = stack.enter_context(FakeProvider(reply))
        redis, url = Redis().start(), postgres.new_database()
        stack.callback(redis.stop)
        env = {**server_env(url, redis), **model.env("openai")}
        servers = [Server(f"{count}-{n}", folder, [GRAPH], env).launch() for n in range(count)]
        for server in servers:
            stack.callback(server.kill)
        processes = [psutil.Process(server.wait().process.pid) for server in servers]
        asyncio.run(load(servers, 12))  # Each server imports its model client on its first call.
        model.requests.clear()

        def cpu() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in processes)

        def size() -> int:
            with psycopg.connect(url) as connection:
                return connection.execute("SELECT pg_database_size(current_database())").fetchall()[0][0]

        began, cpu_before, size_before = time.monotonic(), cpu(), size()
        seconds = asyncio.run(load(servers, conversations))
        elapsed, turns = time.monotonic() - began, len(seconds)
        assert len(model.requests) == 2 * turns, f"{len(model.requests)} model calls for {turns} turns"
        cells = (
            count,
            f"{turns} of {conversations * TURNS}",
            f"{turns / elapsed:.1f}",
            f"{statistics.median(seconds):.0f} s",
            f"{max(seconds):.0f} s",
            f"{(cpu() - cpu_before) / turns * 1000:.0f} ms",
            f"{max(process.memory_info().rss for process in processes) / 1e6:.0f} MB",
            f"{(size() - size_before) / turns / 1e3:.0f} kB",
        )
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--latency", type=float, default=2, help="seconds for each model call")
    args = parser.parse_args()
    print(f"{psutil.cpu_count()} cores, with a load average of {psutil.getloadavg()[0]:.1f} before the run\n")
    print("| Servers | Turns kept | Turns/s | Median turn | Slowest | CPU/turn | Memory | Database/turn |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as folder:
        postgres = PostgresServer(postgres_binaries(), Path(data))
        postgres.start()
        try:
            for count in (1, 2):
                print(measure(postgres, Path(folder), count, args.conversations, args.latency), flush=True)
        finally:
            postgres.stop()


if __name__ == "__main__":
    main()
