"""Share prices from Yahoo Finance, through yfinance."""

import logging
import re
from datetime import datetime
from typing import Any
from urllib.parse import quote

from tools._service import REQUEST_SECONDS, Result, ask, shorten, without_blanks

_SYMBOL = re.compile(r"\^?[A-Z0-9][A-Z0-9.=&-]{0,14}")
_TRADED = ("EQUITY", "ETF", "INDEX", "MUTUALFUND", "CRYPTOCURRENCY", "CURRENCY")
# Yahoo quotes these in hundredths, under codes that read like the whole unit.
_SUBUNITS = {"GBp": "pence (GBP/100)", "ZAc": "cents (ZAR/100)", "ILA": "agorot (ILS/100)"}

# Failures are in the result. Without a handler, Python would print them in the chat as well.
logging.getLogger("yfinance").addHandler(logging.NullHandler())


def lookup_stock_ticker(company_name_or_stock_ticker: str) -> dict[str, Any]:
    """Get the latest share price by company name or ticker symbol."""
    wanted = shorten(company_name_or_stock_ticker, 100).removeprefix("$")
    if not wanted:
        return {"error": "Give a company name or a ticker symbol."}
    from yfinance.data import YfData  # Slow, so it is kept outside the deadline.

    result = ask("Yahoo Finance", lambda: _look_up(wanted))
    if "error" in result:
        YfData.cache_get.cache_clear()  # It would replay an error page until the process ends.
    return result


def _look_up(wanted: str) -> Result:
    import yfinance

    search = yfinance.Search(wanted, news_count=0, lists_count=0, timeout=REQUEST_SECONDS)
    if "quotes" not in search.response:  # yfinance turns an error page into an empty list.
        raise ValueError("its reply could not be read")
    listings = [row for row in search.quotes if row.get("quoteType") in _TRADED]
    # Case matters: "Ford" is a company, and FORD is another company's symbol.
    exact = [row for row in search.quotes if row["symbol"] == wanted]
    unlisted = [{"symbol": wanted}] if _SYMBOL.fullmatch(wanted) else []
    listing = next(iter(exact or listings or unlisted), None)
    if listing is None:
        return {"error": f'Yahoo Finance lists nothing for "{wanted}". Try the English name or the symbol.'}

    symbol = listing["symbol"]
    ticker = yfinance.Ticker(symbol)
    ticker.history(period="5d", timeout=REQUEST_SECONDS)
    facts = ticker.get_history_metadata()
    price, time = facts.get("regularMarketPrice"), facts.get("regularMarketTime")
    if price is None:
        return {"error": f"Yahoo Finance gave no price for {symbol}. Check the symbol, or try later."}
    before = facts.get("chartPreviousClose")
    others = [] if exact else listings[1:3]
    return without_blanks(
        symbol=symbol,
        name=_name(listing) or facts.get("longName"),
        exchange=listing.get("exchDisp") or facts.get("fullExchangeName"),
        price=price,
        currency=_SUBUNITS.get(facts.get("currency"), facts.get("currency")),
        time=time.isoformat(timespec="minutes") if isinstance(time, datetime) else None,
        change_5_days=f"{price / before - 1:+.1%}" if before else None,
        other_matches=[f"{row['symbol']} {_name(row)}".strip() for row in others],
        url=f"https://finance.yahoo.com/quote/{quote(symbol)}",
    )


def _name(listing: dict[str, Any]) -> str:
    return str(listing.get("longname") or listing.get("shortname") or "")
