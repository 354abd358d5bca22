"""A graph is edited while a turn waits, or between turns."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from graphtroupe import (
    Agent,
    ForEach,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Tool,
    WiringError,
    build,
    exit_loop,
)
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import Notice
from graphtroupe.testing import ScriptedModel, call

RAN = []


@pytest.fixture(autouse=True)
def nothing_ran():
    RAN.clear()


def pay() -> str:
    """Pay."""
    RAN.append("PAY")
    return "Paid."


def look() -> str:
    """Look."""
    return "Seen."


def reply(request):
    tools = list(request.tools)
    if tools and request.messages[-1].type != "tool":
        return call(tools[0], **({"request": "Go"} if tools[0] == "team" else {}))
    RAN.append(request.agent)
    return {"item": "tea"} if request.agent == "taker" else request.system.splitlines()[-1]


MODEL = ScriptedModel(dict.fromkeys(["a", "b", "c", "payer", "cashier", "boss", "taker"], reply))


def agent(name, instruction="Work.", **options):
    return Agent(name, instruction, model=MODEL, **options)


def payer(name="payer", instruction="Pay.", also=(), **options):
    return agent(name, instruction, tools=[Tool(pay, approval=True), *also], **options)


def graph(blocks, **options):
    return build(Sequential("root", blocks), **options)


def notices(session):
    return [event.text for event in session.events() if isinstance(event, Notice)]


def listing(key):
    return Step(key, lambda: [key, key], output_key=key)


def each(over, body):
    return [listing("xs"), listing("ys"), ForEach("each", body, over=over)]


def boss(*blocks, **options):
    return [agent("boss", tools=[Sequential("team", blocks, description="Pays.", **options)])]


def by_hand(node):
    asking = StateGraph(MessagesState).add_node(node, lambda state: interrupt("Sure?") and {})
    return [Step("inner", asking.add_edge(START, node))]


def beside(*blocks):
    return Parallel("both", [Sequential("left", blocks), payer()])


class Order(BaseModel):
    item: str


class PricedOrder(Order):
    price: int


class NotedOrder(Order):
    note: str = "none"


def ordering(schema, instruction):
    return [agent("taker", output_schema=schema, output_key="order"), payer(), agent("a", instruction)]


a, b, c = agent("a"), agent("b"), agent("c")
twice = {"max_iterations": 2}

REFUSED = {
    "renamed in a tool": (boss(payer(), a), boss(payer("cashier"), a), 'tools of "payer"'),
    "reordered in a tool": (boss(payer(), a), boss(a, payer()), '"a" has not run'),
    "a tool's arguments": (boss(payer()), boss(payer(), input_schema=Order), '"team" no longer takes'),
    "renamed in a step's graph": (by_hand("ask"), by_hand("check"), 'before "ask"'),
    "renamed in a step's built graph": (
        [Step("inner", graph([payer(), a]))],
        [Step("inner", graph([payer("cashier"), a]))],
        'tools of "payer"',
    ),
    "moved into a deleted block's place": ([a, payer(), b], [b, payer()], '"b" has not run'),
    "moved so in a tool": (boss(a, payer(), b), boss(b, payer()), '"b" has not run'),
    "moved so in an item": (
        each("xs", Sequential("item", [a, payer(), b])),
        each("xs", Sequential("item", [b, payer(), c])),
        '"b" has not run',
    ),
    "moved into a deleted branch's place": (
        [Parallel("p", [a, c]), payer(), b],
        [Parallel("p", [b, c]), payer()],
        '"b" has not run',
    ),
    "repeated": ([a, payer()], [payer(), a], '"a" has run'),
    "moved out of a finished branch": ([beside(a, b)], [beside(a), b], '"b" has run'),
    "moved into a finished branch": ([beside(a), b], [beside(a, b)], '"b" has not run'),
    "a new writer": (
        [payer(), b],
        [agent("a", output_key="k"), payer(), agent("b", "{k}")],
        '"a" has not run',
    ),
    "a new key": ([a, payer()], [agent("a", output_key="k"), payer("payer", "{k}")], '"a" did not write'),
    "a new key in a branch": (
        [Parallel("both", [Sequential("left", [a, payer()]), b]), c],
        [Parallel("both", [Sequential("left", [agent("a", output_key="k"), payer()]), b]), agent("c", "{k}")],
        '"c" reads "k"',
    ),
    "a key's type": (ordering(Order, "{order}"), ordering(PricedOrder, "{order}"), '"order" as PricedOrder'),
    "a new field": (ordering(Order, "{order}"), ordering(NotedOrder, "{order.note}"), '"order.note"'),
    "the called tool": ([payer()], [agent("payer", tools=[look])], 'the tool "pay"'),
    "a branch's only tool": (
        [beside(a)],
        [Parallel("both", [Sequential("left", [a]), agent("payer")])],
        '"payer"',
    ),
    "another list": (each("xs", payer()), each("ys", payer()), 'another list than "ys"'),
    "branches put in a row": ([Parallel("both", [a, payer()])], [a, payer()], "side by side"),
}

RESUMED = {
    "a prompt": ([a, payer(), b], [agent("a", "New."), payer("payer", "New."), agent("b", "New.")], ["b"]),
    "a prompt that reads a written key": (ordering(Order, "Work."), ordering(Order, "{order.item}"), ["a"]),
    "an optional read": ([a, payer()], [agent("a", output_key="k"), payer("payer", "Pay.{k?}")], []),
    "appended": ([payer()], [payer(), a], ["a"]),
    "appended in a tool": (boss(payer()), boss(payer(), a), ["a", "boss"]),
    "a new tool": ([payer()], [payer(also=[look])], []),
    "a finished agent removed": ([a, b, payer()], [a, payer()], []),
    "finished agents reordered": ([a, b, payer()], [b, a, payer()], []),
    "later agents reordered": ([payer(), a, b], [payer(), b, a], ["b", "a"]),
    "wrapped": ([a, payer(), b], [Sequential("first", [a, payer()]), b], ["b"]),
    "a Parallel renamed": ([Parallel("p", [a, payer()]), b], [Parallel("q", [a, payer()]), b], ["b"]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_edit_is_refused_by_name_and_can_be_undone(case):
    old, new, named = REFUSED[case]
    session = Session(graph(old))
    assert session.send("Go").status == "paused"
    ran, events = list(RAN), session.events()
    with pytest.raises(UsageError, match=f"{named}.*Undo that edit"):
        Session(graph(new), session.thread).resume(approve=True)
    assert (ran, events) == (RAN, session.events())
    while (result := session.resume(approve=True)).status == "paused":
        pass
    assert result.status == "done"


@pytest.mark.parametrize("case", RESUMED)
def test_a_harmless_edit_resumes(case):
    old, new, later = RESUMED[case]
    thread = Session(graph(old)).send("Go").thread
    RAN.clear()
    assert Session(graph(new), thread).resume(approve=True).status == "done"
    assert ["PAY", "payer", *later] == RAN


def test_a_finished_agent_may_be_renamed_and_the_user_is_told():
    session = Session(graph([b, payer()]), Session(graph([a, payer()])).send("Go").thread)
    assert session.resume(approve=True).status == "done"
    assert notices(session) == ['"a" ran in this turn, and "b" is now in its place. It is not run again.']


def test_a_new_input_is_named():
    thread = Session(graph([payer()])).send("Go").thread
    with pytest.raises(UsageError, match='"payer" reads "tone", which was not given'):
        Session(graph([payer()], inputs=["tone"], instruction="Be {tone}."), thread).resume(approve=True)


def test_a_loop_keeps_its_count_of_rounds():
    session = Session(graph([Loop("loop", [a, payer(), b], **twice)]))
    session.send("Go")
    assert session.resume(approve=True).status == "paused"
    for loop, named in (
        (Loop("again", [a, payer(), b], **twice), 'loop "loop"'),
        (Loop("loop", [a, b, payer()], **twice), '"b" has not run'),
    ):
        with pytest.raises(UsageError, match=named):
            Session(graph([loop]), session.thread).resume(approve=True)


def test_a_branch_that_left_its_loop_early_is_not_taken_for_an_edit():
    leaver = Agent(
        "leaver", "Leave.", tools=[exit_loop], model=ScriptedModel({"leaver": [call("exit_loop")]})
    )
    body = [beside(leaver, agent("a", output_key="k")), agent("b", "{k}")]
    session = Session(graph([Loop("loop", body, **twice), c]))
    session.send("Go")
    assert session.resume(approve=True).status == "done"
    assert RAN == ["PAY", "payer", "c"]


def test_a_failed_turn_and_a_fork_are_checked_too():
    down = Agent("b", "Work.", model=ScriptedModel({"b": [ModelError("Down.")]}))
    thread = Session(graph([a, down])).send("Go").thread
    with pytest.raises(UsageError, match='"c" has not run'):
        Session(graph([a, c, b]), thread).resume()
    with pytest.raises(UsageError, match='"b" has not run'):
        Session(graph([b, a]), thread).fork({}, at="a").resume()
    assert Session(graph([a, c, b]), thread).fork({}, at="a").resume().status == "done"
    assert RAN == ["a", "c", "b"]


def test_a_fork_does_not_follow_a_transfer_to_an_agent_that_is_gone():
    def desk(name):
        model = ScriptedModel({"desk": [call("transfer_to_agent", agent_name=name)]})
        specialist = agent(name, description="Knows.", transfer_to=())
        return build(Agent("desk", "Route.", sub_agents=[specialist], model=model))

    thread = Session(desk("a")).send("Go").thread
    with pytest.raises(UsageError, match=r'"desk".*"to a"'):
        Session(desk("b"), thread).fork({}, at="desk")


def test_a_turn_that_was_given_up_does_not_block_the_next():
    saver, down = InMemorySaver(), Agent("b", "Work.", model=ScriptedModel({"b": [ModelError("Down.")]}))
    thread = Session(graph([a, down], checkpointer=saver)).send("Go").thread
    session = Session(graph([payer()], checkpointer=saver), thread)
    session.send("Again")
    assert session.resume(approve=True).status == "done"


def test_plain_langgraph_is_guarded_but_may_jump_on_purpose():
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t"}}
    old, new = (graph([payer(name), a, b, c], checkpointer=saver) for name in ("payer", "cashier"))
    old.invoke({"messages": "Go"}, config)
    with pytest.raises(UsageError, match='"payer"'):
        new.with_config(config).invoke(Command(resume=True))
    with pytest.raises(UsageError, match='"payer"'):
        asyncio.run(new.ainvoke(Command(resume=True), config))
    old.update_state(config, {}, as_node="b")
    old.invoke(None, config)
    assert RAN == ["c"]


@pytest.mark.parametrize("key", ["order", "user:order"])
def test_a_kept_value_that_no_longer_fits_reaches_no_prompt(key):
    def shop(schema):
        taker = agent(
            "taker", output_schema=schema, output_key=key, fallback=lambda _: {"item": "", "price": 1}
        )
        return graph([agent("a", f"Last: {{{key}?}}"), taker], keep=[key])

    session = Session(shop(Order))
    session.send("One")
    session.send("Two")
    assert "tea" in session.history()[-2].text
    assert not notices(session)
    session = Session(shop(PricedOrder), session.thread)
    assert session.send("Three").status == "done"
    assert session.history()[-2].text.strip() == "Last:"
    assert (
        sum(f'"{key}" was not used: it is not PricedOrder: price' in text for text in notices(session)) == 1
    )


def test_a_named_graph_keeps_its_conversations_when_its_root_changes():
    thread = Session(build(payer(), name="shop")).send("Go").thread
    assert Session(graph([payer(), a], name="shop"), thread).resume(approve=True).status == "done"
    assert [row.graph for row in Session.conversations()] == ["shop"]


@pytest.mark.parametrize("name", ["", " ", 7, "two\nlines"])
def test_a_name_is_one_line_of_text(name):
    with pytest.raises(WiringError, match="name is"):
        build(a, name=name)


def test_a_conversation_is_carried_over_to_a_renamed_graph():
    thread = Session(build(payer()), user="ann").send("Go").thread
    session = Session(graph([payer(), a]), thread)
    with pytest.raises(UsageError, match=f"graphtroupe adopt TARGET --thread {thread}"):
        session.send("More")
    with pytest.raises(UsageError, match="another user"):
        Session(graph([a]), thread, user="bob").adopt()
    with pytest.raises(UsageError, match="no conversation"):
        Session(graph([a]), "nothing").adopt()
    session.adopt()
    assert session.resume(approve=True).status == "done"
    assert RAN == ["PAY", "payer", "a"]
