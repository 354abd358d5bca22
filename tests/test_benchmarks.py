"""The benchmark's harness works, and requests stay as small as docs/benchmarks.md says."""

from pathlib import Path

import pytest

from benchmarks.compare.bench import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bench():
    with serving(adk=Path("not-needed")) as running:
        yield running


@pytest.mark.parametrize(
    ("workload", "calls", "bytes_of_adk"),
    [("pipeline", 2, 2_813), ("searchers", 7, 19_862), ("refiner", 7, 32_966)],
)
def test_a_turn_sends_little_more_than_half_of_what_adk_sent(bench, workload, calls, bytes_of_adk):
    with bench.worker("graphtroupe", workload) as worker:
        counted = worker.order("in_order", threads=["one"])
    assert counted["calls"] == calls
    assert 0 < counted["bytes"] <= 0.55 * bytes_of_adk


@pytest.mark.parametrize("side", ["create_agent", "by_hand"])
def test_a_rival_remembers_its_tool_results_as_we_do(bench, side):
    with bench.workers([side, "graphtroupe"], "assistant") as workers:
        theirs, ours = (worker.order("in_order", threads=["one"] * 3)["bytes"] for worker in workers)
    assert theirs == pytest.approx(ours, rel=0.05)


def test_a_seeded_conversation_sends_what_a_real_one_does(bench):
    with bench.worker("by_hand", "long_pipeline") as worker:
        worker.order("in_order", threads=["real", "real", "real", "seeded"])
        worker.order("seed", thread="seeded", turns=2)
        real, seeded = (worker.order("in_order", threads=[name])["bytes"] for name in ("real", "seeded"))
    assert seeded == real
