"""`Switch`: one block, chosen by code."""

import enum
from typing import Literal, NotRequired

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from graphtroupe import (
    Agent,
    Ask,
    Context,
    ForEach,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Switch,
    Tool,
    build,
    exit_loop,
)
from graphtroupe.errors import WiringWarning
from graphtroupe.events import CaseChosen, Notice
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.support.teams import EXIT, problem, run, transfer


class Size(enum.Enum):
    SMALL = 1
    LARGE = 2


class Order(BaseModel):
    paid: bool


class Ticket(BaseModel):
    kind: Literal["buy", "return"]
    size: Size = Size.SMALL
    mood: Literal["calm"] | None = None
    order: Order | None = None


class Note(TypedDict):
    tag: NotRequired[Literal["a"]]


def says(name, **options):
    return Step(name, lambda: name, **{"answer": True, **options})


def desk(on="ticket.kind", schema=Ticket, after=(), **options):
    options.setdefault("cases", {"buy": says("seller"), "return": says("clerk")})
    triage = Agent("triage", "Sort.", output_schema=schema, output_key="ticket")
    return Sequential("desk", [triage, Switch("route", on=on, **options), *after])


def reply(root, ticket):
    return Session(build(root), model=ScriptedModel({"triage": [ticket]})).send("Hi").reply


def size_of(ticket: Ticket) -> Size:
    return ticket.size


async def is_large(ticket: Ticket, context: Context) -> bool:
    return ticket.size is Size.LARGE and context.agent == "route"


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("on", "wrong", "right"),
    [
        ("ticket.kind", "buy", "return"),
        ("ticket.size", Size.SMALL, Size.LARGE),
        ("ticket.size", 1, 2),
        ("ticket.mood", "calm", None),
        (size_of, Size.SMALL, Size.LARGE),
        (is_large, False, True),
        (lambda ticket: ticket["size"] / 2, 2, 1),
        (lambda ticket: (ticket["kind"], ticket["size"]), ("buy", 2), ("return", 2)),
    ],
)
def test_only_the_value_s_case_runs(on, wrong, right, asynchronous):
    root = desk(on, cases={wrong: Agent("no", ""), right: Agent("yes", "")}, after=[Agent("last", "")])
    script = {"triage": [{"kind": "return", "size": 2}], "yes": ["Yes."], "last": ["End."]}
    state, _ = run(root, script, asynchronous=asynchronous)
    assert [message.name for message in state["messages"][1:]] == ["triage", "yes", "last"]


def test_true_is_not_one():
    assert (
        reply(desk(lambda: 1, cases={True: says("yes")}, default=says("other")), {"kind": "buy"}) == "other"
    )


def test_an_unset_key_and_a_field_of_none_take_the_case_for_none():
    cases = {True: says("yes"), False: says("no"), None: says("neither")}
    assert reply(desk("ticket.order.paid", cases=cases), {"kind": "buy"}) == "neither"
    graph = build(Switch("s", on="flag", cases=cases), inputs={"flag": bool | None})
    session = Session(graph)
    assert [session.send("Hi", inputs=given).reply for given in ({"flag": False}, {})] == ["no", "neither"]
    assert reply(desk("ticket.tag", Note, cases={"a": None, None: says("untagged")}), {}) == "untagged"


def test_an_empty_case_goes_on_and_the_choice_is_an_event():
    root = desk("ticket", str, cases={"skip": None, "go": says("work")}, default=None, after=[says("last")])
    events = []
    session = Session(build(root), model=ScriptedModel({"triage": ["skip", "go", "what"]}))
    assert [session.send("Hi", on_event=events.append).reply for _ in range(3)] == ["last"] * 3
    assert [(e.agent, e.value, e.to, e.by_default) for e in events if isinstance(e, CaseChosen)] == [
        ("route", "skip", None, False),
        ("route", "go", "work", False),
        ("route", "what", None, True),
    ]


def test_each_case_is_a_labelled_edge_whatever_it_is_called():
    shared, both = says("shared"), Parallel("both", [says("left"), says("right")])
    cases = {"a": shared, "b": shared, "again": says("x"), "done": says("y"), "z": says("z"), "two": both}
    root = desk("ticket", str, cases=cases, default=None)
    edges = {(edge.data, edge.target) for edge in build(root).get_graph().edges if edge.source == "route"}
    assert edges == {
        ("a, b", "shared"),
        ("case again", "x"),
        ("case done", "y"),
        ("case z", "z"),
        ("two (left)", "left"),
        ("two (right)", "right"),
        ("default", "__end__"),
    }
    assert [reply(root, value) for value in ("a", "b", "again", "done", "z")] == ["shared", "shared", *"xyz"]


@pytest.mark.parametrize(
    ("on", "schema", "values", "words"),
    [
        ("ticket.kind", Ticket, ["buy"], "no case for 'return', which \"ticket.kind\" can be"),
        ("ticket.kind", Ticket, ["buy", "return", "retrun"], 'can never be. Did you mean "return"?'),
        ("ticket.kind", Ticket, ["buy", "return", None], "a case for None"),
        ("ticket.kind", Ticket, ["buy", "return", ("buy", "return")], "each value a case of its own"),
        ("ticket.size", Ticket, [Size.SMALL], "no case for 2"),
        ("ticket.size", Ticket, [1, 2, "SMALL"], "It can be: 1, 2."),
        ("ticket.size", Ticket, [1, 2, Size.SMALL], "two cases for 1"),
        ("ticket.mood", Ticket, ["calm"], "no case for None"),
        ("ticket.order.paid", Ticket, [True, False], "Add a case for None"),
        ("ticket.order.paid?", Ticket, [True, False], "no case for None"),
        ("ticket.knd", Ticket, ["buy"], 'Did you mean "kind"?'),
        ("tiket", Ticket, ["buy"], 'Did you mean "ticket"?'),
        ("ticket", Ticket, ["buy"], "It can be: any object."),
        ("ticket", bool, [True], "no case for False"),
        ("ticket", bool | None, [True, False], "no case for None"),
        ("ticket", bool, [True, False, "true"], "a case for 'true'"),
        ("ticket", int, ["1"], "It can be: any integer."),
        ("ticket", int, [True], "a case for True"),
        ("ticket", Literal["a", 1], ["a"], "no case for 1"),
        ("ticket", str, [str.isdigit], "Put any test in on="),
        ("ticket", str, [], "cases is empty"),
        ("{ticket}", str, ["a"], "on is '{ticket}'"),
        (size_of, Ticket, [Size.LARGE], "no case for 1, which its function's result can be"),
        (is_large, Ticket, [True, False, None], "a case for None"),
        (lambda tiket: tiket, str, ["a"], 'Did you mean "ticket"?'),
    ],
)
def test_a_mistake_is_one_problem(on, schema, values, words):
    assert words in problem(desk(on, schema, cases=dict.fromkeys(values)))


def test_a_default_covers_missing_cases_but_not_impossible_ones():
    assert reply(desk(cases={"buy": None}, default=says("other")), {"kind": "return"}) == "other"
    assert "'sell'" in problem(desk(cases={"sell": None}, default=None))


def test_a_case_must_be_a_block():
    assert "Step(name" in problem(desk(cases={"buy": print, "return": None}))
    assert "cases is a list" in problem(desk(cases=[says("seller")]))


def test_a_key_is_set_afterwards_only_if_every_case_writes_it():
    def writing(**changes):
        cases = {"buy": says("seller", output_key="note"), "return": says("clerk", output_key="note")}
        return desk(cases=cases | changes, after=[Step("last", lambda note: f"From {note}.")])

    assert reply(writing(), {"kind": "return"}) == "From clerk."
    assert "only some routes" in problem(writing(buy=None))
    assert "only some routes" in problem(writing(buy=says("seller")))
    beside = desk(cases={"buy": Agent("a", "{note}"), "return": says("b", output_key="note")})
    assert 'in another case of "route"' in problem(beside)


def test_a_value_with_no_case_fails_the_turn_and_a_new_case_resumes_it():
    def session(**options):
        return Session(build(desk("ticket", str, **options)), "t", model=model)

    model = ScriptedModel({"triage": ["refund"]})
    failed = session(cases={"buy": says("seller")}).send("Hi")
    assert failed.status == "failed"
    assert """"ticket" is 'refund'. Its cases are 'buy'. Add a case""" in failed.error
    assert session(cases={"buy": says("seller"), "refund": says("clerk")}).resume().reply == "clerk"
    assert len(model.requests) == 1


def test_a_specialist_keeps_the_turn_only_when_its_case_is_chosen():
    shop = Agent("shop", "", sub_agents=[Agent("teas", "", description="Teas.")])
    script = {
        "triage": [{"kind": kind} for kind in ("buy", "buy", "return", "buy")],
        "shop": [transfer("teas")],
        "teas": ["One.", "Two.", "Three."],
    }
    session = Session(build(desk(cases={"buy": shop, "return": says("clerk")})), model=ScriptedModel(script))
    assert [session.send("Hi").reply for _ in range(4)] == ["One.", "Two.", "clerk", "Three."]


def test_as_a_branch_and_as_an_item():
    sign = Switch("sign", on="item", cases={0: None, 1: says("one")}, default=says("many"))
    each = ForEach("each", sign, over="numbers", output_key="words", concurrency=2)
    pick = Switch("pick", on=lambda numbers: len(numbers), cases={3: says("three", output_key="size")})
    graph = build(Parallel("both", [each, pick]), inputs={"numbers": list[int]})
    state = Session(graph).send("Hi", inputs={"numbers": [1, 0, 5]}).state
    assert (state["words"], state["size"]) == (["one", None, "many"], "three")


def test_as_a_tool_and_as_a_sub_agent():
    cases = {"buy": says("seller"), "return": says("clerk")}
    tool = Switch("route", on="kind", cases=cases, description="Routes.", input_schema=Ticket)
    helper = Switch("helper", on=lambda: True, cases={True: says("helped")}, description="Helps.")
    model = ScriptedModel({"boss": [call("route", kind="return"), transfer("helper")]})
    result = Session(build(Agent("boss", "", tools=[tool], sub_agents=[helper])), model=model).send("Hi")
    assert (model.requests[1].messages[-1].text, result.reply) == ("clerk", "helped")


def test_in_a_loop_it_decides_in_every_round_and_a_case_may_exit():
    check = Agent("check", "", output_schema=bool, output_key="good")
    route = Switch("route", on="good", cases={True: Agent("quit", "", tools=[exit_loop]), False: says("fix")})
    root = Loop("rounds", [check, route, says("tidy")], max_iterations=5)
    state, _ = run(root, {"check": ["false", "true"], "quit": [EXIT]})
    assert [message.name for message in state["messages"][1:]] == ["check", "fix", "tidy", "check"]
    assert state["rounds"] == {"outcome": "exited", "iterations": 2}


@pytest.mark.parametrize("at", [None, "triage", "route"])
def test_a_fork_that_edits_the_key_takes_the_other_case(at):
    session = Session(build(desk()), model=ScriptedModel({"triage": [{"kind": "buy"}]}))
    assert session.send("Hi").reply == "seller"
    assert [step.name for step in session.steps()] == ["turn.start", "triage", "route", "seller"]
    fork = session.fork({"ticket": {"kind": "return"}}, at=at)
    assert fork.resume().reply == "clerk"
    assert [step.name for step in fork.steps()] == ["turn.start", "triage", "route", "clerk"]


def test_a_resume_does_not_decide_again():
    def refund() -> str:
        return "Paid."

    values = iter("ab")
    clerk = Agent("clerk", "", tools=[Tool(refund, approval=True)])
    graph = build(Switch("route", on=lambda: next(values), cases={"a": clerk, "b": says("other")}))
    session = Session(graph, model=ScriptedModel({"clerk": [call("refund"), "Done."]}))
    assert session.send("Hi").status == "paused"
    assert session.resume(approve=True).reply == "Done."


def test_a_case_that_leaves_the_loop_need_not_write_and_what_never_runs_is_named():
    def rounds(other):
        route = Switch("route", on=lambda: True, cases={True: Step("stop", exit_loop), False: other})
        return Loop("rounds", [route, Step("use", lambda note: note)], max_iterations=2)

    assert run(rounds(says("write", output_key="note")), {})[0]["rounds"]["outcome"] == "exited"
    with pytest.warns(WiringWarning, match="use: It never runs"):
        build(rounds(Sequential("last", [says("write", output_key="note"), Step("end", exit_loop)])))


def test_a_renamed_case_is_not_taken_for_one_that_was_never_chosen():
    def session(name):
        cases = {"buy": says("seller"), "return": Sequential("returns", [says(name), Ask("which", "Which?")])}
        return Session(build(desk(cases=cases)), "t", model=model)

    model, events = ScriptedModel({"triage": [{"kind": "return"}]}), []
    assert session("clerk").send("Hi").question == "Which?"
    assert session("helper").send("That", on_event=events.append).status == "done"
    assert [event.text for event in events if isinstance(event, Notice)] == [
        '"clerk" ran in this turn, and "helper" is now in its place. It is not run again.'
    ]


def test_a_recording_replays_through_the_same_case(tmp_path):
    graph = build(desk(cases={"buy": Agent("seller", ""), "return": Agent("clerk", "")}))
    with recording(tmp_path / "tape.json"):
        Session(graph, model=ScriptedModel({"triage": [{"kind": "return"}], "clerk": ["Sent."]})).send("Hi")
    with replaying(tmp_path / "tape.json"):
        assert Session(graph).send("Hi").reply == "Sent."
