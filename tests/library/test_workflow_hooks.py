"""Hooks before and after a workflow."""

import pytest
from pydantic import BaseModel

from graphtroupe import Agent, Context, ForEach, Hooks, Loop, Parallel, Sequential, Step, build, exit_loop
from graphtroupe.errors import HookError
from graphtroupe.testing import call
from tests.support.teams import problem, run, said, transfer

A = Agent("a", "Seen {trail?}", output_key="out")
INITIAL = {"initial": {"items": [1, 2], "trail": []}}
KINDS = {
    "sequential": (lambda **options: Sequential("w", [A], **options), ["x"], "x"),
    "parallel": (lambda **options: Parallel("w", [A], **options), ["x"], "a:\nx"),
    "loop": (lambda **options: Loop("w", [A], max_iterations=2, **options), ["1", "x"], "x"),
    "for each": (lambda **options: ForEach("w", A, over="items", **options), ["1", "x"], "x"),
}


def note(context, *what):
    context.set("trail", [*context.keys["trail"], [context.agent, *what]])


TRACING = Hooks(before_agent=note, after_agent=note, writes={"trail": list[list]})


@pytest.mark.parametrize("in_branch", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_each_hook_runs_once_and_writes(kind, in_branch):
    make, replies, answer = KINDS[kind]
    root = Parallel("p", [make(hooks=TRACING)]) if in_branch else make(hooks=TRACING)
    state, model = run(root, {"a": replies}, **INITIAL)
    assert state["trail"] == [["w"], ["w", answer]]
    assert 'Seen [["w"]]' in model.requests[0].system
    assert said(state)[-1][1].endswith(answer)


@pytest.mark.parametrize("kind", KINDS)
def test_a_value_stands_for_the_workflow_s_answer(kind):
    make, replies, answer = KINDS[kind]
    hooks = Hooks(before_agent=lambda _: "Closed.", after_agent=lambda *_: 1 / 0)
    state, _ = run(Sequential("s", [make(hooks=hooks), Agent("z", "")]), {"z": ["z"]}, **INITIAL)
    assert said(state) == [("w", "Closed."), ("z", "z")]

    async def shout(_, answer):
        return answer.upper()

    state, _ = run(make(hooks=Hooks(after_agent=shout)), {"a": replies}, asynchronous=True, **INITIAL)
    assert said(state)[-1] == ("w", answer.upper())


class Verdict(BaseModel):
    ok: bool


def test_the_after_hook_gets_a_typed_answer_or_none():
    seen = []
    hooks = Hooks(after_agent=lambda _, answer: seen.append(answer) or answer)
    state, _ = run(
        Sequential("w", [Agent("a", "", output_schema=Verdict)], hooks=hooks), {"a": [{"ok": True}]}
    )
    run(Sequential("w", [Step("s", lambda: None)], hooks=hooks), {})
    assert (seen, len(said(state))) == ([Verdict(ok=True), None], 1)


def test_they_run_for_a_sub_agent_and_a_block_used_as_a_tool():
    block = Sequential(
        "w", [Agent("a", "")], description="Works.", hooks=Hooks(after_agent=lambda _, a: a * 2)
    )
    state, _ = run(Agent("desk", "", sub_agents=[block]), {"desk": [transfer("w")], "a": ["x"]})
    _, model = run(Agent("desk", "", tools=[block]), {"desk": [call("w", request="r"), "ok"], "a": ["x"]})
    assert said(state)[-1][1] == model.requests[-1].messages[-1].text == "xx"


@pytest.mark.filterwarnings("ignore:.*It never runs")
def test_the_after_hook_runs_on_the_way_out_of_a_loop():
    inner = Sequential("w", [Step("stop", exit_loop), A], hooks=TRACING)
    state, _ = run(Loop("l", [inner, Agent("never", "")], max_iterations=3), {}, **INITIAL)
    assert (state["trail"], state["l"]["iterations"]) == ([["w"], ["w", None]], 1)


@pytest.mark.parametrize(("hook", "replies"), [("before_agent", []), ("after_agent", ["1", "2"])])
def test_a_loop_s_hook_ends_the_loop_around_it(hook, replies):
    inner = Loop("w", [A], max_iterations=2, hooks=Hooks(**{hook: lambda context, *_: context.exit_loop()}))
    state, _ = run(Loop("l", [inner, Agent("never", "")], max_iterations=3), {"a": replies}, **INITIAL)
    assert state["l"] == {"outcome": "exited", "iterations": 1}


def test_a_hook_that_raises_fails_the_turn_under_the_workflow_s_name():
    with pytest.raises(HookError, match='The before_agent hook of "w" failed: ZeroDivisionError'):
        run(Sequential("w", [A], hooks=Hooks(before_agent=lambda _: 1 / 0)), {}, **INITIAL)


def test_build_checks_them():
    def guard(context: Context) -> str | None: ...

    def log(context: Context) -> None: ...

    def team(**hooks):
        return Sequential("s", [Sequential("w", [A], hooks=Hooks(**hooks)), Agent("z", "{out}")])

    assert '"out", which "a" writes on only some routes' in problem(team(before_agent=guard), **INITIAL)
    assert "A workflow has no after_model hook" in problem(team(after_model=lambda c, r: None), **INITIAL)
    assert "does not take the right arguments" in problem(team(after_agent=log), **INITIAL)
    assert "too early" in problem(team(after_agent=note, writes={"trail": list}))
    assert "w.before" in build(team(before_agent=log), **INITIAL).get_graph().nodes
