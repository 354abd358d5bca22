"""Pruning the conversations of an imported project."""

import pytest
from google.adk import Workflow
from google.adk.agents import ParallelAgent, SequentialAgent

from graphtroupe import Session
from graphtroupe.adk import from_adk
from graphtroupe.testing import ScriptedModel, call
from tests.adk.agent_cases import agent, remember
from tests.storage.test_pruning import as_a_new_process, compact, everything

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:.*\[EXPERIMENTAL\]")


def test_a_users_keys_are_deleted_with_them(store_backend):
    graph = from_adk(agent("a", "{user:name?}|{app:motto?}"))
    model = ScriptedModel({"a": lambda request: request.system.splitlines()[1]})
    for user in ("ada", "adam"):
        Session(graph, model=model, user=user).send("One", inputs={"user:name": user, "app:motto": "Hi"})
    assert Session.prune("delete", user="ada", with_keys=True).keys == ["user:name"]
    replies = [Session(graph, model=model, user=user).send("Two").reply for user in ("ada", "adam")]
    assert replies == ["|Hi", "adam|Hi"]


@pytest.mark.parametrize("kind", ["agents", "workflow"])
def test_a_compacted_conversation_reads_as_before_and_goes_on(kind):
    def shop(request):
        return "Added." if request.messages[-1].type == "tool" else call("remember", item="tea")

    seller, closer = agent("seller", tools=[remember]), agent("closer", "{cart}", output_key="bill")
    if kind == "agents":
        fan = ParallelAgent(name="fan", sub_agents=[seller])
        graph = from_adk(SequentialAgent(name="shop", sub_agents=[fan, closer]))
    else:
        graph = from_adk(Workflow(name="shop", edges=[("START", seller, closer)]))
    model = ScriptedModel({"seller": shop, "closer": lambda request: f"{len(request.messages)} seen."})
    session = Session(graph, "t", model=model)
    replies = [session.send(text).reply for text in "AB"]
    before = everything(session)
    assert compact().turns == 2
    as_a_new_process()
    session = Session(graph, "t", model=model)
    assert everything(session) == before
    assert session.send("C").state["cart"] == ["tea"] * 3
    fork = session.fork({"cart": []}, at=session.steps(1)[-1].id)
    assert fork.resume().reply == replies[0]
    again = fork.send("B")
    assert (again.reply, again.state["cart"]) == (replies[1], ["tea"])
