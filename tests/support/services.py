"""Stand-ins for DuckDuckGo, Yahoo Finance and Open-Meteo on one loopback server.

The real tools, wrappers and HTTP clients run; only the hosts are replaced. The data is invented
(see `service_data.py`), and depends on the query.

    with Services() as services:              # or import the `services` fixture from this module
        web_search("electric vehicle sales")  # in this process
        subprocess.run(["graphtroupe", ...])  # children inherit the redirection through os.environ
        services.queries("search")            # ["electric vehicle sales"]; also "stocks", "weather"
        services.fail("stocks", 429)          # an HTTP status, "drop", "hang" or "garbage"; None mends it

A child with an environment of its own needs `services.env` in it. That puts `redirect/` on
PYTHONPATH, whose sitecustomize.py patches ddgs and yfinance. Around any command:

    python -m tests.support.services graphtroupe run stock_ticker "Apple?"

Once used, ddgs and yfinance never reach their real hosts from this process again.
"""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tests.support import service_data as data
from tests.support.redirect import sitecustomize as redirect


@dataclass(frozen=True)
class Request:
    service: str
    path: str
    """The real host and path, as in /html.duckduckgo.com/html/. Open-Meteo's have no host."""
    params: dict


class Services:
    def __init__(self):
        self.requests = []
        self._faults = {}
        self._closing = threading.Event()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.services = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        paths = [str(Path(redirect.__file__).parent), os.environ.get("PYTHONPATH")]
        self.env = {
            redirect.URL_VARIABLE: self.url,
            redirect.CACHE_VARIABLE: _cache_folder(),
            "GRAPHTROUPE_WEATHER_URL": self.url,
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        }
        self._patch = pytest.MonkeyPatch()
        for name, value in self.env.items():
            self._patch.setenv(name, value)
        redirect.install()
        if yahoo := sys.modules.get("yfinance.data"):
            yahoo.YfData.cache_get.cache_clear()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._patch.undo()
        self._server.shutdown()
        self._server.server_close()

    def fail(self, service, how, only=""):
        """Break a service, or just its requests with `only` in their path."""
        assert service in ("search", "stocks", "weather")
        self._faults[service] = (how, only)

    def queries(self, service):
        """The distinct things that were looked up, in order."""
        asked = (r.params.get("q") or r.params.get("name") for r in self.requests if r.service == service)
        return list(dict.fromkeys(filter(None, asked)))


@pytest.fixture
def services():
    with Services() as running:
        yield running


@functools.cache
def _cache_folder():
    folder = tempfile.mkdtemp(prefix="stand-in-services-")  # yfinance keeps it open for the process's life.
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        services, url = self.server.services, urlsplit(self.path)
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        path, params = unquote(url.path), dict(parse_qsl(url.query) + parse_qsl(form))
        service = "weather" if path.startswith("/v1/") else "stocks" if "finance" in path else "search"
        services.requests.append(Request(service, path, params))
        fault, only = services._faults.get(service, (None, ""))
        if fault is None or only not in path:
            self._send(*_ANSWERS[service](path, params))
        elif fault == "hang":
            services._closing.wait()
        elif fault == "garbage":
            self._send(200, "<html><p>Sign in to use this network.</p></html>")
        elif fault != "drop":
            reason = self.responses[fault][0]
            self._send(fault, {"error": True, "reason": reason} if service == "weather" else reason)

    do_POST = do_GET

    def _send(self, status, body):
        is_text = isinstance(body, str)
        payload = (body if is_text else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/html; charset=utf-8" if is_text else "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


def _search(path, params):
    pages = data.pages(params.get("q", ""))
    if path == "/html.duckduckgo.com/html/":
        row = '<div class="result__body"><h2>{title}</h2><a href="{url}">{excerpt}</a></div>'
    elif path == "/www.mojeek.com/search":
        row = '<ul class="results"><li><h2><a href="{url}">{title}</a></h2><p class="s">{excerpt}</ul>'
    elif path.rstrip("/") == "/duckduckgo.com":
        return 200, '<script>vqd="4-stand-in"</script>'
    elif path == "/duckduckgo.com/news.js":
        return (200, {"results": pages}) if params.get("vqd") == "4-stand-in" else (403, "Forbidden")
    else:
        return 404, "This engine has no stand-in."
    rows = (row.format(**{key: escape(str(value)) for key, value in page.items()}) for page in pages)
    return 200, f"<html><body>{''.join(rows)}</body></html>"


def _stocks(path, params):
    if path.endswith("/v1/finance/search"):
        return 200, {"quotes": data.listings(params["q"]), "news": []}
    if "/v8/finance/chart/" in path and (chart := data.chart(path.rpartition("/")[2])):
        return 200, {"chart": {"result": [chart], "error": None}}
    error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
    return 404, {"chart": {"result": None, "error": error}}


def _weather(path, params):
    if path == "/v1/search":
        places = data.places(params.get("name", ""), params.get("language", "en"))
        return 200, {"results": places} if places else {"generationtime_ms": 0.5}
    try:
        return 200, data.forecast(params)
    except (KeyError, ValueError) as error:
        return 400, {"error": True, "reason": f"Cannot initialize a variable from {error}"}


_ANSWERS = {"search": _search, "stocks": _stocks, "weather": _weather}

if __name__ == "__main__":
    with Services():
        sys.exit(subprocess.call(sys.argv[1:]))
