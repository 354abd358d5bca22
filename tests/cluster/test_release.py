"""A server takes over the database of the release, with turns that wait."""

from pathlib import Path

import pytest

from graphtroupe.errors import UsageError
from tests.cluster.machines import Redis, Server, server_env
from tests.cluster.runs import ended, remote, texts
from tests.release import edited, teams
from tests.release.stored import restore

pytestmark = pytest.mark.cluster


def test_turns_that_the_release_paused_resume(postgres_server, tmp_path):
    restore("server.sql", url := postgres_server.new_database())
    redis = Redis().start()
    env = {**server_env(url, redis), "GRAPHTROUPE_MODEL": "openai:unused", "OPENAI_API_KEY": "unused"}
    server = Server("new", tmp_path, [f"{teams.__file__}:{name}" for name in teams.PAUSED], env)
    try:
        sdk = server.launch().wait().sdk()
        for name in ("in_branch", "in_items"):
            session = remote(server, f"teams:{name}", name)
            assert [waiting.args for waiting in session.result().approvals] == [{"amount": 250}]
            assert session.resume(approve=True).reply == teams.FINISHED[name][0]
            assert teams.MESSAGES[0] in session.export("markdown")
        sdk.runs.wait("in_tool", "teams:in_tool", command={"resume": True})
        assert texts(sdk, "in_tool")[-1] == teams.FINISHED["in_tool"][0]
        assert "30" in remote(server, "teams:in_tool", "in_tool").send("Pay 30 now").reply
    finally:
        server.kill()
        redis.stop()


def test_a_server_with_edited_graphs_refuses_by_name(postgres_server, tmp_path):
    restore("server.sql", url := postgres_server.new_database())
    redis = Redis().start()
    env = {**server_env(url, redis), "GRAPHTROUPE_MODEL": "openai:unused", "OPENAI_API_KEY": "unused"}
    (file := tmp_path / "teams.py").write_text(Path(edited.__file__).read_text())
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    server = Server("edited", tmp_path, [f"{file}:{name}" for name in edited.EDITS], env)
    try:
        sdk = server.launch().wait().sdk()
        for name, (_, named) in edited.EDITS.items():
            session = remote(server, f"teams:{name}", name)
            with pytest.raises(UsageError, match=named):
                session.resume(approve=True)
            run = ended(sdk, sdk.runs.create(name, f"teams:{name}", command={"resume": True}))
            assert named in run["error_message"]
            assert session.result().status == "paused"
    finally:
        server.kill()
        redis.stop()
