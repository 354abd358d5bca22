from graphtroupe import Agent, Ask, Sequential, build

CASES = """
- turns:
  - message: A return
    question: which order
  - message: Never mind
    new_turn: true
    question: {contains: order}
  - message: 12
    keys: {order: 12}
    route: clerk
- message: A return
- message: A return
  question: colour
"""


def test_a_case_expects_a_question_and_its_next_turn_answers(evaluate):
    which = Ask("which", "Which order?", output_key="order", output_schema=int)
    graph = build(Sequential("desk", [Agent("triage", "Sort."), which, Agent("clerk", "Refund {order}.")]))
    passed, unexpected, other = evaluate(graph, {"triage": lambda _: "Sorted.", "clerk": ["Done."]}, CASES)
    assert (passed.problems, passed.outcome, passed.usage["model_calls"]) == ([], "passed", 3)
    assert 'it asks "Which order?"' in unexpected.problems[0].problem
    assert [check.kind for check in other.problems] == ["question"]
