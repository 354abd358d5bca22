import pytest

from tests.support.providers import ALL_PROVIDERS, PROVIDERS, FakeProvider


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture(params=ALL_PROVIDERS)
def any_provider(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def serve(monkeypatch):
    """Starts a server with these replies for `poet`, and points the settings at it."""
    servers = []

    def start(provider, *replies, **options):
        servers.append(FakeProvider({"poet": list(replies)}, **options))
        return servers[-1].use(monkeypatch, provider)

    yield start
    for server in servers:
        server.close()
