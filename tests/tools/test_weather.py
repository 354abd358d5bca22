import pytest

from tools.weather import get_weather


def test_conditions_rain_and_uv(services):
    weather = get_weather("London")
    today, *later = weather.pop("days")
    assert weather == {
        "place": "London, England, United Kingdom",
        "time": f"{today.pop('date')}T12:00",
        "conditions": "light rain",
        "temperature_c": 11.0,
        "source": {"title": "Open-Meteo", "url": "https://open-meteo.com/"},
    }
    assert today == {"low_c": 5.0, "high_c": 13.0, "rain_chance_percent": 85, "uv_index": 1.2}
    assert len(later) == 2


@pytest.mark.parametrize(
    ("city", "place"),
    [
        ("北京", "北京市, Beijing, China"),
        ("北京市", "北京市, Beijing, China"),
        ("上海市", "上海, Shanghai, China"),
        ("伦敦", "伦敦, England, United Kingdom"),
        (" beijing，China\n", "Beijing, China"),
        ("London, UK", "London, England, United Kingdom"),
        ("London, Canada", "London, Ontario, Canada"),
        ("Paris, Texas, U.S.A.", "Paris, Texas, United States"),
        ("Austin, TX 78701", "Austin, Texas, United States"),
        ("Jackson, MI", "Jackson, Michigan, United States"),
        ("Jackson, Miss.", "Jackson, Mississippi, United States"),
        ("London, ON", "London, Ontario, Canada"),
        ("Sydney, NSW", "Sydney, New South Wales, Australia"),
        ("New York, NY", "New York, United States"),
    ],
)
def test_the_place_that_was_meant(services, city, place):
    assert get_weather(city)["place"] == place


def test_unknown_values_are_null_and_zero_is_kept(services):
    assert get_weather("Oslo")["days"][0]["uv_index"] is None
    assert get_weather("Sydney")["days"][0]["rain_chance_percent"] == 0


@pytest.mark.parametrize(
    ("city", "cause"),
    [("Atlantis", "no place"), (" ", "Give the name"), ("Paris, Peru", "Paris, Texas, United States")],
)
def test_no_other_place_is_given_instead(services, city, cause):
    assert cause in get_weather(city)["error"]


@pytest.mark.parametrize("only", ["search", "forecast"])
@pytest.mark.parametrize(
    ("fault", "cause"), [(429, "Too Many Requests"), ("drop", "disconnected"), ("garbage", "not be read")]
)
def test_an_outage_is_named(services, fault, cause, only):
    services.fail("weather", fault, only)
    assert cause in get_weather("London")["error"]


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
def test_the_base_url_as_people_write_it(services, monkeypatch, ending):
    monkeypatch.setenv("GRAPHTROUPE_WEATHER_URL", services.url + ending)
    assert get_weather("Tokyo")["temperature_c"] == 19.0
