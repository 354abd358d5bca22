"""`context.deps`, `context.thread` and `context.progress`."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe import (
    Agent,
    Context,
    ForEach,
    Hooks,
    Loop,
    Parallel,
    Sequential,
    Session,
    Step,
    Tool,
    build,
    call_tool,
)
from graphtroupe.events import Progress
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.testing import ScriptedModel, call

HELLO = {"messages": [("user", "Hello")]}


class Shop:
    """Cannot be copied or pickled, like a real client."""

    def __init__(self, name="shop"):
        self.name, self.lock, self.seen = name, threading.Lock(), {}

    def __bool__(self):
        return False

    def __repr__(self):
        return "Shop(password-in-repr)"


def note(context, place):
    context.deps.seen[place] = context.thread


def stock(context: Context) -> str:
    """Look at the stock."""
    note(context, f"tool of {context.agent}")
    return "3 left"


async def price(context: Context) -> str:
    """Look up the price."""
    note(context, "async tool")
    return "5"


def whose(context: Context) -> str:
    return context.deps.name


def everywhere(**options):
    def instruction(context: Context) -> str:
        note(context, "instruction")
        return "Sell."

    def rule(context: Context) -> bool:
        note(context, "approval rule")
        return False

    def until(context: Context) -> bool:
        note(context, "until")
        return True

    def items(context: Context) -> list[int]:
        note(context, "step")
        call_tool("items", stock, {})
        return [1]

    def item(context: Context) -> None:
        note(context, "item")

    seller = Agent(
        "seller",
        instruction,
        tools=[
            Tool(stock, approval=rule),
            price,
            Agent("helper", "Help.", tools=[stock], description="Helps."),
        ],
        hooks=Hooks(before_agent=lambda context: note(context, "hook")),
    )
    inner = build(Step("inner", lambda: call_tool("inner", stock, {})))
    blocks = [
        Step("items", items, output_key="numbers"),
        Parallel("both", [ForEach("each", Step("item", item), over="numbers"), Step("nested", inner)]),
        Loop("once", [seller], max_iterations=2, until=until),
    ]
    script = {
        "seller": [[call("stock"), call("price"), call("helper", request="Look.")], "Done."],
        "helper": [call("stock"), "Three."],
    }
    return build(Sequential("desk", blocks), **options), ScriptedModel(script)


PLACES = ["instruction", "approval rule", "until", "step", "item", "hook", "async tool"]
PLACES += [f"tool of {name}" for name in ("seller", "helper", "items", "inner")]


@pytest.mark.parametrize("way", ["send", "asend", "invoke", "ainvoke", "build"])
def test_all_code_gets_the_same_object_and_the_thread(way):
    shop = Shop()
    graph, model = everywhere(deps=shop if way == "build" else Shop("unused"))
    config, context = {"configurable": {"thread_id": "t1"}}, {"model": model, "deps": shop}
    {
        "send": lambda: Session(graph, "t1", model=model, deps=shop).send("Hello"),
        "asend": lambda: asyncio.run(Session(graph, "t1", model=model, deps=shop).asend("Hello")),
        "invoke": lambda: graph.invoke(HELLO, config, context=context),
        "ainvoke": lambda: asyncio.run(graph.ainvoke(HELLO, config, context=context)),
        "build": lambda: Session(graph, "t1", model=model).send("Hello"),
    }[way]()
    assert shop.seen == dict.fromkeys(PLACES, "t1")


def test_deps_are_not_stored_and_not_in_studios_form(tmp_path):
    graph, model = everywhere()
    session = Session(graph, model=model, deps=Shop())
    assert session.send("Hello").status == "done"
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert any(b"3 left" in data for data in stored)
    assert not any(b"password-in-repr" in data for data in stored)
    assert "deps" not in json.dumps(graph.get_context_jsonschema())


def test_a_fork_keeps_them_and_a_resume_takes_its_own_sessions():
    graph = build(Sequential("desk", [Step("first", lambda: 1, output_key="number"), Step("last", whose)]))
    session = Session(graph, deps=Shop("mine"))
    session.send("Hello")
    assert session.fork({"number": 2}).resume().reply == "mine"
    assert Session(graph, session.fork({"number": 3}).thread, deps=Shop("new")).resume().reply == "new"


def test_an_inner_graph_has_its_own_default_unless_the_run_brings_deps():
    graph = build(Step("outer", build(Step("inner", whose), deps=Shop("inner"))), deps=Shop("outer"))
    assert Session(graph).send("Hello").reply == "inner"
    assert Session(graph, deps=Shop("run")).send("Hello").reply == "run"
    assert Session(graph, context={"deps": Shop("context")}).send("Hello").reply == "context"


def test_they_come_from_a_hand_written_graphs_own_context():
    @dataclass
    class Own:
        deps: Any

    outer = (
        StateGraph(MessagesState, Own).add_node("ours", build(Step("name", whose))).add_edge(START, "ours")
    )
    assert outer.compile().invoke(HELLO, context=Own(Shop("own")))["messages"][-1].text == "own"


def test_a_client_of_langgraphs_own_server_cannot_set_them():
    graph = build(Step("name", whose), deps=Shop("ours"))
    served = {"configurable": {"assistant_id": "a", "graph_id": "g"}}
    assert graph.invoke(HELLO, served, context={"deps": {"name": "theirs"}})["messages"][-1].text == "ours"


def test_forgotten_deps_are_named_as_the_cause():
    result = Session(build(Step("name", whose))).send("Hello")
    assert "context.deps is None" in result.error and "build(..., deps=...)" in result.error


def test_a_tool_can_be_tested_with_a_context_made_by_hand():
    shop = Shop()
    context = Context(agent="seller", deps=shop, thread="t1")
    context.progress("Nobody listens.")
    assert stock(context) == "3 left" and shop.seen == {"tool of seller": "t1"}


def search(context: Context) -> str:
    """Search."""
    context.progress("Page 1")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(context.progress, "Page 2").result()
    return "Found."


def searching():
    return build(Agent("finder", "Find.", tools=[search])), ScriptedModel(
        {"finder": [call("search"), "Here."]}
    )


def test_progress_shows_while_the_tool_runs_and_is_neither_stored_nor_sent():
    graph, model = searching()
    session, timeline, shown = Session(graph, model=model), Timeline(), []
    for event in session.stream("Hello"):
        timeline.add(event)
        shown.append((type(event).__name__, [line.label for line in timeline.progress_lines.values()]))
    assert [each for each in shown if each[1]] == [("Progress", ["Page 1"]), ("Progress", ["Page 2"])]
    assert not any(isinstance(event, Progress) for event in session.events())
    assert "Page" not in model.requests[-1].text


def test_progress_is_on_the_custom_stream():
    graph, model = searching()
    parts = graph.stream(HELLO, context={"model": model}, stream_mode="custom")
    assert [part["label"] for part in parts if part["event"] == "Progress"] == ["Page 1", "Page 2"]
