"""Every scenario on the configured model and the real services: about fifty requests in all.

A model words things as it likes, so these check the route taken and the shape of the result.
"""

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from graphtroupe.events import AgentStarted, ToolFinished
from graphtroupe.models.choice import spec_of
from graphtroupe.settings import load_settings
from tests.support.scenarios import CALLS, MESSAGES, attachments

pytestmark = pytest.mark.live

TOOLS = {
    "stock_ticker": "lookup_stock_ticker",
    "latest_news": "web_search",
    "search_agent_as_tool": "web_search",
    "company_detective": "web_search",
    "content_moderation": "safety-worker",
    "react": "get_weather",
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name, tmp_path, monkeypatch):
    if spec_of(None, load_settings()).startswith("local"):
        pytest.skip("needs GOOGLE_API_KEY, or a hosted model in GRAPHTROUPE_MODEL")
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(tmp_path))
    session = Session(SCENARIOS[name].load())
    result = session.send(MESSAGES[name], attachments=attachments(name))
    assert result.status == "done" and result.reply, result.error

    events = session.events()
    assert set(CALLS[name]) <= {event.agent for event in events if isinstance(event, AgentStarted)}
    if name in TOOLS:
        calls = [event for event in events if isinstance(event, ToolFinished)]
        assert TOOLS[name] in {call.name for call in calls if not call.error}, calls
    assert not result.state.get("plan_fallback")
    if name == "content_moderation":
        report = result.state["report"]
        assert "GARAGE" in report["text"].upper() and not report["is_harmful"]
