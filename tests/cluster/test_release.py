"""A server takes over the database of the release, with turns that wait."""

import pytest

from tests.cluster.machines import Redis, Server, server_env
from tests.cluster.runs import remote, texts
from tests.release import teams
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
