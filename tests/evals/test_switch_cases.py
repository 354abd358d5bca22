from graphtroupe import Agent, Sequential, Switch, build

CASES = """
- message: Two teas
  route: [triage, route, seller]
- message: Two teas
  route: clerk
"""


def test_a_route_says_which_case_must_run(evaluate):
    route = Switch("route", on="kind", cases={"buy": Agent("seller", ""), "return": Agent("clerk", "")})
    graph = build(Sequential("desk", [Agent("triage", "Sort.", output_key="kind"), route]))
    passed, failed = evaluate(graph, {"triage": lambda _: "buy", "seller": lambda _: "Added."}, CASES)
    assert (passed.outcome, [check.problem for check in failed.problems]) == (
        "passed",
        ["seller replied, not clerk"],
    )
