import threading

import pytest
from pydantic import BaseModel

from graphtroupe import Agent, File, Parallel, Sequential, Session, Step, Tool, build
from graphtroupe.errors import UsageError
from graphtroupe.testing import call


class Report(BaseModel):
    harmful: bool
    score: float
    code: str
    tags: list[str]


def weather(city: str, days: int = 1) -> str:
    """The forecast."""
    return "Rain."


def problems(trials):
    return ["; ".join(f"{check.kind}: {check.problem}" for check in trial.problems) for trial in trials]


def expecting(evaluate, graph, script, table):
    """Each line of the table is a case. None means that it passes, and text is a part of its problem."""
    trials = evaluate(graph, script, "".join(f"- message: Go\n  {line}\n" for line in table))
    for (line, words), trial, found in zip(table.items(), trials, problems(trials), strict=True):
        assert trial.outcome == ("failed" if words else "passed"), (line, found)
        assert (words or "") in found, line


def test_reply(evaluate):
    table = {
        "reply: it's 251.30": None,
        "reply: [APPLE, 'usd today']": None,
        "reply: [Apple, EUR]": 'lacks "EUR"',
        "reply: 251.31": 'lacks "251.31"',
        "reply: {excludes: [sorry], matches: '\\d+\\.\\d\\d'}": None,
        "reply: {excludes: usd}": 'contains "usd"',
        "reply: {matches: '^apple'}": "does not match",
        "reply: {equals: Apple}": 'not "Apple"',
        "status: failed": "it is done, not failed",
    }
    expecting(evaluate, build(Agent("a", "Go.")), {"a": lambda _: "Apple: it’s 251.30 USD\ntoday"}, table)


def test_keys(evaluate):
    table = {
        "keys: [report]": None,
        "keys: {report.harmful: no, report.score: 1, report.code: 007, report.tags.1: b}": None,
        "keys: {report: {tags: [a, b], code: {contains: '7'}}, report.tags.2: null}": None,
        "keys: {report.harmful: true}": "report.harmful is false, not true",
        "keys: {report.harmful: 0}": "is false, not 0",
        "keys: {report.code: 7}": 'is "007", not 7',
        "keys: {report: {tags: [a]}}": "not a list of 1",
        "keys: {report.tags.2: {excludes: x}}": "is unset",
        "keys: {report: null}": "not null",
    }
    graph = build(Agent("a", "Go.", output_schema=Report, output_key="report"))
    answer = Report(harmful=False, score=1.0, code="007", tags=["a", "b"])
    expecting(evaluate, graph, {"a": lambda _: answer}, table)


def test_tools(evaluate):
    def script(request):
        calls = [call("weather", city="Oslo", days=2), call("weather", city="Lima")]
        return "Rain." if request.messages[-1].type == "tool" else calls

    table = {
        "tools: [weather, weather: {city: Oslo}]": None,
        "tools: [weather: {city: {contains: lim}}, ...]": None,
        "tools: [weather: {days: 2}, weather: {days: null}]": None,
        "tools: [weather: {city: Oslo}]": '"Lima"} was called, and not expected',
        "tools: [weather, weather, weather]": "not called again",
        "tools: [weather: {city: Rome}, ...]": 'city is "Oslo", not "Rome"',
        "tools: []": "not expected",
    }
    expecting(evaluate, build(Agent("a", "Go.", tools=[weather])), {"a": script}, table)


def test_route(evaluate):
    a, b, c, d = (Agent(name, "Go.") for name in "abcd")
    table = {
        "route: d": None,
        "route: [a, b, c, d]": None,
        "route: [a, c, b]": None,
        "route: a": "d replied, not a",
        "route: [b, a]": "not b > a",
        "route: [c, d, b]": "not c > d > b",
        "route: [a, a]": "not a > a",
    }
    graph = build(Sequential("s", [a, Parallel("p", [b, c]), d]))
    expecting(evaluate, graph, dict.fromkeys("abcd", lambda _: "Done."), table)


def test_turns_share_a_conversation_and_a_specialist_keeps_it(evaluate):
    graph = build(Agent("desk", "Go.", sub_agents=[Agent("orders", "Go.", description="Orders.")]))
    script = {
        "desk": [call("transfer_to_agent", agent_name="orders")],
        "orders": ["Coming.", lambda request: request.messages[0].text],
    }
    text = """turns:
      - {message: First, route: orders, tools: []}
      - {message: Second, route: [desk, orders], reply: First}"""
    [trial] = evaluate(graph, script, text)
    assert (trial.outcome, trial.usage["model_calls"]) == ("passed", 3)


def test_approvals(evaluate):
    def script(request):
        return request.messages[-1].text if len(request.messages) > 1 else call("weather", city="Oslo")

    table = {
        "approve: true\n  reply: Rain\n  tools: [weather]\n  route: [a]": None,
        "approve: false\n  reply: rejected": None,
        "status: paused": None,
        "reply: Rain": "waits for approval of weather",
    }
    expecting(evaluate, build(Agent("a", "Go.", tools=[Tool(weather, approval=True)])), {"a": script}, table)


def test_the_judge_sees_the_criterion_and_the_conversation(evaluate):
    def agree(request):
        assert "It is kind." in request.system and '"assistant": "Welcome!"' in request.text
        return {"reason": "Warm.", "passed": True}

    script = {"a": lambda _: "Welcome!", "judge": [agree, {"reason": "Too short.", "passed": False}, *"???"]}
    trials = evaluate(build(Agent("a", "Go.")), script, "- {message: Hi, judge: It is kind.}\n" * 3)
    passed, failed, broken = problems(trials)
    assert (passed, failed) == ("", 'judge: "It is kind." is not met: Too short.')
    assert "no verdict" in broken
    assert (trials[0].usage["model_calls"], trials[0].judge_usage["model_calls"]) == (1, 1)


def test_a_failing_case_does_not_end_the_run(evaluate):
    text = """
    - {turns: [{message: One, inputs: {n: 1}}, Never sent]}
    - {message: Two, inputs: {n: many}}
    - {message: Three, inputs: {n: 007}, reply: 7 times}"""
    script = {"a": [ValueError("broken"), lambda request: request.system]}
    first, second, third = problems(evaluate(build(Agent("a", "{n} times"), inputs={"n": int}), script, text))
    assert ("broken" in first, 'The input "n" must be int' in second, third) == (True, True, "")


def test_a_text_input_may_look_like_a_number(evaluate):
    text = "- {message: Go, inputs: {order: 12, zip: 007}, reply: 12-007}"
    graph = build(Agent("a", "{order}-{zip}"), inputs=["order", "zip"])
    assert problems(evaluate(graph, {"a": [lambda request: request.system]}, text)) == [""]


def test_cases_share_no_memory_and_leave_no_conversation(evaluate, tmp_path):
    graph = build(Agent("a", "Known: [{user:name?}]", output_key="user:name"))
    text = """
    - turns: [Hi, {message: Again, reply: "Known: [You are"}]
    - {message: Hi, reply: {excludes: "[You are"}}"""
    assert problems(evaluate(graph, {"a": lambda request: request.system}, text)) == ["", ""]
    assert not (tmp_path / "home").exists()
    assert Session.conversations() == []


@pytest.mark.parametrize("jobs", [1, 3])
def test_just_so_many_cases_run_at_once(evaluate, jobs):
    together, places = threading.Barrier(jobs), threading.Semaphore(jobs)

    def reply(_):
        assert places.acquire(blocking=False)
        together.wait(20)
        places.release()
        return "Done."

    assert (
        problems(evaluate(build(Agent("a", "Go.")), {"a": reply}, "- message: Hi\n" * 6, jobs=jobs))
        == [""] * 6
    )


def echoing(annotation):
    def echo(given):
        return given

    echo.__annotations__["return"] = annotation
    return build(Step("echo", echo, output_key="out"), inputs={"given": annotation})


@pytest.mark.parametrize(
    ("wanted", "passes"),
    [
        ("{gift: false, sizes: [2.50], code: 007}", True),
        ("{gift: true, sizes: [2.50], code: 007}", False),
        ("{gift: 'false', sizes: [2.50], code: 007}", False),
        ("{gift: false, sizes: [2.50]}", False),
    ],
)
def test_truth_values_and_numbers_inside_an_object_keep_their_meaning(evaluate, wanted, passes):
    text = f"""
    - inputs: {{given: {{gift: false, sizes: [2.5], code: 007}}}}
      keys: {{out: {{equals: {wanted}}}}}"""
    [trial] = evaluate(echoing(dict), {}, text)
    assert [check.kind for check in trial.problems] == ([] if passes else ["keys"])


class Finding(BaseModel):
    reason: str | None = None
    tags: list[dict] = []
    extra: dict = {}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("{out.resaon: null}", '"out" has no field "resaon". Did you mean "reason"?'),
        ("{out: {resaon: null}}", '"out" has no field "resaon"'),
        ("[out.resaon]", '"out" has no field "resaon"'),
        ("{out.reason: {contains: a, exclude: b}}", 'no field "exclude". Did you mean "excludes"?'),
    ],
)
def test_a_misspelt_field_is_refused_and_does_not_pass_as_unset(evaluate, keys, words):
    with pytest.raises(UsageError) as raised:
        evaluate(echoing(Finding), {}, f"- {{inputs: {{given: {{reason: a}}}}, keys: {keys}}}")
    assert words in str(raised.value)


def test_fields_that_a_type_leaves_open_may_be_checked(evaluate):
    text = "- {inputs: {given: {tags: [a: 1]}}, keys: {out: {tags.0.a: 1, extra.any.deep: null}}}"
    assert problems(evaluate(echoing(Finding), {}, text)) == [""]


def test_a_case_can_expect_the_reading_of_a_file(evaluate):
    def report() -> File:
        """Make the report."""
        return File("report.txt", "All is well.")

    script = {"maker": [call("report"), call("read_attachment", name="report.txt"), "Fine."]}
    cases = "- {message: Go, tools: [report, {read_attachment: {name: report.txt}}]}"
    [trial] = evaluate(build(Agent("maker", "Report.", tools=[report])), script, cases)
    assert trial.outcome == "passed"
