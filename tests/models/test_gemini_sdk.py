"""The short cuts through the Gemini SDK change nothing that is sent, read or imported later."""

import gc
import json
import subprocess
import sys

import httpx2
import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import HumanMessage
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_google_genai import ChatGoogleGenerativeAI

from graphtroupe.models.gemini.model import Gemini
from graphtroupe.models.request import ModelRequest

HELLO = [HumanMessage("Hello")]
USED = {"modelVersion": "gemini-3.6-flash", "usageMetadata": {"promptTokenCount": 7, "totalTokenCount": 7}}


def chat_hearing(sent, *candidates, **options):
    replies = iter(candidates)

    def answer(request):
        sent.append((str(request.url), json.loads(request.content)))
        text = json.dumps({"candidates": [next(replies)], "fieldOfNextYear": 1, **USED})
        return httpx2.Response(200, text=f"data: {text}\n\n" if "alt=sse" in str(request.url) else text)

    return ChatGoogleGenerativeAI(
        model="gemini-3.6-flash",
        api_key="a-key",
        base_url="http://127.0.0.1:9",
        client_args={"transport": httpx2.MockTransport(answer)},
        **options,
    )


def said(text, finish="STOP", **more):
    return {"content": {"role": "model", "parts": [{"text": text}]}, "finishReason": finish, **more}


def test_each_request_is_what_the_library_would_send():
    sent, safety = [], {"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"}
    chat = chat_hearing(sent, *[said("Hi")] * 6, thinking_level="low", safety_settings=safety)
    model = Gemini(chat, "own", 10)
    for length in (5, 9, 5):
        chat.invoke(HELLO, max_output_tokens=length, stop=["END"])
        del sent[-1][1]["generationConfig"]["candidateCount"]  # Gemini 3 does not support it.
        model.attempt(ModelRequest(HELLO, max_output_tokens=length, stop=["END"]), None)
    assert sent[1::2] == sent[0::2]
    assert [body["generationConfig"]["maxOutputTokens"] for _, body in sent[1::2]] == [5, 9, 5]


@pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])
def test_a_reply_in_two_parts_is_followed_to_its_end(on_text):
    sent, first = [], said("Roses ", "CONTINUATION", continuationToken="-_-_")
    model = Gemini(chat_hearing(sent, first, said("are red.")), "own", 10)
    gc.collect()  # The object that made the client is gone, and the client must stay open.
    assert model.attempt(ModelRequest(HELLO), on_text).text == "Roses are red."
    assert [body.get("continuationToken") for _, body in sent] == [None, "-_-_"]


def test_a_request_holds_no_empty_field():
    sent = []
    Gemini(chat_hearing(sent, said("Hi")), "own", 10).attempt(ModelRequest(HELLO), None)
    assert list(sent[0][1]) == ["contents"]


@pytest.mark.parametrize("part", [{"text": "Hi"}, {"functionCall": {"id": "1", "name": "f", "args": {}}}])
def test_a_reply_is_the_same_with_and_without_a_callback(part):
    reply = {
        "content": {"role": "model", "parts": [part | {"thoughtSignature": "c2ln"}]},
        "finishReason": "STOP",
    }
    model = Gemini(chat_hearing([], reply, reply), "own", 10)
    unheard = model.attempt(ModelRequest(HELLO), None)
    with get_usage_metadata_callback() as callback:
        heard = model.attempt(ModelRequest(HELLO), None)
    assert callback.usage_metadata["gemini-3.6-flash"]["input_tokens"] == 7
    assert unheard.id
    assert unheard.model_dump(exclude={"id"}) == heard.model_dump(exclude={"id"})


def test_a_chat_models_own_cache_and_rate_limiter_are_used():
    class Limiter(BaseRateLimiter):
        aacquire, calls = None, 0

        def acquire(self, *, blocking=True):
            self.calls += 1

    sent, limiter = [], Limiter()
    cached = Gemini(chat_hearing(sent, said("Hi"), cache=InMemoryCache()), "own", 10)
    limited = Gemini(chat_hearing([], said("Hi"), rate_limiter=limiter), "own", 10)
    for model in (cached, cached, limited):
        assert model.attempt(ModelRequest(HELLO), None).text == "Hi"
    assert (len(sent), limiter.calls) == (1, 1)


@pytest.mark.slow
def test_unused_api_clients_are_not_loaded_until_they_are_used(serve):
    serve("gemini", "A poem.")
    program = """
import sys
from graphtroupe import Agent, build
build(Agent("poet", "Write.")).invoke({"messages": "Roses"})
unused = {"google.genai._gaos.resources", "langgraph_sdk.client", "langsmith.types.run"}
assert not unused & sys.modules.keys()

import langgraph_sdk.auth, langsmith.types
from langgraph_sdk import Auth, get_client
assert langgraph_sdk.auth.Auth is Auth and not hasattr(langgraph_sdk, "missing")
assert langsmith.types.Run is langsmith.types.run.Run

from google.genai import Client
from langchain_google_genai import chat_models
assert callable(Client().interactions.create)
from google.genai._gaos.lib.compat_errors import RateLimitError
assert chat_models._InteractionsRateLimitError is RateLimitError
"""
    subprocess.run([sys.executable, "-c", program], check=True)
