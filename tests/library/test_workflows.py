"""Loops, branches and the limits of a turn."""

import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, ForEach, Loop, Parallel, Sequential, Session, Step, build, exit_loop
from graphtroupe.errors import LimitError, StepError
from graphtroupe.events import AgentFinished, AgentStarted, RoundEnded
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import EXIT, PATIENCE, run, said, transfer

both_ways = pytest.mark.parametrize("asynchronous", [False, True])


def ping() -> str:
    return "pong"


def quitter(name="quitter", **options):
    return Agent(name, "", tools=[exit_loop, *options.pop("tools", ())], description="Quits.", **options)


def test_exit_loop_ends_only_the_nearest_loop():
    inner = Loop("inner", [quitter(), Agent("skipped", "")], max_iterations=5)
    root = Sequential("s", [Loop("outer", [inner, Agent("after", "")], max_iterations=2), Agent("last", "")])
    state, _ = run(root, {"quitter": [EXIT, EXIT], "after": ["a1", "a2"], "last": ["End."]})
    assert state["inner"] == {"outcome": "exited", "iterations": 1}
    assert state["outer"] == {"outcome": "exhausted", "iterations": 2}


def test_an_exit_in_the_last_round_is_not_exhaustion():
    state, _ = run(Loop("l", [quitter()], max_iterations=2), {"quitter": ["No.", EXIT]})
    assert state["l"] == {"outcome": "exited", "iterations": 2}


def test_an_exit_from_a_branch_takes_effect_at_the_join():
    branches = [
        Sequential("a", [quitter(), Agent("skipped", "")]),
        Sequential("b", [Agent("b1", ""), Agent("b2", "")]),
    ]
    root = Loop("l", [Parallel("p", branches), Agent("never", "")], max_iterations=3)
    state, _ = run(root, {"quitter": [EXIT], "b1": ["1"], "b2": ["2"]})
    assert state["l"] == {"outcome": "exited", "iterations": 1}


def test_a_tool_called_beside_exit_loop_runs_with_no_further_model_call():
    ran = []

    def save() -> None:
        ran.append(True)

    root = Loop("l", [quitter(tools=[save], output_key="out")], max_iterations=3)
    state, _ = run(root, {"quitter": [["Saved.", EXIT, call("save")]]})
    assert (ran, state["out"], state["l"]["outcome"]) == ([True], "Saved.", "exited")


def test_a_specialist_can_end_the_loop_around_its_supervisor():
    root = Loop("l", [Agent("boss", "", sub_agents=[quitter()])], max_iterations=3)
    assert run(root, {"boss": [transfer("quitter")], "quitter": [EXIT]})[0]["l"]["outcome"] == "exited"


def test_until_is_tested_after_each_round():
    root = Loop(
        "l", [Agent("a", "", output_key="n", output_schema=int)], max_iterations=3, until=lambda n: n > 1
    )
    assert run(root, {"a": ["1", "2"]})[0]["l"] == {"outcome": "exited", "iterations": 2}
    assert run(root, {"a": ["1", "1", "1"]})[0]["l"] == {"outcome": "exhausted", "iterations": 3}


def test_events_number_the_rounds_inside_branches_too():
    root = Loop("l", [Parallel("p", [Sequential("s", [Agent("a", "")])])], max_iterations=2)
    events = list(Session(build(root), model=ScriptedModel({"a": ["1", "2"]})).stream("Go"))
    assert [(e.path, e.rounds) for e in events if isinstance(e, AgentStarted)] == [
        (("l", "p", "s", "a"), {"l": 1}),
        (("l", "p", "s", "a"), {"l": 2}),
    ]
    assert [(e.round, e.outcome) for e in events if isinstance(e, RoundEnded)] == [
        (1, None),
        (2, "exhausted"),
    ]


@both_ways
def test_branches_and_their_sync_tools_run_at_once(asynchronous):
    count = 40  # More than any default thread pool.
    barrier = threading.Barrier(count, timeout=PATIENCE)

    def meet() -> int:
        return barrier.wait()

    root = Parallel("p", [Agent(f"a{n}", "", tools=[meet]) for n in range(count)])
    _, model = run(root, {f"a{n}": [call("meet"), "Met."] for n in range(count)}, asynchronous=asynchronous)
    assert {r.messages[-1].text for r in model.requests if len(r.messages) > 1} == set(map(str, range(count)))


@both_ways
def test_a_slow_branch_holds_back_only_the_join(asynchronous):
    other_finished = threading.Event()
    slow = Step("slow", lambda: other_finished.wait(PATIENCE), output_key="waited")
    quick = Sequential("quick", [Agent("a", ""), Agent("b", ""), Step("finish", other_finished.set)])
    root = Sequential("s", [Parallel("p", [slow, quick]), Agent("joined", "")])
    state, _ = run(root, {"a": ["1"], "b": ["2"], "joined": ["Once."]}, asynchronous=asynchronous)
    assert state["waited"] is True


def test_a_failed_branch_is_named_and_a_slower_one_is_kept():
    failed = threading.Event()

    def flaky() -> str:
        if not failed.is_set():
            raise OSError("down")
        return "up"

    def slow(_):
        assert failed.wait(PATIENCE)
        return "Kept."

    root = Parallel("p", [Step("flaky", flaky), Agent("slow", "", output_key="out")])
    session = Session(build(root), model=ScriptedModel({"slow": [slow]}))
    result = session.send("Go", on_event=lambda event: type(event).__name__ == "AgentFailed" and failed.set())
    assert result.status == "failed"
    assert result.error == 'The branch "flaky" of "p" failed. The step "flaky" failed: OSError: down'
    assert isinstance(result.exception, StepError)
    assert result.state == {"out": "Kept."}
    assert session.resume().reply == "flaky:\nup\n\nslow:\nKept."


@both_ways
def test_one_budget_covers_branches_transfers_and_tools_under_plain_invoke(asynchronous, monkeypatch):
    helper = Agent("helper", "", description="Helps.")
    boss = Agent("boss", "", sub_agents=[Agent("specialist", "", description="Knows.", tools=[helper])])
    root = Sequential("s", [Parallel("p", [boss, Agent("other", "")]), Agent("last", "")])
    script = {"boss": [transfer("specialist")], "specialist": [call("helper", request="x"), "s"]}
    script |= {"helper": ["h"], "other": ["o"], "last": ["l"]}
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "6")
    run(root, script, asynchronous=asynchronous)
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "5")
    with pytest.raises(LimitError, match=r'5 model calls before "last".*GRAPHTROUPE_MAX_MODEL_CALLS'):
        run(root, script, asynchronous=asynchronous)


def test_the_budget_is_rebuilt_on_resume_and_fresh_next_turn():
    graph = build(Loop("l", [Agent("a", "")], max_iterations=3), checkpointer=InMemorySaver())
    model, config = ScriptedModel({"a": lambda _: "x"}), {"configurable": {"thread_id": "t"}}
    for given in ({"messages": "Go"}, None):
        with pytest.raises(LimitError):
            graph.invoke(given, config, context={"model": model, "max_model_calls": 2})
    assert len(model.requests) == 2
    assert len(said(graph.invoke(None, config, context={"model": model, "max_model_calls": 3}))) == 3
    assert (
        len(said(graph.invoke({"messages": "Again"}, config, context={"model": model, "max_model_calls": 3})))
        == 6
    )


def test_an_optional_branch_cannot_hide_a_spent_budget(monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "1")
    root = Parallel("p", [Sequential("s", [Agent("a", ""), Agent("b", "")])], optional=["s"])
    with pytest.raises(LimitError, match="budget"):
        run(root, {"a": ["1"]})


def test_tool_rounds_have_a_cap(monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_TOOL_ROUNDS", "2")
    run(
        Loop("l", [Agent("a", "", tools=[ping])], max_iterations=2),
        {"a": [call("ping"), call("ping"), "x"] * 2},
    )
    with pytest.raises(LimitError, match=r'"a" reached its limit of 2 rounds.*GRAPHTROUPE_MAX_TOOL_ROUNDS'):
        run(Agent("a", "", tools=[ping]), {"a": lambda _: call("ping")})


def test_plain_streaming_gives_the_same_events_as_json():
    graph = build(Parallel("p", [Sequential("s", [Agent("a", "", output_key="out")])]))
    parts = graph.stream(
        {"messages": "Go"}, context={"model": ScriptedModel({"a": ["x"]})}, stream_mode="custom"
    )
    [finished] = [part for part in parts if part["event"] == AgentFinished.__name__]
    assert (finished["path"], finished["keys"]) == (("p", "s", "a"), {"out": "x"})


def test_an_item_or_a_branch_may_consist_of_silent_steps():
    ran = []

    def silent(name):
        return Step(name, lambda: ran.append(name))

    each = ForEach("each", silent("item"), over="numbers")
    root = Parallel("both", [each, Sequential("steps", [silent("first"), silent("second")])])
    build(root, inputs={"numbers": list[int]}).invoke({"messages": "Go", "numbers": [1, 2]})
    assert sorted(ran) == ["first", "item", "item", "second"]
