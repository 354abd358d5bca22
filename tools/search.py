"""Web and news search: DuckDuckGo, or Google Search grounding when GRAPHTROUPE_SEARCH=google."""

import functools
import threading
import warnings
from typing import Any

from graphtroupe.common.secrets import redact
from graphtroupe.models.choice import DEFAULT_GEMINI, spec_of
from graphtroupe.runtime.frame import current_frame
from graphtroupe.settings import Settings, load_settings
from tools._service import REQUEST_SECONDS, Result, ask, shorten, without_blanks

_RESULTS = 5
_SNIPPET_LENGTH = 300
# For when DuckDuckGo turns us away. ddgs's "auto" would fill the list from encyclopaedias first.
_OTHER_ENGINES = "brave,mojeek,startpage,yahoo"
_GROUNDING_SECONDS = 30  # A model searches and then writes.

_import_lock = threading.Lock()


def web_search(query: str, news: bool = False) -> dict[str, Any]:
    """Search the web. Set news for recent events."""
    query = shorten(query, 400)
    if not query:
        return {"error": "The query is empty. Say what to search for."}
    settings = load_settings()
    if settings.search == "google":
        return _google(query, news, settings)
    with _import_lock:  # Branches search at once, and `catch_warnings` is not thread-safe.
        wrapper = _wrapper_class()
    return ask("DuckDuckGo", lambda: _duckduckgo(wrapper, query, news))


@functools.cache
def _wrapper_class() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`langchain-community` is being sunset", DeprecationWarning)
        from langchain_community.utilities.duckduckgo_search import DuckDuckGoSearchAPIWrapper
    return DuckDuckGoSearchAPIWrapper


def _duckduckgo(wrapper: Any, query: str, news: bool) -> Result:
    from ddgs.exceptions import DDGSException

    # The wrapper passes no back end for news, so ddgs tries all its news engines by itself.
    attempts = [("news", "auto")] * news + [("text", "duckduckgo"), ("text", _OTHER_ENGINES)]
    failures = []
    for source, backend in attempts:
        try:
            rows = wrapper(region="us-en", time=None, backend=backend).results(query, _RESULTS, source)
        except DDGSException as error:
            failures.append(error)
            continue
        if results := [_result(row) for row in rows if row["link"]]:
            note = "The news search gave nothing; these are web results." if news and source != "news" else ""
            return without_blanks(results=results, note=note)
    if failures and "error sending request" in str(failures[-1]):  # The rest is a long URL.
        raise ConnectionError("no connection to it or to the other engines")
    if failures and "No results found" not in str(failures[-1]):
        raise failures[-1]
    # ddgs reports HTTP 429 and an empty page in the same words.
    return {
        "error": "The search gave nothing: DuckDuckGo may be rate-limiting us, or nothing matches. "
        "Try other words, or try later."
    }


def _result(row: dict[str, Any]) -> Result:
    date = row.get("date") or ""
    return without_blanks(
        title=shorten(row["title"] or "", _SNIPPET_LENGTH),
        url=row["link"],
        date=date[:10] if date[:4].isdigit() else date,
        snippet=shorten(row["snippet"] or "", _SNIPPET_LENGTH),
    )


def _google(query: str, news: bool, settings: Settings) -> Result:
    frame = current_frame()
    model, run_key = (frame.run.options.model, frame.run.api_key) if frame else (None, None)
    spec = spec_of(model, settings, run_key) if isinstance(model, str | None) else ""
    on_gemini = spec.startswith("gemini:")
    key = run_key if on_gemini else None  # Never another provider's key.
    if not (key or settings.google_api_key or settings.vertex):
        return {"error": "Google search needs GOOGLE_API_KEY. Set it, or set GRAPHTROUPE_SEARCH=duckduckgo."}
    name = (spec if on_gemini else DEFAULT_GEMINI).removeprefix("gemini:")
    prompt = f"Search Google{' for recent news' if news else ''} and briefly report the facts on: {query}"
    search = functools.partial(_grounded, prompt, name, key, settings)
    return ask("Google search", search, _GROUNDING_SECONDS)


def _grounded(prompt: str, model: str, pasted: str | None, settings: Settings) -> Result:
    # Google's own client: a LangChain model would stream its tokens into the graph as the agent's.
    from google.genai import errors, types

    from graphtroupe.models.gemini.client import google_client

    keys = [pasted and pasted.strip(), *settings.secrets()]

    def connect_quickly(request: Any) -> None:
        request.extensions["timeout"] = {**request.extensions.get("timeout", {}), "connect": REQUEST_SECONDS}

    hooks = {"event_hooks": {"request": [connect_quickly]}}
    config = types.GenerateContentConfig(
        tools=[types.Tool(google_search=types.GoogleSearch())],
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
    )
    try:
        with google_client(settings, pasted, timeout=_GROUNDING_SECONDS * 1000, client_args=hooks) as client:
            reply = client.models.generate_content(model=model, contents=prompt, config=config)
    except errors.APIError as error:
        cause = shorten(redact(error.message or "", keys), 160)
        fix = "Free keys may have no search quota" if error.code == 429 else "Check the key and the model"
        return {
            "error": f"Google search failed (HTTP {error.code}: {cause}). "
            f"{fix}; GRAPHTROUPE_SEARCH=duckduckgo needs no key."
        }
    except Exception as error:  # A malformed key is quoted in the HTTP library's complaint.
        raise ConnectionError(redact(str(error), keys)) from None
    grounding = reply.candidates[0].grounding_metadata if reply.candidates else None
    chunks = (grounding.grounding_chunks if grounding else None) or []
    pages = {chunk.web.uri: chunk.web.title for chunk in chunks if chunk.web and chunk.web.uri}
    if not (pages and reply.text):  # Without sources, the text is the model's memory and not a search.
        return {"error": "Google search gave no sourced answer. Try other words."}
    results = [without_blanks(title=title, url=url) for url, title in pages.items()]
    return {"summary": reply.text.strip(), "results": results[:_RESULTS]}
