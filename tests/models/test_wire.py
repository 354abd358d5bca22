"""What the real clients put on the wire, and what they make of the replies."""

import base64
import json
import warnings

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from graphtroupe.errors import ModelError
from graphtroupe.events import ModelFinished, ModelStarted, Text
from graphtroupe.models.faults import ContextOverflow, NoVision
from tests.support.calls import PRICE, VERDICT, Caller, results, stored
from tests.support.providers import KEY, MODELS, Call, Reply, bad_request, call
from tests.support.wire import signature

PIXELS = b"\x89PNG\xfb\xff\xfe"
IMAGE = {
    "type": "image",
    "base64": base64.b64encode(PIXELS).decode(),
    "mime_type": "image/png",
    "extras": {"a": 1},
}


def own_object(provider, server, **options):
    if provider == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI

        return ChatGoogleGenerativeAI(
            model="gemini-3.6-flash", base_url=server.url, **{"api_key": KEY, **options}
        )
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="own", base_url=f"{server.url}/v1", **{"api_key": KEY, **options})


def test_a_reply_with_its_events(serve, provider, stream):
    server = serve(provider, "Roses are red, 玫瑰是红的.")
    caller = Caller(stream=stream)
    reply = caller.ask("A poem")
    assert reply.text == "Roses are red, 玫瑰是红的."
    assert type(reply) is AIMessage
    (request,), (started,), (finished,) = server.requests, caller.saw(ModelStarted), caller.saw(ModelFinished)
    assert (request.agent, request.last.text, request.stream) == ("poet", "A poem", stream)
    assert (started.call, started.model, started.messages) == ("t-m0", MODELS[provider], [{"role": "user"}])
    assert (finished.call, finished.text, finished.error) == ("t-m0", reply.text, None)
    assert (finished.input_tokens, finished.output_tokens) == (request.size // 4 + 1, 6)
    pieces = [event.text for event in caller.saw(Text)]
    assert (len(pieces), "".join(pieces)) == ((4, reply.text) if stream else (0, ""))
    assert caller.run.spent == 1


@pytest.mark.parametrize("own", [False, True], ids=["spec", "object"])
def test_signatures_ids_and_reasoning_go_back(serve, provider, stream, own):
    first = "Looking." + call("price", symbol="A") + call("price", symbol="B")
    server = serve(provider, first, call("price", symbol="C"), "Done.", "Welcome.", thinking=True)
    caller, history = Caller(stream=stream), ["Prices?"]
    model = own_object(provider, server) if own else None
    for texts in (["1", '{"error": "no"}'], ["[3]"], []):
        reply = caller.ask(*history, model=model, tools=[PRICE])
        history += [stored(reply), *results(reply, *texts)]
    assert caller.ask(*history, "Thanks", model=model, tools=[PRICE]).text == "Welcome."
    server.assert_done()
    last = server.requests[-1]
    assert last.results == ["1", '{"error": "no"}', "[3]"]
    assert [message.text for message in last.messages if message.role == "assistant"] == [
        "Looking.",
        "",
        "Done.",
    ]
    assert last.tools == {"price": PRICE["parameters"]}
    assert [made["args"] for made in caller.saw(ModelFinished)[0].tool_calls] == [{"symbol": s} for s in "AB"]
    if provider == "gemini":
        sent = last.body["contents"][-2]["parts"][-1]["thoughtSignature"]
        assert base64.urlsafe_b64decode(sent) == base64.b64decode(signature("text"))
    else:
        assert last.body["messages"][2]["reasoning_content"] == "Let me think."


def test_the_server_refuses_a_reply_that_was_rebuilt(serve, provider):
    serve(provider, call("price", symbol="A"), thinking=True)
    reply = Caller().ask(tools=[PRICE])
    with pytest.raises(ModelError, match=r"thought signature|reasoning_content"):
        Caller().ask("Hi", AIMessage("", tool_calls=reply.tool_calls), *results(reply, "1"), tools=[PRICE])


ASKS = AIMessage("", tool_calls=[{"id": "x", "name": "price", "args": {}}])


@pytest.mark.parametrize(
    "history",
    [["Hi", AIMessage("Hello")], ["Hi", ASKS, "Well?"], ["Hi", ToolMessage("1", tool_call_id="x")]],
    ids=["ends on the model", "unanswered call", "orphan result"],
)
def test_the_server_refuses_a_broken_history(serve, provider, history):
    server = serve(provider, "Never given.")
    with pytest.raises(ModelError, match="refused the request"):
        Caller().ask(*history)
    assert len(server.refusals) == 1


def test_a_conversation_moves_between_providers(serve, provider, stream):
    serve(provider, "Sure." + call("price", symbol="A"), thinking=True)
    reply = stored(Caller(stream=stream).ask(tools=[PRICE]))
    other = serve("openai" if provider == "gemini" else "gemini", "It is 1.")
    assert Caller().ask("Hi", reply, *results(reply, "1"), tools=[PRICE]).text == "It is 1."
    assert (other.requests[0].messages[1].text, other.requests[0].results) == ("Sure.", ["1"])


def test_a_reused_call_id_keeps_each_result(serve, provider):
    server = serve(provider, "Done.")
    Caller().ask("Hi", ASKS, *results(ASKS, "first"), ASKS, *results(ASKS, "second"))
    assert server.requests[0].results == ["first", "second"]


def test_gemini_gets_results_in_the_order_of_the_calls(serve):
    server = serve("gemini", call("price", symbol="A") + call("price", symbol="B"), "Done.")
    reply = Caller().ask(tools=[PRICE])
    Caller().ask("Hi", reply, *reversed(results(reply, "a", "b")))
    assert server.requests[1].results == ["a", "b"]


@pytest.mark.parametrize(
    "text", ["", "007", "1.10", "NaN", '{"a": 1e999}', '{"$ref": "x"}', "{}", "[" * 5000]
)
def test_awkward_tool_results_arrive_unchanged(serve, provider, text):
    server = serve(provider, "Done.")
    Caller().ask("Hi", ASKS, *results(ASKS, text))
    assert server.requests[0].results == [text]
    json.dumps(server.requests[0].body, allow_nan=False)


def test_broken_arguments_are_left_for_the_caller_and_can_go_back(serve, stream):
    server = serve("openai", Reply(calls=(Call("price", '{"symbol": oops'),)), "Sorry.")
    reply = Caller(stream=stream).ask(tools=[PRICE])
    (broken,) = reply.invalid_tool_calls
    assert (broken["args"], reply.tool_calls) == ('{"symbol": oops', [])
    Caller().ask("Hi", stored(reply), ToolMessage("Bad JSON", tool_call_id=broken["id"]))
    server.assert_done()


def test_user_messages_in_a_row_and_no_names(serve, provider):
    server = serve(provider, "Yes.")
    named = [
        HumanMessage("One", name="诗人"),
        AIMessage("Two", name="poet"),
        HumanMessage("Three", name="a b"),
    ]
    Caller().ask(*named, [{"type": "text", "text": "Four", "extras": {"a": 1}}, IMAGE], "Five")
    server.assert_done()
    assert [message.text for message in server.requests[0].messages] == [
        "One",
        "Two",
        "Three\n\nFour\n\nFive",
    ]
    assert server.requests[0].images == [PIXELS]


@pytest.mark.parametrize(
    "parameters",
    [
        {"type": "object", "properties": {"tags": {"type": "object", "additionalProperties": True}}},
        {"type": "object", "properties": {"n": {"type": "integer", "enum": [1, 2], "exclusiveMinimum": 0}}},
        {"type": "object", "properties": {"child": {"$ref": "#"}}},
        {"type": "object", "properties": {"any": {"type": "array", "items": {}}}},
    ],
)
def test_tool_schemas_lose_nothing(serve, provider, parameters):
    server = serve(provider, "Yes.")
    bare = {
        "name": "exit_loop",
        "description": "Ends it.",
        "parameters": {"type": "object", "properties": {}},
    }
    Caller().ask(tools=[{**PRICE, "parameters": parameters}, bare])
    assert list(server.requests[0].tools) == ["price", "exit_loop"]
    assert server.requests[0].tools["price"] == parameters


@pytest.mark.parametrize("model", ["gemini:gemini-3-flash-preview", "openai:any"])
def test_generation_settings(serve, model, stream):
    server = serve(model.partition(":")[0], "One.", "Two.")
    caller = Caller(stream=stream, model=model)
    caller.ask(temperature=0, max_output_tokens=50, stop=["Observation:"])
    caller.ask()
    sent = [(request.temperature, request.max_output_tokens, request.stop) for request in server.requests]
    assert sent == [(0, 50, ["Observation:"]), (None, None, [])]
    assert caller.saw(ModelStarted)[0].options == {
        "temperature": 0,
        "max_output_tokens": 50,
        "stop": ["Observation:"],
    }


def test_a_fixed_temperature_is_said_once_and_not_warned_of(serve):
    server = serve("gemini", "One.", "Two.")
    caller = Caller()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        caller.ask(temperature=0), caller.ask(temperature=0)
    assert server.requests[0].temperature is None
    assert caller.notices == [f"{MODELS['gemini']} takes no temperature setting, so it was left out."]


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("stop", "Unsupported parameter: 'stop' is not supported with this model."),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("stream_options", "Extra inputs are not permitted: stream_options"),
    ],
)
def test_a_setting_that_the_service_refuses_is_dropped_and_remembered(serve, field, message):
    server = serve("openai")
    server.script(lambda request: bad_request(message) if field in request.body else "Fine.")
    caller = Caller(stream=True)
    for _ in range(2):
        assert caller.ask(temperature=0, stop=["x"], max_output_tokens=9).text == "Fine."
    assert [field in request.body for request in server.requests] == [True, False, False]
    assert server.requests[-1].body["max_completion_tokens" if field == "max_tokens" else "max_tokens"] == 9
    assert len(caller.notices) == (field in ("temperature", "stop"))


@pytest.mark.parametrize(
    ("model", "tools", "schema", "native"),
    [
        ("gemini:gemini-3.5-flash-lite", [PRICE], VERDICT, True),
        ("gemini:gemini-3.5-flash-lite", [], {"type": "array", "items": {"type": "string"}}, True),
        ("gemini:gemini-2.0-flash", [], VERDICT, True),
        ("gemini:gemini-2.0-flash", [PRICE], VERDICT, False),
        ("openai:any", [], VERDICT, True),
        ("openai:any", [PRICE], VERDICT, False),
        ("openai:any", [], {"type": "array", "items": {"type": "string"}}, False),
    ],
)
def test_a_native_schema_only_where_it_is_safe(serve, stream, model, tools, schema, native):
    server = serve(model.partition(":")[0], "Not even JSON.")
    assert Caller(stream=stream).ask(model=model, tools=tools, schema=schema).text == "Not even JSON."
    assert server.requests[0].schema == (schema if native else None)


def test_a_rejected_schema_is_remembered_and_costs_no_budget(serve, provider, stream):
    server = serve(provider, {"ok": True}, {"ok": False}, json_schema=False)
    caller = Caller(stream=stream)
    assert [caller.ask(schema=VERDICT).text for _ in range(2)] == ['{"ok": true}', '{"ok": false}']
    assert [request.schema for request in server.requests] == [VERDICT, None, None]
    assert caller.run.spent == 2


def test_a_schema_that_was_not_the_cause_is_kept(serve, provider):
    broken = bad_request("Invalid schema for function price.")
    server = serve(provider, broken, broken, "{}")
    with pytest.raises(ModelError, match="Invalid schema for function"):
        Caller().ask(schema=VERDICT)
    Caller().ask(schema=VERDICT)
    assert server.requests[-1].schema == VERDICT


def test_refused_images_are_remembered_and_then_left_out(serve, provider, stream):
    server = serve(provider, "I see nothing.", vision=False)
    caller, message = Caller(stream=stream), HumanMessage([{"type": "text", "text": "Look"}, IMAGE])
    with pytest.raises(NoVision, match='"poet"'):
        caller.ask(message)
    assert caller.ask(message).text == "I see nothing."
    assert "cannot see images" in server.requests[1].last.text
    assert "left out" in caller.notices[0]
    assert message.content[1] == IMAGE


def test_a_broken_image_does_not_blind_the_model(serve, provider):
    server = serve(provider, bad_request("You uploaded an unsupported image. Supported: png."), "A dot.")
    with pytest.raises(ModelError, match="refused the request"):
        Caller().ask([IMAGE])
    Caller().ask([IMAGE])
    assert server.requests[1].images == [PIXELS]


def test_a_request_that_is_too_long(serve, provider, stream):
    server = serve(provider, max_bytes=1000)
    with pytest.raises(ContextOverflow, match="GRAPHTROUPE_CONTEXT_TOKENS"):
        Caller(stream=stream).ask("word " * 500)
    assert len(server.requests) == 1


def test_a_users_object_keeps_its_settings_and_is_not_changed(serve, provider):
    server = serve(provider, "Fine.")
    chat = own_object(provider, server, max_retries=5, max_tokens=77)
    kind = type(chat)
    Caller().ask(model=chat)
    body = server.requests[0].body
    assert 77 in (body.get("max_completion_tokens"), server.requests[0].max_output_tokens)
    assert (type(chat), chat.max_retries) == (kind, 5)


def test_a_users_subclass_keeps_its_overrides(serve):
    from langchain_openai import ChatOpenAI

    class Tagged(ChatOpenAI):
        def _get_request_payload(self, *args, **kwargs):
            return {**super()._get_request_payload(*args, **kwargs), "user": "tagged"}

    server = serve("openai", call("price", symbol="A"), thinking=True)
    reply = Caller().ask(model=Tagged(model="own"), tools=[PRICE])
    assert server.requests[0].body["user"] == "tagged"
    assert reply.additional_kwargs["reasoning_content"] == "Let me think."


def test_the_key_of_a_users_object_is_hidden_too(serve):
    server = serve("openai")
    with pytest.raises(ModelError, match=r"provided: \[secret\]"):
        Caller().ask(model=own_object("openai", server, api_key="known-to-the-object-alone"))


def test_a_gemini_subclass_that_edits_the_request_sees_the_conversation(serve):
    from langchain_google_genai import ChatGoogleGenerativeAI

    class Shouting(ChatGoogleGenerativeAI):
        def _prepare_request(self, *args, **kwargs):
            request = super()._prepare_request(*args, **kwargs)
            request["contents"][-1].parts[0].text += "!"
            return request

    server = serve("gemini", "Fine.")
    Caller().ask("Hello", model=Shouting(model="gemini-3.6-flash"), tools=[PRICE])
    assert (server.requests[0].last.text, list(server.requests[0].tools)) == ("Hello!", ["price"])
