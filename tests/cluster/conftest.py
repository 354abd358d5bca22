"""Two servers on one Postgres and one Redis, shared by all these tests and repaired between them."""

import importlib.util
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from graphs.catalogue import SCENARIOS
from tests.cluster.machines import TOKENS, Redis, Server, server_env, wait_until
from tests.support.providers import FakeProvider
from tests.support.services import Services

TEAMS = Path(__file__).with_name("teams.py")
NAMES = (
    "relay",
    "chat",
    "cashier",
    "copier",
    "memory",
    "fan",
    "files",
    "counting",
    "by_hand",
    "lingering",
    "awaiting",
    "cards",
    "basket",
    "brief",
    "form",
)
BUDGET = 12

# Short, so that a crash is noticed soon, but long enough for a starved server to keep its leases.
TIMING = {
    "LEASE_DURATION_SECONDS": "8",
    "HEARTBEAT_INTERVAL_SECONDS": "1",
    "REAPER_INTERVAL_SECONDS": "1",
    "STUCK_PENDING_THRESHOLD_SECONDS": "2",
    "POSTGRES_POLL_INTERVAL_SECONDS": "1",
}


@dataclass
class Cluster:
    a: Server
    b: Server
    model: FakeProvider
    redis: Redis
    postgres: object
    database_url: str

    def query(self, sql, *values):
        import psycopg

        with psycopg.connect(self.database_url) as connection:
            return connection.execute(sql, values).fetchall()

    def holder(self, thread):
        """The server that is working on the thread, and the other one."""
        sql = "SELECT claimed_by FROM runs WHERE thread_id = %s AND claimed_by IS NOT NULL"
        [(worker,)] = wait_until(lambda: self.query(sql, thread), "a server takes the run")
        return (self.a, self.b) if f"-{self.a.process.pid}-worker" in worker else (self.b, self.a)

    def payments(self, message):
        file = self.a.folder / "payments.txt"
        lines = file.read_text().splitlines() if file.exists() else []
        return [int(line.rpartition(": ")[2]) for line in lines if line.startswith(f"{message}: ")]


@pytest.fixture(scope="session")
def running_cluster(postgres_server, tmp_path_factory):
    if sys.version_info < (3, 12) or not importlib.util.find_spec("aegra_api"):
        pytest.skip("Aegra is not installed. Run these with `make test-cluster`.")
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed: redis-server is not on PATH.")
    folder, url = tmp_path_factory.mktemp("cluster"), postgres_server.new_database()
    redis = Redis()
    with FakeProvider() as model, Services() as services:
        env = {**server_env(url, redis), **model.env("openai"), **services.env, **TIMING}
        env["GRAPHTROUPE_MAX_MODEL_CALLS"] = str(BUDGET)
        targets = [*SCENARIOS, *(f"{TEAMS}:{name}" for name in NAMES)]
        a, b = (Server(name, folder, targets, env) for name in "ab")
        redis.start()
        try:
            yield Cluster(a, b, model, redis, postgres_server, url)
        finally:
            for server in (a, b):
                server.kill()
            redis.stop()


@pytest.fixture
def cluster(running_cluster):
    servers = (running_cluster.a, running_cluster.b)
    # At first they start together, on an empty database.
    for server in [server.launch() for server in servers if not server.alive]:
        server.wait()
    running_cluster.model.requests.clear()
    running_cluster.model.refusals.clear()
    seen = [server.log.stat().st_size for server in servers]
    yield running_cluster
    for server, start in zip(servers, seen, strict=True):
        log = server.log.read_bytes()[start:].decode()
        print(f"--- {server.name}\n{log[-4000:]}")
        assert not any(secret in log for secret in (running_cluster.model.key, *TOKENS.values()))
