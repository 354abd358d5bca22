"""The fold of a turn's events."""

import subprocess
import sys

from pydantic import BaseModel

from graphtroupe import Agent, Session, Tool, build
from graphtroupe import events as ev
from graphtroupe.sessions.timeline import Timeline, fold
from graphtroupe.testing import ScriptedModel, call

A = {"path": ("a",), "span": "1"}
BEGUN = [ev.TurnStarted(message="Hi", time=0), ev.AgentStarted(**A, time=1)]
RESUMED = [ev.TurnStarted(message="Hi", resumed=True, time=100), ev.AgentStarted(**A, time=100)]


class Review(BaseModel):
    passed: bool


def test_attempts_that_were_redone_are_kept_and_add_up_to_the_usage():
    model = ScriptedModel({"critic": ["Bad 1", "Bad 2", "Bad 3", '{"passed": true}']})
    session = Session(build(Agent("critic", "Judge.", output_schema=Review)), model=model)
    assert session.send("Go").status == "failed"
    result = session.resume()
    turn = fold(session.events())
    assert [each.text for each in turn.model_calls] == ["Bad 1", "Bad 2", "Bad 3", '{"passed": true}']
    assert [each.redone for each in turn.model_calls] == [True, False, False, False]
    assert turn.usage == result.usage and turn.usage["model_calls"] == 4
    assert [(each.state, len(each.calls)) for each in turn.activations.values()] == [("done", 4)]


def test_calls_that_a_kill_cut_off_stay_stopped_when_the_turn_is_done():
    asked = [
        ev.ModelStarted(**A, call="m", model="x", time=2),
        ev.ToolStarted(**A, call="t", name="f", time=3),
    ]
    again = [
        ev.ModelStarted(**A, call="m", model="x", time=100),
        ev.ModelFinished(**A, call="m", text="Hi", input_tokens=7, time=104),
        ev.ToolStarted(**A, call="t", name="f", time=104),
        ev.ToolFinished(**A, call="t", name="f", time=106),
        ev.TurnEnded(status="done", time=106),
    ]
    turn = fold([*BEGUN, *asked, *RESUMED, *again])
    assert [(each.state, turn.seconds(each)) for each in turn.model_calls] == [("stopped", 1), ("done", 4)]
    assert [(each.state, turn.seconds(each)) for each in turn.tool_calls] == [("stopped", 0), ("done", 2)]
    assert turn.usage == {"model_calls": 1, "input_tokens": 7, "output_tokens": 0}


def test_a_late_report_of_a_cut_off_call_is_not_another_attempt():
    late = ev.ModelFinished(**A, call="m", error="Lost.", answered=False, stopped=True, time=100)
    turn = fold([*BEGUN, ev.ModelStarted(**A, call="m", model="x", time=1), RESUMED[0], late])
    assert [(each.state, each.error, each.end) for each in turn.model_calls] == [("stopped", "Lost.", 1)]


def test_a_call_that_waited_and_was_edited_is_one_attempt():
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    model = ScriptedModel({"clerk": [call("pay", amount=700), "Done."]})
    session = Session(build(Agent("clerk", "Pay.", tools=[Tool(pay, approval=True)])), model=model)
    turn = Timeline()
    (waiting,) = session.send("Go", on_event=turn.add).approvals
    assert (turn.status, turn.approvals, turn.tool_calls[0].state) == ("paused", [waiting], "waiting")
    session.resume(answers={waiting.call: {"approve": True, "args": {"amount": 170}}}, on_event=turn.add)
    assert [(each.state, each.started.args) for each in turn.tool_calls] == [("done", {"amount": 170})]
    assert (turn.status, turn.approvals, turn.reply) == ("done", [], "Done.")


def test_a_reply_whose_start_was_lost_still_has_a_row():
    turn = fold([ev.ModelFinished(**A, call="m", text="Hi", output_tokens=3)])
    assert [each.text for each in turn.model_calls] == ["Hi"] and turn.usage["output_tokens"] == 3


def test_sources_leave_out_those_of_a_reply_that_was_thrown_away():
    bad = ev.ModelFinished(**A, call="m0", sources=[{"title": "Bad", "url": "b"}], error="Cut off.")
    good = ev.ModelFinished(**A, call="m1", sources=[{"title": "Good", "url": "g"}])
    assert fold([*BEGUN, bad, good]).sources() == {"g": "Good"}


def test_it_is_light_to_import():
    program = "import sys, graphtroupe.sessions.timeline; sys.exit('pydantic_core' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
