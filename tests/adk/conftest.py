import pytest

from tests.adk.differential import no_google


@pytest.fixture(autouse=True)
def never_google():
    with no_google():
        yield
