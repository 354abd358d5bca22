"""Vertex AI's settings, and Gemini's own tools and kinds of reply."""

import json
import os
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from langchain_google_genai import ChatGoogleGenerativeAI

from graphtroupe import Agent, Session, build
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import ModelFinished
from graphtroupe.testing import recording, replaying
from tests.support.calls import PRICE, Caller, results, stored
from tests.support.providers import KEY, FakeProvider, Raw, bad_request, call
from tests.support.wire import signature

MODEL = "publishers/google/models/gemini-3.5-flash-lite:generateContent"
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}

pytestmark = pytest.mark.filterwarnings(r"ignore:\s+Warning. Output may vary")  # The library, about code.


@pytest.fixture
def vertex(monkeypatch, tmp_path):
    """Writes a `.env` for Vertex AI. The environment is a copy, since `.env` is exported to it."""
    monkeypatch.setattr(
        os, "environ", {**os.environ, "CLOUDSDK_CONFIG": str(tmp_path), "NO_GCE_CHECK": "true"}
    )
    with FakeProvider(lambda _: "Hello.") as server:

        def write(*lines):
            ours = ["GOOGLE_GENAI_USE_VERTEXAI=TRUE", f"GOOGLE_VERTEX_BASE_URL={server.url}"]
            Path(".env").write_text("\n".join([*ours, *lines]))
            return server

        yield write


def service_account(server, name):
    key = rsa.generate_private_key(public_exponent=65537, key_size=1024)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "own", "client_email": "a@own.example"}
    Path(name).write_text(
        json.dumps(account | {"private_key": pem.decode(), "token_uri": f"{server.url}/token"})
    )


def said(*parts, **more):
    usage = {
        "promptTokenCount": 9,
        "cachedContentTokenCount": 4,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 2,
    }
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", **more}
    reply = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-3.6-flash-001"}
    return lambda request: Raw([reply] if request.stream else reply)


@pytest.mark.parametrize(
    ("lines", "place"),
    [
        ([], ""),
        (["GOOGLE_CLOUD_PROJECT=<your project>", "GOOGLE_CLOUD_LOCATION=us-central1"], ""),
        (
            ["GOOGLE_CLOUD_PROJECT=p", "GOOGLE_CLOUD_LOCATION=europe-west4"],
            "projects/p/locations/europe-west4/",
        ),
    ],
)
def test_vertex_with_a_key(vertex, lines, place):
    server = vertex(f"GOOGLE_API_KEY={KEY}", *lines)
    assert Caller().ask().text == "Hello."
    assert server.requests[0].path == f"/v1beta1/{place}{MODEL}"
    assert "GOOGLE_API_KEY" not in os.environ


@pytest.mark.parametrize(
    ("file", "line", "project"),
    [
        ("account.json", "GOOGLE_APPLICATION_CREDENTIALS=account.json", "own"),
        ("application_default_credentials.json", "GOOGLE_CLOUD_PROJECT=p", "p"),
    ],
)
def test_credentials_come_before_a_left_over_key(vertex, file, line, project):
    server = vertex(line, "GOOGLE_API_KEY=left-over-key")
    service_account(server, file)
    assert Caller().ask().text == "Hello."
    assert server.requests[0].path == f"/v1beta1/projects/{project}/locations/global/{MODEL}"


@pytest.mark.parametrize("text", [None, "not JSON", "[]", '{"type": "service_account"}'])
def test_a_wrong_credentials_file_is_named(vertex, text):
    vertex("GOOGLE_APPLICATION_CREDENTIALS=account.json")
    if text:
        Path("account.json").write_text(text)
    with pytest.raises(UsageError, match="GOOGLE_APPLICATION_CREDENTIALS must be"):
        Caller().ask()


def test_vertex_can_be_turned_off_again_without_a_restart(vertex):
    server = vertex("GOOGLE_APPLICATION_CREDENTIALS=account.json")
    service_account(server, "account.json")
    Caller().ask()
    Path(".env").write_text(f"GOOGLE_API_KEY={KEY}\nGOOGLE_GEMINI_BASE_URL={server.url}")
    Caller().ask()
    assert [request.provider for request in server.requests] == ["vertex", "gemini"]


def test_an_endpoint_that_refuses_call_ids_gets_none(serve):
    server = serve(
        "vertex", call("price"), bad_request('Unknown name "id" at contents[1].parts[0].function_call')
    )
    reply = Caller().ask(tools=[PRICE])
    with pytest.raises(ModelError, match="missing its id"):  # The stand-in is a newer endpoint.
        Caller().ask("Hi", reply, *results(reply, "3"), tools=[PRICE])
    assert "'id'" not in str(server.requests[-1].body["contents"])


def test_search_and_code_run_beside_functions_and_show_in_the_event(serve, stream):
    grounding = {
        "webSearchQueries": ["A"],
        "groundingChunks": [{"web": {"uri": "https://a.example", "title": "A"}}],
    }
    code = {"executableCode": {"language": "PYTHON", "code": "print(3)"}}
    ran = {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "3\n"}}
    server = serve("gemini", said(code, ran, {"text": "It is 3."}, groundingMetadata=grounding), "Welcome.")
    chat = ChatGoogleGenerativeAI(model="gemini-3.6-flash").bind_tools(
        [{"google_search": {}}, {"code_execution": {}}]
    )
    caller = Caller(stream=stream, model=chat)
    caller.ask("Hi", stored(caller.ask(tools=[PRICE])), "Thanks")
    server.assert_done()
    kinds = [sorted(kind for tool in request.body["tools"] for kind in tool) for request in server.requests]
    assert kinds == [
        ["codeExecution", "functionDeclarations", "googleSearch"],
        ["codeExecution", "googleSearch"],
    ]
    event = caller.saw(ModelFinished)[0]
    assert event.sources == [{"title": "A", "url": "https://a.example"}]
    assert [(tool["name"], tool["result"]) for tool in event.provider_tools] == [
        ("code_interpreter", "3\n"),
        ("google_search", ""),
    ]
    assert (event.model, event.cached_tokens, event.reasoning_tokens) == ("gemini-3.6-flash-001", 4, 2)


def test_the_steps_of_geminis_own_tools_go_back_as_they_came(serve, stream):
    search = {"id": "s", "toolType": "GOOGLE_SEARCH_WEB"}
    signed = {"thoughtSignature": signature("text")}
    parts = [
        {"toolCall": {**search, "args": {"queries": ["A"]}}, **signed},
        {"toolResponse": {**search, "response": {"found": "3"}}, **signed},
        {"executableCode": {"language": "PYTHON", "code": "print(3)"}, **signed},
        {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "3"}},
        {"text": "It is 3."},
    ]
    server = serve("gemini", said({"text": "Hm.", "thought": True}, *parts), "Welcome.")
    caller = Caller(stream=stream)
    caller.ask("Hi", stored(caller.ask()), "Thanks")
    assert server.requests[1].body["contents"][1]["parts"] == parts
    assert caller.saw(ModelFinished)[0].provider_tools[0] == {
        "name": "google_search_web",
        "args": {"queries": ["A"]},
        "result": '{"found": "3"}',
    }


def test_a_text_in_several_parts_keeps_its_line_breaks(serve, stream):
    serve("gemini", said({"text": "One.\n\n"}, {"text": "\n"}, {"text": "Two."}))
    assert Caller(stream=stream).ask().text == "One.\n\n\nTwo."


def test_an_older_model_cannot_mix_them_and_says_so(serve):
    server = serve("gemini")
    chat = ChatGoogleGenerativeAI(model="gemini-2.0-flash").bind_tools([{"google_search": {}}])
    with pytest.raises(ModelError, match="cannot use google_search together with function tools"):
        Caller().ask(model=chat, tools=[PRICE])
    assert not server.requests


def test_an_objects_own_thinking_comes_before_the_setting(serve, monkeypatch):
    server = serve("gemini", "One.", "Two.")
    monkeypatch.setenv("GRAPHTROUPE_THINKING", "high")
    caller = Caller(model=ChatGoogleGenerativeAI(model="gemini-3.6-flash", thinking_budget=99))
    caller.ask(tools=[PRICE]), caller.ask(thinking="low")
    assert [request.thinking for request in server.requests] == [99, "low"]


def test_an_image_in_a_reply_is_never_dropped_silently(serve, stream):
    server = serve("gemini", said({"text": "A cat."}, IMAGE), said(IMAGE))
    caller = Caller(stream=stream)
    assert caller.ask().text == "A cat."
    assert caller.ask().text.startswith("[File: image-")
    assert [len(event.files) for event in caller.saw(ModelFinished)] == [1, 1]
    server.assert_done()
    assert [event.media for event in caller.saw(ModelFinished)] == [["image"], ["image"]]


def test_a_replay_gives_the_same_details(serve):
    serve("gemini", said({"text": "Hm.", "thought": True}, {"text": "Hello."}))
    seen = []
    for mode in (recording, replaying):
        with mode("turn.json"):
            events = list(Session(build(Agent("poet", "Write."))).stream("Hi"))
        seen += [(e.model, e.cached_tokens, e.thoughts) for e in events if isinstance(e, ModelFinished)]
    assert seen == [("gemini-3.6-flash-001", 4, "Hm.")] * 2
