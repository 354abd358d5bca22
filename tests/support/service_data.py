"""What the stand-in services know. Prices, weather and news are invented, and the same on every run."""

# ruff: noqa: E501  (One row of a table per line.)

import re
import time
import zlib
from datetime import date, timedelta

DAY = 86_400

# Symbol: name, exchange, currency, price. In the order in which a search ranks them.
STOCKS = {
    "AAPL": ("Apple Inc.", "NASDAQ", "USD", 251.37),
    "APC.DE": ("Apple Inc.", "XETRA", "EUR", 231.9),
    "GOOGL": ("Alphabet Inc. (Google)", "NASDAQ", "USD", 312.45),
    "MSFT": ("Microsoft Corporation", "NASDAQ", "USD", 486.12),
    "NVDA": ("NVIDIA Corporation", "NASDAQ", "USD", 188.61),
    "AMZN": ("Amazon.com, Inc.", "NASDAQ", "USD", 232.38),
    "META": ("Meta Platforms, Inc.", "NASDAQ", "USD", 667.55),
    "TSLA": ("Tesla, Inc.", "NASDAQ", "USD", 421.06),
    "F": ("Ford Motor Company", "NYSE", "USD", 13.28),
    "FORD": ("Forward Industries, Inc.", "NASDAQ", "USD", 7.41),
    "TSCO.L": ("Tesco PLC", "London", "GBp", 438.2),
    "7203.T": ("Toyota Motor Corporation", "Tokyo", "JPY", 3364.0),
}

# Name, Chinese name, region, country, its code, population, latitude, longitude; °C, WMO code, rain, UV.
PLACES = [
    ("Beijing", "北京市", "Beijing", "China", "CN", 18_960_744, 39.91, 116.4, 29.0, 0, 5, 8.5),
    ("Beijing", "北京", "Chongqing", "China", "CN", None, 30.73, 108.67, 21.0, 45, 40, 3.0),
    ("London", "伦敦", "England", "United Kingdom", "GB", 8_961_989, 51.51, -0.13, 11.0, 61, 85, 1.2),
    ("London", "伦敦", "Ontario", "Canada", "CA", 422_324, 42.98, -81.23, -3.0, 73, 70, 0.9),
    ("Shanghai", "上海", "Shanghai", "China", "CN", 24_874_500, 31.22, 121.46, 24.0, 80, 65, 4.1),
    ("Paris", "巴黎", "Île-de-France", "France", "FR", 2_138_551, 48.85, 2.35, 16.0, 2, 20, 3.4),
    ("Paris", "巴黎", "Texas", "United States", "US", 24_782, 33.66, -95.56, 31.0, 1, 0, 9.0),
    ("Tokyo", "东京", "Tokyo", "Japan", "JP", 9_733_276, 35.69, 139.69, 19.0, 3, 30, 2.8),
    ("New York", "纽约", "New York", "United States", "US", 8_804_190, 40.71, -74.01, 8.0, 1, 10, 2.2),
    ("Sydney", "悉尼", "New South Wales", "Australia", "AU", 5_231_147, -33.87, 151.21, 27.0, 0, 0, 11.0),
    ("Austin", "奥斯汀", "Texas", "United States", "US", 961_855, 30.27, -97.74, 30.0, 0, 0, 9.0),
    ("Jackson", "杰克逊", "Mississippi", "United States", "US", 153_701, 32.3, -90.18, 26.0, 1, 10, 7.0),
    ("Jackson", "杰克逊", "Michigan", "United States", "US", 31_309, 42.25, -84.4, 12.0, 3, 30, 3.0),
    ("Oslo", "奥斯陆", "Oslo", "Norway", "NO", 580_000, 59.91, 10.75, -6.0, 71, None, None),
]

# Name: headquarters, chief executive, mission. The first is wholly invented, so no model can know it.
COMPANIES = {
    "Zephyr Robotics": ("Tartu, Estonia", "its founder", "to take the heavy lifting out of farm work"),
    "Apple": ("Cupertino, California", "Tim Cook", "to make the best personal technology"),
    "Google": ("Mountain View, California", "Sundar Pichai", "to make the world's information useful"),
    "Microsoft": ("Redmond, Washington", "Satya Nadella", "to help every person achieve more"),
    "Nvidia": ("Santa Clara, California", "Jensen Huang", "to advance accelerated computing"),
    "Tesla": ("Austin, Texas", "Elon Musk", "to speed the move to sustainable energy"),
}

# Words that find it, title, text.
ARTICLES = [
    ("electric ev evs sales 电动", "Electric car sales reach 23 million", "Sales of electric vehicles rose 18% this year to 23 million. China bought 61% of them."),
    ("solid batteries battery 电池", "Solid-state batteries enter pilot production", "Three pilot lines now make cells of 420 Wh/kg. Mass production is planned for 2028."),
    ("tariff tariffs trade 关税", "Tariffs on imported electric cars are reviewed", "Duties of 17% to 35% stay in force while a minimum price is negotiated."),
    ("ai artificial intelligence llm 人工智能", "Open model tops a reasoning test", "The open model Heron-3 scored 91% on a reasoning test, at a tenth of last year's cost."),
    ("ai artificial intelligence regulation 人工智能", "Twelve countries agree on AI audits", "The pact requires a yearly outside audit of large AI models from next June."),
    ("space nasa moon mars rocket 航天", "Lander finds ice near the Moon's south pole", "The Selene-4 lander drilled 80 cm and found soil with 6% water ice."),
    ("climate energy solar renewable 能源", "Solar passes coal in summer output", "Solar farms made 19% of the world's electricity in July, a record."),
    ("football soccer cup championship final 足球", "Harbour City win the cup final", "Harbour City beat Northgate 3-1 after extra time before 74,000 people."),
    ("quantum 量子", "Quantum computer holds 96 logical qubits", "The Lattice-2 machine ran for an hour with no uncorrected error."),
    ("economy inflation interest rates 经济", "Central bank cuts its rate to 3.25%", "Inflation eased to 2.3%, and the bank cut by a quarter of a point."),
]  # fmt: skip

NO_HITS = "xyzzy"
"""A query with this word finds nothing."""


def pages(query):
    """Search results, best first, in the shape of DuckDuckGo's news rows."""
    query = query.casefold()
    words = set(re.findall(r"[a-z0-9]+", query))
    if not query or NO_HITS in words:
        return []

    def score(keys):
        return sum(key in (words if key.isascii() else query) for key in keys.split())

    company = next((name for name in COMPANIES if name.split()[0].casefold() in words), None)
    known = _about(company) if company else [article for article in ARTICLES if score(article[0])]
    if not known and words & {"news", "headlines", "today"}:
        known = ARTICLES[3:8]
    found = [article[1:] for article in sorted(known, key=lambda article: -score(article[0]))]
    found = found or [(f"Forum: {query}", f"Readers ask about {query}. Nobody has answered yet.")]
    return [
        {
            "title": title,
            "excerpt": text,
            "url": f"https://news.example.com/{'-'.join(re.findall(r'[a-z0-9]+', title.lower()))}",
            "date": int(time.time()) - DAY * (rank + 1),
            "source": "Example News",
            "image": "",
        }
        for rank, (title, text) in enumerate(found)
    ]


def _about(name):
    seat, chief, mission = COMPANIES[name]
    n = zlib.crc32(name.encode()) % 9 + 3
    return [
        ("mission headquarters ceo chief profile", f"About {name}", f"{name} is based in {seat} and led by {chief}. Its mission is {mission}."),
        ("earnings revenue financial financials results", f"{name} beats earnings forecasts", f"Quarterly revenue at {name} rose {n}% to ${n * 7} billion."),
        ("stock share shares trend price", f"{name} shares climb", f"Shares of {name} gained {n + 4}% in three months."),
        ("news headlines recent latest", f"{name} opens a research centre in Lisbon", f"{name} will hire {n * 100} engineers there."),
        ("news headlines recent latest", f"{name} signs a wind power deal", f"The {n}-year contract covers all of its offices."),
    ]  # fmt: skip


def listings(query):
    query = query.casefold()
    return [
        {"symbol": symbol, "shortname": name, "quoteType": "EQUITY", "exchDisp": exchange}
        for symbol, (name, exchange, *_) in STOCKS.items()
        if query == symbol.casefold() or re.search(rf"\b{re.escape(query)}", name.casefold())
    ]


def chart(symbol):
    if symbol not in STOCKS:
        return None
    _, exchange, currency, price = STOCKS[symbol]
    now = int(time.time())
    closes = [round(price * (0.98 + day * 0.005), 2) for day in range(5)]
    meta = {
        "symbol": symbol,
        "currency": currency,
        "fullExchangeName": exchange,
        "instrumentType": "EQUITY",
        "exchangeTimezoneName": "America/New_York",
        "regularMarketPrice": price,
        "regularMarketTime": now,
        "chartPreviousClose": price / 1.025,
        "priceHint": 2,
        "validRanges": ["1d", "5d", "1mo"],
    }
    quote = {**dict.fromkeys(("open", "high", "low", "close"), closes), "volume": [1_000_000] * 5}
    return {
        "meta": meta,
        "timestamp": [now - DAY * day for day in range(4, -1, -1)],
        "indicators": {"quote": [quote], "adjclose": [{"adjclose": closes}]},
    }


def places(query, language):
    """As Open-Meteo: main names and the requested language only, and two characters match exactly."""
    query, found = query.casefold(), []
    for name, chinese, region, country, code, population, latitude, longitude, *_ in PLACES:
        names = [name.casefold(), chinese] if language == "zh" else [name.casefold()]
        if any(one == query or (len(query) > 2 and one.startswith(query)) for one in names):
            place = {"name": chinese if language == "zh" else name, "admin1": region, "country": country}
            place |= {"country_code": code, "latitude": latitude, "longitude": longitude}
            found.append(place | ({"population": population} if population else {}))
    return found


def forecast(params):
    by_position = {place[6:8]: place[8:] for place in PLACES}
    degrees, code, rain, uv = by_position[float(params["latitude"]), float(params["longitude"])]
    days = [str(date.today() + timedelta(day)) for day in range(int(params.get("forecast_days", 7)))]
    current = {"temperature_2m": degrees, "weather_code": code}
    daily = {
        "temperature_2m_min": degrees - 6,
        "temperature_2m_max": degrees + 2,
        "precipitation_probability_max": rain,
        "uv_index_max": uv,
    }
    return {
        "current": {"time": f"{days[0]}T12:00"} | {key: current[key] for key in params["current"].split(",")},
        "daily": {"time": days} | {key: [daily[key]] * len(days) for key in params["daily"].split(",")},
    }
