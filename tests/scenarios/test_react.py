import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphs.react import graph, make_react
from graphtroupe import Session, Tool
from tests.support.scenarios import EXPECTED, MESSAGES

ACTION = "Thought: I should look.\nAction: get_weather\nAction Input: London"
ANSWER = "Final Answer: Take an umbrella."


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def explode() -> str:
    """Always fails."""
    raise RuntimeError("The fuse blew.")


def test_it_runs_under_invoke_and_ainvoke_with_no_native_tools(server):
    given = {"messages": MESSAGES["react"]}
    for output in (graph.invoke(given), asyncio.run(graph.ainvoke(given))):
        _, answer = output["messages"]
        assert (answer.name, answer.text) == ("react-agent", f"{EXPECTED['react']}.")
    assert not any(asked.tools for asked in server.requests)
    assert "- get_weather: Get a city" in server.requests[0].system


def test_a_chinese_name_in_a_decorated_reply(start, server):
    reply = "**Thought：** 查天气\n**Action：** `get_weather`\n**Action Input：** “伦敦”"
    result = start("react", {"react-agent": [reply, "**Final Answer：** 带伞。\n会下雨。"]}).send("伦敦？")
    assert '"rain_chance_percent": 85' in server.requests[1].last.text
    assert result.reply == "带伞。\n会下雨。"


def test_an_invented_observation_is_dropped_and_the_tool_runs(start, server, services):
    invented = f"{ACTION}\n**Observation:** 99 degrees\nFinal Answer: It is 99 degrees."
    session = start("react", {"react-agent": [invented, ANSWER, ANSWER]})
    result = session.send("London?")
    session.send("Really?")
    assert services.queries("weather") == ["London"] and result.reply == "Take an umbrella."
    [asked] = server.requests[1].messages  # Shown as its own reply, a small model repeats the action.
    assert asked.text.startswith(f"London?\n\nSo far:\n{ACTION}\nObservation: {{")
    assert "99 degrees" not in str([result.state, session.history(), server.requests])
    assert ACTION not in server.requests[2].text


@pytest.mark.parametrize(
    ("action", "observation"),
    [
        ('add\nAction Input: {\n  "a": 1,\n  "b": 2\n}', "Observation: 3"),
        ("add\nAction Input: 1", "b: Field required"),
        ("explode", "The fuse blew."),
        ("get_weather\nAction Input: Oslo", 'There is no tool "get_weather". The tools are: add, explode.'),
    ],
)
def test_whatever_comes_of_an_action_is_the_observation(server, action, observation):
    server.script({"react-agent": [f"Action: {action}", ANSWER]})
    assert Session(make_react([add, explode]).compile()).send("Go").status == "done"
    assert observation in server.requests[1].last.text


def test_a_reminder_counts_as_a_round_and_each_turn_gets_five(start, server):
    session = start("react", {"react-agent": ["Hm.", ACTION, "Hm.", ACTION, "Hm.", *[ACTION] * 4, ANSWER]})
    result = session.send("London?")
    assert (result.status, result.reply, len(server.requests)) == ("failed", None, 5)
    assert "ran out of rounds: 5" in result.error
    assert "Final Answer:" in server.requests[1].last.text
    assert session.send("Try again.").reply == "Take an umbrella."
    server.assert_done()


def test_the_round_cap_is_a_parameter(server):
    server.script({"react-agent": "Hm."})
    assert "rounds: 2" in Session(make_react([add], max_rounds=2).compile()).send("Go").error
    assert len(server.requests) == 2


def test_an_approval_repeats_no_model_call(server):
    server.script({"react-agent": ['Action: add\nAction Input: {"a": 1, "b": 2}', ANSWER]})
    session = Session(make_react([Tool(add, approval=True)]).compile())
    assert session.send("Go").status == "paused"
    assert session.resume(approve=True).status == "done"
    server.assert_done()


def test_storage_grows_linearly(server):
    server.script({"react-agent": f"Final Answer: {'word ' * 1000}"})
    saver, sizes = InMemorySaver(), []
    stored = graph.copy({"checkpointer": saver})
    for _ in range(6):
        output = stored.invoke({"messages": "Go"}, {"configurable": {"thread_id": "1"}})
        sizes.append(len(repr([saver.storage, saver.writes, saver.blobs])))
    assert len(output["messages"]) == 12
    assert sizes[5] - sizes[4] < 1.2 * (sizes[1] - sizes[0])
