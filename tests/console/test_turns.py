"""The view model, from hand-made events and from those of real runs."""

import subprocess
import sys
import threading

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Agent, Parallel, Session, Tool, build
from graphtroupe import events as ev
from graphtroupe.sessions.timeline import Timeline, ToolCall, fold
from tests.support.providers import Reply, bad_request, call
from tests.support.scenarios import CALLS, FIRST_CODE, MESSAGES, PLAN, attachments, script
from tests.support.services import services  # noqa: F401
from ui.console import panels
from ui.console.outline import Branches, Items, Outline, Rounds
from ui.console.trace import trace

A = {"path": ("a",), "span": "1"}
STREAMING = [
    ev.TurnStarted(message="Hi", time=0),
    ev.AgentStarted(**A, time=1),
    ev.ModelStarted(**A, call="m", model="x", time=1),
    ev.Text(**A, call="m", text="Hel", time=2),
    ev.Text(**A, call="m", text="lo", time=3),
]


def running(events, now):
    timeline = Timeline(events)
    timeline.advance(now)
    return timeline


def outline_of(name):
    graph = SCENARIOS[name].load()
    session = Session(graph)
    session.send(MESSAGES[name], attachments=attachments(name))
    return Outline(graph, fold(session.events()))


def test_streamed_text_gathers_under_its_call():
    turn = running(STREAMING, 5)
    (asked,) = turn.model_calls
    assert (turn.status, asked.state, asked.text, turn.seconds(asked)) == ("running", "running", "Hello", 4)


def test_a_turn_with_no_end_and_no_run_was_stopped():
    turn = fold(STREAMING)
    assert (turn.status, turn.activations["1"].state) == ("stopped", "stopped")


def test_work_that_is_redone_keeps_its_first_attempt():
    again = [
        ev.TurnStarted(message="Hi", resumed=True, time=100),
        ev.AgentStarted(**A, time=100),
        ev.ModelStarted(**A, call="m", model="x", time=100),
        ev.Text(**A, call="m", text="Good", time=101),
    ]
    turn = running([*STREAMING, ev.TurnEnded(status="stopped", time=3), *again], 102)
    assert [(c.text, c.state) for c in turn.model_calls] == [("Hello", "stopped"), ("Good", "running")]
    assert "Hello" not in trace(Outline(None, turn), unfolded=True)
    assert turn.clock() == 5  # Not the 97 seconds between the runs.


def test_a_call_shows_all_that_came_with_its_reply():
    reply = ev.ModelFinished(
        **A,
        call="m",
        input_tokens=1200,
        cached_tokens=1000,
        output_tokens=50,
        reasoning_tokens=30,
        thoughts="Look <b>it</b> up.",
        sources=[{"title": "Tides", "url": "https://sea.example.com/"}],
        provider_tools=[{"name": "web_search", "args": {"query": "moon"}, "result": "High at six."}],
    )
    turn = fold([*STREAMING, ev.TurnStarted(message="Hi", resumed=True), STREAMING[2], reply])
    page = panels.calls(turn, turn.model_calls[1], [])
    for part in (
        "<b>a · stopped</b>",
        "<b>1. a</b>",
        "1,200 in (1,000 cached) · 50 out (30 reasoning)",
        "Look &lt;b&gt;it&lt;/b&gt; up.",
        "The provider ran web_search",
        "High at six.",
        'href="https://sea.example.com/"',
    ):
        assert part in page


def test_the_text_of_a_thrown_away_attempt_is_not_shown():
    turn = running([*STREAMING, ev.ModelFinished(**A, call="m", text="Hello", error="Cut off.")], 5)
    assert "Hello" not in trace(Outline(None, turn), unfolded=True)


def test_a_download_shows_progress_until_work_goes_on():
    download = [*STREAMING[:3], ev.Progress(**A, label="Downloading", done=1, total=4)]
    assert "25%" in trace(Outline(None, running(download, 2)), unfolded=True)
    assert running([*download, STREAMING[3]], 2).progress is None


@pytest.mark.usefixtures("provider", "services")
class TestScenarios:
    @pytest.mark.parametrize("name", SCENARIOS)
    def test_every_call_is_there_and_every_agent_is_drawn(self, name):
        outline = outline_of(name)
        turn = outline.turn
        assert sorted(asked.started.agent for asked in turn.model_calls) == sorted(CALLS[name])
        assert set(outline.marks().states.values()) == {"done"}
        assert trace(outline, unfolded=True).count('class="gt-work') == len(turn.activations)

    def test_branches_stand_in_declared_order(self):
        outline = outline_of("company_detective")
        research, report = outline.top()
        assert isinstance(research, Branches) and report.name == "report-compiler"
        assert [work.name for (work,) in research.branches] == CALLS["company_detective"][:3]
        assert "https://news.example.com/about-nvidia" in outline.turn.sources()

    def test_rounds_are_numbered_and_compared(self):
        outline = outline_of("code_refiner")
        loop, _ = outline.top()
        assert isinstance(loop, Rounds) and (list(loop.rounds), loop.outcome) == ([1, 2], "exited")
        assert [outline.draft_before(parts[0]) for parts in loop.rounds.values()] == [None, FIRST_CODE]
        assert '<div class="added">+    return fast(n)</div>' in trace(outline, unfolded=True)

    def test_a_loop_that_runs_out_says_so(self, provider):
        provider.script({"code-reviewer": "Not yet.", "*": script})
        outline = outline_of("code_refiner")
        assert "Ran out of rounds" in trace(outline, unfolded=True)
        assert "exhausted, 3 of 3" in outline.marks().notes.values()

    def test_a_plan_ticks_off(self, provider):
        provider.script({"solver": ["One.", bad_request()], "*": script})
        _, plan = outline_of("plan_and_solve").top()
        assert isinstance(plan, Items)
        assert [(i.value, i.state) for i in plan.items] == list(
            zip(PLAN, ["done", "failed", None], strict=True)
        )

    def test_an_agent_tool_nests_under_its_call(self):
        outline = outline_of("search_agent_as_tool")
        (researcher,) = outline.top()
        (asked,) = (made for made in researcher.calls if isinstance(made, ToolCall))
        assert [work.name for work in outline.under(asked)] == ["news-search-agent-tool"]

    def test_the_active_specialist_and_a_transfer_are_on_the_route(self):
        graph = SCENARIOS["support_agent"].load()
        session = Session(graph)
        session.send("Where is my order?")
        session.send("It is broken.")
        outline = Outline(graph, fold(session.events()))
        assert outline.marks().moves == {
            ("support-agent", "order-agent"),
            ("order-agent", "after-sale-agent"),
        }
        assert "stays with order-agent" in trace(outline, unfolded=True)


def test_an_approval_inside_an_agent_tool_waits_at_every_level(provider):
    def pay() -> str:
        """Pay."""
        return "Paid."

    clerk = Agent("clerk", "Pay.", description="Pays.", tools=[Tool(pay, approval=True)])
    graph = build(Agent("boss", "Delegate.", tools=[clerk]))
    provider.script({"boss": [call("clerk", request="Pay"), "Done."], "clerk": [call("pay"), "Paid."]})
    session = Session(graph)
    session.send("Go")
    states = Outline(graph, fold(session.events())).marks().states
    assert states == dict.fromkeys([("boss",), ("boss", "clerk"), ("boss", "clerk", "pay")], "waiting")
    session.resume(approve=True)
    turn = fold(session.events())
    assert [asked.state for asked in (*turn.model_calls, *turn.tool_calls)] == [
        "done"
    ] * 6 and not turn.approvals


def test_a_call_that_was_stopped_did_not_fail(provider):
    provider.script({"a": Reply("Never finished.", pause=threading.Event())})
    session = Session(build(Agent("a", "A.")))
    session.send("Go", on_event=lambda event: isinstance(event, ev.Text) and session.stop())
    assert [asked.state for asked in fold(session.events()).model_calls] == ["stopped"]


def test_a_skipped_branch_stays_failed(provider):
    graph = build(Parallel("both", [Agent("a", "A."), Agent("b", "B.")], optional=["b"]))
    provider.script({"a": "Fine.", "b": bad_request()})
    session = Session(graph)
    session.send("Go")
    turn = fold(session.events())
    assert {work.name: (work.state, work.skipped) for work in turn.activations.values()} == {
        "a": ("done", False),
        "b": ("failed", True),
    }


def test_the_view_model_does_not_import_streamlit():
    program = "import sys, ui.console.trace, ui.console.panels; sys.exit('streamlit' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_each_running_tools_progress_is_shown_as_text_until_it_ends():
    def line(call, label):
        return ev.Progress(**A, call=call, label=label, done=0, from_code=True)

    calls = [ev.ToolStarted(**A, call=call, name="search") for call in "xy"]
    events = [*STREAMING[:2], *calls, line("x", "Old"), line("x", "<b>New</b>"), line("y", "Other")]
    both = trace(Outline(None, Timeline(events)), unfolded=True)
    assert "&lt;b&gt;New" in both and "Other" in both and "Old" not in both
    events += [ev.ToolFinished(**A, call="x", name="search"), line("x", "Late")]
    one = trace(Outline(None, Timeline(events)), unfolded=True)
    assert "Other" in one and "New" not in one and "Late" not in one
