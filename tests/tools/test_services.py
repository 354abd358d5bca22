"""What holds for every tool that calls a service."""

import subprocess
import sys

import pytest

from tools.search import web_search
from tools.stocks import lookup_stock_ticker
from tools.weather import get_weather

IN_A_CHILD = """
import sys
import tools.images
from tools.search import web_search
from tools.stocks import lookup_stock_ticker
from tools.weather import get_weather
assert not {"ddgs", "yfinance", "langchain_community", "rapidocr", "google.genai"} & set(sys.modules)
print(web_search("moon")["results"][0]["title"])
print(lookup_stock_ticker("Apple")["price"], get_weather("Paris")["conditions"])
print(list(lookup_stock_ticker("ZZZZ")))
"""


@pytest.mark.parametrize(
    ("service", "tool"), [("search", web_search), ("stocks", lookup_stock_ticker), ("weather", get_weather)]
)
def test_a_silent_service_is_given_up_on(services, monkeypatch, service, tool):
    monkeypatch.setattr("tools._service.DEADLINE_SECONDS", 0.1)
    services.fail(service, "hang")
    assert "did not answer within 0.1 s" in tool("London")["error"]


@pytest.mark.slow
def test_back_ends_load_on_first_use_and_print_nothing(services):
    child = subprocess.run([sys.executable, "-c", IN_A_CHILD], capture_output=True, text=True, timeout=120)
    assert child.stderr == ""
    assert child.stdout.splitlines() == [
        "Lander finds ice near the Moon's south pole",
        "251.37 partly cloudy",
        "['error']",
    ]
    assert services.queries("stocks") == ["Apple", "ZZZZ"]
