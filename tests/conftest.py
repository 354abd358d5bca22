import os

import pytest

os.environ["LANGGRAPH_STRICT_MSGPACK"] = "true"

SETTING_PREFIXES = ("GRAPHTROUPE_", "GOOGLE_", "GEMINI_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Keep each test away from the developer's keys, `.env` and conversations."""
    if request.node.get_closest_marker("live"):
        return
    for name in list(os.environ):
        if name.startswith(SETTING_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
