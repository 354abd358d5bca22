"""A call that was asked about obeys its answer, or goes on waiting, whatever has changed since."""

import asyncio
import itertools

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from graphtroupe import Agent, ForEach, Hooks, Parallel, Sequential, Session, Step, Tool, build, call_tool
from graphtroupe.errors import HookError
from graphtroupe.events import Notice
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.sessions.teams import Shop, of_kind, power_cut, uses
from tests.sessions.test_approvals import loses_result

PAID = []
CONFIG = {"configurable": {"thread_id": "t"}}
EDIT = {"approve": True, "args": {"amount": 80}}


@pytest.fixture(autouse=True)
def nothing_paid():
    PAID.clear()


def pay(amount: int) -> str:
    PAID.append(amount)
    return f"paid {amount}"


class ByInvoke:
    """Each step takes the graph as it is by then, and gives the questions that wait."""

    def __init__(self):
        self.saver = InMemorySaver()

    def send(self, graph):
        return self.run(graph, {"messages": "Go."})

    def resume(self, graph, answer=None):
        return self.run(graph, None if answer is None else Command(resume=answer))

    def run(self, graph, given):
        output = self.invoke(graph.copy({"checkpointer": self.saver}), given)
        self.reply, self.interrupts = output["messages"][-1].text, output.get("__interrupt__", [])
        return [each.value for each in self.interrupts]

    def invoke(self, graph, given):
        return graph.invoke(given, CONFIG)


class ByAinvoke(ByInvoke):
    def invoke(self, graph, given):
        return asyncio.run(graph.ainvoke(given, CONFIG))


class BySession:
    def send(self, graph):
        return self.waiting(Session(graph, "t").send("Go."))

    def resume(self, graph, answer=None):
        answers = {} if answer is None else {self.calls[0]: answer}
        return self.waiting(Session(graph, "t").resume(answers=answers))

    def waiting(self, result):
        assert result.error is None
        self.reply, self.calls = result.reply, [each.call for each in result.approvals]
        return [vars(each) for each in result.approvals]


@pytest.fixture(params=[ByInvoke, ByAinvoke, BySession])
def caller(request):
    return request.param()


def amounts(questions):
    return [question["args"]["amount"] for question in questions]


def team(shape="agent", tool=pay, approval=True, hook=None, script=None):
    model = ScriptedModel(
        {"clerk": script or uses("pay", amount=500), "boss": uses("clerk", request="Pay."), "idle": "Idle."}
    )
    hooks, declared = Hooks(before_tool=hook), Tool(tool, approval=approval)
    if shape == "block":
        declared = Tool(Step("pay", pay, input_schema=Amount, description="Pays."), approval=approval)
    clerk = Agent("clerk", "Pay.", description="Pays.", tools=[declared], hooks=hooks, model=model)
    if shape == "by-hand":
        return build(Step("clerk", lambda: call_tool("clerk", declared, {"amount": 500})), hooks=hooks)
    if shape == "branch":
        return build(Parallel("both", [Agent("idle", "Wait.", model=model), clerk]))
    if shape == "for-each":
        listing = Step("list", one_order, output_key="orders")
        return build(Sequential("all", [listing, ForEach("each", clerk, over="orders")]))
    return build(Agent("boss", "Delegate.", tools=[clerk], model=model) if shape == "in-tool" else clerk)


class Amount(BaseModel):
    amount: int


class Tools:
    def __init__(self, *tools):
        self.get_tools = lambda: tools


def one_order() -> list[str]:
    return ["a"]


def by_hand(work):
    def node(_):
        return {"messages": [AIMessage(" | ".join(work()))]}

    return StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile()


def paying(*amounts, rule=True):
    return by_hand(lambda: [call_tool("clerk", Tool(pay, approval=rule), {"amount": n}) for n in amounts])


def capping(limit):
    return lambda context, name, args: args.update(amount=limit)


@pytest.mark.parametrize("shape", ["agent", "branch", "for-each", "in-tool", "block", "by-hand"])
@pytest.mark.parametrize(("answer", "paid"), [(False, []), (EDIT, [80])])
def test_the_answer_holds_after_the_approval_is_removed(caller, shape, answer, paid):
    asked = caller.send(team(shape))
    free = team(shape, approval=False)
    assert amounts(asked) == amounts(caller.resume(free)) == [500] and not PAID
    assert (caller.resume(free, answer), PAID) == ([], paid)


@pytest.mark.parametrize("hook", [None, capping(9), lambda *_: "cached", lambda *_: 1 / 0])
@pytest.mark.parametrize(("answer", "paid", "told"), [(True, [300], "paid 300"), (False, [], "rejected")])
def test_what_runs_is_what_the_person_saw_whatever_the_hook_now_does(caller, hook, answer, paid, told):
    assert amounts(caller.send(team(hook=capping(300)))) == [300]
    assert (caller.resume(team(hook=hook), answer), PAID) == ([], paid) and told in caller.reply


@pytest.mark.parametrize(("hook", "notices"), [(capping(300), 0), (capping(9), 1), (lambda *_: "cached", 1)])
def test_a_hook_that_is_overruled_is_reported(hook, notices):
    Session(team(hook=capping(300)), "t").send("Go.")
    session = Session(team(hook=hook), "t")
    session.resume(approve=True)
    assert len(of_kind(session.events(), Notice)) == notices


def test_a_key_that_a_hook_adds_reaches_the_tool_though_the_stored_question_masks_it(monkeypatch):
    key = "a-key-that-is-long-enough"
    monkeypatch.setenv("OPENAI_API_KEY", key)

    def pay(amount: int, token: str = "") -> str:
        PAID.append(token)
        return "paid"

    session = Session(team(tool=pay, hook=lambda context, name, args: args.update(token=key)))
    assert key not in str(session.send("Go.").approvals)
    assert (session.resume(approve=True).status, PAID) == ("done", [key])


def test_an_approved_call_waits_while_its_tool_is_gone_or_takes_other_arguments(caller):
    def stricter(amount: int, account: str) -> str:
        return pay(amount)

    stricter.__name__ = "pay"
    caller.send(team(tool=Tools(pay)))
    assert "no longer has this tool" in caller.resume(team(tool=Tools()), True)[0]["problem"]
    assert "account" in caller.resume(team(tool=stricter), True)[0]["problem"] and not PAID
    assert not caller.resume(team(tool=stricter), {"approve": True, "args": {"account": "A"}})
    assert PAID == [500]


def test_a_toolset_that_drops_the_tool_leaves_the_rejection_standing(caller):
    caller.send(team(tool=Tools(pay)))
    assert not caller.resume(team(tool=Tools()), False) and "rejected" in caller.reply


def test_each_call_of_a_node_keeps_its_own_answer_and_runs_once(caller):
    assert amounts(caller.send(paying(1, 2, 3))) == [1]
    assert amounts(caller.resume(paying(1, 2, 3), False)) == [2]
    assert amounts(caller.resume(paying(1, 2, 3, rule=lambda amount: amount == 3), EDIT)) == [3]
    assert not caller.resume(paying(1, 2, 3, rule=False), True) and PAID == [80, 3]


@pytest.mark.parametrize("now", [(5, 500), (7, 5, 500), (500,), (500, 5), (5, 900)])
def test_a_rejection_or_an_approval_reaches_no_other_call(caller, now):
    assert amounts(caller.send(paying(5, 500, rule=lambda amount: amount > 100))) == [500]
    PAID.clear()
    waiting = caller.resume(paying(*now), EDIT)
    while waiting:
        waiting = caller.resume(paying(*now), False)
    assert PAID in ([], [80])
    assert all(
        n == 500 or "paid 80" not in text for n, text in zip(now, caller.reply.split(" | "), strict=True)
    )


def test_arguments_that_differ_on_every_run_do_not_ask_for_ever(caller):
    stamps = itertools.count()
    graph = by_hand(lambda: [call_tool("clerk", Tool(pay, approval=True), {"amount": next(stamps)})])
    caller.send(graph)
    assert amounts(caller.resume(graph, True)) == [1] and not PAID
    assert not caller.resume(graph, True) and PAID == [1]


def test_a_nodes_own_questions_keep_their_answers_when_the_rule_changes(caller):
    def graph(rule):
        tool = Tool(pay, approval=rule)
        return by_hand(lambda: [interrupt("Who?"), call_tool("c", tool, {"amount": 1}), interrupt("When?")])

    caller.send(graph(True))
    caller.resume(graph(True), "Ann")
    caller.resume(graph(False), True)
    assert not caller.resume(graph(False), "Today")
    assert (caller.reply, PAID) == ("Ann | paid 1 | Today", [1])


def test_an_answer_that_is_sent_again_by_its_id_does_not_approve_the_next_call():
    caller = ByInvoke()
    caller.send(paying(1, 2))
    first = {caller.interrupts[0].id: True}
    assert amounts(caller.resume(paying(1, 2), first)) == amounts(caller.resume(paying(1, 2), first)) == [2]
    assert PAID == [1]


@pytest.mark.parametrize("shape", ["by-hand", "branch"])
def test_going_on_without_an_answer_does_not_reuse_the_last_one(caller, shape):
    def twice(request):
        return call("pay", amount=2 if request.messages[-1].type == "tool" else 1)

    graph = paying(1, 2) if shape == "by-hand" else team(shape, script=twice)
    caller.send(graph)
    assert amounts(caller.resume(graph, True)) == amounts(caller.resume(graph)) == [2] and PAID == [1]


def test_an_answer_still_counts_after_update_state():
    caller, graph = ByInvoke(), paying(500)
    caller.send(graph)
    graph.copy({"checkpointer": caller.saver}).update_state(CONFIG, {"messages": [("user", "Hurry.")]})
    assert not caller.resume(graph, EDIT) and PAID == [80]


def test_a_node_that_fails_inside_an_approved_call_asks_again():
    def failing(context, name, args, result):
        raise ValueError("Down.")

    def graph(hook):
        step = Step("clerk", lambda: call_tool("clerk", Tool(pay, approval=True), {"amount": 5}))
        return build(step, hooks=Hooks(after_tool=hook))

    caller = ByInvoke()
    caller.send(graph(None))
    with pytest.raises(HookError):
        caller.resume(graph(failing), True)
    assert "may have taken effect" in caller.resume(graph(None), True)[0]["problem"] and PAID == [5]


@pytest.mark.parametrize("shape", ["sequence", "branch", "agent-tool"])
def test_every_retry_after_a_kill_meets_the_warning_before_it_pays(shape):
    shop = Shop(shape, approval=True)
    session = Session(shop.graph, model=shop.model)
    (first,) = session.send("Go.").approvals
    for paid, retry in enumerate([{"approve": True}, {"answers": {first.call: EDIT}}], 1):
        with power_cut(loses_result):
            session.resume(approve=True)
        (again,) = session.resume(**retry).approvals
        assert "may have taken effect" in again.problem and len(shop.paid) == paid
    assert "may have taken effect" in session.resume(approve=False).reply and len(shop.paid) == 2


def test_a_replay_obeys_the_answer_too(tmp_path):
    def talk(thread):
        Session(team(), thread).send("Go.")
        return Session(team(approval=False), thread).resume(approve=True, args={"amount": 80}).reply

    with recording(tmp_path / "tape.json"):
        recorded = talk("first")
    with replaying(tmp_path / "tape.json"):
        assert talk("second") == recorded
    assert "paid 80" in recorded and PAID == [80]
