"""A tool that needs approval runs once or never, and no model call is repeated for it."""

import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from examples import refund
from graphtroupe import Agent, Session, Tool, ask_model, build, call_tool
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import ToolFinished
from graphtroupe.testing import ScriptedModel, call
from tests.sessions.teams import Shop, after_journal_has, power_cut, uses


def paused(shape="sequence", **script):
    shop = Shop(shape, approval=True, **script)
    session = Session(shop.graph, model=shop.model)
    result = session.send("Go.")
    assert (result.status, result.reply, shop.paid) == ("paused", None, [])
    return shop, session, result.approvals


def amounts(shop):
    return [amount for _, amount in shop.paid]


def loses_result(method, args):
    return method == "append" and any(event["event"] == "ToolFinished" for event in args[2])


@pytest.mark.parametrize("shape", Shop.SHAPES)
def test_an_approved_turn_ends_as_one_that_needed_no_approval(shape, store_backend):
    free = Shop(shape)
    expected = Session(free.graph, model=free.model).send("Go.")
    shop, session, waiting = paused(shape)
    assert (waiting[0].agent, waiting[0].name, waiting[0].args) == ("clerk", "pay", {"amount": 250})
    approved = []
    while (result := Session(shop.graph, session.thread).result()).status == "paused":
        approved += [each.call for each in result.approvals]
        Session(shop.graph, session.thread, model=shop.model).resume(approve=True)
    assert (result.reply, result.state, result.usage) == (expected.reply, expected.state, expected.usage)
    assert shop.asked == free.asked and sorted(approved) == sorted(call_id for call_id, _ in shop.paid)


@pytest.mark.parametrize("shape", ["sequence", "all"])
def test_a_rejected_call_never_runs_and_the_model_is_told_why(shape):
    shop, session, _ = paused(shape)
    result = session.resume(approve=False, reason="Too dear.")
    while result.status == "paused":
        result = session.resume(approve=False, reason="Too dear.")
    assert "Too dear." in result.reply and not shop.paid


def test_edited_arguments_are_checked_and_used():
    shop, session, _ = paused()
    (again,) = session.resume(approve=True, args={"amount": "lots"}).approvals
    assert "amount" in again.problem and not shop.paid
    assert "paid 20" in session.resume(approve=True, args={"amount": 20}).reply and amounts(shop) == [20]


def test_several_calls_are_answered_by_id_one_at_a_time():
    three = [call("pay", amount=amount) for amount in (1, 2, 3)]
    shop, session, waiting = paused("branch", clerk=[three, "Done."])
    ids = {each.args["amount"]: each.call for each in waiting}
    left = session.resume(answers={ids[2]: {"approve": True, "args": {"amount": 22}}}).approvals
    assert {each.call for each in left} == {ids[1], ids[3]} and amounts(shop) == [22]
    with pytest.raises(UsageError, match="No call"):
        session.resume(answers={ids[2]: True})
    assert session.resume(answers={ids[1]: False}, approve=True).status == "done"
    assert amounts(shop) == [22, 3] and shop.asked["clerk"] == 2


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({"answers": {"nothing": True}}, 'No call "nothing"'),
        ({"reason": "No."}, "Say whether"),
        ({"approve": "perhaps"}, "is wrong"),
        ({"approve": True, "args": {"amount": 1}}, "Several calls"),
    ],
)
def test_a_wrong_answer_changes_nothing(answer, cause):
    shop, session, waiting = paused("for-each")
    with pytest.raises(UsageError, match=cause):
        session.resume(**answer)
    assert [each.call for each in session.resume().approvals] == [each.call for each in waiting]
    assert not shop.paid


def test_a_new_message_drops_the_waiting_call():
    shop, session, _ = paused("branch", clerk=[call("pay", amount=250), "Nothing paid."])
    assert "Nothing paid." in session.send("Never mind.").reply
    with pytest.raises(UsageError, match="Nothing is waiting"):
        session.resume(approve=True)
    assert not shop.paid


def test_an_approved_call_that_lost_its_result_is_asked_about_again():
    shop, session, (first,) = paused()
    with power_cut(loses_result):
        session.resume(approve=True)
    (again,) = session.resume().approvals
    assert again.call == first.call and "may have taken effect" in again.problem
    assert session.result().approvals[0].problem == again.problem and len(shop.paid) == 1


def test_an_approved_call_whose_result_was_stored_is_not():
    shop, session, _ = paused("agent-tool")
    with power_cut(after_journal_has(ToolFinished)):
        session.resume(approve=True)
    assert "paid 250" in session.resume().reply and len(shop.paid) == 1


def test_an_approval_repeated_after_a_crash_does_not_reach_a_call_that_nobody_saw():
    shop, session, _ = paused(clerk=[call("pay", amount=1), call("pay", amount=999), "Done."])
    with power_cut(lambda method, args: method == "save" and args[0].status == "paused"):
        session.resume(approve=True)
    with pytest.raises(UsageError, match="Resume without an answer"):
        session.resume(approve=True)
    assert [each.args for each in session.resume().approvals] == [{"amount": 999}] and amounts(shop) == [1]


def test_a_failure_beside_a_waiting_call_hides_neither():
    shop = Shop("branch", approval=True, bystander=[ModelError("Down."), "Up again."])
    session = Session(shop.graph, model=shop.model)
    assert "Down." in session.send("Go.").error
    assert session.resume().status == "paused"
    assert "Up again." in session.resume(approve=True).reply
    assert shop.asked == {"clerk": 2, "bystander": 2, "closer": 1}


def test_an_approved_block_is_not_asked_about_again_for_an_approval_inside_it():
    def pay() -> str:
        return "paid"

    clerk = Agent("clerk", "Pay.", description="Pays.", tools=[Tool(pay, approval=True)])
    model = ScriptedModel({"boss": uses("clerk", request="Pay."), "clerk": uses("pay")})
    session = Session(build(Agent("boss", "Delegate.", tools=[Tool(clerk, approval=True)])), model=model)
    assert [each.name for each in session.send("Go.").approvals] == ["clerk"]
    assert [(each.name, each.problem) for each in session.resume(approve=True).approvals] == [("pay", None)]
    assert session.resume(approve=True).reply == "boss: clerk: paid"


def test_a_hand_written_node_repeats_no_call_and_each_answer_goes_to_its_own():
    paid = []

    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    def work(state):
        plan = ask_model("clerk", "Plan.", state["messages"]).text
        results = [call_tool("clerk", Tool(pay, approval=True), {"amount": n}) for n in (1, 2)]
        return {"messages": [AIMessage(" ".join([plan, *results]))]}

    graph = StateGraph(MessagesState).add_node(work).add_edge(START, "work")
    session = Session(graph, model=ScriptedModel({"clerk": ["Plan."]}))
    session.send("Go.")
    assert [each.args for each in session.resume(approve=True).approvals] == [{"amount": 2}]
    assert session.resume(approve=False).reply.startswith('Plan. paid {"error"') and paid == [1]


def test_questions_in_and_after_a_hand_written_nodes_tools_keep_their_answers():
    paid = []

    def pay() -> str:
        paid.append(1)
        return "paid"

    def pick() -> str:
        return interrupt("Which card?")

    def work(_):
        results = [call_tool("clerk", tool, {}) for tool in (Tool(pay, approval=True), pick)]
        return {"messages": [AIMessage(" ".join([*results, interrupt("Which day?")]))]}

    session = Session(StateGraph(MessagesState).add_node(work).add_edge(START, "work"))
    result = session.send("Go.")
    for answer in (True, "Visa", "Monday"):
        result = session.resume(answers={result.approvals[0].call: answer})
    assert result.reply == "paid Visa Monday" and paid == [1]


def test_a_hand_written_interrupt_takes_any_answer():
    def ask(state):
        return {"messages": [AIMessage(interrupt("Which colour?"))]}

    session = Session(StateGraph(MessagesState).add_node(ask).add_edge(START, "ask"))
    (waiting,) = session.send("Go.").approvals
    assert (waiting.name, waiting.args) == ("interrupt", {"value": "Which colour?"})
    assert session.resume(answers={waiting.call: "Green."}).reply == "Green."


def test_plain_langgraph_can_answer():
    shop = Shop("agent-tool", approval=True)
    graph = shop.graph.copy({"checkpointer": InMemorySaver()})
    options = {"config": {"configurable": {"thread_id": "t"}}, "context": {"model": shop.model}}
    assert graph.invoke({"messages": "Go."}, **options)["__interrupt__"][0].value["name"] == "pay"
    assert "paid 250" in graph.invoke(Command(resume=True), **options)["closing"]


def refunds():
    with closing(sqlite3.connect("refunds.db")) as ledger:
        return ledger.execute("SELECT item, amount FROM refunds").fetchall()


def test_the_refund_example_asks_only_above_its_limit_and_never_pays_twice():
    def session(amount):
        script = {"refund-clerk": uses("refund", order="A", amount=amount), "reply-writer": ["Refunded."]}
        return Session(refund.graph, model=ScriptedModel(script))

    assert session(100).send("Refund.").status == "done"
    large = session(101)
    assert large.send("Refund.").status == "paused" and refunds() == [("A", 100)]
    with power_cut(loses_result):
        large.resume(approve=True)
    assert large.resume(approve=True).status == "paused"
    assert large.resume(approve=True).reply == "Refunded."
    assert sorted(refunds()) == [("A", 100), ("A", 101)]
