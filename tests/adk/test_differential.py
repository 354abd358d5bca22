"""The same project and the same replies give the same run on ADK and on our graph."""

from dataclasses import replace

import pytest

from graphtroupe.testing import call
from tests.adk.agent_cases import CASES, add, agent
from tests.adk.differential import Case, assert_same, compare, on_adk, on_graphtroupe
from tests.adk.random_trees import random_tree

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:.*\[EXPERIMENTAL\]")


@pytest.mark.parametrize("name", CASES)
def test_a_feature_works_as_on_adk(name):
    case = CASES[name]
    theirs = on_adk(case)
    expected = {"status": "done"} | case.expect
    assert {field: getattr(theirs[-1], field) for field in expected} == expected, theirs[-1].error
    assert_same(theirs, on_graphtroupe(case))


@pytest.mark.parametrize("seed", range(20))
def test_a_random_tree_works_as_on_adk(seed):
    assert [turn.status for turn in compare(random_tree(seed))] == ["done", "done"]


def _adder(instruction="Help.", name="a", b=2, answer="three", **options):
    script = {name: ["hello", call("add", a=1, b=b), answer]}
    return Case(lambda: agent(name, instruction, tools=[add], **options), script)


@pytest.mark.parametrize(
    ("changed", "field"),
    [
        (_adder(name="b"), "agents"),
        (_adder(b=3), "calls"),
        (_adder("Hinder."), "shown"),
        (_adder(include_contents="none"), "shown"),
        (_adder(output_key="sum"), "state"),
        (_adder(answer="four"), "reply"),
        (replace(_adder("{absent}"), script={}), "status"),
    ],
)
def test_the_comparison_notices_a_difference(changed, field):
    with pytest.raises(AssertionError, match=f"differs in {field}"):
        assert_same(on_adk(_adder()), on_graphtroupe(changed))
