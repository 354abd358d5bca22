"""A fork reruns only what follows its step, and nothing after it sees the old text."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel

from graphtroupe import Agent, Parallel, Sequential, Session, build
from graphtroupe.errors import StorageError, UsageError
from graphtroupe.events import AgentFinished, Notice
from graphtroupe.storage.sql import SqlStore
from graphtroupe.testing import ScriptedModel, call
from tests.sessions.teams import POETS, Shop, of_kind, poet, poets, said


@pytest.fixture
def model():
    return poets()


@pytest.fixture
def session(model):
    session = Session(POETS, model=model)
    session.send("rain")
    session.send("snow")
    return session


def test_a_corrected_poem_is_translated_and_the_original_stays(store_backend, session, model):
    before = session.export(), said(session), session.steps()
    fork = session.fork({"poem": "On hail"}, thread="corrected")
    assert (fork.result().status, fork.result().state) == ("stopped", {"poem": "On hail"})
    assert fork.resume().reply == "fr(On hail)"
    assert [request.agent for request in model.requests[4:]] == ["translator"]
    assert (session.export(), said(session), session.steps()) == before

    assert [event.answer for event in of_kind(fork.events(), AgentFinished)] == ["On hail", "fr(On hail)"]
    assert session.thread in of_kind(fork.events(), Notice)[0].text and fork.events(1) == session.events(1)
    session.delete()
    fork.send("sun")
    assert [text for _, text in said(fork)][:6] == [
        *("rain", "On rain", "fr(On rain)", "snow", "On hail", "fr(On hail)")
    ]
    assert not any("On snow" in request.text for request in model.requests[4:])


def test_an_earlier_turn_and_a_fork_can_be_forked(store_backend, session):
    start, first, last = session.steps(1)
    assert [(step.turn, step.name, step.keys) for step in (start, first, last)] == [
        (1, "turn.start", {}),
        (1, "poet", {"poem": "On rain"}),
        (1, "translator", {"french": "fr(On rain)"}),
    ]
    fork = session.fork({"poem": "On mist"}, at=first.id)
    assert fork.resume().reply == "fr(On mist)" and len(fork.history()) == 3
    assert fork.fork({}, at="poet").resume().reply == "fr(On mist)"
    assert fork.fork({"french": "Brume."}).resume().reply == "Brume."


@pytest.mark.parametrize("shape", Shop.SHAPES)
def test_every_step_can_be_forked_with_the_same_end(shape):
    shop = Shop(shape)
    session = Session(shop.graph, model=shop.model)
    expected, calls = session.send("Go."), []
    for step in session.steps():
        asked = shop.asked.total()
        fork = session.fork({}, at=step.id)
        result = fork.resume()
        assert (result.state, result.usage, said(fork)) == (expected.state, expected.usage, said(session))
        calls.append(shop.asked.total() - asked)
    assert calls == sorted(calls, reverse=True) and (calls[0], calls[-1]) == (
        expected.usage["model_calls"],
        0,
    )
    assert len(set(shop.paid)) == len(shop.paid)  # A fork's calls are new calls, with new ids.


def test_a_branchs_key_is_edited_at_its_join(store_backend):
    shop = Shop("branch")
    session = Session(shop.graph, model=shop.model)
    session.send("Go.")
    assert [(step.name, list(step.keys)) for step in session.steps()][1] == ("both", ["receipt"])
    reply = session.fork({"receipt": "Paid in kind."}).resume().reply
    assert "Paid in kind." in reply and "250" not in reply and len(shop.paid) == 1


def test_a_reply_that_joins_the_branches_is_edited_too():
    graph = build(Parallel("both", [poet, Agent("critic", "Judge.")]))
    session = Session(graph, model=poets(critic=["On rain, no."]))
    session.send("rain")
    assert session.fork({"poem": "On hail"}).resume().reply == "poet:\nOn hail\n\ncritic:\nOn rain, no."


def test_a_list_of_answers_is_edited_item_by_item():
    shop = Shop("for-each")
    session = Session(shop.graph, model=shop.model)
    session.send("Go.")
    fork = session.fork({"receipts": ["Only this."]})
    assert "250" not in fork.resume().reply
    assert [text for name, text in said(fork) if name == "clerk"] == ["Only this."]
    assert len(session.fork({"orders": ["a", "b", "c"]}).resume().state["receipts"]) == 3


def test_an_input_is_edited_at_the_start():
    model = ScriptedModel({"a": lambda request: request.system.split()[-1]})
    session = Session(build(Agent("a", "Speak {language}"), inputs=["language"]), model=model)
    session.send("Go.", inputs={"language": "Dutch"})
    assert session.fork({"language": "Welsh"}).resume().reply == "Welsh"


def test_a_fork_of_a_paused_turn_asks_for_itself():
    shop = Shop(approval=True)
    session = Session(shop.graph, model=shop.model)
    session.send("Go.")
    fork = session.fork({}, at="bystander")
    with pytest.raises(UsageError, match="Nothing is waiting"):
        fork.resume(approve=True)
    assert fork.resume().status == session.result().status == "paused" and not shop.paid


class Verdict(BaseModel):
    score: int


def test_an_edit_is_held_to_the_keys_type():
    judge = Agent("judge", "Judge.", output_schema=Verdict, output_key="verdict")
    graph = build(Sequential("s", [judge, Agent("teller", "Tell {verdict.score}")]))
    model = ScriptedModel({"judge": [{"score": 1}], "teller": lambda request: request.system.split()[-1]})
    session = Session(graph, model=model)
    session.send("Go.")
    for value in (Verdict(score=7), {"score": 7}, '{"score": 7}'):
        assert session.fork({"verdict": value}).resume().reply == "7"
    with pytest.raises(UsageError, match=r'"verdict" does not fit its type: score'):
        session.fork({"verdict": {"score": "high"}})


@pytest.mark.parametrize(
    ("shape", "arguments", "cause"),
    [
        ("branch", {"at": "clerk"}, 'Fork at "both" instead'),
        ("for-each", {"at": "clerk"}, 'Fork at "each" instead'),
        ("agent-tool", {"at": "clerk"}, 'Fork at "boss" instead'),
        ("all", {"at": "clerk"}, 'Fork at "both" instead'),
        ("for-each", {"edits": {"receipt": "x"}}, 'private to each item of "each"'),
        ("agent-tool", {"edits": {"receipt": "x"}}, "private to a block that is used as a tool"),
        ("sequence", {"at": "clark"}, "turn.start, bystander, clerk, closer"),
        ("sequence", {"edits": {"recipe": "x"}}, "It has: receipt, closing"),
        ("sequence", {"edits": {"receipt": 3}}, "does not fit"),
        ("sequence", {}, "Say where"),
        ("sequence", {"at": "clerk", "thread": "original"}, "exists already"),
    ],
)
def test_a_refused_fork_names_the_way_out_and_leaves_nothing(shape, arguments, cause):
    shop = Shop(shape)
    session = Session(shop.graph, "original", model=shop.model)
    session.send("Go.")
    with pytest.raises(UsageError, match=cause):
        session.fork(**{"edits": {}, **arguments})
    assert [(row.thread, row.status) for row in Session.conversations()] == [("original", "done")]


def test_a_fork_that_fails_halfway_leaves_nothing(store_backend, session, monkeypatch):
    def full(*_):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(SqlStore, "save", full)
        session.fork({"poem": "On hail"}, thread="fork")
    assert Session(POETS, "fork").history() == []
    assert session.fork({"poem": "On hail"}, thread="fork").events(1) == session.events(1)


def test_a_specialist_keeps_the_conversation_in_a_fork():
    graph = build(Agent("desk", "Route.", sub_agents=[Agent("orders", "Help.", description="Orders.")]))
    model = ScriptedModel({"desk": [call("transfer_to_agent", agent_name="orders")], "orders": list("abc")})
    session = Session(graph, model=model)
    session.send("Go.")
    fork = session.fork({}, at="desk")
    assert [fork.resume().reply, fork.send("More.").reply] == ["b", "c"]


class Counting(MessagesState):
    count: int


@pytest.mark.parametrize("checkpointer", [None, InMemorySaver()])
def test_a_hand_written_graph_takes_its_edges_anew(checkpointer):
    builder = StateGraph(Counting).add_node("set", lambda _: {"count": 1}).add_edge(START, "set")
    builder.add_node("many", lambda state: {"messages": [AIMessage(f"{state['count']} is many.")]})
    builder.add_conditional_edges("set", lambda state: "many" if state["count"] > 1 else END)
    session = Session(builder.compile(checkpointer))
    assert session.send("Go.").reply is None
    assert session.fork({"count": 5}).resume().reply == "5 is many."
    with pytest.raises(UsageError, match="does not fit"):
        session.fork({"count": "some"})
    session.delete()
    assert session.history() == []
