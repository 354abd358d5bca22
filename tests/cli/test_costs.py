import re

import pytest

from graphtroupe import events
from graphtroupe.sessions.timeline import fold
from tests.support.providers import call
from ui.console import panels

PAIR = '''
from graphtroupe import Agent, Sequential, Tool, build

def refund(order: str) -> str:
    """Refund an order."""
    return "Refunded."

clerk = Agent("clerk", "Refund.", tools=[Tool(refund, approval=True)], model="openai:gpt-4o")
graph = build(Sequential("desk", [clerk, Agent("closer", "Say goodbye.", model="openai:house-model")]))
'''


@pytest.fixture
def paused(cli, server, write):
    write("pair.py", PAIR)
    server.script({"clerk": [call("refund", order="1"), "Refunded."], "closer": "Bye."})
    return cli("run", "pair.py", "Refund 1", "--thread", "t")


def test_text_gives_each_agents_cost_and_never_zero_for_unknown(cli, paused):
    assert re.search(r"Thread t: 1 model call, .* out, \$0\.000\d+\.", paused.err)
    ran = cli("resume", "--thread", "t", "--approve", "--verbose")
    assert re.search(r"Thread t: 3 model calls, .* out, cost unknown\.", ran.err)
    assert re.search(
        r"clerk: 2 model calls, .* out, \$0\.00\d+\n  closer: 1 model call, .*cost unknown", ran.err
    )
    assert re.search(r"tokens: .* out · \$0\.000\d+", ran.out + ran.err)
    assert "Turn 1: 3 model calls" in cli("history", "show", "t", "--verbose").out


def test_json_lists_the_calls_from_before_a_resume(cli, paused, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_PRICES", "house-model=0/0")
    result = cli("resume", "--thread", "t", "--approve", "--json").json
    calls = result["costs"]["calls"]
    assert [(each["agent"], each["cost"] > 0) for each in calls] == [("clerk", True)] * 2 + [
        ("closer", False)
    ]
    assert (
        result["cost"]
        == result["costs"]["agents"]["clerk"]["cost"]
        == pytest.approx(sum(each["cost"] for each in calls))
    )


@pytest.mark.parametrize(
    ("model", "shown"), [("openai:gpt-4o", r"\$0\.000\d+"), ("openai:house-model", "unknown")]
)
def test_the_eval_table_has_a_cost(cli, server, write, model, shown):
    write("poet.py", 'from graphtroupe import Agent, build\ngraph = build(Agent("poet", "Write."))')
    write("cases.yaml", "- message: Snow\n  reply: poem\n")
    server.script({"poet": "A poem."})
    assert re.search(
        rf"Total +1/1 +\d+ +{shown} ", cli("eval", "poet.py", "cases.yaml", "--model", model).out
    )


def test_the_console_shows_a_call_that_the_release_stored_as_unknown():
    place = {"path": ["poet"], "span": "s", "call": "c"}
    stored = [
        {"event": "ModelStarted", **place, "model": "gemini:gemini-2.5-flash"},
        {"event": "ModelFinished", **place, "input_tokens": 7, "output_tokens": 3},
    ]
    turn = fold(map(events.from_json, stored))
    assert "<dd>unknown</dd>" in panels.totals(turn)
    assert all(
        "7 in · 3 out · cost unknown" in html for html in (panels.costs(turn), panels.calls(turn, None, []))
    )
