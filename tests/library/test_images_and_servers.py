"""Attachments and MCP servers, as an agent meets them."""

import io
import sys
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from graphtroupe import Agent, Context, Session, build
from graphtroupe.errors import UsageError
from graphtroupe.events import Notice
from graphtroupe.mcp import McpServer
from graphtroupe.testing import ScriptedModel
from tests.support.providers import PROVIDERS, FakeProvider, HttpError, call


def picture(name="a.png"):
    buffer = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(buffer, "PNG")
    return name, buffer.getvalue()


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_image_reaches_the_agent_its_tools_and_later_turns(provider, monkeypatch):
    def names(context: Context) -> list[str]:
        return [image.name for image in context.attachments]

    root = Agent("a", "", tools=[Agent("helper", "", description="Looks."), names])
    asks = call("helper", request="Look")
    script = {"a": [asks, "Red.", asks + call("names"), "Still red."], "helper": ["Red.", "Nothing."]}
    with FakeProvider(script) as server:
        server.use(monkeypatch, provider)
        session = Session(build(root))
        session.send("", attachments=[picture()])
        session.send("And now?")
    server.assert_done()
    assert [len(request.images) for request in server.asked("helper")] == [1, 0]
    assert [len(request.images) for request in server.asked("a")] == [1] * 4
    assert "[Attached: a.png]" in server.requests[0].text
    assert '["a.png"]' in server.requests[-1].text
    assert "base64" not in str([event.to_json() for event in session.events(1)])


def test_a_model_that_refuses_images_is_asked_again_without_and_the_user_is_told(monkeypatch):
    refusal = HttpError(400, "This model does not support image input.")
    events = []
    with FakeProvider({"a": lambda request: refusal if request.images else "I cannot see it."}) as server:
        server.use(monkeypatch, "openai")
        result = Session(build(Agent("a", ""))).send("Look", attachments=[picture()], on_event=events.append)
    assert result.reply == "I cannot see it."
    assert any("cannot see images" in event.text for event in events if isinstance(event, Notice))


def test_a_bad_attachment_is_refused_before_anything_is_stored():
    session = Session(build(Agent("a", "")), model=ScriptedModel({}))
    with pytest.raises(UsageError, match=r"notes\.png: it is not an image"):
        session.send("Look", attachments=[("notes.png", b"plain text")])
    assert session.result() is None


def test_a_dead_mcp_server_fails_the_turn_before_any_model_call():
    server = McpServer([sys.executable, "-c", "raise SystemExit('no database')"])
    result = Session(build(Agent("a", "", tools=[server])), model=ScriptedModel({})).send("Go")
    assert (result.status, result.usage["model_calls"]) == ("failed", 0)
    assert "no database" in result.error


@pytest.mark.slow
@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_agent_calls_a_real_stdio_server(provider, monkeypatch):
    tools = McpServer([sys.executable, Path(__file__).parents[1] / "support" / "mcp_server.py"], timeout=60)
    with closing(tools), FakeProvider({"a": [call("add", a=2, b=3), "Five."]}) as server:
        server.use(monkeypatch, provider)
        assert Session(build(Agent("a", "", tools=[tools]))).send("Add").reply == "Five."
    assert "5" in server.requests[1].last.text
