import pytest

from graphtroupe.evals.loading import check_names, load_cases
from graphtroupe.evals.running import Runner, Trial
from graphtroupe.testing import ScriptedModel


@pytest.fixture
def load(tmp_path):
    def load(text, name="cases.yaml"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_cases(path)

    return load


@pytest.fixture
def evaluate(load):
    """The trials of a case file on a scripted model, which is also the judge."""

    def evaluate(graph, script, text, name="cases.yaml", jobs=1):
        cases, model = load(text, name), ScriptedModel(script)
        check_names(cases, graph)
        trials = [Trial(case, model) for case in cases]
        Runner(graph, model, lambda event: None).run(trials, jobs, lambda trial: None)
        model.assert_done()
        return trials

    return evaluate
