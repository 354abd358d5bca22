"""A server with a cap in dollars, which exports its spans."""

import pytest

from graphtroupe.errors import UsageError
from tests.cluster.machines import Redis, Server, server_env
from tests.cluster.runs import remote
from tests.support.collector import Collector
from tests.support.providers import FakeProvider

pytestmark = pytest.mark.cluster

PAIR = """
from graphtroupe import Agent, Sequential, build
pair = build(Sequential("pair", [Agent("first", "Begin."), Agent("second", "End.")]))
"""


def test_cost_cap_and_spans(postgres_server, tmp_path, monkeypatch):
    (tmp_path / "pair.py").write_text(PAIR)
    redis = Redis().start()
    with FakeProvider({"*": "Done."}) as model, Collector() as collector:
        env = {**server_env(postgres_server.new_database(), redis), **model.env("openai"), **collector.env}
        env |= {"GRAPHTROUPE_MODEL": "openai:gpt-4o", "GRAPHTROUPE_MAX_COST": "1"}
        server = Server("capped", tmp_path, ["pair.py:pair"], env)
        try:
            session = remote(server.launch().wait(), "pair:pair")
            done = session.send("Go")
            assert done.cost == pytest.approx(
                (done.usage["input_tokens"] * 2.5 + done.usage["output_tokens"] * 10) / 1e6
            )
            assert session.result().cost == done.cost > 0
            assert collector.parents(5) == [
                ("chat gpt-4o", "invoke_agent first"),
                ("invoke_agent first", "invoke_workflow pair"),
                ("chat gpt-4o", "invoke_agent second"),
                ("invoke_agent second", "invoke_workflow pair"),
                ("invoke_workflow pair", None),
            ]

            monkeypatch.setenv("GRAPHTROUPE_MAX_COST", "2")
            with pytest.raises(UsageError, match=r"at most \$1.00"):
                session.send("Again")
            monkeypatch.setenv("GRAPHTROUPE_MAX_COST", "0.000001")
            for capped in (session.send("Again"), session.resume()):
                assert "reached its cap" in capped.error and capped.usage["model_calls"] == 1
            monkeypatch.delenv("GRAPHTROUPE_MAX_COST")
            assert session.resume().cost > capped.cost > 0
        finally:
            server.kill()
            redis.stop()
            print(server.log.read_text()[-4000:])
