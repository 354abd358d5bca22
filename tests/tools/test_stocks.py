from datetime import datetime

import pytest

from tools.stocks import lookup_stock_ticker


def test_a_quote_names_the_listing_currency_and_time(services):
    quote = lookup_stock_ticker("Apple")
    assert datetime.fromisoformat(quote.pop("time")).tzinfo
    assert quote == {
        "symbol": "AAPL",
        "name": "Apple Inc.",
        "exchange": "NASDAQ",
        "price": 251.37,
        "currency": "USD",
        "change_5_days": "+2.5%",
        "other_matches": ["APC.DE Apple Inc."],
        "url": "https://finance.yahoo.com/quote/AAPL",
    }


@pytest.mark.parametrize(
    ("asked", "symbol"),
    [("Ford", "F"), ("FORD", "FORD"), (" $MSFT\n", "MSFT"), ("nvda", "NVDA"), ("TESLA", "TSLA")],
)
def test_names_and_symbols(services, asked, symbol):
    assert lookup_stock_ticker(asked)["symbol"] == symbol


def test_pence_are_not_passed_off_as_pounds(services):
    assert lookup_stock_ticker("Tesco")["currency"] == "pence (GBP/100)"


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ("Nonesuch Ltd", "lists nothing"),
        ("ZZZZ", "no price for ZZZZ"),
        ("../x", "lists nothing"),
        ("", "Give"),
    ],
)
def test_a_miss_is_only_an_error(services, asked, cause):
    result = lookup_stock_ticker(asked)
    assert list(result) == ["error"] and cause in result["error"]


@pytest.mark.parametrize("only", ["search", "chart"])
@pytest.mark.parametrize("fault", [429, 500, "drop", "garbage"])
def test_an_outage_is_an_error_and_is_not_remembered(services, fault, only):
    services.fail("stocks", fault, only)
    result = lookup_stock_ticker("Tesla")
    assert list(result) == ["error"] and "try later" in result["error"]
    assert ("Rate limited" in result["error"]) == (fault == 429)
    services.fail("stocks", None)
    assert lookup_stock_ticker("Tesla")["price"] == 421.06
