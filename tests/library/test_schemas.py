"""Input and output schemas."""

import datetime
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from graphtroupe import Agent, Generation, Loop, Sequential, Session, build, exit_loop
from graphtroupe.errors import OutputError, StepError
from graphtroupe.testing import call
from tests.support import providers
from tests.support.teams import EXIT, run, said, shown


class Verdict(BaseModel):
    ok: bool
    title: str = Field(max_length=10)


class Order(BaseModel):
    item: str
    count: int = 1


def ping() -> str:
    return "pong"


def judge(schema=Verdict, **options):
    return Agent("judge", "Judge.", output_schema=schema, output_key="out", **options)


@pytest.mark.parametrize(
    ("schema", "reply", "value"),
    [
        (Verdict, '```json\n{"ok": true, "title": "a"}\n```', {"ok": True, "title": "a"}),
        (
            Verdict,
            '<think>{"ok": false, "title": "no"}</think>So [1]: {"ok": true, "title": "a"}.',
            {"ok": True, "title": "a"},
        ),
        (list[str], 'The plan: ["a", "b"]', ["a", "b"]),
        (list[str], "[]", []),
        (int, "0", 0),
        (bool, "false", False),
        (Literal["red", "green"], "green", "green"),
        (datetime.date, '"2030-01-02"', "2030-01-02"),
        (dict[str, float], '{"a": 1}', {"a": 1.0}),
    ],
)
def test_an_answer_is_parsed_and_stored_as_json(schema, reply, value):
    assert run(judge(schema), {"judge": [reply]})[0]["out"] == value


def test_a_broken_answer_goes_back_with_the_field_and_the_problem():
    state, model = run(judge(), {"judge": [{"ok": True, "title": "x" * 11}, {"ok": True, "title": "x"}]})
    assert "title: String should have at most 10 characters" in model.requests[1].messages[-1].text
    assert said(state) == [("judge", '{"ok": true, "title": "x"}')]
    assert '"title":{"maxLength":10' in model.requests[0].system


def test_the_turn_fails_after_three_attempts():
    with pytest.raises(OutputError, match=r'"judge" broke its output schema 3 times: title: Field required'):
        run(judge(), {"judge": ["No idea.", "[]", {"ok": True}]})


@pytest.mark.parametrize("fallback", [["none"], lambda error: ["none"] if error.value == {"a": 1} else []])
def test_a_fallback_is_used_and_marked(fallback):
    state, _ = run(judge(list[str], fallback=fallback), {"judge": [{"a": 1}] * 3})
    assert (state["out"], state["out_fallback"]) == (["none"], True)
    state, _ = run(judge(list[str], fallback=fallback), {"judge": ['["a"]']})
    assert (state["out"], state["out_fallback"]) == (["a"], False)


def test_text_beside_exit_loop_must_fit_the_schema():
    root = Loop("l", [judge(list[int], tools=[exit_loop])], max_iterations=2)
    state, _ = run(root, {"judge": [["Fine.", EXIT], ["[1]", EXIT]]})
    assert (state["out"], state["l"]["iterations"]) == ([1], 1)


@pytest.mark.parametrize("provider", providers.PROVIDERS)
def test_a_schema_works_with_tools_and_settings_on_the_wire(provider, monkeypatch):
    agent = judge(tools=[ping], generation=Generation(max_output_tokens=77))
    script = {"judge": [providers.call("ping"), "Hm.", {"ok": True, "title": "pong"}]}
    with providers.FakeProvider(script) as server:
        server.use(monkeypatch, provider)
        result = Session(build(agent)).send("Judge")
    server.assert_done()
    assert result.state == {"out": {"ok": True, "title": "pong"}}
    assert "77" in str(server.requests[0].body)


def test_a_tool_s_input_schema_gives_its_parameters_and_its_keys():
    clerk = Agent(
        "clerk", "Order {count}.", description="Orders.", input_schema=Order, output_schema=list[int]
    )
    script = {
        "a": [call("clerk", count="many"), call("clerk", item="tea", count="2"), "Done."],
        "clerk": ["[7]"],
    }
    _, model = run(Agent("a", "", tools=[clerk]), script)
    assert "item: Field required" in model.requests[1].messages[-1].text
    [request] = model.requests_of("clerk")
    assert "Order 2." in request.system
    assert shown(request) == [("human", '{"item": "tea"}')]
    assert model.requests[-1].messages[-1].text == "[7]"


def test_an_input_schema_without_fields_types_the_request():
    adder = Agent("adder", "Add.", description="Adds.", input_schema=list[int])
    script = {"a": [call("adder", request="x"), call("adder", request=["1", 2]), "3"], "adder": ["3"]}
    _, model = run(Agent("a", "", tools=[adder]), script)
    assert shown(model.requests_of("adder")[0]) == [("human", "[1, 2]")]


def test_an_input_schema_is_enforced_on_the_user_s_message_too():
    root = Sequential("s", [Agent("clerk", "Order {item}.", input_schema=Order)])
    _, model = run(root, {"clerk": ["Done."]}, '{"item": "tea"}')
    assert "Order tea." in model.requests[0].system
    with pytest.raises(StepError, match='input_schema of "clerk": item: Field required'):
        run(root, {}, '{"count": 1}')
