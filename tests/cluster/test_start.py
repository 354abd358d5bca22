"""Starting and stopping a server."""

import socket

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.cluster.conftest import TEAMS
from tests.cluster.machines import PATIENCE, Server
from tests.cluster.runs import ask
from tests.support.network import free_port
from ui.cli import main

pytestmark = pytest.mark.cluster


def test_what_is_missing_is_named_without_its_password(cluster, monkeypatch, capsys):
    def refusal(*options, **variables):
        with monkeypatch.context() as patch:
            for name, value in {**cluster.a.env, **variables}.items():
                patch.setenv(name, value)
            assert main(["serve", "--port", str(free_port()), *options]) in (1, 2)
        [line] = capsys.readouterr().err.splitlines()
        assert "hunter2" not in line
        return line

    nowhere = f"me:hunter2@127.0.0.1:{free_port()}"
    assert "Cannot use Postgres" in refusal(GRAPHTROUPE_DATABASE_URL=f"postgresql://{nowhere}/db")
    wrong_password = cluster.database_url.replace(cluster.postgres.password, "hunter2")
    assert "password authentication failed" in refusal(GRAPHTROUPE_DATABASE_URL=wrong_password)
    assert "Cannot use Redis" in refusal(GRAPHTROUPE_REDIS_URL=f"redis://{nowhere}")
    assert "Write GRAPHTROUPE_REDIS_URL as" in refusal(GRAPHTROUPE_REDIS_URL=nowhere)
    assert "Set GRAPHTROUPE_REDIS_URL=" in refusal(GRAPHTROUPE_REDIS_URL="")
    assert "Unknown scenario" in refusal("poet")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal("--port", str(taken.getsockname()[1]))


def test_without_tokens_it_serves_programs_on_this_machine_and_stops_cleanly(cluster, tmp_path):
    cluster.model.script({"talker": "Hello."})
    own = {"GRAPHTROUPE_DATABASE_URL": cluster.postgres.new_database(), "GRAPHTROUPE_SERVER_TOKENS": ""}
    env = {**cluster.a.env, **own, "GRAPHTROUPE_REDIS_URL": f"{cluster.redis.url}/1"}
    server = Server("open", tmp_path, [f"{TEAMS}:chat"], env).launch()
    try:
        sdk = get_sync_client(url=server.wait().url, api_key=None)
        assert sdk.runs.wait(None, "teams:chat", input=ask("Hi"))["messages"][-1]["content"] == "Hello."
        from_a_page = httpx.post(f"{server.url}/threads", json={}, headers={"Origin": "http://page.example"})
        assert from_a_page.status_code == 401
        server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
    finally:
        server.kill()
    assert f"Serving teams:chat at {server.url}" in server.log.read_text()
    assert "Traceback" not in server.log.read_text()
