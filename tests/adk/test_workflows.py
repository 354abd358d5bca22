"""ADK's `Workflow` graphs, as graphs of ours."""

import pytest

from tests.adk.differential import assert_same, compare, on_adk, on_graphtroupe
from tests.adk.random_workflows import random_workflow
from tests.adk.workflow_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:.*\[EXPERIMENTAL\]")


@pytest.mark.parametrize("name", CASES)
def test_a_feature_works_as_on_adk(name):
    case = CASES[name]
    theirs = on_adk(case)
    expected = {"status": "done"} | case.expect
    assert {field: getattr(theirs[-1], field) for field in expected} == expected, theirs[-1].error
    assert_same(theirs, on_graphtroupe(case))


@pytest.mark.parametrize("seed", range(10))
def test_a_random_workflow_works_as_on_adk(seed):
    assert [turn.status for turn in compare(random_workflow(seed))] == ["done", "done"]
