"""A loopback server that speaks each provider's wire format, for the real clients.

    from tests.support.providers import PROVIDERS, FakeProvider, call, rate_limit

    @pytest.mark.parametrize("provider", PROVIDERS)
    def test_something(provider, monkeypatch):
        script = {"poet": ["A poem."], "broker": [rate_limit(), call("price", symbol="A"), "It is 3."]}
        with FakeProvider(script) as server:
            server.use(monkeypatch, provider)    # A subprocess gets {**os.environ, **server.env(provider)}.
            ...
        assert "A poem." in server.asked("broker")[0].text
        server.assert_done()                     # Nothing was refused, and no reply is left.

`PROVIDERS` are Gemini and an OpenAI-compatible service. `ALL_PROVIDERS` adds Vertex AI, OpenAI's
Responses API and Anthropic.

The script maps agent names (`"*"` for any other) to a list of replies, used up in order, or to one
reply that is given every time. It may also be a single function. A reply is:

- text, or a dict, which is sent as JSON text;
- `call("tool", x=1)`, `transfer("agent")`, or a sum such as `"Done." + call("exit_loop")`;
- `Reply(...)` for the rest: reasoning, a finish reason, a pause in mid-stream;
- a fault: `rate_limit(seconds)`, `DAILY_QUOTA`, `server_error()`, `bad_request()`, `HANG`, `cut()`,
  `SAFETY`, `BLOCKED_PROMPT`, `MAX_TOKENS`, `MALFORMED`, `EMPTY`, or any `HttpError`;
- `Raw(...)`, for a reply in the wire's own JSON;
- a function from the `Request` to any of these. It runs on the request's own thread, so it may wait
  on an event or a barrier.

A `Request` reads the same for every format: `agent`, `system`, `messages`, `last`, `results`,
`text`, `tools`, `images`, `schema`, `temperature`, and the raw `body`. `server.requests` has them all.

Like the real services it refuses a wrong key, a request that ends on the model's turn, a call without
its result, a lost or foreign signature, and lost reasoning. Those, and a request with no
reply left in the script, get a 400 and are listed in `server.refusals`.
"""

import json
import re
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import wire
from tests.support.replies import (
    BLOCKED_PROMPT,
    DAILY_QUOTA,
    EMPTY,
    HANG,
    MALFORMED,
    MAX_TOKENS,
    SAFETY,
    Call,
    HttpError,
    Raw,
    Reply,
    Request,
    bad_request,
    call,
    cut,
    rate_limit,
    server_error,
    transfer,
)
from tests.support.wire_anthropic import Anthropic
from tests.support.wire_responses import Responses

__all__ = [
    "ALL_PROVIDERS",
    "BLOCKED_PROMPT",
    "DAILY_QUOTA",
    "EMPTY",
    "HANG",
    "KEY",
    "MALFORMED",
    "MAX_TOKENS",
    "MODELS",
    "PROVIDERS",
    "SAFETY",
    "Call",
    "FakeProvider",
    "HttpError",
    "Raw",
    "Reply",
    "Request",
    "bad_request",
    "call",
    "cut",
    "rate_limit",
    "server_error",
    "transfer",
]

PROVIDERS = ("gemini", "openai")
MODELS = {
    "gemini": "gemini:gemini-3.5-flash-lite",
    "openai": "openai:test-model",
    "vertex": "gemini:gemini-3.5-flash-lite",
    "responses": "openai:gpt-5.6",
    "anthropic": "anthropic:claude-sonnet-5-6",
}
ALL_PROVIDERS = tuple(MODELS)
KEY = "test-key-0123456789abcdef"

_GENERATE = r"models/(?P<model>[^:]+):(streamG|g)enerateContent"
_ROUTES = {
    f"/v1beta/{_GENERATE}": ("gemini", wire.Gemini),
    f"/v1beta1/(projects/[^/]+/locations/[^/]+/)?publishers/google/{_GENERATE}": ("vertex", wire.Vertex),
    "/(v1|openai/deployments/[^/]+)/chat/completions": ("openai", wire.OpenAI),
    "/v1/responses": ("responses", Responses),
    "/v1/messages": ("anthropic", Anthropic),
}


class FakeProvider:
    """`json_schema=False` and `vision=False` refuse those; `max_bytes` is the context window.

    With `thinking=True` every reply has reasoning, which must come back with its tool calls.
    """

    def __init__(
        self, script=None, *, key=KEY, json_schema=True, vision=True, max_bytes=None, thinking=False
    ):
        self.key, self.json_schema, self.vision = key, json_schema, vision
        self.max_bytes, self.thinking = max_bytes, thinking
        self.requests = []
        self.refusals = []
        self.closing = threading.Event()
        self._changed = threading.Condition()
        self.script(script or {})
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider, self._server.connections = self, set()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):  # Clients keep theirs open, and each has a thread.
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def script(self, script):
        """Replace the script."""
        by_agent = script if isinstance(script, dict) else {"*": script}
        self._script = {agent: deque(it) if isinstance(it, list) else it for agent, it in by_agent.items()}

    def env(self, provider="gemini"):
        """The variables that point graphtroupe at this server."""
        google, openai = {"GOOGLE_API_KEY": self.key}, {"OPENAI_API_KEY": self.key}
        access = {
            "gemini": {**google, "GOOGLE_GEMINI_BASE_URL": self.url, "GOOGLE_GENAI_USE_VERTEXAI": "false"},
            "vertex": {**google, "GOOGLE_VERTEX_BASE_URL": self.url, "GOOGLE_GENAI_USE_VERTEXAI": "true"},
            "openai": {**openai, "OPENAI_BASE_URL": f"{self.url}/v1"},
            "responses": {**openai, "OPENAI_BASE_URL": f"{self.url}/v1/responses"},
            "anthropic": {"ANTHROPIC_API_KEY": self.key, "ANTHROPIC_BASE_URL": self.url},
        }[provider]
        return {"GRAPHTROUPE_MODEL": MODELS[provider], **access}

    def use(self, monkeypatch, provider="gemini"):
        """Point this process at the server, and shorten the waits between retries."""
        for name, value in self.env(provider).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("graphtroupe.models.call.FIRST_DELAY", 0.001)
        return self

    @property
    def agents(self):
        """Who asked, in order."""
        return [request.agent for request in self.requests]

    def asked(self, agent):
        return [request for request in self.requests if request.agent == agent]

    def wait_for(self, agent=None, count=1, timeout=30):
        """Block until `count` requests have come, from `agent` or from anyone."""
        with self._changed:
            came = self._changed.wait_for(
                lambda: len(self.asked(agent) if agent else self.requests) >= count, timeout
            )
        assert came, f"Waited in vain for request {count} of {agent or 'anyone'}. Asked: {self.agents}"

    def assert_done(self):
        assert not self.refusals, self.refusals
        left = {agent: list(it) for agent, it in self._script.items() if isinstance(it, deque) and it}
        assert not left, f"Replies that nobody asked for: {left}"

    def answer(self, request, format):
        """The `Reply`, `HttpError` or `HANG` for a request."""
        try:
            with self._changed:
                try:
                    format.read(request)
                    if request.last.text.startswith("Your last reply was empty."):
                        request.nudged = bool(request.messages.pop())
                finally:
                    self.requests.append(request)
                    self._changed.notify_all()
                if refusal := self._lacks(request, format):
                    return refusal
                reply = self._next(request.agent)
            while callable(reply):
                reply = reply(request)
            if isinstance(reply, dict | list):
                reply = json.dumps(reply, ensure_ascii=False)
            reply = Reply(reply) if isinstance(reply, str) else reply
            assert reply is HANG or isinstance(reply, Reply | HttpError | Raw), f"{reply!r} is not a reply"
        except Exception as error:
            reason = error.message if isinstance(error, HttpError) else f"The script failed: {error!r}"
            self.refusals.append(f"{request.agent}: {reason}")
            return bad_request(reason)
        if self.thinking and isinstance(reply, Reply):
            return replace(reply, reasoning=reply.reasoning or "Let me think.")
        return reply

    def _lacks(self, request, format):
        """The refusals that a test asks for by its options. They are not mistakes of the client."""
        if request.key != self.key:
            return HttpError(format.BAD_KEY[0], format.BAD_KEY[1].format(key=request.key))
        if request.schema and not self.json_schema:
            return bad_request(format.NO_SCHEMA)
        if request.images and not self.vision:
            return bad_request(format.NO_VISION)
        if self.max_bytes and request.size > self.max_bytes:
            return bad_request(format.TOO_LONG)
        return None

    def _next(self, agent):
        replies = self._script.get(agent, self._script.get("*", deque()))
        if not isinstance(replies, deque):
            return replies
        if not replies:
            raise bad_request(f"The script has no reply left for {agent!r}.")
        return replies.popleft()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()
        self.server.connections.discard(self.connection)

    def do_POST(self):
        provider = self.server.provider
        size = int(self.headers["Content-Length"])
        data = self.rfile.read(size)
        if len(data) < size or provider.closing.is_set():
            self.close_connection = True
            return
        if self.path == "/token":  # The `token_uri` of a Google credentials file.
            self._send(200, {"access_token": provider.key, "expires_in": 3600})
            return
        path = self.path.partition("?")[0]
        for route, (name, format) in _ROUTES.items():  # noqa: B007
            if found := re.fullmatch(route, path):
                break
        else:
            self._send(404, {"error": {"code": 404, "message": f"No route for {self.path}."}})
            return
        body = json.loads(data)
        keys = (self.headers.get(it) for it in ("x-goog-api-key", "x-api-key", "api-key", "Authorization"))
        key = next(filter(None, keys), "").removeprefix("Bearer ")
        model, stream = found.groupdict().get("model"), bool(body.get("stream")) or ":stream" in path
        request = Request(name, model or body["model"], key, stream, body, size, path=path)
        reply = provider.answer(request, format)
        if reply is HANG:
            provider.closing.wait()
            self.close_connection = True
        elif isinstance(reply, HttpError):
            error, headers = format.error(reply)
            self._send(reply.status, reply.body or error, headers)
        elif isinstance(reply, Raw) and request.stream:
            self._stream(format, reply.data, Reply())
        elif isinstance(reply, Raw):
            self._send(200, reply.data)
        elif request.stream:
            self._stream(format, format.write(request, reply), reply)
        else:
            self._wait(reply.pause)
            self._send(200, format.write(request, reply)[0], whole=not reply.cut)

    def _wait(self, event):
        while event and not event.wait(0.05) and not self.server.provider.closing.is_set():
            pass

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, body, headers=(), whole=True):
        data = json.dumps(body).encode()
        self._start(
            status, {"Content-Type": "application/json", "Content-Length": len(data), **dict(headers)}
        )
        self.wfile.write(data if whole else data[: len(data) // 2])
        self.close_connection = not whole

    def _stream(self, format, chunks, reply):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        if reply.cut:
            chunks = chunks[: (len(chunks) - 1) // 2]
            chunks += [format.error(server_error())[0]] if reply.cut == "error" else []
        named = "event: {}\n" if format is Anthropic else ""
        lines = [f"{named.format(chunk.get('type'))}data: {json.dumps(chunk)}" for chunk in chunks]
        lines += ["data: [DONE]"] if format is wire.OpenAI and not reply.cut else []
        for line in lines:
            data = f"{line}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self._wait(reply.pause)
        if reply.cut == "reset":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")
