"""Questions on a server."""

import pytest

from graphtroupe.errors import UsageError
from graphtroupe.events import QuestionAsked
from tests.cluster.runs import ask, new_thread, remote, texts
from tests.support.providers import call

pytestmark = pytest.mark.cluster

SCRIPT = {
    "guide": lambda request: "Noted." if request.results else call("ask_user", question="Where?"),
    "payer": lambda request: "Settled." if request.results else call("pay", amount=5),
    "closer": "Ordered.",
}


def test_a_remote_session_answers_on_any_server(cluster):
    cluster.model.script(SCRIPT)
    one, heard = remote(cluster.a, "teams:form"), []
    other = remote(cluster.b, "teams:form", one.thread)
    one.send("Given up", inputs={"shop": "Oslo"})
    with pytest.raises(UsageError, match=r'"shop".*missing'):
        one.send("Tea form", new_turn=True)
    first = one.send("Tea form", inputs={"shop": "Rome"}, new_turn=True, on_event=heard.append)
    assert [each.text for each in heard if isinstance(each, QuestionAsked)] == ["How many for Rome?"]
    assert other.result().question == other.history()[-1].text == first.question
    assert '"count"' in other.send("lots").question
    with pytest.raises(UsageError, match="cannot set the input"):
        one.send("2", inputs={"shop": "Oslo"})
    for session in (one, other):
        result = session.send("2", id="a")
        assert (result.question, len(result.approvals)) == ("Where?", 1)
    assert one.resume(approve=True).question == "Where?"
    assert other.send("Home").reply == "Ordered." and cluster.payments("Tea form") == [5]
    said = [each.text for each in one.history() if each.type == "human"]
    assert said == ["Given up", "Tea form", "lots", "2", "Home"]
    assert one.fork({"count": 3}).resume().state["count"] == 3


def test_the_sdk_answers_interrupts_in_any_order(cluster):
    cluster.model.script(SCRIPT)
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    sdk.runs.wait(thread, "teams:form", input={**ask("Sdk form"), "shop": "Rome"})
    waiting = sdk.threads.get_state(thread)["interrupts"]
    ids = {each["value"]["path"][-1]: each["id"] for each in waiting}
    sdk.runs.wait(thread, "teams:form", command={"resume": {ids["guide"]: "Home", ids["payer"]: False}})
    assert remote(cluster.b, "teams:form", thread).result().question == "How many for Rome?"
    assert sdk.runs.wait(thread, "teams:form", command={"resume": 0})["count"] == 0
    assert texts(sdk, thread)[:5] == ["Sdk form", "How many for Rome?", "0", "Where?", "Home"]
