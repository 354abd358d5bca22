"""The tools against their real services. Only the Google test needs a key."""

import pytest

from graphtroupe.settings import load_settings
from tools.images import load_image
from tools.search import web_search
from tools.stocks import lookup_stock_ticker
from tools.weather import get_weather

pytestmark = pytest.mark.live


@pytest.mark.parametrize("news", [False, True])
@pytest.mark.parametrize("engine", ["duckduckgo", "google"])
def test_search(monkeypatch, engine, news):
    if engine == "google" and not load_settings().google_api_key:
        pytest.skip("needs GOOGLE_API_KEY")
    monkeypatch.setenv("GRAPHTROUPE_SEARCH", engine)
    found = web_search("NASA launch this month", news)
    assert "error" not in found and "note" not in found, found
    assert found["results"][0]["url"].startswith("http")


@pytest.mark.parametrize(("asked", "symbol"), [("Apple", "AAPL"), ("Ford", "F"), ("TSCO.L", "TSCO.L")])
def test_stocks(asked, symbol):
    quote = lookup_stock_ticker(asked)
    assert quote.get("symbol") == symbol, quote
    assert quote["price"] > 0 and quote["currency"] and quote["time"]


@pytest.mark.parametrize(("city", "region"), [("London", "England"), ("北京", "中国"), ("伦敦", "英国")])
def test_weather(city, region):
    weather = get_weather(city)
    assert region in weather.get("place", "") and "重庆" not in weather["place"], weather
    assert weather["days"][0]["uv_index"] >= 0


def test_a_public_image():
    assert load_image("https://www.python.org/static/img/python-logo.png", []).mime_type == "image/png"
