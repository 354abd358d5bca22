"""Hooks around agents, model calls and tool calls."""

import pytest
from langchain_core.tools import ToolException
from pydantic import BaseModel

from graphtroupe import Agent, Hooks, Session, build
from graphtroupe.errors import HookError
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import run, said, transfer

NAMES = ["before_agent", "before_model", "after_model", "before_tool", "after_tool", "after_agent"]


class Verdict(BaseModel):
    ok: bool


def double(n: int) -> int:
    return 2 * n


def agent(output_schema=None, **hooks):
    return Agent("a", "", tools=[double], output_key="out", output_schema=output_schema, hooks=Hooks(**hooks))


def watching(seen, label):
    return Hooks(**{name: lambda c, *_, name=name: seen.append((label, name, c.agent)) for name in NAMES})


def test_graph_hooks_go_around_the_agent_s_own():
    seen = []
    run(Agent("a", "", hooks=watching(seen, "own")), {"a": ["x"]}, hooks=watching(seen, "graph"))
    assert [f"{label} {name}" for label, name, _ in seen] == [
        *("graph before_agent", "own before_agent", "graph before_model", "own before_model"),
        *("own after_model", "graph after_model", "own after_agent", "graph after_agent"),
    ]


def test_graph_hooks_run_after_a_transfer_and_inside_a_block_used_as_a_tool():
    seen = []
    helper = Agent("helper", "", description="Helps.", tools=[double])
    root = Agent("desk", "", sub_agents=[Agent("b", "", description="Knows.", tools=[helper])])
    script = {
        "desk": [transfer("b")],
        "b": [call("helper", request="x"), "b"],
        "helper": [call("double", n=1), "h"],
    }
    run(root, script, hooks=watching(seen, "graph"))
    for name in ("b", "helper"):
        assert {hook for _, hook, who in seen if who == name} == set(NAMES)


@pytest.mark.parametrize("hook", ["before_agent", "before_model"])
@pytest.mark.parametrize("value", [Verdict(ok=True), {"ok": "yes"}, '{"ok": true}'])
def test_a_before_hook_s_value_skips_the_model_and_is_validated(hook, value):
    state, _ = run(agent(Verdict, **{hook: lambda *_: value}), {})
    assert (state["out"], said(state)) == ({"ok": True}, [("a", '{"ok": true}')])


def test_an_after_hook_s_value_replaces_the_result():
    async def invert(context, answer):
        return Verdict(ok=not answer.ok)

    assert run(agent(Verdict, after_agent=invert), {"a": [{"ok": True}]})[0]["out"] == {"ok": False}
    state, _ = run(agent(after_model=lambda _, reply: reply.text.upper()), {"a": ["quiet"]})
    assert (state["out"], said(state)) == ("QUIET", [("a", "QUIET")])


@pytest.mark.parametrize("hook", ["before_agent", "before_model", "after_model", "after_agent"])
def test_a_value_that_breaks_the_schema_fails_the_turn(hook):
    with pytest.raises(
        HookError, match=r'hook of "a" returned a value that does not fit: ok: Field required'
    ):
        run(agent(Verdict, **{hook: lambda *_: {"no": 1}}), {"a": [{"ok": True}]})


def test_tool_hooks_edit_skip_and_replace():
    def before(context, name, args):
        args["n"] += 1
        return 0 if args["n"] == 1 else None

    hooked = agent(before_tool=before, after_tool=lambda context, name, args, result: [name, args, result])
    _, model = run(hooked, {"a": [[call("double", n=0), call("double", n=2)], "x"]})
    assert [message.text for message in model.requests[1].messages[-2:]] == ["0", '["double", {"n": 3}, 6]']


def test_editing_a_request_leaves_the_history_alone():
    def mask(context, request):
        request.messages[-1].content = "masked"

    model = ScriptedModel({"a": ["x"]})
    session = Session(build(agent(before_model=mask)), model=model)
    session.send("secret")
    assert (model.requests[0].messages[0].text, session.history()[0].text) == ("masked", "secret")


@pytest.mark.parametrize("hook", NAMES)
def test_a_hook_that_raises_fails_the_turn_even_inside_a_tool(hook):
    helper = Agent(
        "helper", "", description="Helps.", tools=[double], hooks=Hooks(**{hook: lambda *_: 1 / 0})
    )
    script = {"a": [call("helper", request="x")], "helper": [call("double", n=1), "h"]}
    with pytest.raises(HookError, match=f'The {hook} hook of "helper" failed: ZeroDivisionError'):
        run(Agent("a", "", tools=[helper]), script)


def test_a_hook_inside_a_tool_can_report_to_the_calling_model():
    def refuse(context):
        raise ToolException("No image.")

    helper = Agent("helper", "", description="Helps.", hooks=Hooks(before_agent=refuse))
    results = []
    root = Agent(
        "a", "", tools=[helper], hooks=Hooks(after_agent=lambda c, _: results.extend(c.tool_results))
    )
    run(root, {"a": [call("helper", request="x"), "Sorry."]})
    assert results == [
        {"name": "helper", "args": {"request": "x"}, "text": '{"error": "No image."}', "error": "No image."}
    ]
