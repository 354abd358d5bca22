"""The inspector and its dialogs, under Streamlit's own test runner."""

import json
import os
import re
import runpy
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Agent, Session, build
from graphtroupe import events as ev
from graphtroupe.display.diagram import diagram
from graphtroupe.display.shapes import Marks
from graphtroupe.errors import UsageError
from graphtroupe.sessions.timeline import fold
from tests.console import inspected
from tests.console.test_page import drawn, field, text_of, visit
from tests.support.providers import KEY, FakeProvider, Reply, bad_request, call

pytestmark = pytest.mark.usefixtures("provider")


def opened(session, spec, **state):
    page = visit(spec, thread=session.thread)
    for name, value in state.items():
        page.session_state[name] = value
    return drawn(page)


def live_html(page):
    """What `surface` drew."""
    drawn = (json.loads(each.proto.json or "{}") or {} for each in page.get("bidi_component"))
    return "".join(each.get("html", "") for each in drawn)


def own_graph(source):
    Path("own.py").write_text(source)
    return runpy.run_path("own.py")["graph"]


def test_each_attempt_has_its_own_request(provider):
    graph = own_graph(inspected.JUDGE)
    provider.script({"critic": ["bad one", "bad two", "bad three", "worse", {"score": 3}]})
    session = Session(graph)
    assert (session.send("Go").status, session.resume().status) == ("failed", "done")
    calls = fold(session.events()).model_calls
    assert [bool(made.rejected) for made in calls] == [True] * 4 + [False]
    for made, sent in zip(calls, provider.requests, strict=True):
        shown = session.request(made.started.call, 1, made.attempt)
        assert [part["text"] for part in shown[1:]] == [message.text for message in sent.messages]
    assert session.request(calls[1].started.call)[2]["text"] == "worse"
    with pytest.raises(UsageError, match="no attempt 3"):
        session.request(calls[1].started.call, attempt=3)


@pytest.mark.parametrize("name", ["gemini", "openai"])
def test_a_broken_stream_keeps_its_text_and_thoughts(provider, monkeypatch, name):
    provider.use(monkeypatch, name)
    provider.script({"a": [Reply("One two three four five six. " * 9, reasoning="Hm.", cut="reset"), "Ok."]})
    session = Session(own_graph("from graphtroupe import *\ngraph = build(Agent('a', 'A.'))"))
    session.send("Go", on_event=lambda event: None)
    text = text_of(opened(session, os.path.abspath("own.py"), view="Calls", call=0))
    for part in ("a · no reply", "ThoughtsHm.", "cut offOne two", "1 answered call"):
        assert part in text


def test_a_tool_call_is_stored_before_it_runs(provider):
    def look() -> str:
        """Look."""
        return Session(graph, "t").events()[-1].name

    provider.script({"a": [call("look"), "Done."]})
    graph = build(Agent("a", "A.", tools=[look]))
    Session(graph, "t").send("Go")
    assert provider.requests[-1].last.text == "look"


@pytest.mark.parametrize(
    ("turn", "shown"),
    [
        (1, ["cartlist[str]kept", "Written bythe tool add of seller", "Written bya hook of seller"]),
        (1, ["Written bythe user's answer to which", "Written byits initial value", "Item 2MILK"]),
        (1, ["Written byeachRead byshout", '"outcome": "exhausted"', '[\n  "TEA",\n  "MILK"\n]']),
        (2, ["Written bythe tool add of seller, in turn 1"]),
    ],
)
def test_keys_of_an_earlier_turn_name_their_writers(provider, turn, shown):
    session = Session(own_graph(inspected.SHOP))
    inspected.shop_twice(session, provider)
    text = text_of(opened(session, os.path.abspath("own.py"), view="Keys", inspected=turn))
    assert [part for part in shown if part not in text] == []
    assert "Not set" not in text and "nobody" not in text


def marked(page, kind):
    svg = ElementTree.fromstring(re.search("<svg.*</svg>", live_html(page), re.DOTALL)[0])
    return [each.get("data-agent") for each in svg.iterfind(f".//*[@class='{kind}']")]


@pytest.mark.parametrize(
    ("message", "done", "failed", "edges"), [("Go", ["look", "left"], [], 3), ("Fail", ["look"], [], 1)]
)
def test_a_hand_written_graph_shows_the_nodes_that_ran(message, done, failed, edges):
    session = Session(own_graph(inspected.BY_HAND))
    session.send(message)
    page = opened(session, os.path.abspath("own.py"))
    assert (marked(page, "node done"), marked(page, "node failed")) == (done, failed)
    assert len(marked(page, "edge taken")) == edges
    page.session_state["view"] = "Keys"
    assert "Written bylook" in text_of(drawn(page))


@pytest.mark.parametrize("status", ["running", "failed"])
def test_the_node_under_way_is_marked(status):
    graph = SCENARIOS["react"].load()
    states = {("react-agent",): status, ("react-agent", "get_weather"): status}
    svg = diagram(graph, Marks(states, unfinished=status, steps=[["turn.start"], ["react-agent"]]))
    found = ElementTree.fromstring(svg).iterfind(f".//*[@class='node {status}']")
    assert [each.get("data-agent") for each in found] == ["react-agent" + ".tools" * (status == "running")]


def test_a_hand_written_rows_time_includes_its_tool():
    asks, acts = {"path": ("a",), "span": "1-a"}, {"path": ("a",), "span": "2-a"}
    tool = [
        ev.ToolStarted(**acts, call="t", name="f", time=2),
        ev.ToolFinished(**acts, call="t", name="f", time=7),
    ]
    asked = [ev.AgentStarted(**asks, time=1), ev.AgentFinished(**asks, time=2)]
    for before, seconds in ((asked, 6), ([], 5)):
        later = ev.Notice(path=("b",), text="Later.", time=20)
        turn = fold([ev.TurnStarted(message="", time=0), *before, *tool, later])
        assert [(turn.seconds(each), each.state) for each in turn.activations.values()] == [(seconds, "done")]


def test_a_tab_is_selected_even_if_the_browser_sent_none():
    page = visit("react")
    page.session_state["view"] = None
    assert drawn(page).session_state["view"] == "Graph" and "gt-live-diagram" in live_html(page)


class TestTryAgain:
    @pytest.fixture
    def page(self):
        session = Session(SCENARIOS["poet_and_translator"].load())
        session.send("The sea")
        return opened(session, "poet_and_translator", dialog=(session.thread, "try", 1, 0, "x"))

    def tried(self, page, model=None):
        if model:
            page.text_input(key="try-model-x").set_value(model)
        next(button for button in page.button if button.label == "Try it").click()
        deadline = time.monotonic() + 60
        while any(button.label == "Try it" and button.disabled for button in drawn(page).button):
            assert time.monotonic() < deadline
        return text_of(page) + live_html(page)

    def test_a_missing_key_and_a_refusal_are_explained(self, page, provider):
        assert "needs GOOGLE_API_KEY" in self.tried(page, "gemini:other")
        provider.script({"*": bad_request("Out of ink")})
        assert self.tried(page, "openai:other").count("Out of ink") == 1

    def test_a_pasted_key_goes_only_to_its_own_provider(self, page, provider, monkeypatch):
        with FakeProvider("From Gemini.", key="pasted-0123456789abcdef") as gemini:
            monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", gemini.url)
            self.tried(page, "gemini:other")
            field(page, "API key for gemini").set_value(gemini.key)
            assert "From Gemini." in self.tried(page)
            self.tried(page, "openai:other")
            assert [request.key for request in provider.requests[2:]] == [KEY]


def test_a_fork_of_a_fork_and_of_a_deleted_original():
    session = Session(SCENARIOS["poet_and_translator"].load())
    session.send("The sea")
    first = session.fork({"poem": "Roses."})
    second = first.fork({"poem": "Violets."})
    second.resume()
    second.send("The sky")
    assert Session.conversations()[0].title == "Fork with poem edited: The sea"
    page = opened(second, "poet_and_translator", dialog=(second.thread, "compare", "x"))
    assert "Key poemOriginalRoses.This forkViolets." in text_of(page).replace("\n", "")
    assert "Not finished: stopped" in text_of(page)
    first.delete()
    assert "Fork of a conversation that has been deleted" in text_of(drawn(page))
