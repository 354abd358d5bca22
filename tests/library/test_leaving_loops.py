"""Code that ends a loop."""

import pytest

from graphtroupe import (
    Agent,
    Context,
    ForEach,
    Hooks,
    Loop,
    Parallel,
    Sequential,
    Step,
    Tool,
    build,
    exit_loop,
)
from graphtroupe.errors import ContextError
from graphtroupe.testing import call
from tests.support.teams import problem, run, said

NEVER = Agent("never", "", output_key="late")


def loop(*blocks, name="l"):
    return Loop(name, blocks, max_iterations=3)


def stop(context: Context) -> None:
    context.exit_loop()


def exited(rounds):
    return {"outcome": "exited", "iterations": rounds}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_step_ends_the_loop_and_still_writes_its_key(asynchronous):
    def count(context: Context, n: int = 0) -> int:
        if n:
            stop(context)  # In a helper, where `build` cannot see it.
        return n + 1

    root = loop(Step("count", count, output_key="n"), Agent("a", ""))
    state, _ = run(root, {"a": ["once"]}, asynchronous=asynchronous)
    assert (state["n"], state["l"]) == (2, exited(2))


@pytest.mark.parametrize("function", [exit_loop, stop])
@pytest.mark.parametrize(
    "place",
    [
        lambda step: step,
        lambda step: Parallel("p", [step, Step("other", lambda: None)]),
        lambda step: Parallel("p", [Sequential("s", [step, Agent("unasked", "")])]),
        lambda step: ForEach("each", step, over="items"),
    ],
)
def test_a_step_ends_only_the_nearest_loop_from_any_depth(function, place):
    root = loop(loop(place(Step("stop", function)), NEVER), name="outer")
    state, _ = run(root, {}, initial={"items": [1, 2]})
    assert (state["l"], state["outer"]["outcome"]) == (exited(1), "exhausted")


def test_a_tool_ends_the_loop_when_the_reply_s_calls_have_run():
    def approve(context: Context) -> None:
        context.set("n", context.keys["n"] + 1)
        context.exit_loop()

    critic = Agent("critic", "", tools=[Tool(approve, writes={"n": int})])
    state, _ = run(loop(critic, NEVER), {"critic": [[call("approve")] * 2]}, initial={"n": 0})
    assert (state["n"], state["l"]) == (2, exited(1))


def test_a_tool_that_fails_ends_nothing():
    def approve(context: Context) -> None:
        context.exit_loop()
        raise OSError("down")

    state, _ = run(loop(Agent("a", "", tools=[approve])), {"a": [call("approve"), "1", "2", "3"]})
    assert state["l"]["outcome"] == "exhausted"


@pytest.mark.parametrize(
    ("hook", "replies", "answers", "runs"),
    [
        ("before_agent", [], [], 0),
        ("before_model", [], [], 0),
        ("after_model", ["x"], ["x"], 0),
        ("after_model", [call("look")], [], 0),
        ("before_tool", [call("look")], [], 1),
        ("after_tool", [call("look")], [], 1),
        ("after_agent", ["x"], ["x"], 0),
    ],
)
def test_each_hook_ends_the_loop(hook, replies, answers, runs):
    ran = []

    def look() -> None:
        ran.append(1)

    agent = Agent("a", "", tools=[look], hooks=Hooks(**{hook: lambda context, *_: context.exit_loop()}))
    state, _ = run(loop(agent, NEVER), {"a": replies})
    assert (state["l"], [text for _, text in said(state)], len(ran)) == (exited(1), answers, runs)


def test_outside_a_loop_it_is_an_error():
    assert "exit_loop has no loop to end. Put the step in a Loop" in problem(Step("stop", exit_loop))
    with pytest.raises(ContextError, match='The step "s" called exit_loop, but has no loop to end'):
        run(Step("s", stop), {})
    caller = Agent("a", "", tools=[Agent("inner", "", description="Stops.", tools=[stop])])
    with pytest.raises(ContextError, match="never crosses a block used as a tool"):
        run(loop(caller), {"a": [call("inner", request="x")], "inner": [call("stop")]})


@pytest.mark.parametrize(
    "first",
    [
        Step("s", stop),
        Step("s", exit_loop),
        Agent("s", "", tools=[stop]),
        Agent("s", "", hooks=Hooks(after_agent=lambda context, _: context.exit_loop())),
    ],
)
def test_a_key_after_the_exit_is_set_on_only_some_routes(first):
    assert "only some routes" in problem(Sequential("all", [loop(first, NEVER), Agent("z", "{late}")]))


def test_code_that_only_reads_its_context_leaves_no_key_in_doubt():
    def note(context: Context) -> None:
        print(context.agent)

    root = Sequential("all", [loop(Step("s", note), NEVER), Agent("z", "{late}")])
    assert "z" in build(root, hooks=Hooks(before_agent=note)).nodes
