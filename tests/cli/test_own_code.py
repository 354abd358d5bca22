"""What people's own graph files do."""

import pytest

from ui.targets import load_target

STEP = """
import os, sys
from graphtroupe import Step, build
def work() -> float:
    return {}
graph = build(Step("work", work, output_key="value"))
"""
BY_HAND = """
import sys
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
def work(state):
    return {{"messages": [("ai", {})]}}
graph = StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile(InMemorySaver())
"""


@pytest.mark.parametrize(
    "source", [STEP, STEP.replace("def ", "async def "), BY_HAND], ids=["step", "async step", "by hand"]
)
def test_code_that_exits_fails_the_turn(cli, write, source):
    write("team.py", source.format("sys.exit(0)"))
    run = cli("run", "team.py", "Go", "--json")
    assert (run.code, run.json["status"]) == (1, "failed")
    assert "sys.exit(0) was called" in run.json["error"]


def test_json_has_no_nan(cli, write):
    write("team.py", STEP.format('float("nan")'))
    assert cli("run", "team.py", "Go", "--json").json["state"] == {"value": None}


def test_it_sees_its_own_variables_from_the_env_file(cli, write, monkeypatch):
    monkeypatch.setenv("SHOP_RATE", "")
    write("team.py", STEP.format('float(os.environ["SHOP_RATE"])'))
    for rate in (1.5, 2.5):
        write(".env", f"SHOP_RATE={rate}")
        assert cli("run", "team.py", "Go", "--json").json["state"] == {"value": rate}
    monkeypatch.setenv("SHOP_RATE", "9")
    assert cli("run", "team.py", "Go", "--json").json["state"] == {"value": 9}


def test_a_graph_with_a_saver_in_memory_resumes_after_a_restart(cli, write):
    write("team.py", BY_HAND.format('interrupt("Which?")'))
    assert cli("run", "team.py", "Go", "--thread", "t").code == 3
    load_target("team.py", reload=True)
    assert cli("resume", "--thread", "t", "--answer", "Blue", "--json").json["reply"] == "Blue"
