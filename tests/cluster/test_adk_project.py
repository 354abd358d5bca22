"""An ADK project on a server of its own, since the others should not wait for ADK's import."""

from pathlib import Path

import pytest

from tests.cluster.machines import Redis, Server, server_env
from tests.cluster.runs import remote
from tests.support.providers import FakeProvider, call, transfer

pytestmark = pytest.mark.cluster

SHOP = Path(__file__).parents[1] / "support" / "adk_shop"


def clerk(request):
    return "Done." if request.last.role == "tool" else call("refund", amount=5)


@pytest.fixture(scope="module")
def shop(postgres_server, tmp_path_factory):
    pytest.importorskip("aegra_api")
    redis = Redis().start()
    with FakeProvider({"front": transfer("clerk"), "clerk": clerk}) as model:
        env = server_env(postgres_server.new_database(), redis) | model.env("openai")
        server = Server("shop", tmp_path_factory.mktemp("shop"), [str(SHOP)], env).launch()
        try:
            yield server.wait()
        finally:
            server.kill()
            redis.stop()


def test_users_share_only_app_keys_which_no_client_can_set(shop):
    def totals(result):
        return result.state["user:refunded"], result.state["app:refunded"]

    ann = remote(shop, "adk_shop")
    assert ann.send("Refund", inputs={"tone": "warm"}).approvals[0].args == {"amount": 5}
    result = ann.resume(approve=True)
    assert (result.reply, result.state["tone"], totals(result)) == ("Done.", "warm", (5, 5))

    anna = remote(shop, "adk_shop", user="anna")
    assert "shared by all users" in anna.send("Refund", inputs={"app:limit": 9}).error
    assert anna.send("Refund").state == {"visits": 1, "app:refunded": 5}
    fork = anna.fork({"app:refunded": 1000, "tone": "curt"}, at="clerk")
    assert fork.resume().approvals
    result = fork.resume(approve=True)
    assert (result.state["tone"], totals(result)) == ("curt", (5, 10))

    again = remote(shop, "adk_shop")
    again.send("Refund")
    assert totals(again.resume(approve=True)) == (10, 15)
