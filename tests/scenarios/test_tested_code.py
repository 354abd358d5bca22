import json
import sys

import pytest

from benchmarks.humaneval import measure
from graphs.tested_code import graph
from graphtroupe import Session
from graphtroupe.errors import UsageError
from tests.support.providers import FakeProvider, bad_request
from tools.examples import code_in, examples_in, run_examples

sandbox = pytest.mark.sandbox
ASK = "Write add(a, b).\nassert add(1, 2) == 3\n>>> add(0, 0)\n0"
RIGHT, WRONG = "def add(a, b):\n    return a + b", "def add(a, b):\n    return a - b"


@pytest.fixture
def model(monkeypatch):
    with FakeProvider(RIGHT) as server:
        yield server.use(monkeypatch, "openai")


@sandbox
def test_a_real_failure_goes_back_to_the_coder(start, server):
    result = start("tested_code", {"coder": [WRONG, f"Sorry.\n```python\n{RIGHT}\n```\nThere."]}).send(ASK)
    assert server.agents == ["coder", "coder"]
    assert "FAILED assert add(1, 2) == 3\n    AssertionError: got -1" in server.requests[1].last.text
    assert "passed your tests. Round 1: 1 of 2 passed. Round 2: 2 of 2 passed." in result.reply
    assert result.reply.startswith(f"```python\n{RIGHT}\n```") and "PASSED add(0, 0)" in result.reply


@sandbox
def test_a_model_writes_the_tests_once_if_the_user_gives_none(model):
    model.script({"tester": ["```python\nassert add(2, 2) == 4\n```"], "coder": WRONG})
    session = Session(graph)
    result = session.send("Write add, and assert nothing.")
    assert model.agents == ["tester", *["coder"] * 3]
    assert "add(2, 2)" in model.requests[1].text
    assert "failed the tests that a model wrote" in result.reply and not result.state["test_run"]["passed"]
    model.script({"coder": RIGHT})
    assert "passed your tests. Round 1: 2 of 2 passed.\n" in session.send(ASK).reply


@sandbox
def test_no_tests_is_not_a_pass(model):
    model.script({"tester": "It looks fine.", "coder": RIGHT})
    result = Session(graph).send("Write add.")
    assert result.status == "failed" and "wrote no test" in result.error


def test_without_the_sandbox_it_fails_before_any_model_call(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "eryx", None)
    result = Session(graph).send(ASK)
    assert result.status == "failed" and ".[sandbox]" in result.error
    assert not model.requests


@sandbox
@pytest.mark.parametrize(
    "code",
    [
        "print('PASSED')\nraise SystemExit(0)",
        "import os\nos.write(1, b'[\"3\", null]\\n' * 2)\nos._exit(0)",
        "def add(a, b):\n    raise SystemExit(0)",
        "import os\ndef add(a, b):\n    os._exit(0)",
        "import sys\ndef add(a, b):\n    print('\\n[\"0\", null]', file=sys.__stdout__)",
        "I cannot write that.",
    ],
)
def test_printing_or_exiting_is_not_a_pass(code):
    assert [each.passed for each in run_examples(code, examples_in(ASK))] == [False, False]


@sandbox
def test_how_examples_are_judged():
    code = "def f(x):\n    return {1: 'a', 2: None}[x]\nif __name__ == '__main__':\n    input()"
    tests = {
        '>>> f(1)\n"a"': True,
        ">>> x = 1\n>>> f(x)\n'b'": False,
        ">>> f(2)\nNone": True,
        ">>> f(1) == 'b'": False,
        ">>> f(3)\nTraceback (most recent call last):\n  ...\nKeyError: 3": True,
        ">>> f(1)\nTraceback (most recent call last):\nKeyError: 3": False,
        "```python\ndef f(x): return 'b'\ndef test_f():\n    assert f(1) == 'b'\n```": False,
        "for n in [1]:\n    assert f(n) == 'a'": True,
        "assert f(1 == 'a'": False,
    }
    outcomes = run_examples(code, [example for text in tests for example in examples_in(text)])
    assert [each.passed for each in outcomes] == list(tests.values())


@pytest.mark.parametrize(
    ("message", "found"),
    [
        ("Write f, so that assert f(1) == 2 and assert f(2) == 3.", ["assert f(1) == 2", "assert f(2) == 3"]),
        ("Write f: `assert f(1) == 2` must hold.", ["assert f(1) == 2"]),
        ("Write f.\r\n- assert f([\r\n  1]) == 2\r\nThanks!", ["assert f([\n  1]) == 2"]),
        ('def f(x):\n    """Doubles.\n    >>> f(1)\n    2\n    """', ["f(1) -> 2"]),
        ("Write f.\n```\n>>> f(1)\n2\n```\nThanks!", ["f(1) -> 2"]),
        ("Write f.\n```\nx = f(1)\nassert x == 2\n```", ["x = f(1)\nassert x == 2"]),
        ("Write f. It should assert that x is positive (not zero).", []),
    ],
)
def test_examples_are_found_as_people_write_them(message, found):
    assert [f"{e.source} -> {e.want}" if e.want else e.source for e in examples_in(message)] == found


def test_a_block_that_only_shows_usage_is_not_the_code():
    assert code_in(f"```python\n{RIGHT}\n```\nUse it so:\n```\nadd(x, y)\n```") == RIGHT


@sandbox
def test_the_benchmark_hides_the_tests_scores_both_drafts_and_continues(model, tmp_path):
    prompt = 'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n'
    task = {"prompt": prompt, "entry_point": "add", "test": "def check(f):\n    assert f(400, 17) == 417"}
    data, results = tmp_path / "tasks.jsonl", tmp_path / "results.jsonl"
    data.write_text("\n".join(json.dumps({**task, "task_id": name}) for name in "ab"))
    model.script({"coder": [WRONG, RIGHT, bad_request()]})
    with pytest.raises(UsageError, match="did not finish"):
        measure(data, results, "openai:any", 2, 100)
    model.script({"coder": ["def add(a, b):\n    return 3"]})
    said = measure(data, results, "openai:any", 2, 100)
    assert "First draft: 0 correct, 2 model calls\nFinal code: 1 correct, 3 model calls" in said
    assert "not the hidden tests: 1." in said
    assert not any("417" in request.text for request in model.requests)
    with pytest.raises(UsageError, match="another model"):
        measure(data, results, "openai:other", 2, 100)
