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
