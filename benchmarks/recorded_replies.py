"""Replays real providers' recorded replies through `Session`, and checks them against a plain reading.

    python -m benchmarks.recorded_replies FOLDER

FOLDER is the `tests` folder of a checkout of pydantic-ai, or any folder of its YAML cassettes. One
reply of each distinct shape is served on loopback to the real client. `reading.py` reads the same
reply with no library, and the two must agree on the text, the calls and the tokens. After calls, the
next request must bring back their signatures and reasoning. For an error, we must quote its message.
"""

import argparse
import contextlib
import json
import logging
import os
import sys
import tempfile
import threading
import warnings
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from benchmarks.reading import READERS, Reading, error_message, events_of
from graphtroupe import Agent, Session, build
from graphtroupe.events import ModelFinished

NAMES = {
    "generativelanguage": "Gemini", "aiplatform": "Vertex AI", "api.openai": "OpenAI",
    "anthropic": "Anthropic", "groq": "Groq", "openrouter": "OpenRouter", "mistral": "Mistral",
    "deepseek": "DeepSeek",
}  # fmt: skip
ROUTES = {
    "enerateContent": "gemini",
    "/chat/completions": "chat",
    "/responses": "responses",
    "/v1/messages": "anthropic",
}


@dataclass
class Recorded:
    file: str
    provider: str
    api: str
    model: str
    status: int
    body: str
    streamed: bool
    reading: Reading | None
    """None for an error."""


def recorded_in(folder):
    for file in sorted(folder.rglob("*.yaml")):
        cassette = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        exchanges = cassette.get("interactions", ()) if isinstance(cassette, dict) else ()
        for exchange in (exchange for exchange in exchanges if "request" in exchange):  # Others are gRPC.
            request, response = exchange["request"], exchange["response"]
            address, asked = urlsplit(request["uri"]), request.get("parsed_body") or {}
            api = next((api for route, api in ROUTES.items() if address.path.endswith(route)), None)
            # We never ask for a reply to be written in the background.
            if not api or request["method"] != "POST" or asked.get("background"):
                continue
            body = (
                json.dumps(response["parsed_body"])
                if "parsed_body" in response
                else response["body"]["string"]
            )
            body = body.decode() if isinstance(body, bytes) else body
            status, streamed = response["status"]["code"], not body.lstrip().startswith(("{", "["))
            provider = next((name for part, name in NAMES.items() if part in address.netloc), "Others")
            model = asked.get("model") or address.path.rpartition("/")[2].partition(":")[0]
            reading = READERS[api](events_of(body), streamed) if status == 200 else None
            yield Recorded(file.stem, provider, api, model, status, body, streamed, reading)


def shape(recorded):
    """The names of the fields that hold something, and the words that say what kind each part is."""
    found = set()

    def walk(value, path):
        if isinstance(value, list):
            for item in value:
                walk(item, path)
        elif isinstance(value, dict):
            for name, inner in value.items():
                if inner and name in (
                    "type",
                    "finishReason",
                    "finish_reason",
                    "stop_reason",
                    "status",
                    "code",
                ):
                    found.add(f"{path}.{name}={inner}")
                elif inner and name not in ("args", "input", "tools", "text", "metadata", "response_format"):
                    walk(inner, f"{path}.{name}")
                elif inner:
                    found.add(f"{path}.{name}")
        else:
            found.add(path)

    walk(events_of(recorded.body), "")
    return recorded.provider, recorded.api, recorded.status, recorded.streamed, frozenset(found)


class Handler(BaseHTTPRequestHandler):
    """Gives the recorded reply once. The next request is kept, and refused so that the turn ends."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        recorded, requests = self.server.recorded, self.server.requests
        requests.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        status, body = 400, '{"error": {"message": "That is all."}}'
        if len(requests) == 1:
            status, body = recorded.status, recorded.body
        elif '"pause_turn"' in recorded.body:
            status, body = 200, rest_of_turn(recorded)
        data = body.encode()
        self.send_response(status)
        self.send_header(
            "Content-Type", "text/event-stream" if status == 200 and recorded.streamed else "application/json"
        )
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(data)


def rest_of_turn(recorded):
    """Anthropic paused its own tools. This ends the turn, and adds nothing to it."""
    usage, ending = {"input_tokens": 0, "output_tokens": 0}, {"stop_reason": "end_turn"}
    message = {"type": "message", "model": recorded.reading.model, "content": [], "usage": usage, **ending}
    if not recorded.streamed:
        return json.dumps(message)
    events = [
        {"type": "message_start", "message": message},
        {"type": "message_delta", "delta": ending, "usage": usage},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def note(text: str) -> str:
    """The agent needs one tool, so that a reply with calls is stored before it is sent back."""
    return text


def differences(recorded, server, graph):
    server.recorded, server.requests = recorded, []
    prefix = recorded.api if recorded.api in ("gemini", "anthropic") else "openai"
    os.environ["GRAPHTROUPE_MODEL"] = f"{prefix}:{recorded.model}"
    os.environ["GRAPHTROUPE_OPENAI_API"] = "responses" if recorded.api == "responses" else "chat"
    os.environ["GOOGLE_GENAI_USE_VERTEXAI"] = str(recorded.provider == "Vertex AI")
    session = Session(graph)
    if recorded.streamed:
        list(session.stream("Go."))
    else:
        session.send("Go.")
    ours = next(event for event in session.events() if isinstance(event, ModelFinished))
    theirs = recorded.reading
    if theirs is None or theirs.error:
        said = " ".join((theirs.error if theirs else error_message(json.loads(recorded.body))).split())
        if said[:100].rstrip(".") not in (ours.error or ""):
            yield f"error: {ours.error!r}, not {said!r}"
        return
    pairs = {
        "text": (ours.text.strip(), theirs.text.strip()),
        "calls": ([(call["name"], call["args"]) for call in ours.tool_calls], theirs.calls),
        "tokens": (
            (ours.input_tokens, ours.output_tokens, ours.cached_tokens, ours.reasoning_tokens),
            theirs.tokens,
        ),
        "model": (ours.model, theirs.model),
        "thoughts": ("".join(ours.thoughts.split()), "".join(theirs.thoughts.split())),
        "sources": ({source["url"] for source in ours.sources}, theirs.sources),
        "media": (bool(ours.media), theirs.media),
        "provider's tools": (bool(ours.provider_tools), theirs.provider_tools),
        "usable": (not ours.error, theirs.usable),
    }
    for name, (got, wanted) in pairs.items():
        if got != wanted:
            start = len(os.path.commonprefix([repr(got), repr(wanted)]))  # noqa: RUF071
            got, wanted = (repr(it)[max(0, start - 30) : start + 70] for it in (got, wanted))
            yield f"{name}: {got}, not {wanted} {ours.error or ''}"
    if theirs.calls and theirs.usable:
        # Gemini takes base64 in either alphabet.
        sent = "".join(server.requests[1:2]).replace("-", "+").replace("_", "/")
        for value in theirs.sent_back:
            forms = (json.dumps(value, ensure_ascii=it)[1:-1] for it in (True, False))
            if not any(form.replace("-", "+").replace("_", "/") in sent for form in forms):
                yield f"not sent back: {value[:40]!r}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    every = list(recorded_in(parser.parse_args().folder))
    if not every:
        parser.error("That folder holds no recorded replies.")
    distinct = {shape(recorded): recorded for recorded in reversed(every)}.values()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("GRAPHTROUPE_", "GOOGLE_", "ANTHROPIC_"))]:
        del os.environ[name]
    for name in ("GOOGLE_GEMINI", "GOOGLE_VERTEX", "OPENAI", "ANTHROPIC"):
        os.environ[f"{name}_BASE_URL"] = f"http://127.0.0.1:{server.server_port}"
        os.environ[f"{name.partition('_')[0]}_API_KEY"] = "a-key-for-loopback"
    logging.disable()  # Most turns fail, by design.
    warnings.filterwarnings("ignore", "Pydantic serializer")  # The recordings used beta features.
    graph = build(Agent("reader", "Answer.", tools=[note]))
    replies, shapes, right = Counter((it.provider, it.api) for it in every), Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # Away from any `.env`.
        os.environ["GRAPHTROUPE_HOME"] = folder
        for recorded in distinct:
            found = list(differences(recorded, server, graph))
            shapes[recorded.provider, recorded.api] += 1
            right[recorded.provider, recorded.api] += not found
            for difference in found:
                print(f"{recorded.provider} {recorded.api} {recorded.file}: {difference}")
    print("\n| Provider | API | Replies | Distinct shapes | Read correctly |\n|---|---|---|---|---|")
    for row in sorted(shapes):
        print(f"| {row[0]} | {row[1]} | {replies[row]} | {shapes[row]} | {right[row]} |")
    print(f"| All | | {len(every)} | {shapes.total()} | {right.total()} |")
    sys.exit(right != shapes)


if __name__ == "__main__":
    main()
