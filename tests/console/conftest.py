import pytest

from tests.support.providers import FakeProvider
from tests.support.scenarios import script


@pytest.fixture
def provider(monkeypatch):
    with FakeProvider(script) as server:
        yield server.use(monkeypatch, "openai")
