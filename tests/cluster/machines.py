"""Real Redis and `graphtroupe serve` processes on loopback. The load benchmark uses them too."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import httpx
from langgraph_sdk import get_sync_client

from tests.support.network import free_port

PATIENCE = 120
TOKENS = {name: f"{name}-token-0123456789abcdef" for name in ("ann", "anna", "bob@example.com")}


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Waited in vain until {what}."
        time.sleep(0.05)
    return value


class Redis:
    """It keeps nothing on disk, so a restart loses the queue and every stream."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        ping = ["redis-cli", "-u", self.url, "ping"]
        wait_until(lambda: b"PONG" in subprocess.run(ping, capture_output=True).stdout, "Redis answers")
        return self

    def stop(self):
        self._process.kill()
        self._process.wait()


class Server:
    def __init__(self, name, folder, targets, env):
        self.name, self.folder, self._targets = name, folder, targets
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / f"{name}.log"
        self.env = {"PATH": os.defpath, "GRAPHTROUPE_HOME": str(folder / "home"), **env}
        self.process = None

    def launch(self):
        command = [sys.executable, "-m", "ui.cli", "serve", *self._targets, "--port", str(self.port)]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        return self

    def wait(self):
        wait_until(self._ready, f"{self.name} is ready")
        return self

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    def kill(self):
        if self.alive:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()

    def sdk(self, user="ann"):
        return get_sync_client(url=self.url, api_key=TOKENS[user], timeout=PATIENCE)

    def _ready(self):
        assert self.alive, self.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/ready", trust_env=False).is_success
        return False


def server_env(database_url, redis):
    return {
        "GRAPHTROUPE_DATABASE_URL": database_url,
        "GRAPHTROUPE_REDIS_URL": redis.url,
        "GRAPHTROUPE_SERVER_TOKENS": ",".join(f"{user}:{token}" for user, token in TOKENS.items()),
    }
