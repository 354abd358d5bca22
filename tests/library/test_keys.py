"""Output keys and declared inputs: what is saved, and for how long."""

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from graphtroupe import Agent, Loop, Sequential, Session, build, exit_loop
from graphtroupe.errors import UsageError
from graphtroupe.testing import ScriptedModel, call
from tests.support.providers import MAX_TOKENS, SAFETY, FakeProvider
from tests.support.teams import EXIT, run, said, shown


class Verdict(BaseModel):
    ok: bool


def ping() -> str:
    return "pong"


REFINER = Sequential(
    "refiner",
    [
        Loop(
            "refine",
            [
                Agent("writer", "Last review: <{feedback?}>", output_key="code"),
                Agent("reviewer", "Review {code}.", tools=[exit_loop], output_key="feedback"),
            ],
            max_iterations=3,
        ),
        Agent("presenter", "Present {code}, {refine.outcome}."),
    ],
)


def test_each_key_is_a_typed_channel_in_the_schema():
    root = Sequential(
        "s", [Agent("a", "", output_key="a-poem"), Agent("b", "", output_key="v", output_schema=Verdict)]
    )
    graph = build(root)
    schema = graph.get_output_jsonschema()
    assert set(schema["properties"]) == {"messages", "a-poem", "v"}
    assert schema["properties"]["a-poem"]["type"] == "string"
    assert schema["$defs"]["Verdict"]["properties"]["ok"]["type"] == "boolean"
    assert set(graph.get_input_jsonschema()["properties"]) == {"messages"}
    assert run(root, {"a": ["x"], "b": [{"ok": "yes"}]})[0]["v"] == {"ok": True}


def test_only_the_final_answer_is_saved():
    thought = AIMessage(
        [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "<think>Hm</think>Pong."}]
    )
    state, _ = run(
        Agent("a", "", tools=[ping], output_key="out"), {"a": [["Let me see.", call("ping")], thought]}
    )
    assert state["out"] == "Pong."
    assert said(state) == [("a", "Pong.")]


def test_text_beside_exit_loop_is_an_answer():
    state, _ = run(REFINER, {"writer": ["v1"], "reviewer": [["Good.", EXIT]], "presenter": ["Here."]})
    assert (state["feedback"], state["refine"]) == ("Good.", {"outcome": "exited", "iterations": 1})


def test_a_bare_exit_keeps_the_key_and_withdraws_the_answer_for_good():
    script = {
        "writer": ["v1", "v2", "w1"],
        "reviewer": ["Too slow.", EXIT, EXIT],
        "presenter": ["Here.", "Again."],
    }
    model = ScriptedModel(script)
    session = Session(build(REFINER), model=model)
    assert session.send("A sieve").state["feedback"] == "Too slow."
    assert shown(model.requests_of("presenter")[0]) == [("human", "A sieve")]

    second = session.send("A sort")
    assert second.state == {"code": "w1", "refine": {"outcome": "exited", "iterations": 1}}
    assert model.requests_of("writer")[2].system.endswith("<>")
    assert all("Too slow." not in request.text for request in model.requests[5:])


def test_keeping_a_key_is_opt_in():
    model = ScriptedModel({"a": ["one", "two"]})
    session = Session(
        build(Agent("a", "So far: <{notes?}>", output_key="notes"), keep=["notes"]), model=model
    )
    session.send("First")
    assert session.send("Second").state == {"notes": "two"}
    assert [request.system[-5:] for request in model.requests] == ["r: <>", "<one>"]


def test_inputs_start_fresh_each_turn():
    inputs = {"topic": str, "lines": int | None}
    graph = build(Agent("a", "{topic}/{lines?}"), inputs=inputs, checkpointer=InMemorySaver())
    model = ScriptedModel({"a": ["one", "two"]})
    options = {"config": {"configurable": {"thread_id": "t"}}, "context": {"model": model}}
    assert graph.invoke({"messages": "Go", "topic": "rain", "lines": "4"}, **options)["lines"] == 4
    assert "lines" not in graph.invoke({"messages": "Go", "topic": "rain"}, **options)
    assert [request.system.splitlines()[1] for request in model.requests] == ["rain/4", "rain/"]
    with pytest.raises(UsageError, match=r'"topic" .* is missing'):
        graph.invoke({"messages": "Go"}, **options)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [({}, "missing"), ({"lines": "many"}, "must be int"), ({"line": 1}, 'no input "line"')],
)
def test_a_wrong_input_is_refused_before_anything_is_stored(inputs, cause):
    session = Session(build(Agent("a", "{lines}"), inputs={"lines": int}), model=ScriptedModel({}))
    with pytest.raises(UsageError, match=cause):
        session.send("Go", inputs=inputs)
    assert session.history() == []


def test_inputs_may_stand_in_for_the_message():
    model = ScriptedModel({"a": ["Rain."]})
    state = build(Agent("a", "{topic}"), inputs=["topic"]).invoke({"topic": "rain"}, context={"model": model})
    assert said(state) == [("a", "Rain.")]


@pytest.mark.parametrize("given", [{"messages": " "}, {"messages": []}, {}])
def test_an_empty_message_is_refused(given):
    with pytest.raises(UsageError, match="empty"):
        build(Agent("a", "")).invoke(given, context={"model": ScriptedModel({})})


@pytest.mark.parametrize(("fault", "reason"), [(SAFETY, "blocked"), (MAX_TOKENS, "cut off")])
def test_the_next_agent_never_runs_on_last_turn_s_value(fault, reason, monkeypatch):
    root = Sequential("s", [Agent("poet", "", output_key="poem"), Agent("translator", "{poem}")])
    with FakeProvider(
        {"poet": lambda r: fault if "Two" in r.text else "Rain.", "translator": ["Pluie."]}
    ) as server:
        server.use(monkeypatch, "gemini")
        session = Session(build(root))
        session.send("One")
        result = session.send("Two")
    assert (result.status, result.state, result.reply) == ("failed", {}, None)
    assert '"poet"' in result.error
    assert reason in result.error
    assert len(server.asked("translator")) == 1
