"""Fixtures that run a test on each kind of conversation store."""

import glob
import os
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.network import free_port


class PostgresServer:
    """A throw-away server on loopback, with its files in `folder`."""

    def __init__(self, binaries, folder):
        self._binaries, self._folder = binaries, folder
        self.port, self.password = free_port(), secrets.token_hex(12)
        # Postgres refuses to run as root.
        self._owner = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._owner:
            shutil.chown(folder, self._owner)
        (folder / "password").write_text(self.password)
        (folder / "password").chmod(0o644)
        options = "--username=tester --pwfile=password --auth=password --encoding=UTF8 --locale=C --no-sync"
        self._run("initdb", *options.split())
        with open(folder / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {self.port}\n")
            settings.write("unix_socket_directories = ''\nfsync = off\n")

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log")

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def url(self, database="postgres"):
        return f"postgresql://tester:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self._run("psql", self.url(), "--no-psqlrc", f"--command=CREATE DATABASE {name}")
        return self.url(name)

    def _run(self, program, *args):
        done = subprocess.run(
            [self._binaries / program, *args],
            cwd=self._folder,
            env={**os.environ, "PGDATA": str(self._folder / "data"), "LC_ALL": "C"},
            user=self._owner,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{program} failed: {done.stdout}{done.stderr}"


def postgres_binaries():
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if not initdb:
        pytest.skip("Postgres is not installed: initdb is not on PATH or under /usr/lib/postgresql.")
    return Path(initdb).resolve().parent


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg", reason="The postgres extra is not installed.")
    with tempfile.TemporaryDirectory() as folder:  # Another user cannot enter pytest's own folders.
        server = PostgresServer(postgres_binaries(), Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(isolated, postgres_server, monkeypatch):
    """Keeps this test's conversations, and its child processes', in an empty Postgres database."""
    url = postgres_server.new_database()
    monkeypatch.setenv("GRAPHTROUPE_DATABASE_URL", url)
    return url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def store_backend(request):
    """Runs a test once on each store, and gives that store's name."""
    if request.param == "postgres":
        request.getfixturevalue("postgres_url")
    return request.param
