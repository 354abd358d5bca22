"""What an agent remembers follows a conversation from server to server."""

import pytest

from graphtroupe.events import ModelStarted
from tests.cluster.runs import remote
from tests.support.providers import call

pytestmark = pytest.mark.cluster


def test_calls_and_a_summary_are_remembered_and_can_be_shown(cluster):
    script = ["Hello.", "Yes.", call("choose_file"), "Chosen.", "Sure."]
    cluster.model.script({"clerk": script, "clerk.summary": "They said hello."})
    first = remote(cluster.a, "teams:brief")
    second = remote(cluster.b, "teams:brief", first.thread)
    for number, session in enumerate([first, second, first, second]):
        assert session.send(f"Message {number}.").status == "done"
    sent = cluster.model.requests[-1]
    assert "They said hello." in sent.text and "allowed.txt" in sent.text and "Message 0." not in sent.text
    started = [event for event in first.events() if isinstance(event, ModelStarted)][-1]
    shown = [message["text"] for message in first.request(started.call)[1:]]
    assert "They said hello." in shown[0]
    assert shown[1:] == ["Message 2.", "", "allowed.txt", "Chosen.", "Message 3."]
