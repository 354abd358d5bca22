import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.providers import FakeProvider, call

GUIDE = Path(__file__).parents[2] / "docs" / "testing.md"


def clerk(request):
    return (
        request.last.text
        if request.last.role == "tool"
        else call("count_in_stock", product=request.last.text)
    )


@pytest.mark.slow
def test_from_new_to_the_guides_replay_test(cli, tmp_path, monkeypatch):
    assert cli("new", "shop").code == 0
    monkeypatch.chdir(tmp_path / "shop")
    Path(".env").write_bytes(Path(".env.example").read_bytes())
    with (
        FakeProvider({"clerk": clerk, "writer": lambda r: r.system}) as server,
        monkeypatch.context() as patch,
    ):
        server.use(patch, "openai")
        assert cli("eval", "agent.py", "cases.yaml").code == 0
        assert cli("run", "agent.py", "How much tea is in stock?", "--record", "tea.json").code == 0
    [test] = re.findall(
        r"```python\n(# test_replay\.py\n.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL
    )
    Path("test_replay.py").write_text(test)
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "2 passed" in tested.stdout, tested.stdout

    assert (
        "12"
        in cli("run", "agent.py", "How much tea is in stock?", "--replay", "tea.json", "--json").json["reply"]
    )
    changed = cli("run", "agent.py", "How much milk is in stock?", "--replay", "tea.json")
    assert changed.code == 1 and "-How much tea is in stock?\n+How much milk is in stock?" in changed.err


def test_the_project_is_wired_and_named_for_studio(cli, tmp_path):
    (tmp_path / "my shop" / ".venv").mkdir(parents=True)
    assert "cd 'my shop'" in cli("new", "my shop").out
    config = json.loads((tmp_path / "my shop" / "langgraph.json").read_text())
    assert config["graphs"] == {"my_shop": "./agent.py:graph"}
    assert cli("check", "my shop/agent.py").code == 0


@pytest.mark.parametrize("name", ["shop", "shop/agent.py", "shop/agent.py/inner", " "])
def test_nothing_is_overwritten(cli, write, name):
    mine = write("shop/agent.py", "mine")
    assert cli("new", name).code == 2
    assert (mine.read_text(), list(mine.parent.iterdir())) == ("mine", [mine])
