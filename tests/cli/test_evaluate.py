import _thread
import json
import threading

import pytest

from tests.support.providers import FakeProvider, HttpError, call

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
    assert [(rows[name][1], rows[name][6]) for name in ("[red]sky", "Grass", "Total")] == [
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


RESUME = ("--jobs", "1", "--resume", "out/runs.jsonl", "--json")
AGENT = "import graphtroupe as g, wording\ngraph = g.build(g.Agent('science-teacher', wording.JOB))"


def test_a_resumed_eval_runs_only_what_is_missing_and_reports_all(cli, teacher, tmp_path):
    words = ("eval", "science_teacher", "cases.yaml", "--model", "openai:weak", *RESUME)
    whole = cli(*words)
    assert cli(*words).json == whole.json and len(teacher.requests) == 2

    file = tmp_path / "out/runs.jsonl"
    file.write_bytes(file.read_bytes()[:-20])  # As a kill in mid-write leaves it.
    resumed = cli(*words)
    assert len(teacher.requests) == 3 and "1 of 2 runs were saved" in resumed.err and "[2/2]" in resumed.err
    for figure in ("passed", "usage", "checks"):
        assert resumed.json["models"][0][figure] == whole.json["models"][0][figure]

    more = cli(*words, "--repeat", "2", "--model", "openai:strong")
    assert len(teacher.requests) == 3 + 2 + 4
    assert [(model["passed"], model["total"]) for model in more.json["models"]] == [(2, 4), (4, 4)]


@pytest.mark.parametrize("edited", ["cases.yaml", "agent.py", "wording.py"])
def test_saved_runs_of_other_code_or_cases_are_not_used(cli, teacher, write, tmp_path, edited):
    write("agent.py", AGENT)
    write("wording.py", "JOB = 'Teach.'")
    cli("eval", "agent.py", "cases.yaml", *RESUME)
    write(edited, (tmp_path / edited).read_text() + "\n# Edited.\n")
    done = cli("eval", "agent.py", "cases.yaml", *RESUME)
    assert len(teacher.requests) == 4 and "not used" in done.err


def test_a_run_that_the_provider_refused_is_tried_again(cli, write, monkeypatch):
    write("cases.yaml", CASES)
    with FakeProvider({"science-teacher": ["Blue.", HttpError(401, "Who?"), "Green."]}) as server:
        server.use(monkeypatch, "openai")
        codes = [cli("eval", "science_teacher", "cases.yaml", *RESUME).code for _ in range(2)]
    assert (codes, len(server.requests)) == ([1, 0], 3)


def test_a_run_that_failed_on_a_bad_reply_is_kept(cli, write, monkeypatch):
    write("cases.yaml", "- message: Sky")
    with FakeProvider({"science-teacher": lambda _: call("no_such_tool")}) as server:
        server.use(monkeypatch, "openai")
        first, again = (cli("eval", "science_teacher", "cases.yaml", *RESUME) for _ in range(2))
    assert "wrong call" in first.out and again.json == first.json and len(server.requests) == 3


@pytest.mark.parametrize(("file", "message"), [("cases.yaml", "does not hold"), (".", "Cannot keep runs")])
def test_a_wrong_file_to_resume_from_is_left_alone(cli, teacher, tmp_path, file, message):
    done = cli("eval", "science_teacher", "cases.yaml", "--resume", file)
    assert (done.code, teacher.requests) == (2, []) and message in done.err
    assert (tmp_path / "cases.yaml").read_text() == CASES
