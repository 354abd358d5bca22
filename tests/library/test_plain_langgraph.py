"""A built graph in the hands of someone who uses LangGraph, and no `Session`."""

import pickle

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe import Agent, Loop, Parallel, Sequential, Step, build, exit_loop
from graphtroupe.errors import OutputError, UsageError
from graphtroupe.testing import ScriptedModel
from tests.support.teams import run, said, shown, transfer

THREAD = {"configurable": {"thread_id": "t"}}


def chain(**nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(InMemorySaver())


def test_a_built_graph_may_follow_nodes_that_have_answered():
    graph = chain(
        greet=lambda _: {"messages": [("ai", "Welcome.")]},
        first=build(Parallel("p", [Agent("a", ""), Agent("b", "")])),
        second=build(Agent("c", "")),
    )
    model = ScriptedModel({"a": ["A"], "b": ["B"], "c": ["C"]})
    state = graph.invoke({"messages": "Hi"}, THREAD, context={"model": model})
    assert [name for name, _ in said(state)] == [None, "a", "b", "p", "c"]
    texts = [text for _, text in shown(model.requests[-1])]
    assert texts == ["Hi", "[assistant said]\nWelcome.", "[a said]\nA", "[b said]\nB"]


def test_a_built_graph_may_be_a_step_in_a_loop():
    root = Loop("l", [Step("inner", build(Agent("a", "")))], max_iterations=2)
    state, model = run(root, {"a": ["One.", "Two."]})
    assert said(state) == [("inner", "One."), ("inner", "Two.")]
    assert "One." in model.requests[1].text


def test_an_old_message_does_not_stand_in_for_a_missing_one():
    graph = build(Agent("a", "", model=ScriptedModel({"a": ["A"]})), checkpointer=InMemorySaver())
    graph.invoke({"messages": "Hi"}, THREAD)
    for _ in range(2):
        with pytest.raises(UsageError, match="empty"):
            graph.invoke({"messages": []}, THREAD)


@pytest.mark.parametrize(("allowed", "routing_calls"), [(["parent"], 1), ([], 2)])
def test_a_specialist_keeps_the_turn_when_another_graph_keeps_the_history(allowed, routing_calls):
    orders = Agent("orders", "", description="Orders.", transfer_to=allowed)
    graph = chain(team=build(Agent("desk", "", sub_agents=[orders])))
    with ScriptedModel({"desk": [transfer("orders")] * routing_calls, "orders": ["One.", "Two."]}) as model:
        for message in ("Where?", "When?"):
            state = graph.invoke({"messages": message}, THREAD, context={"model": model})
    assert said(state) == [("orders", "One."), ("orders", "Two.")]


def test_a_person_may_answer_in_place_of_an_agent():
    reviewer = Agent("reviewer", "", tools=[exit_loop], output_key="review")
    loop = Loop("l", [Agent("writer", "{review?}"), reviewer], max_iterations=2)
    graph = build(Sequential("s", [loop]), checkpointer=InMemorySaver())
    model = ScriptedModel({"writer": ["One.", "Two."]})
    options = {"context": {"model": model}, "interrupt_before": ["reviewer"]}
    state = graph.invoke({"messages": "Hi"}, THREAD, **options)
    for review in ("Shorter.", "Good."):
        graph.update_state(THREAD, {"review": review}, as_node="reviewer")
        state = graph.invoke(None, THREAD, **options)
    assert model.requests[1].system.endswith("Shorter.")
    assert state["l"] == {"outcome": "exhausted", "iterations": 2}


def test_the_error_of_a_branch_can_cross_to_another_process():
    with pytest.raises(OutputError) as raised:
        run(Parallel("p", [Agent("a", "", output_schema=list[int])]), {"a": ['["x"]'] * 3})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.value) == (OutputError, str(raised.value), ["x"])
