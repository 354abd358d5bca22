import itertools

import pytest
from langchain_core.messages import AIMessage

from graphtroupe import Agent, ForEach, Loop, Parallel, Sequential, Session, Step, build, exit_loop
from graphtroupe.check.cost import most_calls
from graphtroupe.settings import load_settings
from graphtroupe.testing import ScriptedModel, call
from graphtroupe.wiring import wiring_of

BROKEN = """from graphtroupe import Agent, Loop, Sequential, build
poet = Agent("poet", "Write.", output_key="poem")
critic = Agent("critic", "Judge {peom}.")
graph = build(Sequential("team", [poet,
    Loop("again", [critic], max_iterations=0)]))
"""


def test_problems_have_file_and_line(cli, write):
    write("team.py", BROKEN)
    done = cli("check", "team.py")
    cap, key, count = done.err.splitlines()
    assert (done.code, count) == (2, "2 wiring problems.")
    assert cap.startswith("team.py:5: team > again: ")
    assert key.startswith("team.py:3: team > again > critic: ") and '"poem"' in key


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("code_refiner", "feedback (str)\n  written by code-reviewer\n  read by code-generator\n"),
        ("code_refiner", "at most 63 model calls"),
        ("code_refiner", "run to the end: 7."),
        ("plan_and_solve", "plan (list[str])\n"),
        ("plan_and_solve", "step (str, inside each-step)\n  written by each-step\n  read by solver\n"),
        ("content_moderation", "at most 100 model calls: its budget"),
        ("react", "hand-written"),
    ],
)
def test_a_sound_graph_is_described_with_no_key(cli, monkeypatch, name, words):
    monkeypatch.setenv("GRAPHTROUPE_MODEL", "gemini:any")
    done = cli("check", name)
    assert done.code == 0 and words in done.out


def test_a_budget_that_is_too_small_is_pointed_out(cli, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "5")
    out = cli("check", "code_refiner").out
    assert "at most 5 model calls" in out and "over the budget" in out


def noop() -> str:
    """Do nothing."""
    return "Done."


def two() -> list[int]:
    return [1, 2]


def wasteful(attempts, *finals):
    """Two empty replies before each real one, and `attempts` real ones to each of the finals."""
    wrong = [call("unknown")] * (attempts - 1)
    return cycling(*(each for final in finals for real in (*wrong, final) for each in ("", "", real)))


def to(name):
    return call("transfer_to_agent", agent_name=name)


def cycling(*replies):
    endless = itertools.cycle(replies)
    return lambda _: next(endless)


PLAIN, OTHER = (Agent(name, "Go.", description="Works.") for name in ("plain", "other"))
FINAL = Agent("final", "Go.", description="Works.", transfer_to=())


@pytest.mark.parametrize(
    ("root", "script"),
    [
        (Parallel("p", [PLAIN, OTHER]), {"plain": wasteful(3, "A"), "other": wasteful(3, "B")}),
        (Loop("l", [Agent("a", "Go.", tools=[exit_loop])], max_iterations=2), {"a": wasteful(3, "No.")}),
        (Agent("a", "Go.", tools=[noop]), {"a": wasteful(1, call("noop"))}),
        (
            Agent("a", "Go.", tools=[noop], output_schema=int),
            {"a": cycling(*["", "", "x"] * 2, "", "", call("noop"))},
        ),
        (
            Sequential("s", [Step("two", two, output_key="xs"), ForEach("f", PLAIN, over="xs", max_items=2)]),
            {"plain": wasteful(3, "A")},
        ),
        (
            Agent("a", "Go.", sub_agents=[PLAIN]),
            {"a": wasteful(3, to("plain")), "plain": wasteful(3, to("a"))},
        ),
        (Agent("a", "Go.", sub_agents=[FINAL]), {"a": wasteful(3, to("final")), "final": wasteful(3, "A")}),
        (Agent("a", "Go.", tools=[noop], max_tool_rounds=5), {"a": wasteful(1, call("noop"))}),
        (Step("inner", build(PLAIN)), {"plain": wasteful(3, "A")}),
    ],
)
def test_the_worst_model_reaches_the_bound_exactly(root, script, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_TOOL_ROUNDS", "2")
    monkeypatch.setenv("GRAPHTROUPE_MAX_TRANSFERS", "2")
    graph = build(root)
    result = Session(graph, model=ScriptedModel(script)).send("Go")
    assert result.usage["model_calls"] == most_calls(wiring_of(graph).root, load_settings()) < 100


def test_a_late_overflow_wins_no_new_tries():
    class TooLong(Exception):
        status_code = 413

    replies = itertools.chain(["Fine."] * 4, itertools.cycle([AIMessage(""), AIMessage(""), TooLong()]))
    session = Session(build(PLAIN), model=ScriptedModel({"plain": lambda _: next(replies)}))
    results = [session.send("word " * 500) for _ in range(5)]
    assert (results[-1].status, results[-1].usage["model_calls"]) == ("failed", 2)
