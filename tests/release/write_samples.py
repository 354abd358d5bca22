"""Writes the stored samples: for each team a finished turn, and one that waits for approval.

    PYTHONPATH=RELEASE:tests/release python -m write_samples FOLDER

RELEASE is a checkout of the release, and `python` has its server extra. Every later release must open
these files, so never replace one.
"""

import gzip
import io
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import teams
from PIL import Image

from graphtroupe import Session
from graphtroupe.events import ModelStarted
from graphtroupe.testing import recording
from tests.cluster.machines import Redis, Server, server_env
from tests.support.stores import PostgresServer, postgres_binaries

NAMES = (*teams.PAUSED, "handed_over")


def converse():
    """The requests that were sent, by thread and call."""
    picture, requests = io.BytesIO(), {}
    Image.new("RGB", (4, 4), "teal").save(picture, "PNG")
    for name in NAMES:
        session = Session(getattr(teams, name), name, user=name)
        session.send(teams.MESSAGES[0], attachments=[("dot.png", picture.getvalue())])
        assert session.send(teams.MESSAGES[1]).status == ("paused" if name in teams.PAUSED else "done")
        calls = [e.call for turn in (1, 2) for e in session.events(turn) if isinstance(e, ModelStarted)]
        requests[name] = {call: session.request(call) for call in calls}
    return requests


def record(path):
    with recording(path):
        for name in NAMES:
            session = Session(getattr(teams, name), user=f"recorded {name}")
            if [session.send(message) for message in teams.MESSAGES][-1].status == "paused":
                assert session.resume(approve=True).reply == teams.FINISHED[name][0]


def serve(url):
    redis = Redis().start()
    env = {**server_env(url, redis), "GRAPHTROUPE_MODEL": "openai:unused", "OPENAI_API_KEY": "unused"}
    server = Server("sample", Path.cwd(), [f"{teams.__file__}:{name}" for name in NAMES], env)
    try:
        sdk = server.launch().wait().sdk()
        for name in NAMES:
            sdk.threads.create(thread_id=name)
            for message in teams.MESSAGES:
                sdk.runs.wait(name, f"teams:{name}", input={"messages": message})
    finally:
        server.kill()
        redis.stop()


def dump(url):
    command = [postgres_binaries() / "pg_dump", "--no-owner", "--no-privileges", url]
    lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines(keepends=True)
    # Only the newest clients know these lines.
    return b"".join(line for line in lines if not line.startswith((b"\\restrict", b"\\unrestrict")))


def write(folder):
    def save(name, data):
        with open(folder / f"{name}.gz", "xb") as file:
            file.write(gzip.compress(data, mtime=0))

    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as data:
        os.environ.update(GRAPHTROUPE_HOME=home, GRAPHTROUPE_DATABASE_URL="")
        os.chdir(home)  # Away from any .env.
        requests = {"sqlite": converse()}
        with closing(sqlite3.connect("conversations.db")) as database:
            database.execute("VACUUM INTO 'sample.db'")
        save("sqlite.db", Path("sample.db").read_bytes())
        record("recording.json")
        save("recording.json", Path("recording.json").read_bytes())
        postgres = PostgresServer(postgres_binaries(), Path(data))
        postgres.start()
        try:
            url = os.environ["GRAPHTROUPE_DATABASE_URL"] = postgres.new_database()
            requests["postgres"] = converse()
            save("postgres.sql", dump(url))
            serve(url := postgres.new_database())
            save("server.sql", dump(url))
        finally:
            postgres.stop()
        save("requests.json", json.dumps(requests).encode())


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
