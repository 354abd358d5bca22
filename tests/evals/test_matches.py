from graphtroupe import Agent, build
from graphtroupe.evals import matching


def test_a_pattern_that_backtracks_without_end_fails_its_check(evaluate, monkeypatch):
    monkeypatch.setattr(matching, "_SEARCH_SECONDS", 0.2)
    case = "- {message: Hi, reply: {matches: '^(a+)+$'}}"
    [trial] = evaluate(build(Agent("a", "Help.")), {"a": ["a" * 60 + "!"]}, case)
    assert "Simplify the pattern" in trial.problems[0].problem
