import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.run import Run, RunOptions
from tools.search import web_search

KEY = "key-for-the-stand-in"


def test_web_results_are_compact_and_not_limited_to_the_past_year(services):
    assert web_search(" electric  vehicle\nsales") == {
        "results": [
            {
                "title": "Electric car sales reach 23 million",
                "url": "https://news.example.com/electric-car-sales-reach-23-million",
                "snippet": "Sales of electric vehicles rose 18% this year to 23 million. "
                "China bought 61% of them.",
            }
        ]
    }
    [request] = services.requests
    assert request.path == "/html.duckduckgo.com/html/"
    assert request.params == {"q": "electric vehicle sales", "l": "us-en"}


def test_news_results_are_dated(services):
    results = web_search("Tesla news", news=True)["results"]
    assert len(results) == 5
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\d", row["date"]) and "Tesla" in row["title"] for row in results)


def test_searches_at_once_keep_their_own_results(services):
    names = ["Apple", "Google", "Tesla", "Nvidia"]
    with ThreadPoolExecutor(4) as pool:
        for name, found in zip(names, pool.map(web_search, names), strict=True):
            assert all(name in row["title"] for row in found["results"])


def test_other_engines_answer_when_duckduckgo_refuses(services):
    services.fail("search", 429, only="duckduckgo")
    assert "Moon" in web_search("moon")["results"][0]["title"]


def test_web_results_in_place_of_news_are_labelled(services):
    services.fail("search", 429, only="news")
    found = web_search("moon", news=True)
    assert found["results"]
    assert "web results" in found["note"]


@pytest.mark.parametrize("news", [False, True])
def test_a_rate_limit_is_not_reported_as_no_results(services, news):
    services.fail("search", 429)
    assert "rate-limiting" in web_search("moon", news)["error"]


def test_no_hits_cannot_be_told_from_a_rate_limit(services):
    assert "or nothing matches" in web_search("xyzzy")["error"]


def test_no_connection(services):
    services.fail("search", "drop")
    assert "no connection" in web_search("moon")["error"]


def test_an_empty_query_is_not_sent(services):
    assert "empty" in web_search(" \n")["error"]
    assert not services.requests


@pytest.fixture
def gemini(serve, monkeypatch):
    def start(body, status=200):
        server = serve(lambda _: (status, {"Content-Type": "application/json"}, json.dumps(body).encode()))
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.url)
        monkeypatch.setenv("GOOGLE_API_KEY", KEY)
        monkeypatch.setenv("GRAPHTROUPE_SEARCH", "google")
        return server

    return start


def grounded(*pages):
    chunks = [{"web": {"uri": f"https://{page}/a", "title": page}} for page in pages]
    content = {"role": "model", "parts": [{"text": "Ice was found."}]}
    return {"candidates": [{"content": content, "groundingMetadata": {"groundingChunks": chunks}}]}


def test_google_search_follows_gemini_to_vertex_ai(gemini, monkeypatch):
    server = gemini(grounded("one.example"))
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "1")
    assert web_search("moon ice")["summary"] == "Ice was found."
    assert server.seen[0].path.startswith("/v1beta1/publishers/google/models/")


def test_google_gives_a_summary_and_its_sources(gemini):
    server = gemini(grounded("one.example", "one.example", "two.example"))
    assert web_search("moon ice") == {
        "summary": "Ice was found.",
        "results": [{"title": page, "url": f"https://{page}/a"} for page in ("one.example", "two.example")],
    }
    [request] = server.seen
    assert request.path == "/v1beta/models/gemini-3.5-flash-lite:generateContent"
    assert request.headers["x-goog-api-key"] == KEY
    assert json.loads(request.body)["tools"] == [{"googleSearch": {}}]
    assert b"moon ice" in request.body


@pytest.mark.parametrize(
    ("model", "key", "called"),
    [("gemini:gemini-3.8-flash", "the-run's-key", "3.8-flash"), ("openai:any", KEY, "3.5-flash-lite")],
)
def test_google_uses_the_runs_key_only_if_it_is_googles(gemini, model, key, called):
    server = gemini(grounded("one.example"))
    with entered(Frame(Run(RunOptions(model=model), api_key="the-run's-key"))):
        web_search("moon")
    assert server.seen[0].headers["x-goog-api-key"] == key
    assert called in server.seen[0].path


@pytest.mark.parametrize("body", [grounded(), {"promptFeedback": {"blockReason": "SAFETY"}}])
def test_an_answer_without_sources_is_not_a_search(gemini, body):
    gemini(body)
    assert "no sourced answer" in web_search("moon")["error"]


@pytest.mark.parametrize(("status", "fix"), [(429, "quota"), (400, "Check the key")])
def test_googles_refusal_is_named_without_the_key_or_a_retry(gemini, status, fix):
    server = gemini({"error": {"code": status, "message": f"Refused {KEY}"}}, status)
    error = web_search("moon")["error"]
    assert f"HTTP {status}" in error and fix in error and KEY not in error
    assert len(server.seen) == 1


def test_google_without_a_key(gemini, monkeypatch):
    gemini({})
    monkeypatch.delenv("GOOGLE_API_KEY")
    assert "needs GOOGLE_API_KEY" in web_search("moon")["error"]
