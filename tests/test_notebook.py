import json
from pathlib import Path

import pytest

from graphs.poet_and_translator import graph
from tests.support.providers import MODELS, FakeProvider
from tests.support.scenarios import CALLS, FRENCH_POEM, script

TOUR = Path(__file__).parents[1] / "examples" / "tour.ipynb"


def test_the_tour_stores_no_outputs():
    cells = json.loads(TOUR.read_text("utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_tour_runs(monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    tour = nbformat.read(TOUR, as_version=4)
    with FakeProvider(script) as server:
        server.use(monkeypatch, "gemini")
        nbclient.execute(tour, timeout=180, startup_timeout=180)
        graph.invoke({"messages": "The sea"})

    outputs = [output for cell in tour.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert f"The model is {MODELS['gemini']}" in printed
    assert "code-refiner-loop -> final-presenter" in printed
    assert printed.count(FRENCH_POEM) == 2
    assert "1 wiring problem" in printed
    diagram, result = (output.data["text/html"] for output in outputs if "data" in output)
    assert "<svg" in diagram and "code-reviewer" in diagram
    assert "fast(n)" in result

    assert server.agents == CALLS["code_refiner"] + CALLS["poet_and_translator"] * 3
    bodies = [request.body for request in server.requests[-6:]]
    declared, by_hand, scenario = bodies[:2], bodies[2:4], bodies[4:]
    assert declared == by_hand == scenario
