from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from pydantic import BaseModel

from graphtroupe import Agent, Session, build
from graphtroupe.events import Text
from graphtroupe.testing import ScriptedModel, ScriptError, call

SYSTEM, HELLO = SystemMessage('You are the agent "a".\nBe kind.'), HumanMessage("Hello")
CALLING = AIMessage("", tool_calls=[{"name": "add", "args": {}, "id": "1"}])
RESULT = ToolMessage("3", tool_call_id="1")


class Point(BaseModel):
    x: int


def add(a: int, b: int) -> int:
    """Add."""
    return a + b


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        (" Two  words\n", " Two  words\n", []),
        ({"x": "é"}, '{"x":"é"}', []),
        (["a", "b"], '["a","b"]', []),
        (Point(x=1), '{"x":1}', []),
        (call("add", tool=1), "", [("add", {"tool": 1})]),
        (["Wait.", call("f"), call("g", p=Point(x=1))], "Wait.", [("f", {}), ("g", {"p": {"x": 1}})]),
        (AIMessage([{"type": "text", "text": "Block"}]), "Block", []),
        (lambda request: request.messages[-1].text.upper(), "HELLO", []),
    ],
)
def test_each_kind_of_reply(reply, text, calls, streamed):
    model = ScriptedModel({"a": [reply]})
    first, *rest = model.stream([SYSTEM, HELLO]) if streamed else [model.invoke([SYSTEM, HELLO])]
    message = sum(rest, first)
    assert (message.text, [(made["name"], made["args"]) for made in message.tool_calls]) == (text, calls)


def test_requests_are_kept_and_text_streams():
    graph = build(Agent("a", "Add up.", tools=[add]))
    with ScriptedModel({"a": [call("add", a=1, b=2), "It is 3."]}) as model:
        events = list(Session(graph, model=model).stream("1+2"))
    assert [event.text for event in events if isinstance(event, Text)] == ["It", " is", " 3."]
    last = model.requests_of("a")[-1]
    assert (last.agent, last.tools, len(last.messages), len(model.requests)) == ("a", ["add"], 3, 2)
    assert last.text == 'You are the agent "a".\nAdd up.\n1+2\nadd({"a": 1, "b": 2})\n3'


@pytest.mark.parametrize(
    ("script", "words"),
    [({"b": []}, 'the script has "b"'), ({"a": []}, "model call 1, but its script has only 0")],
)
def test_a_call_outside_the_script_fails_once_and_is_remembered(script, words):
    model = ScriptedModel(script)
    assert words in Session(build(Agent("a", "Go.")), model=model).send("Hello").error
    assert len(model.requests) == 1
    with pytest.raises(ScriptError, match=words):
        model.assert_done()


def test_unused_replies_fail_but_hide_no_other_error():
    with (
        pytest.raises(ScriptError, match=r'"a" left 1 of 2.*Second'),
        ScriptedModel({"a": ["1", "Second"]}) as m,
    ):
        m.invoke([SYSTEM, HELLO])
    with pytest.raises(KeyError), ScriptedModel({"a": [KeyError("x"), "Unused"]}) as model:
        model.invoke([SYSTEM, HELLO])


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([], "only a system message"),
        ([HELLO, AIMessage("Hi")], "ends on the model's own words"),
        ([HELLO, CALLING, HELLO], "has no result"),
        ([HELLO, CALLING, RESULT, RESULT], "answers no open call"),
        ([HELLO, AIMessage("Hi"), CALLING, RESULT], "follows neither"),
        ([HELLO, SYSTEM, HELLO], "not at the start"),
        ([HumanMessage("")], "is empty"),
    ],
)
def test_what_providers_refuse_is_refused(messages, words):
    with pytest.raises(ScriptError, match=words):
        ScriptedModel({"a": ["Fine."]}).invoke([SYSTEM, *messages])


def test_threads_each_get_another_reply():
    replies = [str(number) for number in range(200)]
    with ScriptedModel({"a": replies}) as model, ThreadPoolExecutor(8) as pool:
        given = pool.map(lambda _: model.invoke([SYSTEM, HELLO]).text, replies)
        assert sorted(given, key=int) == replies
