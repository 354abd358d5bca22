import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphs.catalogue import PATTERNS, SCENARIOS
from graphtroupe import Session
from tests.support.local_model import small_model_spec

ROOT = Path(__file__).parents[2]


def python(code):
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env, timeout=120)


def test_the_catalogue_the_files_the_server_config_and_the_docs_agree():
    served = json.loads((ROOT / "langgraph.json").read_text())["graphs"]
    assert served == {
        name: {"path": f"graphs.{name}:graph", "description": scenario.summary}
        for name, scenario in SCENARIOS.items()
    }
    files = [path.stem for path in (ROOT / "graphs").glob("*.py") if "\ngraph = " in path.read_text("utf-8")]
    assert sorted(files) == sorted(SCENARIOS)
    assert {scenario.pattern for scenario in SCENARIOS.values()} == set(PATTERNS)
    manual = (ROOT / "docs" / "scenarios.md").read_text("utf-8")
    assert [name for name in SCENARIOS if f"../graphs/{name}.py" not in manual] == []


def test_imports_are_light_and_need_no_key():
    done = python(
        "import sys\n"
        "from graphs.catalogue import SCENARIOS\n"
        "assert not {'langgraph', 'langchain_core', 'pydantic'} & set(sys.modules)\n"
        "assert all(scenario.load().nodes for scenario in SCENARIOS.values())\n"
        "print(*sys.modules)"
    )
    assert done.returncode == 0, done.stderr
    heavy = "langchain_google_genai langchain_openai xllamacpp yfinance ddgs rapidocr streamlit pandas"
    assert not set(heavy.split()) & set(done.stdout.split())


@pytest.mark.parametrize("file", ["tools.py", "tools/__init__.py"])
def test_a_users_own_tools_module_is_named_when_it_hides_ours(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    done = python("from graphs.catalogue import SCENARIOS; SCENARIOS['stock_ticker'].load()")
    assert f'{Path(file)} hides the "tools" package' in done.stderr


@pytest.mark.slow
@pytest.mark.download
def test_a_scenario_on_a_real_small_model(monkeypatch):
    monkeypatch.setattr("graphtroupe.models.local.generation._TEMPERATURE", 0)  # The same text on every run.
    monkeypatch.setattr("graphtroupe.models.local.generation.MAX_OUTPUT_TOKENS", 200)
    session = Session(SCENARIOS["poet_and_translator"].load(), model=small_model_spec())
    result = session.send("Write a poem about the sea.")
    assert result.status == "done", result.error
    assert result.state["poem"].strip() and result.state["translated-poem"] == result.reply
    assert result.usage["output_tokens"] > 10
