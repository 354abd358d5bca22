import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from tests.support.providers import PROVIDERS, FakeProvider
from tests.support.scenarios import script
from tests.support.services import services  # noqa: F401


@pytest.fixture(params=PROVIDERS)
def server(request, monkeypatch, services):  # noqa: F811
    """The common script, over each wire format."""
    with FakeProvider(script) as running:
        yield running.use(monkeypatch, request.param)
    assert not running.refusals


@pytest.fixture
def start(server):
    """Opens a conversation with a scenario. Agents that are named get other replies than the script's."""

    def session(name, replies=None):
        server.script({**(replies or {}), "*": script})
        return Session(SCENARIOS[name].load())

    return session
