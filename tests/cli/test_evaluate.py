import _thread
import json
import threading

import pytest

from tests.support.providers import FakeProvider

CASES = "- {name: '[red]sky', message: Sky, reply: blue}\n- {message: Grass, reply: green}\n"


@pytest.fixture
def teacher(monkeypatch, write):
    write("cases.yaml", CASES)

    def answer(request):
        return "Blue and green." if request.model == "strong" else "Blue."

    with FakeProvider({"science-teacher": answer}) as server:
        server.use(monkeypatch, "openai")
        yield server


def test_two_models_side_by_side(cli, teacher):
    done = cli("eval", "science_teacher", "cases.yaml", "--model", "openai:strong", "--model", "openai:weak")
    rows = {line.split()[0]: line.split() for line in done.out.splitlines() if line.strip()}
    assert done.code == 1
    assert [(rows[name][1], rows[name][5]) for name in ("[red]sky", "Grass", "Total")] == [
        ("1/1", "1/1"),
        ("1/1", "0/1"),
        ("2/2", "1/2"),
    ]
    assert 'Failed: Grass (openai:weak)\n  reply: it lacks "green": "Blue."' in done.out
    assert "[4/4]" in done.err


@pytest.mark.parametrize(("rate", "code"), [("1", 1), ("51%", 1), ("0.5", 0)])
def test_json_repeats_and_the_exit_code(cli, teacher, rate, code):
    words = ("--model", "openai:weak", "--repeat", "3", "--min-pass", rate, "--json")
    done = cli("eval", "science_teacher", "cases.yaml", *words)
    [result] = done.json["models"]
    assert (done.code, done.json["status"]) == (code, "failed" if code else "passed")
    assert (result["passed"], result["total"], result["usage"]["model_calls"]) == (3, 6, 6)
    assert result["checks"]["reply"] == {"passed": 3, "total": 6}
    assert result["cases"][1]["runs"][0]["turns"][0]["reply"] == "Blue."


def test_an_unscored_criterion_is_named_and_fails_ci(cli, teacher, write):
    write("old.test.json", json.dumps([{"query": "Sky", "reference": "Blue."}]))
    write("test_config.json", json.dumps({"criteria": {"response_match_score": 0.8, "safety_v1": 1}}))
    done = cli("eval", "science_teacher", "old.test.json")
    assert done.code == 1 and "unscored" in done.out and "safety_v1" in done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gone.yaml"], "Cannot read gone.yaml"),
        (["cases.yaml", "--repeat", "0"], "whole number"),
        (["cases.yaml", "--min-pass", "85"], "not a rate"),
        (["cases.yaml", "--model", "openai:weak", "--model", "gemini:x"], "GOOGLE_API_KEY"),
    ],
)
def test_wrong_usage_costs_no_call(cli, teacher, words, message):
    done = cli("eval", "science_teacher", *words)
    assert (done.code, teacher.requests) == (2, []) and message in done.err


def test_ctrl_c_keeps_what_finished(cli, write, monkeypatch):
    write("cases.yaml", CASES)
    ended = threading.Event()

    def interrupt(_):
        _thread.interrupt_main()
        ended.wait(20)
        return "Green."

    with FakeProvider({"science-teacher": ["Blue.", interrupt]}) as server:
        server.use(monkeypatch, "openai")
        done = cli("eval", "science_teacher", "cases.yaml", "--jobs", "1", "--min-pass", "0", "--json")
        ended.set()
    outcomes = [case["runs"][0]["outcome"] for case in done.json["models"][0]["cases"]]
    assert (done.code, done.json["status"], outcomes) == (1, "stopped", ["passed", "not run"])
