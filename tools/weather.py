"""Current weather and a short forecast from Open-Meteo."""

import json
import re
import unicodedata
from typing import Any

from graphtroupe.common.reading import MB
from graphtroupe.settings import load_settings
from tools._service import REQUEST_SECONDS, Result, ask, shorten, without_blanks

_HOSTS = {"search": "https://geocoding-api.open-meteo.com", "forecast": "https://api.open-meteo.com"}
# Names are searched in one language at a time. Kana come before the Han that Japanese also uses.
_LANGUAGES = {
    "HIRAGANA": "ja", "KATAKANA": "ja", "HANGUL": "ko", "CJK": "zh", "CYRILLIC": "ru",
    "ARABIC": "ar", "GREEK": "el", "HEBREW": "he", "THAI": "th", "DEVANAGARI": "hi",
}  # fmt: skip
_COUNTRY_CODES = {"uk": "gb", "usa": "us", "uae": "ae"}
# Open-Meteo gives a region's name, and people write its postal code.
_REGION_CODES = {
    "us": "AL Alabama,AK Alaska,AZ Arizona,AR Arkansas,CA California,CO Colorado,CT Connecticut,DE Delaware,"
    "DC District of Columbia,DC Washington D.C.,FL Florida,GA Georgia,HI Hawaii,ID Idaho,IL Illinois,"
    "IN Indiana,IA Iowa,KS Kansas,KY Kentucky,LA Louisiana,ME Maine,MD Maryland,MA Massachusetts,MI Michigan,"
    "MN Minnesota,MS Mississippi,MO Missouri,MT Montana,NE Nebraska,NV Nevada,NH New Hampshire,NJ New Jersey,"
    "NM New Mexico,NY New York,NC North Carolina,ND North Dakota,OH Ohio,OK Oklahoma,OR Oregon,"
    "PA Pennsylvania,RI Rhode Island,SC South Carolina,SD South Dakota,TN Tennessee,TX Texas,UT Utah,"
    "VT Vermont,VA Virginia,WA Washington,WV West Virginia,WI Wisconsin,WY Wyoming",
    "ca": "AB Alberta,BC British Columbia,MB Manitoba,NB New Brunswick,NL Newfoundland and Labrador,"
    "NS Nova Scotia,NT Northwest Territories,NU Nunavut,ON Ontario,PE Prince Edward Island,QC Quebec,"
    "SK Saskatchewan,YT Yukon",
    "au": "ACT Australian Capital Territory,NSW New South Wales,NT Northern Territory,QLD Queensland,"
    "SA South Australia,TAS Tasmania,VIC Victoria,WA Western Australia",
}
_WMO_CODES = {
    "clear": (0,), "mainly clear": (1,), "partly cloudy": (2,), "overcast": (3,), "fog": (45, 48),
    "drizzle": (51, 53, 55), "freezing drizzle": (56, 57), "light rain": (61,), "rain": (63,),
    "heavy rain": (65,), "freezing rain": (66, 67), "light snow": (71, 77), "snow": (73,),
    "heavy snow": (75,), "showers": (80, 81), "violent showers": (82,), "snow showers": (85, 86),
    "thunderstorm": (95,), "thunderstorm with hail": (96, 99),
}  # fmt: skip
_CONDITIONS = {code: words for words, codes in _WMO_CODES.items() for code in codes}
_DAILY = {
    "temperature_2m_min": "low_c",
    "temperature_2m_max": "high_c",
    "precipitation_probability_max": "rain_chance_percent",
    "uv_index_max": "uv_index",
}


def get_weather(city: str) -> dict[str, Any]:
    """Get a city's weather now, and rain chance and UV index for three days."""
    name, *regions = (part.strip() for part in re.split("[,，、]", shorten(city, 100)))
    if not name:
        return {"error": "Give the name of a city."}
    base_url = load_settings().weather_url
    return ask("Open-Meteo", lambda: _look_up(base_url, name, [region for region in regions if region]))


def _look_up(base_url: str | None, name: str, regions: list[str]) -> Result:
    places = _places(base_url, name)
    if not places:
        return {"error": f'Open-Meteo knows no place called "{name}". Try its English name.'}
    place = max(places, key=lambda place: sum(_lies_in(place, region) for region in regions))
    if regions and not any(_lies_in(place, region) for region in regions):
        known = "; ".join(_label(place) for place in places[:3])
        return {"error": f'Open-Meteo knows no "{name}" in "{regions[0]}". Ask for one of: {known}.'}
    forecast = _get(
        base_url,
        "forecast",
        latitude=place["latitude"],
        longitude=place["longitude"],
        timezone="auto",
        forecast_days=3,
        current="temperature_2m,weather_code",
        daily=",".join(_DAILY),
    )
    now, daily = forecast["current"], forecast["daily"]
    return without_blanks(
        place=_label(place),
        time=now.get("time"),
        conditions=_CONDITIONS.get(now.get("weather_code")),
        temperature_c=now.get("temperature_2m"),
        days=[
            {"date": date, **{ours: daily[theirs][day] for theirs, ours in _DAILY.items() if theirs in daily}}
            for day, date in enumerate(daily["time"])
        ],
        source={"title": "Open-Meteo", "url": "https://open-meteo.com/"},  # Its licence asks for the link.
    )


def _places(base_url: str | None, name: str) -> list[dict[str, Any]]:
    """The places of that name, most likely first."""
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in name}
    language = next((code for script, code in _LANGUAGES.items() if script in scripts), "en")

    def search(spelling: str) -> list[dict[str, Any]]:
        return list(_get(base_url, "search", name=spelling, count=20, language=language).get("results") or [])

    if language != "zh":
        return search(name)
    # Two characters must match exactly, so 北京 alone can find a village and miss 北京市.
    stem = name.removesuffix("市") or name
    return sorted(search(stem) + search(f"{stem}市"), key=lambda place: -(place.get("population") or 0))


def _lies_in(place: dict[str, Any], region: str) -> bool:
    region = re.sub(r"\s+\d[\d-]*$", "", region).casefold().replace(".", "")  # Less a ZIP code.
    if _COUNTRY_CODES.get(region, region) == place.get("country_code", "").casefold():
        return True
    codes = _REGION_CODES.get(place.get("country_code", "").casefold(), "").casefold().split(",")
    if f"{region} {place.get('admin1', '').casefold()}" in codes:
        return True
    if len(region) == 2 and region.isascii() and codes != [""]:  # MI is not Mississippi, nor Miami-Dade.
        return False
    names = (place.get(field, "").casefold() for field in ("country", "admin1", "admin2"))
    return any(name.startswith(region) or region == _initials(name) for name in names)


def _initials(name: str) -> str:
    return "".join(word[0] for word in name.split())


def _label(place: dict[str, Any]) -> str:
    parts = (place.get(field) for field in ("name", "admin1", "country"))
    return ", ".join(dict.fromkeys(part for part in parts if part))


def _get(base_url: str | None, endpoint: str, **params: str | float) -> Any:
    import httpx

    host = base_url.rstrip("/").removesuffix("/v1") if base_url else _HOSTS[endpoint]
    url, body = f"{host}/v1/{endpoint}", bytearray()
    with httpx.stream("GET", url, params=params, timeout=REQUEST_SECONDS, follow_redirects=True) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MB:
                raise ValueError("its reply is over 1 MB")
    try:
        data = json.loads(body)
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise ValueError(f"HTTP {response.status_code}, with a reply that could not be read")
    if response.is_error:
        raise ValueError(f"HTTP {response.status_code}: {data.get('reason', response.reason_phrase)}")
    return data
