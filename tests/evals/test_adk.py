import json

import pytest

from graphtroupe import Agent, build
from graphtroupe.errors import UsageError
from graphtroupe.evals.rouge import rouge_1
from graphtroupe.testing import call

TRAJECTORY, RESPONSE = "tool_trajectory_avg_score", "response_match_score"
SIX, TEN = ({"name": "roll", "args": {"sides": sides}, "id": "adk-1"} for sides in (6, 10))
REPLY = "The dice were rolled."


def roll(sides: int) -> int:
    """Roll a die."""
    return 1


def dealer(request):
    return REPLY if request.messages[-1].type == "tool" else [call("roll", sides=6), call("roll", sides=10)]


def invocation(calls=(SIX, TEN), reply=REPLY):
    return {
        "user_content": {"parts": [{"text": "Roll", "inline_data": None}], "role": "user"},
        "final_response": {"parts": [{"text": reply}]},
        "intermediate_data": {"tool_uses": calls, "intermediate_responses": []},
    }


def eval_set(*conversation, **more):
    return {"eval_set_id": "s", "eval_cases": [{"eval_id": "c", "conversation": conversation, **more}]}


@pytest.fixture
def score(evaluate, tmp_path):
    def score(data, criteria=None, graph=None, script=None):
        if criteria is not None:
            (tmp_path / "test_config.json").write_text(json.dumps({"criteria": criteria}))
        graph = graph or build(Agent("dealer", "Roll.", tools=[roll]))
        [trial] = evaluate(graph, script or {"dealer": dealer}, json.dumps(data), "dice.evalset.json")
        return trial

    return score


CAMEL = {
    "evalSetId": "s",
    "evalCases": [
        {
            "evalId": "c",
            "conversation": [
                {
                    "userContent": {"parts": [{"text": "Roll"}]},
                    "finalResponse": {"parts": [{"text": REPLY}]},
                    "intermediateData": {
                        "invocationEvents": [
                            {"author": "dealer", "content": {"parts": [{"functionCall": made}]}}
                            for made in (SIX, {"name": "adk_request_confirmation"}, TEN)
                        ]
                    },
                }
            ],
        }
    ],
}
OLD_TURNS = [
    {
        "query": "Roll",
        "reference": REPLY,
        "expected_tool_use": [{"tool_name": "roll", "tool_input": made["args"]} for made in (SIX, TEN)],
    }
]


@pytest.mark.parametrize(
    "data", [eval_set(invocation()), CAMEL, OLD_TURNS, [{"name": "c", "data": OLD_TURNS}]]
)
def test_each_form_is_scored_by_the_default_criteria(score, data):
    trial = score(data)
    assert (trial.outcome, [check.kind for check in trial.checks]) == (
        "passed",
        ["status", TRAJECTORY, RESPONSE],
    )


@pytest.mark.parametrize(
    ("calls", "rule", "outcome"),
    [
        ([TEN, SIX], {}, "failed"),
        ([TEN, SIX], {"ignoreArgs": True}, "passed"),
        ([TEN], {"match_type": "EXACT"}, "failed"),
        ([TEN], {"match_type": "in order"}, "passed"),
        ([TEN, SIX], {"matchType": 1}, "failed"),
        ([TEN, SIX], {"match_type": "ANY_ORDER"}, "passed"),
        ([TEN, TEN], {"match_type": "ANY_ORDER"}, "failed"),
        ([SIX, TEN], {"args_matcher": {"kind": "subset"}}, "unscored"),
    ],
)
def test_trajectory_rules(score, calls, rule, outcome):
    assert score(eval_set(invocation(calls)), {TRAJECTORY: {"threshold": 1, **rule}}).outcome == outcome


def test_a_threshold_is_on_the_mean_of_the_turns(score):
    data = eval_set(invocation(), invocation(reply="Nothing alike"))
    assert score(data, {RESPONSE: 0.5}).outcome == "passed"
    [check] = score(data, {RESPONSE: 0.6}).problems
    assert check.problem.startswith("0.50 is below 0.6; in turn 2")


def test_transfers_count_as_calls_and_a_block_tools_own_calls_do_not(score):
    inner = Agent("dealer", "Roll.", description="Rolls.", tools=[roll])
    table = Agent("table", "Hello {name}.", description="Plays.", tools=[inner], output_key="said")
    graph = build(Agent("host", "Go.", sub_agents=[table]), inputs=["name"])
    script = {
        "host": [call("transfer_to_agent", agent_name="table")],
        "table": [call("dealer", request="Go"), lambda request: request.system.splitlines()[1]],
        "dealer": dealer,
    }
    calls = [
        {"name": "transfer_to_agent", "args": {"agent_name": "table"}},
        {"name": "dealer", "args": {"request": "Go"}},
    ]
    data = eval_set(
        invocation(calls, "Hello Ada."),
        session_input={"app_name": "x", "user_id": "u", "state": {"name": "Ada"}},
        final_session_state={"said": "Hello Ada."},
    )
    trial = score(data, None, graph, script)
    assert (trial.outcome, len(trial.checks)) == ("passed", 4)


@pytest.mark.parametrize(
    ("data", "criteria", "unscored"),
    [
        (eval_set(invocation()), {TRAJECTORY: 1, "safety_v1": 0.8, "token_usage_v1": 0}, ["safety_v1"]),
        (eval_set(invocation(), rubrics=[{"rubric_id": "kind"}]), None, ["rubrics"]),
        (eval_set(conversation_scenario={"starting_prompt": "Hi"}), None, ["conversation_scenario"]),
    ],
)
def test_what_we_cannot_score_is_reported_and_not_passed(score, data, criteria, unscored):
    trial = score(data, criteria)
    assert (trial.outcome, trial.case.unscored) == ("unscored", unscored)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"eval_cases": [\n{"eval_id": "c"},\n]}', r"line [23]: .*comma"),
        (json.dumps(eval_set({"final_response": None})), "eval_cases.0.conversation.0.userContent"),
        (json.dumps(eval_set(invocation())).replace("tool_uses", "tool_use"), "tool_use"),
        (json.dumps(eval_set({**invocation(), "intermediate": {}})), "intermediate"),
        (json.dumps(eval_set()), "has no conversation"),
        ('[{"query": "Hi"}, {"reference": "Hi"}]', "'query' is missing"),
    ],
)
def test_a_broken_set_is_refused(load, text, words):
    with pytest.raises(UsageError, match=words):
        load(text, "dice.evalset.json")


@pytest.mark.parametrize(
    ("text", "reference", "expected"),
    [
        ("The cats were running!", "the cat runs", 6 / 7),
        ("北京下雨", "北京晴", 4 / 7),
        ("Café 3.5", "cafe 3", 2 / 5),
        ("", "", 0),
    ],
)
def test_rouge(text, reference, expected):
    assert rouge_1(text, reference) == pytest.approx(expected)
