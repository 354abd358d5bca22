"""Servers whose tools and results are not as the SDK or a provider expects."""

import json
import sys
from pathlib import Path

import pytest

from graphtroupe import Agent, Session, build
from graphtroupe.events import ModelStarted, Notice
from graphtroupe.mcp import McpServer
from graphtroupe.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

TEXT = {"type": "string"}
BY_ID = {"properties": {"id": TEXT, "kind": {"const": "id"}}, "required": ["id", "kind"]}
BY_MAIL = {"properties": {"mail": TEXT, "kind": {"const": "mail"}}, "required": ["mail", "kind"]}
SCHEMAS = {
    "echo": {},
    "any_of": {"anyOf": [BY_ID, BY_MAIL]},
    "one_of": {"oneOf": [{"$ref": "#/$defs/Id"}, BY_MAIL], "$defs": {"Id": BY_ID}},
    "all_of": {"allOf": [BY_ID, {"properties": {"mail": TEXT}}]},
    "ref": {"$ref": "#/definitions/Id", "definitions": {"Id": BY_ID}},
    "tree": {"type": "object", "properties": {"name": TEXT, "child": {"$ref": "#"}}},
    "dead": {"type": "object", "properties": {"x": {"$ref": "#/$defs/Missing"}, "y": TEXT}},
    "mistyped": {"type": "object", "properties": {"x": {"type": "str", "description": "A word."}}},
    "unreadable": "a schema",
    "a.b": {},
    "a_b": {},
}
TOOLS = [
    *({"name": name, "inputSchema": schema} for name, schema in SCHEMAS.items()),
    {"name": "bare", "annotations": 1, "outputSchema": {"type": "object", "required": ["never"]}},
    {"description": "No name."},
]


@pytest.fixture(scope="module")
def server():
    script = Path(__file__).parent / "support" / "odd_mcp_server.py"
    server = McpServer([sys.executable, script, json.dumps(TOOLS)], timeout=60)
    yield server
    server.close()


def use(server, *calls):
    model, events = ScriptedModel({"a": [*calls, "Done."]}), []
    result = Session(build(Agent("a", "", tools=[server])), model=model).send("Go.", on_event=events.append)
    assert result.status == "done", result.error
    return [message.text for message in model.requests[-1].messages if message.type == "tool"], events


def text(words):
    return {"type": "text", "text": words}


def test_a_combination_at_the_top_becomes_one_object(server):
    started = next(event for event in use(server)[1] if isinstance(event, ModelStarted))
    offered = {tool["name"]: tool for tool in started.tools}
    kind = {"anyOf": [{"const": "id"}, {"const": "mail"}]}
    for name in ("any_of", "one_of"):
        properties = {"id": TEXT, "kind": kind, "mail": TEXT}
        assert offered[name]["parameters"] == {
            "type": "object",
            "properties": properties,
            "required": ["kind"],
        }
        assert "(id, kind) or (mail, kind)" in offered[name]["description"]
    assert offered["ref"]["parameters"] == {"type": "object", **BY_ID}
    assert list(offered["all_of"]["parameters"]["properties"]) == ["id", "kind", "mail"]
    assert offered["all_of"]["parameters"]["required"] == ["id", "kind"]
    assert offered["dead"]["parameters"]["properties"] == {"x": {}, "y": TEXT}
    assert offered["mistyped"]["parameters"]["properties"] == {"x": {"description": "A word."}}
    assert {"a_b", "a_b_2", "bare", "tree"} <= offered.keys()


def test_each_broken_tool_is_named_once_and_the_rest_work(server):
    results, events = use(server, call("bare"), call("dead"))
    assert results[0] == results[1] and results[0].isdigit()
    notices = [event.text for event in events if isinstance(event, Notice)]
    for notice, word in zip(notices, ['"dead"', '"mistyped"', '"unreadable"', "no name"], strict=True):
        assert word in notice


@pytest.mark.parametrize(
    ("content", "structured", "wanted"),
    [
        ([text("One order.")], {"id": 7}, 'One order.\n{"id": 7}'),
        ([text('{"id":7}')], {"id": 7}, '{"id":7}'),
        ([text("a"), text("b")], {"result": ["a", "b"]}, "a\nb"),
        ([], {"result": []}, '{"result": []}'),
        ([text("a"), {"type": "chart", "points": [1]}], None, 'a\n{"type": "chart", "points": [1]}'),
        (
            [{"type": "resource", "resource": {"uri": "a://b", "blob": "AA=="}}],
            None,
            '["[File: b (application/octet-stream, 1 bytes)]"]',
        ),
    ],
)
def test_a_result_arrives_whole_and_once(server, content, structured, wanted):
    answer = {"content": content} | ({"structuredContent": structured} if structured else {})
    assert use(server, call("echo", answer=answer))[0] == [wanted]


def test_an_unreadable_result_leaves_the_server_running(server):
    (before, broken, after), _ = use(
        server, call("echo"), call("echo", answer={"isError": [1]}), call("echo")
    )
    assert before == after and "cannot be read" in json.loads(broken)["error"]


def test_a_sound_tool_works_with_an_sdk_that_has_no_middleware(monkeypatch):
    import mcp

    real = mcp.Client
    monkeypatch.setattr(mcp, "Client", lambda transport: real(transport))
    script = Path(__file__).parent / "support" / "odd_mcp_server.py"
    listed = [{"name": "echo", "inputSchema": {"type": "object"}}]
    plain = McpServer([sys.executable, script, json.dumps(listed)], timeout=60)
    try:
        results, events = use(plain, call("echo", answer={"content": [text("Hello.")]}))
    finally:
        plain.close()
    assert results == ["Hello."]
    assert ["mcp<2.5" in event.text for event in events if isinstance(event, Notice)] == [True]


def test_an_image_in_a_result_becomes_a_file(server):
    answer = {"content": [text("A chart."), {"type": "image", "data": "AA==", "mimeType": "image/png"}]}
    [result] = use(server, call("echo", answer=answer))[0]
    assert result == '["A chart.", "[File: image-6e340b9c.png (image/png, 1 bytes)]"]'
