"""Save as a test and Evals, under Streamlit's own test runner."""

import os
import time
from pathlib import Path

import pytest

from graphs.catalogue import DESIGNS, SCENARIOS
from graphtroupe import Session
from tests.console import inspected
from tests.console.test_inspector import live_html, opened, own_graph
from tests.console.test_page import drawn, field, press, say, text_of, thread_of, visit
from ui.console import eval_runs
from ui.console.catalogue import catalogue_of

pytestmark = pytest.mark.usefixtures("provider")

WITH_USERS = """
from langgraph.store.memory import InMemoryStore
from graphtroupe import *

graph = build(Sequential("s", [Agent("a", "A.", output_key="user:name"), Agent("b", "B.", output_key="b")]))
graph.store = InMemoryStore()
"""


def test_every_scenario_has_a_design():
    assert DESIGNS.keys() == SCENARIOS.keys()


def test_steps_run_again_only_after_a_second_click(provider):
    session = Session(own_graph(inspected.SHOP))
    inspected.shop_twice(session, provider)
    state = {"dialog": (session.thread, "test", 1, "x"), "test-kind-x": "Recording"}
    page = opened(session, os.path.abspath("own.py"), **state)
    assert "steps and hooks run again" in text_of(page) and not page.code
    assert "Tea and milk" in press(page, "Make the recording").code[0].value
    field(press(page, "Edit"), "Text of the file").set_value("{")
    assert "own_turn_1.json is not a recording" in text_of(press(page, "Check and keep"))
    assert "Tea and milk" in press(page, "Cancel").code[0].value


def test_a_run_leaves_history_and_users_keys_alone(provider):
    own_graph(WITH_USERS)
    provider.script({"*": "Mira"})
    page = visit(spec := os.path.abspath("own.py"), page="evals")
    assert "Upload a case file first" in text_of(press(page, "Run"))
    Path("cases.yaml").write_text("- message: Hi\n  route: c")
    assert 'the graph has no agent "c"' in text_of(press(drawn(page), "Run"))
    Path("cases.yaml").write_text("- message: Hi\n  route: a")
    press(page, "Run")
    run, deadline = eval_runs.last(spec), time.monotonic() + 60
    while run.running:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    assert "b replied, not a" in live_html(drawn(page))

    page = visit(spec, thread=run.trials[0].thread)
    page.session_state["dialog"] = (thread_of(page), "fork", 1, "user:name", "x")
    press(drawn(page), "Rerun from here")
    assert thread_of(page) != run.trials[0].thread
    assert "An eval case" in text_of(say(page, "More"))
    assert not Session.conversations()
    assert not catalogue_of([spec])["own"].load().graph.store.search(())
