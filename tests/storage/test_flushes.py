"""Commits share flushes, but no work begins, and no turn ends, on a commit that was not flushed."""

import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, Loop, Parallel, Sequential, Session, Step, build
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.testing import ScriptedModel, call


@pytest.fixture
def flushed():
    """For each write transaction so far, whether SQLite was told to flush it."""
    commits, mode = [], ["FULL"]

    def trace(statement):
        if statement.startswith("PRAGMA synchronous"):
            mode.append(statement.split()[-1])
        elif statement == "BEGIN IMMEDIATE":
            commits.append(mode[-1] == "FULL")

    open_store(load_settings())._file.connection.set_trace_callback(trace)
    return commits


@pytest.mark.parametrize("own_checkpointer", [None, InMemorySaver()], ids=["ours", "its own"])
def test_all_is_flushed_whenever_work_begins(flushed, own_checkpointer):
    seen = []

    def work(_=None) -> str:
        seen.append(flushed[-1])
        return "Done."

    def look_up() -> str:
        """Look something up."""
        return work()

    def tidy() -> str:
        return work()

    blocks = [
        Loop("twice", [Agent("writer", "Write.")], max_iterations=2),
        Parallel("branches", [Agent("finder", "Find.", tools=[look_up])]),
        Step("tidy", tidy, output_key="tidied"),
        Agent("closer", "Close."),
    ]
    model = ScriptedModel({"writer": work, "finder": [call("look_up"), work] * 2, "closer": work})
    session = Session(build(Sequential("team", blocks), checkpointer=own_checkpointer), model=model)
    for message in ("One", "Two"):
        assert session.send(message).status == "done"
        assert flushed[-1]
    assert seen == [True] * 12


def test_a_finished_branch_is_flushed_without_waiting_for_its_siblings(flushed):
    def flushes(size):
        names = [f"agent-{number}" for number in range(size)]
        graph = build(Parallel("all", [Agent(name, "Speak.") for name in names]))
        started = threading.Barrier(size, timeout=60)

        def speak(_):
            started.wait()  # A branch that started late would flush a sibling's reply too.
            return "Hi."

        flushed.clear()
        assert Session(graph, model=ScriptedModel(dict.fromkeys(names, speak))).send("Go").status == "done"
        return sum(flushed)

    assert flushes(5) - flushes(2) == 3
