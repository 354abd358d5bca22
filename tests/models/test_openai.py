"""OpenAI's two APIs, and the ways in which compatible services differ."""

import json

import httpx2
import pytest
from langchain_core.messages import AIMessage
from langchain_openai import AzureChatOpenAI, ChatOpenAI

from graphtroupe.errors import ModelError
from graphtroupe.events import ModelFinished
from graphtroupe.models.resolve import resolve
from tests.support.calls import PRICE, VERDICT, Caller, results, stored
from tests.support.providers import KEY, Call, HttpError, Raw, Reply, bad_request, call

ASKS = AIMessage("", tool_calls=[{"id": "a-long-foreign-id", "name": "price", "args": {}}])
USAGE = {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 14}


def chunk(delta, finish=None, **more):
    return {"model": "served", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}


def whole(message, **more):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
    return Raw({"model": "served", "choices": [choice], **more})


def test_openai_itself_gets_the_responses_api(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert resolve("openai:gpt-5.6", Caller().frame).responses_first
    monkeypatch.setenv("GRAPHTROUPE_OPENAI_API", "chat")
    assert not resolve("openai:gpt-5.6", Caller().frame).responses_first


@pytest.mark.parametrize(("options", "path"), [({}, "responses"), ({"seed": 1}, "chat/completions")])
def test_an_object_for_openai_keeps_chat_completions_only_if_it_needs_them(options, path):
    asked = []

    def refuse(request):
        asked.append(request.url.path)
        return httpx2.Response(400, json={"error": {"message": "No."}})

    client = httpx2.Client(transport=httpx2.MockTransport(refuse))
    with pytest.raises(ModelError):
        Caller().ask(model=ChatOpenAI(model="gpt-4.1", api_key=KEY, http_client=client, **options))
    assert asked == [f"/v1/{path}"]


def test_another_address_keeps_chat_completions_unless_told(serve, monkeypatch):
    server = serve("openai", "One.", "Two.", "Three.")
    Caller().ask(model="openai:gpt-5.3-codex")
    monkeypatch.setenv("GRAPHTROUPE_OPENAI_API", "Responses")
    Caller().ask(model="openai:gpt-5.3-codex")
    monkeypatch.setenv("GRAPHTROUPE_OPENAI_API", "chat")
    Caller().ask(model="openai:gpt-5.3-codex")
    assert [request.provider for request in server.requests] == ["openai", "responses", "openai"]


def test_a_proxy_that_asks_for_the_responses_api_gets_it(serve, monkeypatch):
    server = serve("openai", "One.", "Two.")
    for _ in range(2):
        Caller().ask(model="openai:gpt-5.6", tools=[PRICE])
    assert [request.provider for request in server.requests] == ["openai", "responses", "responses"]
    monkeypatch.setenv("GRAPHTROUPE_OPENAI_API", "chat")
    with pytest.raises(ModelError, match="GRAPHTROUPE_OPENAI_API=responses"):
        Caller().ask(model="openai:gpt-5.6", tools=[PRICE])


def test_responses_gets_a_schema_with_tools_and_a_cap(serve, stream):
    server = serve("responses", {"ok": True})
    Caller(stream=stream).ask(tools=[PRICE], schema=VERDICT, max_output_tokens=50)
    assert (server.requests[0].schema, server.requests[0].max_output_tokens) == (VERDICT, 50)


def test_responses_has_no_stop_so_the_reply_is_cut_here(serve, stream):
    serve("responses", "Action: look\nObservation: made up")
    caller = Caller(stream=stream)
    assert caller.ask(stop=["Observation:"], temperature=0).text == "Action: look\n"
    assert ["temperature" in caller.notices[0], "stop" in caller.notices[1]] == [True, True]


def test_an_organization_that_may_have_no_summaries_still_thinks(serve):
    refusal = bad_request("Your organization must be verified to generate reasoning summaries.")
    server = serve("responses", refusal, "Fine.")
    Caller().ask(thinking="high")
    assert server.requests[1].body["reasoning"] == {"effort": "high"}


def test_openais_own_search_is_kept_beside_functions_and_shows_in_the_event(serve):
    cited = {
        "type": "url_citation",
        "url": "https://a.example",
        "title": "A",
        "start_index": 0,
        "end_index": 1,
    }
    search = {
        "type": "web_search_call",
        "id": "ws",
        "status": "completed",
        "action": {"type": "search", "query": "A"},
    }
    said = {
        "type": "message",
        "id": "m",
        "content": [{"type": "output_text", "text": "3", "annotations": [cited]}],
    }
    usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}, "output_tokens": 5}
    usage |= {"output_tokens_details": {"reasoning_tokens": 2}, "total_tokens": 14}
    reply = {
        "id": "r",
        "status": "completed",
        "output": [search, said],
        "usage": usage,
        "service_tier": "flex",
    }
    server = serve("openai", Raw(reply))
    caller = Caller()
    caller.ask(model=ChatOpenAI(model="gpt-5.6").bind_tools([{"type": "web_search"}]), tools=[PRICE])
    assert [tool["type"] for tool in server.requests[0].body["tools"]] == ["function", "web_search"]
    (event,) = caller.saw(ModelFinished)
    assert event.sources == [{"title": "A", "url": "https://a.example"}]
    assert [(tool["name"], tool["args"]["query"]) for tool in event.provider_tools] == [("web_search", "A")]
    assert (event.cached_tokens, event.reasoning_tokens) == (4, 2)


def test_reasoning_fields_go_back_as_they_came_but_not_to_another_model(serve, stream):
    text = {"type": "reasoning.text", "format": "v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "xyz", "index": 0}
    extra = {"extra_content": {"google": {"thought_signature": "abc"}}}
    made = {"id": "c1", "type": "function", "function": {"name": "price", "arguments": "{}"}, **extra}
    details = [{**text, "text": "One two", "signature": "sig"}, sealed]
    pieces = [{**text, "text": "One "}, {**text, "text": "two"}, {**text, "signature": "sig"}, sealed]
    chunks = [chunk({"reasoning_details": [piece]}) for piece in pieces]
    chunks += [chunk({"tool_calls": [made]}, "tool_calls")]
    first = Raw(chunks) if stream else whole({"reasoning_details": details, "tool_calls": [made]})
    server = serve("openai", first, "Done.", "Done.")
    reply = stored(Caller(stream=stream).ask(tools=[PRICE]))
    for model in (None, "openai:other-vendor/model"):
        Caller().ask("Hi", reply, *results(reply, "3"), tools=[PRICE], model=model)
    own, other = (request.body["messages"][2] for request in server.requests[1:])
    assert (own["reasoning_details"], own["tool_calls"]) == (details, [made])
    assert "sig" not in json.dumps(other)


def test_a_service_that_refuses_its_own_reasoning_field_gets_none(serve):
    server = serve("openai", whole({"content": "Hi.", "reasoning": "Hm."}), "Fine.")
    assert Caller().ask("Hi", Caller().ask(), "More").text == "Fine."
    assert ["reasoning" in request.body["messages"][2] for request in server.requests[1:]] == [True, False]


def test_geminis_compatible_endpoint_is_told_that_a_call_is_not_its_own(serve):
    server = serve("openai", bad_request("Function call is missing a thought_signature."), "Fine.")
    Caller().ask("Hi", ASKS, *results(ASKS, "3"))
    assert "skip_thought_signature_validator" in str(server.requests[1].body)


@pytest.mark.parametrize(("model", "refusals"), [("deepseek-v4", 0), ("hosted/deepseek", 1)])
def test_deepseek_gets_reasoning_content_on_every_reply(serve, model, refusals):
    server = serve("openai", call("price", symbol="A"), "Done.", thinking=True)
    history, caller = ["Hi", AIMessage("Hello."), "A?"], Caller(model=f"openai:{model}")
    reply = caller.ask(*history, tools=[PRICE])
    caller.ask(*history, reply, *results(reply, "3"), tools=[PRICE])
    sent = [turn for turn in server.requests[-1].body["messages"] if turn["role"] == "assistant"]
    assert [turn["reasoning_content"] for turn in sent] == ["", "Let me think."]
    assert len(server.refusals) == refusals


def test_mistral_gets_short_ids_and_no_user_straight_after_a_tool(serve):
    refusal = bad_request("Tool call id was a-long-foreign-id but must be a-z, A-Z, 0-9, with a length of 9.")
    server = serve("openai", refusal, "Fine.")
    Caller(model="openai:mistral-large").ask("Hi", ASKS, *results(ASKS, "3"), "Again")
    server.assert_done()
    assert len(server.requests[1].messages[1].calls[0].id) == 9


def test_only_another_providers_ids_are_shortened(serve):
    refusal = bad_request("Invalid 'input[2].call_id': string too long.")
    server = serve("responses", refusal, call("price", symbol="A"), "Fine.", thinking=True)
    history = ["Hi", ASKS, *results(ASKS, "3")]
    reply = stored(Caller().ask(*history))
    Caller().ask(*history, reply, *results(reply, "4"))
    server.assert_done()
    foreign, own = (made.id for message in server.requests[-1].messages for made in message.calls)
    assert (len(foreign), own) == (9, reply.tool_calls[0]["id"])


def test_a_call_that_groq_finds_malformed_is_asked_for_again(serve):
    error = {"error": {"code": "tool_use_failed", "message": "Failed to call a function."}}
    serve("openai", HttpError(400, "", body=error), Reply(calls=(Call("price", {}),)))
    assert Caller().ask(tools=[PRICE]).tool_calls


@pytest.mark.parametrize(
    "chunks",
    [
        [chunk({"content": "Hi"}), chunk({}, usage=USAGE)],
        [chunk({"content": "Hi"}, "stop"), chunk({}, "stop", usage=USAGE)],
        [
            chunk({"content": "H"}, usage=USAGE | {"completion_tokens": 1}),
            chunk({"content": "i"}, "stop", usage=USAGE),
        ],
        [chunk({"content": "Hi"}, "stop", x_groq={"usage": USAGE})],
    ],
    ids=["no reason", "two reasons", "running totals", "Groq's totals"],
)
def test_the_ends_of_streams(serve, chunks):
    serve("openai", Raw(chunks))
    caller = Caller(stream=True)
    caller.ask()
    (event,) = caller.saw(ModelFinished)
    assert (event.text, event.model, event.input_tokens, event.output_tokens) == ("Hi", "served", 9, 5)


def test_an_error_with_the_status_200(serve):
    serve("openai", Raw({"error": {"code": 429, "message": "Slow down."}}), "Fine.")
    caller = Caller()
    assert caller.ask().text == "Fine."
    assert "rate limited" in caller.notices[0]


@pytest.mark.parametrize(("read", "told"), [(4096, True), (7000, False)])
def test_a_request_that_was_cut_to_the_window_is_noticed(serve, read, told):
    serve("openai", whole({"content": "Hm."}, usage=USAGE | {"prompt_tokens": read}))
    caller = Caller()
    caller.ask("word " * 6000)
    assert ["OLLAMA_CONTEXT_LENGTH" in notice for notice in caller.notices] == [True] * told


def test_azure_gets_the_same_handling(serve):
    server = serve("openai", bad_request("Argument not supported on this model: stop"), "Fine.")
    chat = AzureChatOpenAI(
        model="mine", azure_endpoint=server.url, base_url=None, api_version="1", api_key=KEY
    )
    assert Caller().ask(model=chat, stop=["x"]).text == "Fine."
    assert [request.stop for request in server.requests] == [["x"], []]
    assert server.requests[1].path == "/openai/deployments/mine/chat/completions"
