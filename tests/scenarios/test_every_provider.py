"""Each scenario on each wire format, whole and then streamed, with reasoning that must be sent back."""

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from tests.support.providers import ALL_PROVIDERS, FakeProvider
from tests.support.scenarios import CALLS, EXPECTED, MESSAGES, attachments, script


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize("provider", ALL_PROVIDERS)
def test_it_runs_on_a_model_that_thinks(name, provider, monkeypatch, services):
    with FakeProvider(script, thinking=True) as server:
        server.use(monkeypatch, provider)
        session = Session(SCENARIOS[name].load())
        first = session.send(MESSAGES[name], attachments=attachments(name))
        assert first.status == "done", first.error
        assert sorted(server.agents) == sorted(CALLS[name])
        *_, last = session.stream(MESSAGES[name], attachments=attachments(name))
        assert last.status == "done", last.error
    assert EXPECTED[name] in first.reply and EXPECTED[name] in last.reply
    assert {request.provider for request in server.requests} == {provider}
    assert not server.refusals
