"""A write happens exactly once: through approvals, crashes, forks, replays and edits of the graph."""

import itertools

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, Context, Hooks, Loop, Parallel, Sequential, Session, Step, Tool, build
from graphtroupe.errors import UsageError
from graphtroupe.events import ToolFinished
from graphtroupe.server.policy import check_edits
from graphtroupe.sessions.timeline import fold
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.sessions.teams import after_journal_has, of_kind, power_cut

ADDS = [call("add", sku=sku) for sku in "abc"]


def note(context, *_):
    context.set("notes", context.keys["notes"] + 1)


class Shop:
    """A seller whose one reply adds three items."""

    def __init__(self, place=lambda seller: seller, reply=ADDS, key="cart", writes=True, **rules):
        self.added = []

        def add(sku: str, context: Context) -> str:
            self.added.append(sku)
            context.set(key, [*context.keys[key], sku])
            return "Added."

        def pay() -> str:
            return "Paid."

        def answer(request):
            return (
                "ok" if request.messages[-1].type == "tool" or request.messages[-1].text == "Stop" else reply
            )

        tools = [Tool(add, writes={key: list[str]} if writes else {}, **rules), Tool(pay, approval=True)]
        seller = Agent("seller", "Sell.", tools=tools, description="Sells.")
        root = Sequential("shop", [place(seller), Step("till", lambda **keys: " ".join(keys[key]) or "none")])
        self.graph = build(root, keep=[key], initial={key: [], "notes": 0})
        boss = lambda request: "ok" if request.messages[-1].type == "tool" else call("seller", request="x")  # noqa: E731
        self.model = ScriptedModel({"seller": answer, "boss": boss})

    def session(self, thread=None):
        return Session(self.graph, thread, model=self.model)


def leave(context: Context) -> None:
    if context.keys["notes"] > 1:
        context.exit_loop()


def with_hooks(seller):
    hooks = Hooks(before_agent=note, after_agent=note, writes={"notes": int})
    inner = Sequential("inner", [seller], hooks=hooks)
    return Loop("rounds", [inner, Step("leave", leave)], max_iterations=3, hooks=hooks)


PLACES = {
    "plain": lambda seller: seller,
    "branch": lambda seller: Parallel("p", [seller]),
    "tool": lambda seller: Agent("boss", "", tools=[Tool(seller, reads=["cart"], writes=["cart"])]),
    "hooks": with_hooks,
}


@pytest.mark.parametrize("place", PLACES)
def test_a_crash_at_any_point_neither_loses_nor_doubles_a_write(place):
    expected = Shop(PLACES[place]).session().send("Go").state
    assert expected["cart"] == ["a", "b", "c"]
    for last in itertools.count(1, 4):
        shop, count = Shop(PLACES[place]), itertools.count()
        session = shop.session()
        with power_cut(lambda *_: next(count) == last) as cut:  # noqa: B023
            session.send("Go")
        if not cut:
            break
        assert session.resume().state == expected
    assert last > 12


@pytest.mark.parametrize("place", PLACES)
def test_a_call_that_is_in_the_journal_gives_its_write_without_running_again(place):
    shop = Shop(PLACES[place])
    session = shop.session()
    with power_cut(after_journal_has(ToolFinished)):
        session.send("Go")
    assert (shop.added, session.resume().reply, shop.added) == (["a", "b", "c"], "a b c", ["a", "b", "c"])


def test_a_tool_s_exit_survives_a_crash():
    def stop(context: Context) -> None:
        context.exit_loop()

    graph = build(Loop("l", [Agent("a", "", tools=[stop])], max_iterations=3))
    session = Session(graph, model=ScriptedModel({"a": [call("stop")]}))
    with power_cut(after_journal_has(ToolFinished)):
        session.send("Go")
    assert session.resume().state == {"l": {"outcome": "exited", "iterations": 1}}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("approve", "reply"), [(True, "a b c"), (False, "a c")])
def test_a_call_that_waits_for_approval_holds_back_those_after_it(place, approve, reply):
    shop = Shop(PLACES[place], approval=lambda sku: sku == "b")
    session = shop.session()
    assert (session.send("Go").status, shop.added) == ("paused", ["a"])
    assert session.resume(approve=approve).reply == reply


@pytest.mark.parametrize("key", ["cart", "user:cart"])
@pytest.mark.parametrize("place", ["plain", "branch"])
def test_giving_a_turn_up_keeps_what_its_finished_calls_wrote(place, key):
    session = Shop(PLACES[place], [ADDS[0], call("pay")], key).session()
    assert session.send("Go").status == "paused"
    assert [session.send("Stop").reply for _ in range(2)] == ["a", "a"]


def test_giving_up_after_a_crash_keeps_the_write_in_the_journal():
    session = Shop().session()
    with power_cut(after_journal_has(ToolFinished)):
        session.send("Go")
    assert session.send("Stop").reply == "a"


def test_a_fork_has_the_writes_up_to_its_point_and_may_edit_them():
    shop = Shop()
    session = shop.session()
    session.send("Go")
    points = {point.name: point.keys for point in session.steps(1)}
    assert (points["turn.start"]["cart"], points["seller"]) == ([], {"cart": ["a", "b", "c"]})
    assert (session.fork({}, at="seller").resume().reply, len(shop.added)) == ("a b c", 3)
    assert session.fork({}, at="turn.start").resume().reply == "a b c"
    edited = session.fork({"cart": ["z"]})
    assert edited.resume().reply == "z"
    assert [each.keys for each in fold(edited.events()).activations.values() if each.keys] == [
        {"cart": ["z"]}
    ]


def test_a_workflow_s_hooks_are_fork_points():
    session = Shop(with_hooks).session()
    assert session.send("Go").state["notes"] == 4
    for point in session.steps(1):
        assert session.fork({}, at=point.id).resume().state["notes"] == 4, point.name
    assert {point.name: point.keys for point in session.steps(1)}["rounds.after"] == {"notes": 4}


@pytest.mark.parametrize("place", PLACES)
def test_a_replay_writes_without_running_the_tool(place):
    with recording("run.json"):
        recorded = Shop(PLACES[place]).session().send("Go")
    shop = Shop(PLACES[place])
    with replaying("run.json"):
        state = shop.graph.invoke({"messages": "Go"})
    assert ({name: state[name] for name in recorded.state}, shop.added) == (recorded.state, [])


def test_a_replay_refuses_a_write_that_is_no_longer_declared():
    with recording("run.json"):
        Shop().session().send("Go")
    with pytest.raises(AssertionError, match=r'wrote "cart" .* no longer declares'), replaying("run.json"):
        Shop(writes=False).session().send("Go")


def test_after_an_undeclared_write_the_mended_graph_finishes_the_turn():
    failed = Shop(reply=ADDS[:1], writes=False).session("t").send("Go")
    assert (failed.status, 'writes={"cart": type}' in failed.error) == ("failed", True)
    assert Shop().session("t").resume().reply == "a"


def test_calls_that_began_side_by_side_go_in_order_once_they_share_a_key():
    assert Shop(writes=False).session("t").send("Go").status == "failed"
    session = Shop().session("t")
    assert session.resume().reply == "a b c"
    assert [event.keys["cart"][-1] for event in of_kind(session.events(), ToolFinished)] == ["a", "b", "c"]


def test_plain_invoke_keeps_writes_in_its_checkpoints():
    shop, config = Shop(), {"configurable": {"thread_id": "t"}}
    graph = shop.graph.copy({"checkpointer": InMemorySaver()})
    for _ in range(2):
        state = graph.invoke({"messages": "Go"}, config, context={"model": shop.model})
    assert state["cart"] == ["a", "b", "c"] * 2


@pytest.mark.parametrize("key", ["cart", "notes"])
def test_a_server_s_client_cannot_edit_what_code_sets(key):
    with pytest.raises(UsageError, match="set by the graph's own code"):
        check_edits(Shop().graph, [key], ["seller"])


def test_calls_that_wait_for_approval_side_by_side_cannot_come_to_share_a_key():
    assert len(Shop(writes=False, approval=True).session("t").send("Go").approvals) == 3
    with pytest.raises(UsageError, match="now share a key"):
        Shop(approval=True).session("t").resume(approve=True)


def test_a_key_that_gains_an_initial_value_while_the_turn_waits_has_it():
    def pay() -> None: ...

    model = ScriptedModel({"a": [call("pay"), "ok"]})
    tools = [Tool(pay, approval=True)]
    Session(build(Agent("a", "Sell.", tools=tools)), "t", model=model).send("Go")
    edited = build(Agent("a", "Limit: {limit}", tools=tools), initial={"limit": 5})
    assert Session(edited, "t", model=model).resume(approve=True).reply == "ok"
    assert "Limit: 5" in model.requests[-1].system
