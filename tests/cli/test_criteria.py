"""Which criteria an ADK eval set is scored by."""

import json

import pytest

AGENT = """
from graphtroupe import Agent, build
from graphtroupe.testing import ScriptedModel
graph = build(Agent("clerk", "Help.", model=ScriptedModel({"clerk": lambda request: "Good day."})))
"""
CASE = {"eval_id": "hello", "conversation": [{"user_content": {"parts": [{"text": "Hello"}]}}]}
SET = "tests/eval/evalsets/shop.evalset.json"
CALLS = json.dumps({"criteria": {"tool_trajectory_avg_score": 1.0}})
WORDS = json.dumps({"criteria": {"response_match_score": 0.5}})


@pytest.fixture(autouse=True)
def project(write, server):
    write("agent.py", AGENT)
    write(SET, json.dumps({"eval_set_id": "shop", "eval_cases": [CASE]}))


@pytest.mark.parametrize("folder", ["tests/eval/evalsets", "tests/eval", "tests"])
def test_eval_config_is_found_and_named(folder, cli, write):
    config = write(f"{folder}/eval_config.json", CALLS)
    done = cli("eval", "agent.py", SET)
    assert done.code == 0
    assert f"Criteria, from {config}: tool_trajectory_avg_score 1." in done.out


def test_the_defaults_are_named(cli):
    done = cli("eval", "agent.py", SET)
    assert done.code == 1
    assert "ADK's defaults: tool_trajectory_avg_score 1, response_match_score 0.8" in done.out


def test_test_config_comes_first_and_the_other_is_named(cli, write):
    used, other = write("tests/eval/evalsets/test_config.json", WORDS), write("tests/eval_config.json", CALLS)
    assert cli("eval", "agent.py", SET, "--json").json["criteria"] == {
        "file": str(used),
        "thresholds": {"response_match_score": 0.5},
        "passed_over": [str(other)],
    }


@pytest.mark.parametrize("flag", ["--config", "--config_file_path"])
def test_the_option_wins(flag, cli, write):
    write("tests/eval/evalsets/test_config.json", WORDS)
    write("mine.json", CALLS)
    assert cli("eval", "agent.py", SET, flag, "mine.json").code == 0


@pytest.mark.parametrize(
    ("cases", "config", "message"),
    [
        (SET, "none.json", "Cannot read none.json"),
        (SET, "wrong.json", 'wrong.json is wrong at "response_match_score"'),
        ("cases.yaml", "wrong.json", "cases.yaml is not one"),
    ],
)
def test_criteria_that_cannot_apply_are_refused(cases, config, message, cli, write):
    write("cases.yaml", "- message: Hi")
    write("wrong.json", WORDS.replace("0.5", '"high"'))
    done = cli("eval", "agent.py", cases, "--config", config)
    assert (done.code, message in done.err) == (2, True)
