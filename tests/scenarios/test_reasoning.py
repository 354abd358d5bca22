"""Plan-and-solve and reflection."""

import json

import pytest

from graphs.plan_and_solve import MAX_STEPS
from tests.support.scenarios import FEEDBACK, FINAL_CODE, FIRST_CODE, PLAN

LONG_PLAN = [f"Step {number}" for number in range(500)]


def test_each_step_sees_the_task_the_plan_and_earlier_results(start, server):
    result = start("plan_and_solve").send("Write the report.")
    results = ["Result 1.", "Result 2.", "Result 3."]
    assert result.state == {"plan": PLAN, "plan_fallback": False, "results": results, "answer": result.reply}
    for index, asked in enumerate(server.asked("solver")):
        assert "Write the report." in asked.text
        assert [asked.text.count(step) for step in PLAN] == [1 + (step == PLAN[index]) for step in PLAN]
        assert [text for text in results if text in asked.text] == results[:index]
    assert [server.requests[-1].text.count(text) for text in results] == [1, 1, 1]


@pytest.mark.parametrize("bad", ["First this, then that.", "[]", '[" "]'])
def test_a_plan_that_cannot_be_used_is_retried_and_then_replaced(start, server, bad):
    session = start("plan_and_solve", {"planner": [bad, bad, bad, json.dumps(PLAN)]})
    state = session.send("Write the report.").state
    assert (state["plan"], state["plan_fallback"], state["results"]) == (
        ["answer directly"],
        True,
        ["Result 1."],
    )
    assert session.send("Again.").state["plan_fallback"] is False


@pytest.mark.parametrize("plan", [LONG_PLAN, LONG_PLAN[: MAX_STEPS + 1], {"steps": LONG_PLAN}])
def test_a_plan_that_stays_over_the_cap_fails_and_names_it(start, server, plan):
    result = start("plan_and_solve", {"planner": json.dumps(plan)}).send("Write the report.")
    assert result.status == "failed" and f"cap of {MAX_STEPS}" in result.error
    assert server.agents == ["planner"] * 3


def test_a_plan_that_is_shortened_to_the_cap_runs(start, server):
    plans = [json.dumps(LONG_PLAN), json.dumps(LONG_PLAN[:MAX_STEPS])]
    result = start("plan_and_solve", {"planner": plans}).send("Write the report.")
    assert f"at most {MAX_STEPS}" in server.requests[1].last.text
    assert len(result.state["results"]) == MAX_STEPS


def test_the_trajectory_lists_this_turns_attempts_and_reviews(start):
    session = start("reflection")
    for _ in range(2):
        result = session.send("All primes up to n")
        assert result.state["trajectory"] == [
            {"type": "attempt", "code": FIRST_CODE},
            {"type": "review", "feedback": FEEDBACK, "needs_improvement": True},
            {"type": "attempt", "code": FINAL_CODE},
            {"type": "review", "feedback": "It is as fast as can be.", "needs_improvement": False},
        ]
        assert result.reply == f"```python\n{FINAL_CODE}\n```\n\nThe critic accepted this code in round 2."


def test_the_verdict_counts_and_not_the_words_and_the_last_code_is_reviewed(start, server):
    codes = [f"```python\nversion = {number}\n```" for number in range(3)]
    critic = {"needs_improvement": True, "feedback": "No improvement needed."}
    result = start("reflection", {"programmer": codes, "critic": critic}).send("All primes up to n")
    assert server.agents == ["programmer", "critic"] * 3
    assert codes[2] in server.requests[-1].text and codes[1] not in server.requests[-1].text
    assert result.reply.startswith(f"{codes[2]}\n\nThe critic did not accept")
