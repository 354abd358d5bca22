"""A built graph that runs inside another keeps its keys and its specialist."""

import asyncio

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, SecretStr, field_validator

from graphtroupe import Agent, Context, ForEach, Parallel, Sequential, Session, Step, build
from graphtroupe.errors import WiringWarning
from graphtroupe.events import Notice
from graphtroupe.testing import ScriptedModel, call


def shop():
    def add(context: Context, cart: list[str] = ()) -> list[str]:
        return [*cart, context.message.splitlines()[-1]]

    steps = [Step("add", add, output_key="cart"), Step("tell", lambda cart: "+".join(cart))]
    return build(Sequential("shop", steps), keep=["cart"])


def around(**nodes):
    return StateGraph(MessagesState).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


PLACES = {
    "a node": lambda inner: around(team=inner).compile(),
    "a node in a node": lambda inner: around(outer=around(team=inner).compile()).compile(),
    "called by a node": lambda inner: around(
        team=lambda s: {"messages": inner.invoke(s)["messages"][-1:]}
    ).compile(),
    "a step": lambda inner: build(Step("team", inner)),
    "a step in a step": lambda inner: build(Step("outer", build(Step("team", inner)))),
    "a node in a step": lambda inner: build(Step("outer", around(team=inner).compile())),
    "a step in a branch": lambda inner: build(
        Sequential(
            "all",
            [
                Parallel(
                    "p",
                    [
                        Sequential("s", [Step("team", inner, output_key="said"), Step("rest", lambda: None)]),
                        Step("idle", lambda: None),
                    ],
                ),
                Step("repeat", lambda said: said),
            ],
        )
    ),
}


@pytest.mark.parametrize("place", PLACES)
def test_kept_keys_last(place):
    session = Session(PLACES[place](shop()))
    assert [session.send(text).reply for text in ("tea", "milk", "jam")] == [
        "tea",
        "tea+milk",
        "tea+milk+jam",
    ]
    assert len(session.history()) >= 6
    assert Session(PLACES[place](shop())).send("salt").reply == "salt"


@pytest.mark.parametrize("place", PLACES)
def test_the_specialist_keeps_the_turn(place):
    desk = build(Agent("desk", "", sub_agents=[Agent("orders", "", description="Orders.")]))
    with ScriptedModel(
        {"desk": [call("transfer_to_agent", agent_name="orders")], "orders": ["One.", "Two."]}
    ) as model:
        session = Session(PLACES[place](desk), model=model)
        assert [session.send(text).reply for text in ("Where?", "When?")] == ["One.", "Two."]


def test_two_nodes_keep_their_own_and_going_back_in_time_takes_them_back():
    graph = around(first=shop(), second=shop()).compile(InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": "tea"}, config)
    earlier = graph.get_state(config).config
    state = asyncio.run(graph.ainvoke({"messages": "milk"}, config))
    assert [message.text for message in state["messages"][-2:]] == ["tea+milk"] * 2
    assert sum(bool(message.response_metadata) for message in state["messages"]) == 2
    assert graph.invoke({"messages": "jam"}, earlier)["messages"][-1].text == "tea+jam"


def test_a_fork_with_an_edit_keeps_them():
    session = Session(build(Step("team", shop(), output_key="said", answer=True)))
    session.send("tea")
    fork = session.fork({"said": "Edited."})
    fork.resume()
    assert fork.send("milk").reply == "tea+milk"


def test_a_node_that_drops_the_metadata_is_told_so():
    inner = shop()

    def team(state):
        return {"messages": [AIMessage(inner.invoke(state)["messages"][-1].text, name="tell")]}

    session = Session(around(team=team).compile())
    session.send("tea")
    assert session.send("milk").reply == "milk"
    assert any('"cart"' in event.text for event in session.events() if isinstance(event, Notice))


def test_inside_an_item_they_cannot_last():
    with pytest.warns(WiringWarning, match='keeps "cart"'):
        build(ForEach("each", Step("team", shop()), over="items"), inputs={"items": list[str]})


class Order(BaseModel):
    price: int
    code: SecretStr

    @field_validator("price")
    @classmethod
    def in_cents(cls, value):
        return value * 100


def test_a_typed_value_goes_into_a_step_and_out_again_whole():
    def copy(order: Order) -> Order:
        return order

    def read(same: Order) -> str:
        return f"{same.price} {same.code.get_secret_value()}"

    inner = build(Step("copy", copy, output_key="same"), inputs={"order": Order})
    team = Sequential("team", [Step("inner", inner, output_key="same"), Step("read", read)])
    session = Session(build(team, inputs={"order": Order}))
    assert session.send("Go.", inputs={"order": {"price": 2, "code": "1234"}}).reply == "200 1234"
