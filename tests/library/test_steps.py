"""`Step`, `ForEach`, and built graphs among hand-written ones."""

import asyncio
import threading
from typing import TypedDict

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from graphtroupe import (
    Agent,
    Context,
    ForEach,
    Hooks,
    Loop,
    Sequential,
    Session,
    Step,
    ask_model,
    build,
    call_tool,
    exit_loop,
)
from graphtroupe.errors import LimitError, StepError
from graphtroupe.events import ModelStarted, ToolFinished
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import EXIT, PATIENCE, problem, run, said, shown


class Plan(BaseModel):
    steps: list[str]


def plan_of(*steps):
    def plan() -> Plan:
        return Plan(steps=steps)

    return Step("planner", plan, output_key="plan")


def each(body, steps=("a", "b"), after=(), **options):
    return Sequential(
        "s", [plan_of(*steps), ForEach("each", body, over="plan.steps", output_key="all", **options), *after]
    )


def one_node(function, state=MessagesState, **options):
    return StateGraph(state, **options).add_node("node", function).add_edge(START, "node").compile()


def test_a_step_reads_by_parameter_and_types_its_key_by_return():
    async def count(plan: Plan, context: Context) -> int:
        return len(plan.steps) + len(context.message)

    root = Sequential(
        "s", [plan_of("a", "b"), Step("count", count, output_key="n"), Step("say", lambda n: f"{n}!")]
    )
    state, _ = run(root, {})
    assert (state["plan"], state["n"], said(state)) == ({"steps": ["a", "b"]}, 7, [("say", "7!")])
    assert build(root).get_output_jsonschema()["properties"]["n"]["type"] == "integer"


def test_a_step_may_both_write_and_answer():
    state, _ = run(Step("s", lambda: [1], output_key="out", answer=True), {})
    assert (state["out"], said(state)) == ([1], [("s", "[1]")])


def test_a_step_s_result_is_validated():
    def wrong() -> int:
        return "many"

    with pytest.raises(StepError, match='"s" must return int'):
        run(Step("s", wrong, output_key="n"), {})
    with pytest.raises(StepError, match='returned None, so "n" is unset'):
        run(Step("s", lambda: None, output_key="n"), {})


def test_a_step_that_may_return_none_writes_on_only_some_routes():
    def maybe() -> int | None:
        return None

    step = Step("maybe", maybe, output_key="n")
    assert "only some routes" in problem(Sequential("s", [step, Agent("a", "{n}")]))
    assert "n" not in run(step, {})[0]


def test_items_run_in_order_and_may_read_the_answers_so_far():
    root = each(Agent("solver", "{item} after {all}"), after=[Agent("end", "{all}")])
    state, model = run(root, {"solver": ["A", "B"], "end": ["Done."]})
    assert [request.system.splitlines()[1] for request in model.requests] == [
        "a after []",
        'b after ["A"]',
        '["A", "B"]',
    ]
    assert all(shown(request) == [("human", "Hello")] for request in model.requests)
    assert said(state) == [("solver", "A"), ("solver", "B"), ("end", "Done.")]
    assert "item" not in state


def test_an_agent_that_does_not_quote_its_item_is_told_it():
    _, model = run(each(Agent("solver", ""), ["a"]), {"solver": ["A"]})
    assert shown(model.requests[0])[-1] == ("human", "[each said]\na")


@pytest.mark.parametrize("asynchronous", [False, True])
def test_concurrent_items_keep_to_their_limit_and_their_order(asynchronous):
    barrier, lock, running, most = threading.Barrier(3, timeout=PATIENCE), threading.Lock(), set(), []

    def work(item: str) -> int:
        with lock:
            running.add(item)
            most.append(len(running))
        barrier.wait()
        with lock:
            running.remove(item)
        return int(item)

    root = each(Step("work", work, output_key="n"), [str(n) for n in range(12)], concurrency=3)
    assert run(root, {}, asynchronous=asynchronous)[0]["all"] == list(range(12))
    assert max(most) == 3
    assert build(root).get_output_jsonschema()["properties"]["all"]["items"] == {"type": "integer"}


def test_an_empty_list_gives_an_empty_list_and_a_long_one_fails_at_once():
    assert run(each(Agent("solver", ""), []), {})[0]["all"] == []
    with pytest.raises(LimitError, match=r"500 items, over the cap of 20.*max_items"):
        run(each(Agent("solver", ""), ["x"] * 500), {})


def test_a_for_each_in_a_loop_starts_again_and_can_be_left():
    root = Loop("l", [each(Agent("solver", "{item}", tools=[exit_loop]))], max_iterations=5)
    state, _ = run(root, {"solver": ["A", "B", ["C", EXIT]]})
    assert (state["all"], state["l"]) == (["C"], {"outcome": "exited", "iterations": 2})


def test_a_hand_written_graph_is_a_step_with_the_run_s_model_tools_and_hooks():
    def shout(text: str) -> str:
        return text.upper()

    def node(state):
        loud = call_tool("inner", shout, {"text": state["messages"][-1].text})
        return {"messages": [ask_model("inner", f"Say {loud}.", state["messages"])]}

    seen, events = [], []
    graph = build(
        Step("wrapper", one_node(node)), hooks=Hooks(before_model=lambda c, _: seen.append(c.agent))
    )
    model = ScriptedModel({"inner": ["Said."]})
    result = Session(graph, model=model).send("hi", on_event=events.append)
    assert (result.reply, result.usage["model_calls"], seen) == ("Said.", 1, ["inner"])
    assert model.requests[0].system == 'You are the agent "inner".\nSay HI.'
    assert [e.path for e in events if isinstance(e, ModelStarted | ToolFinished)] == [
        ("wrapper", "inner")
    ] * 2
    assert "wrapper:node" in graph.get_graph(xray=True).nodes


def test_a_hand_written_graph_exchanges_keys():
    class Given(TypedDict):
        plan: dict

    class State(Given):
        size: int

    step = Step(
        "measure",
        one_node(lambda s: {"size": len(s["plan"]["steps"])}, State, input_schema=Given),
        output_key="size",
    )
    assert run(Sequential("s", [plan_of("a"), step]), {})[0]["size"] == 1
    assert '"plan", which nobody writes' in problem(step)


def test_ask_model_keeps_to_the_budget_under_plain_invoke():
    def node(state):
        while True:
            ask_model("a", "", "Again")

    with pytest.raises(LimitError, match="2 model calls"):
        one_node(node).invoke(
            {"messages": "Go"}, context={"model": ScriptedModel({"a": ["1", "2"]}), "max_model_calls": 2}
        )


def test_a_built_graph_is_a_plain_graph_and_a_node_in_another():
    class State(MessagesState):
        poem: str

    inner = build(Agent("poet", "", output_key="poem"))
    assert type(inner) is CompiledStateGraph
    assert inner.checkpointer is None
    model = ScriptedModel({"poet": ["Rain.", "Snow."]})
    session = Session(one_node(inner, State), model=model)
    session.send("One")
    assert session.send("Two").state == {"poem": "Snow."}
    assert [message.text for message in session.history()] == ["One", "Rain.", "Two", "Snow."]
    assert shown(model.requests[1]) == [("human", "One"), ("ai", "Rain."), ("human", "Two")]


def test_a_built_graph_is_a_step_in_another():
    inner = build(Agent("poet", "On {topic}.", output_key="poem"), inputs=["topic"])
    root = Sequential(
        "s", [Step("pick", lambda: "rain", output_key="topic"), Step("inner", inner, output_key="poem")]
    )
    state, model = run(root, {"poet": ["Rain."]})
    assert (state["poem"], model.requests[0].system[-8:]) == ("Rain.", "On rain.")


def test_the_builder_compiles_again():
    graph = build(Agent("a", "")).builder.compile()
    assert said(graph.invoke({"messages": "Go"}, context={"model": ScriptedModel({"a": ["x"]})})) == [
        ("a", "x")
    ]


def test_a_session_runs_a_graph_that_only_awaits():
    async def node(state):
        return {"messages": [await asyncio.to_thread(ask_model, "a", "", state["messages"])]}

    assert Session(one_node(node), model=ScriptedModel({"a": ["x"]})).send("Go").reply == "x"
    assert run(Step("s", one_node(node)), {"a": ["y"]})[0]["messages"][-1].text == "y"


@pytest.mark.parametrize("as_tool", [False, True])
def test_a_for_each_in_an_item_or_a_tool_gives_all_its_answers(as_tool):
    inner = ForEach("inner", Step("double", lambda n: n * 2), over="request", item="n")
    if as_tool:
        tool = Sequential("all", [inner], description="Doubles.", input_schema=list[int])
        _, model = run(Agent("a", "", tools=[tool]), {"a": [call("all", request=[1, 2]), "Done."]})
        assert model.requests[1].messages[-1].text == "[2, 4]"
    else:
        rows = Step("table", lambda: [[1, 2], [], [3]], output_key="rows")
        outer = ForEach("outer", inner, over="rows", item="request", output_key="doubled")
        assert run(Sequential("s", [rows, outer]), {})[0]["doubled"] == [[2, 4], [], [6]]
