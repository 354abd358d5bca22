"""The comparisons of `benchmarks.adk_samples` pass what is the same, and name what is not."""

import json
import sys

import pytest

from benchmarks.adk_samples import projects, sessions
from graphtroupe.adk.tools import ToolCall

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", r"ignore:.*\[EXPERIMENTAL\]")

AGENT = """
from google.adk.agents import LlmAgent
from tests.adk.agent_cases import remember

root_agent = LlmAgent(name="clerk", model="gemini-2.5-flash", tools=[remember])
"""


@pytest.fixture
def in_place(tmp_path, monkeypatch):
    """Stands in for the child process."""
    folder = tmp_path / "sample_shop"
    folder.mkdir()
    (folder / "agent.py").write_text(AGENT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda function, *args: (function(folder, *args), None)


@pytest.mark.parametrize(
    ("told", "kept", "field"), [("tea", "tea", None), ("jam", "tea", "calls"), ("tea", "jam", "state")]
)
def test_a_session_is_held_to_its_recording(in_place, tmp_path, told, kept, field):
    def event(author, role, part, **rest):
        return {"author": author, "content": {"role": role, "parts": [part]}, **rest}

    made = {"id": "fc-1", "name": "remember"}
    response = {"functionResponse": made | {"response": {"cart": [told]}}}
    events = [
        event("user", "user", {"text": "Tea."}),
        event("clerk", "model", {"functionCall": made | {"args": {"item": "tea"}}}),
        event("clerk", "user", response, actions={"stateDelta": {"cart": [kept]}}),
        event("clerk", "model", {"text": "Done."}),
    ]
    (file := tmp_path / "tea.json").write_text(json.dumps({"events": events}))
    theirs, ours = sessions.check(in_place, file)
    if field:
        assert f"differs in {field}" in theirs and "just as ADK does" in ours
    else:
        assert (theirs, ours) == (None, None)


def test_a_project_is_held_to_adk(in_place, monkeypatch):
    assert projects.check(in_place, {}) == (None, None)
    own = ToolCall._through_adk
    monkeypatch.setattr(ToolCall, "_through_adk", lambda self, _, asked: own(self, {"item": "jam"}, asked))
    assert "differs in calls" in projects.check(in_place, {})[1]
