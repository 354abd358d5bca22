"""Functions, LangChain tools, toolsets and blocks as tools."""

import asyncio
import functools
import json
import threading

import pytest
from langchain_core.tools import ToolException, tool
from pydantic import BaseModel

from graphtroupe import Agent, Context, Loop, Parallel, Sequential, Session, Step, Tool, build, exit_loop
from graphtroupe.errors import LimitError, ModelError, StepError
from graphtroupe.events import AgentStarted, ToolFinished, ToolStarted
from graphtroupe.testing import ScriptedModel, call
from tests.support import providers
from tests.support.teams import EXIT, PATIENCE, run, said, shown


class Point(BaseModel):
    x: int


def add(a: int, b: int = 10) -> int:
    """Add two numbers."""
    return a + b


def result_of(tools, *calls, **options):
    _, model = run(Agent("a", "", tools=tools), {"a": [list(calls), "Done."]}, **options)
    results = [message.text for message in model.requests[-1].messages if message.type == "tool"]
    return results[0] if len(results) == 1 else results


def helper(name="helper", instruction="", **options):
    return Agent(name, instruction, description="Helps.", **options)


def test_arguments_are_converted_to_their_types():
    def shift(point: Point, schema: str, config: float = 0.5) -> Point:
        return Point(x=point.x + len(schema) + int(config))

    assert result_of([add], call("add", a="1", b="2"), call("add", a=1)) == ["3", "11"]
    assert result_of([shift], call("shift", point={"x": 1}, schema=123, config="2")) == '{"x": 6}'
    assert result_of([functools.partial(add, b=5)], call("add", a=1)) == "6"


def test_the_model_is_offered_a_lean_schema(monkeypatch):
    with providers.FakeProvider({"a": ["Hi."]}) as server:
        server.use(monkeypatch, "openai")
        Session(build(Agent("a", "", tools=[add, helper()]))).send("Hi")
    number = {"type": "integer"}
    assert [offered["function"] for offered in server.requests[0].body["tools"]] == [
        {
            "name": "add",
            "description": "Add two numbers.",
            "parameters": {"type": "object", "properties": {"a": number, "b": number}, "required": ["a"]},
        },
        {
            "name": "helper",
            "description": "Helps.",
            "parameters": {
                "type": "object",
                "properties": {"request": {"type": "string"}},
                "required": ["request"],
            },
        },
    ]


@pytest.mark.parametrize(
    ("made", "error"),
    [
        (call("add", a="one"), "Wrong arguments: a: Input should be a valid integer"),
        (call("add", a=1, c=2), "Wrong arguments: c: Extra inputs are not permitted"),
        (call("sub"), 'There is no tool "sub". The tools are: add, divide, leave.'),
        (call("divide"), "ZeroDivisionError: division by zero"),
        (call("leave"), "The tool tried to end the program"),
    ],
)
def test_a_failure_goes_back_to_the_model(made, error):
    def divide() -> float:
        return 1 / 0

    def leave() -> None:
        raise SystemExit(2)

    assert json.loads(result_of([add, divide, leave], made))["error"].startswith(error)


def test_an_agent_with_no_tools_is_told_so():
    assert "You have no tools" in result_of([], call("add"))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_async_and_langchain_tools(asynchronous):
    async def wait(text: str) -> str:
        await asyncio.sleep(0)
        return text

    @tool
    def loud(text: str) -> str:
        """Shout."""
        return text.upper()

    @tool
    async def refuse() -> str:
        """Refuse."""
        raise ToolException("No.")

    calls = [call("wait", text="a"), call("loud", text="b"), call("refuse"), call("loud")]
    results = result_of([wait, loud, refuse], *calls, asynchronous=asynchronous)
    assert results == ["a", "B", '{"error": "No."}', '{"error": "Wrong arguments: text: Field required"}']


def test_an_async_tool_runs_on_the_caller_s_event_loop():
    async def main():
        loop = asyncio.get_running_loop()

        async def same() -> bool:
            return asyncio.get_running_loop() is loop

        model = ScriptedModel({"a": [call("same"), lambda request: request.messages[-1].text] * 2})
        graph = build(Parallel("p", [Agent("a", "", tools=[same], output_key="out")]))
        plain = await graph.ainvoke({"messages": "Go"}, context={"model": model})
        return plain["out"], (await Session(graph, model=model).asend("Go")).state["out"]

    assert asyncio.run(main()) == ("true", "true")


def test_a_tool_reads_keys_but_cannot_change_them():
    def peek(context: Context) -> list[int]:
        context.keys["numbers"].append(3)
        return context.keys["numbers"]

    root = Sequential("s", [Step("s1", lambda: [1, 2], output_key="numbers"), Agent("a", "", tools=[peek])])
    state, model = run(root, {"a": [call("peek"), "Done."]})
    assert (state["numbers"], model.requests[1].messages[-1].text) == ([1, 2], "[1, 2]")


def test_a_hung_tool_times_out():
    released = threading.Event()

    def hang() -> bool:
        return released.wait(PATIENCE)

    assert "timed out after 0.05 s" in result_of([Tool(hang, timeout=0.05)], call("hang"))
    released.set()


def test_a_toolset_is_resolved_at_run_time():
    class Shelf:
        tools = ()

        async def get_tools(self):
            return self.tools

    shelf = Shelf()
    graph = build(Agent("a", "", tools=[shelf]))
    shelf.tools = [add]
    model = ScriptedModel({"a": [call("add", a=1), lambda request: request.messages[-1].text]})
    assert said(graph.invoke({"messages": "Go"}, context={"model": model})) == [("a", "11")]
    with pytest.raises(StepError, match=r'toolset Shelf of "a" failed.*"add" is a duplicate'):
        run(Agent("a", "", tools=[shelf, add]), {})


def test_a_block_sees_only_its_request_and_keeps_its_keys():
    inner = Sequential(
        "team", [Agent("x", "", output_key="out"), Agent("y", "<{out}>")], description="A team."
    )
    root = Sequential("s", [Agent("first", "", output_key="out"), Agent("a", "", tools=[inner])])
    script = {"first": ["f"], "a": [call("team", request="Do it"), "Done."], "x": ["x1"], "y": ["y1"]}
    state, model = run(root, script)
    assert shown(model.requests_of("x")[0]) == shown(model.requests_of("y")[0]) == [("human", "Do it")]
    assert model.requests_of("y")[0].system.endswith("<x1>")
    assert model.requests[-1].messages[-1].text == "y1"
    assert (state["out"], said(state)) == ("f", [("first", "f"), ("a", "Done.")])


def test_a_block_called_twice_in_one_reply_answers_each_call():
    barrier = threading.Barrier(2, timeout=PATIENCE)

    def answer(request):
        barrier.wait()
        return request.messages[0].text.upper()

    script = {"a": [[call("helper", request="x"), call("helper", request="y")], "Done."], "helper": answer}
    _, model = run(Agent("a", "", tools=[helper(output_key="out")]), script)
    assert shown(model.requests[-1])[-2:] == [("tool", "X"), ("tool", "Y")]


def test_two_agents_may_share_a_block():
    shared = helper()
    root = Sequential("s", [Agent("a", "", tools=[shared]), Agent("b", "", tools=[shared])])
    asks = [call("helper", request="x"), lambda request: request.messages[-1].text]
    assert said(run(root, {"a": asks, "b": asks, "helper": ["1", "2"]})[0]) == [("a", "1"), ("b", "2")]


def test_a_loop_as_a_tool_returns_its_last_answer_and_its_exit_stays_inside():
    refine = Loop(
        "refine",
        [Agent("w", ""), Agent("r", "", tools=[exit_loop])],
        max_iterations=3,
        description="Refines.",
    )
    root = Loop("outer", [Agent("a", "", tools=[refine])], max_iterations=2)
    script = {"a": [call("refine", request="x"), "a1", "a2"], "w": ["v1", "v2"], "r": ["No.", EXIT]}
    state, model = run(root, script)
    assert model.requests_of("a")[1].messages[-1].text == "v2"
    assert state["outer"]["outcome"] == "exhausted"


def test_a_step_as_a_tool_gives_its_value_or_its_error():
    half = Step("half", lambda x: 10 // x, description="Divides.", input_schema=Point, output_key="out")
    assert result_of([half], call("half", x=2)) == "5"
    assert "ZeroDivisionError" in json.loads(result_of([half], call("half", x=0)))["error"]


def test_a_block_s_events_sources_and_tokens_reach_the_run(monkeypatch):
    def search() -> list[dict[str, str]]:
        return [{"title": "A page", "url": "https://example.com/a"}]

    script = {
        "a": [providers.call("helper", request="x"), "Done."],
        "helper": [providers.call("search"), "Found."],
    }
    events = []
    with providers.FakeProvider(script) as server:
        server.use(monkeypatch, "gemini")
        result = Session(build(Agent("a", "", tools=[helper(tools=[search])]))).send(
            "Go", on_event=events.append
        )
    outer = next(e for e in events if isinstance(e, ToolStarted))
    inner = next(e for e in events if isinstance(e, AgentStarted) and e.agent == "helper")
    assert (inner.path, inner.parent_call) == (("a", "helper"), outer.call)
    assert [e.sources for e in events if isinstance(e, ToolFinished)] == [search(), []]
    assert result.usage["model_calls"] == 4
    assert result.usage["output_tokens"] == sum(getattr(e, "output_tokens", 0) for e in events) > 0


def test_failures_of_the_run_pass_up_through_a_block(monkeypatch):
    root, asks = Agent("a", "", tools=[helper()]), [call("helper", request="x")]
    with pytest.raises(ModelError, match='"helper" failed'):
        run(root, {"a": asks, "helper": lambda _: ""})
    monkeypatch.setenv("GRAPHTROUPE_MAX_MODEL_CALLS", "1")
    with pytest.raises(LimitError, match='"helper"'):
        run(root, {"a": asks})
