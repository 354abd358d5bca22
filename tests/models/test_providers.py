"""What holds for every provider, through its real client."""

import itertools
import threading

import pytest
from langchain_core.messages import AIMessage

from graphtroupe import Agent, Generation, Session, Tool, build
from graphtroupe.errors import ModelError, WiringError
from graphtroupe.events import ModelFinished, ModelStarted
from graphtroupe.models.faults import ContextOverflow
from tests.support.calls import PRICE, Caller, results, stored
from tests.support.providers import (
    ALL_PROVIDERS,
    DAILY_QUOTA,
    EMPTY,
    HANG,
    MAX_TOKENS,
    MODELS,
    SAFETY,
    Call,
    HttpError,
    Reply,
    bad_request,
    call,
    cut,
    rate_limit,
    server_error,
)
from tests.support.wire import signature

GEMINI_3 = "gemini:gemini-3.5-flash-lite"


def price(symbol: str) -> str:
    """The price of a share."""
    return "3"


def broker(**options):
    return build(Agent("poet", "Quote prices.", **options))


def test_passing_faults_are_retried(serve, any_provider, stream):
    faults = [rate_limit(), cut(how="clean" if stream else "reset"), server_error(529), MAX_TOKENS, EMPTY]
    server = serve(any_provider, *faults, "The whole poem.")
    caller = Caller(stream=stream)
    assert caller.ask().text == "The whole poem."
    server.assert_done()
    last = caller.saw(ModelFinished)[-1]
    assert (last.model, last.output_tokens) == (MODELS[any_provider].partition(":")[2], 4)


def test_lasting_faults_are_named(serve, any_provider, stream):
    server = serve(any_provider, DAILY_QUOTA, SAFETY, bad_request("Odd field."), max_bytes=2000)
    for reason in ("daily quota or its credit", "blocked its reply", 'refused the request: "Odd field"'):
        with pytest.raises(ModelError, match=reason):
            Caller(stream=stream).ask()
    with pytest.raises(ContextOverflow):
        Caller(stream=stream).ask("word " * 500)
    server.key = "another"
    with pytest.raises(ModelError, match=r"refused the API key.*Check \w+_API_KEY"):
        Caller(stream=stream).ask()
    assert len(server.requests) == 5


@pytest.mark.parametrize(
    ("provider", "error"),
    [
        ("gemini", HttpError(429, "Your prepayment credits are depleted.")),
        ("anthropic", HttpError(400, "Your credit balance is too low to access the Anthropic API.")),
        (
            "openai",
            HttpError(403, "", body={"code": 30001, "message": "Your account balance is insufficient"}),
        ),
        (
            "openai",
            HttpError(429, "", body={"code": "x", "error": "Your team has used all available credits."}),
        ),
    ],
)
def test_spent_credit_goes_straight_to_the_fallback(serve, monkeypatch, provider, error):
    spare = "openai" if provider == "gemini" else "gemini"
    serve(spare, "From the fallback.")
    server = serve(provider, error)
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", MODELS[spare])
    caller = Caller()
    assert (caller.ask().text, len(server.requests)) == ("From the fallback.", 1)
    assert "its credit" in caller.notices[0]


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "Provider returned error", "metadata": {"raw": "The cause."}}},
        {"error": {"message": "Provider error", "metadata": {"raw": '{"error": {"message": "The cause."}}'}}},
        {"code": "Invalid argument", "error": "The cause."},
        [{"error": {"code": 400, "message": "The cause."}}],
        {"detail": [{"loc": ["body"], "msg": "The cause."}]},
    ],
)
def test_the_real_cause_is_quoted(serve, body):
    serve("openai", HttpError(400, "", body=body))
    with pytest.raises(ModelError, match='refused the request: "The cause"'):
        Caller().ask()


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(ALL_PROVIDERS, 2)))
def test_a_paused_turn_resumes_on_another_provider_without_its_signatures(serve, first, second):
    old = serve(first, "Hello.", "Looking." + call("price", symbol="A"), thinking=True)
    session = Session(broker(tools=[Tool(price, approval=True)]))
    session.send("Hi")
    assert session.send("And A?").status == "paused"
    new = serve(second, call("price", symbol="B"), "Both are 3.", thinking=True)
    session.resume(approve=True)
    assert session.resume(approve=True).reply == "Both are 3."
    old.assert_done(), new.assert_done()
    assert [message.text for message in new.requests[0].messages] == [
        "Hi",
        "Hello.",
        "And A?",
        "Looking.",
        "3",
    ]
    sent = str(new.requests[0].body)
    assert "Let me think" not in sent and signature("")[:8] not in sent


@pytest.mark.parametrize("provider", ALL_PROVIDERS[1:])
def test_unmarked_signatures_from_an_earlier_release_go_only_to_gemini(serve, provider):
    answer = AIMessage([{"type": "text", "text": "Hello.", "extras": {"signature": signature("text")}}])
    asks = AIMessage(
        [],
        tool_calls=[{"id": "gem1", "name": "price", "args": {}}],
        additional_kwargs={"__gemini_function_call_thought_signatures__": {"gem1": signature("gem1")}},
        response_metadata={"model_provider": "google_genai"},
    )
    for name, count in ((provider, 0), ("gemini", 2)):
        server = serve(name, "Fine.")
        Caller().ask("Hi", answer, "A?", asks, *results(asks, "3"), tools=[PRICE])
        server.assert_done()
        assert str(server.requests[0].body).count(signature("")[:8]) == count


@pytest.mark.parametrize("provider", ["gemini", "vertex", "responses", "anthropic"])
def test_a_refused_signature_blocks_no_conversation(serve, provider):
    first = Reply(calls=(Call("price", {}, id="stale"),))
    server = serve(provider, first, call("price", symbol="B"), "Done.", thinking=True)
    caller = Caller()
    stale = stored(caller.ask("Prices?", tools=[PRICE]))
    for block in stale.content:  # Gemini's stand-in refuses any signature for an id that it did not make.
        block |= {name: "AAAA" for name in ("signature", "encrypted_content") if name in block}
    history = ["Prices?", stale, *results(stale, "3")]
    reply = stored(caller.ask(*history, tools=[PRICE]))
    history += [reply, *results(reply, "3")]
    assert caller.ask(*history, tools=[PRICE]).text == "Done."
    assert len(server.refusals) == 1  # The stale one is not sent again, and the new one is.
    assert caller.notices == [
        f"{MODELS[provider]} refused the signatures on its earlier replies, so they were left out."
    ]


def test_an_empty_reply_after_a_tool_is_not_asked_for_again_unchanged(serve, any_provider):
    server = serve(any_provider, thinking=True)
    server.script(
        lambda request: (
            "It is 3." if request.nudged else EMPTY if request.results else call("price", symbol="A")
        )
    )
    session = Session(broker(tools=[price]))
    *events, end = session.stream("A?")
    assert (end.reply, len(server.requests)) == ("It is 3.", 3)
    last = [event for event in events if isinstance(event, ModelStarted)][-1]
    assert "empty" in last.messages[-1]["text"]


@pytest.mark.parametrize(
    ("provider", "model", "sent"),
    [
        ("gemini", GEMINI_3, ["minimal", "low", "medium", "high"]),
        ("gemini", "gemini:gemini-3.1-pro-preview", ["low", "low", "medium", "high"]),
        ("gemini", "gemini:gemini-3.7-flash", ["low", "low", "medium", "high"]),
        ("vertex", "gemini:gemini-2.5-flash", [0, 1024, 8192, 24_576]),
        ("responses", "openai:gpt-5.6", ["none", "low", "medium", "high"]),
        ("responses", "openai:gpt-4.1", [None] * 4),
        ("openai", "openai:any", ["none", "low", "medium", "high"]),
        ("anthropic", "anthropic:claude-sonnet-5-6", ["low", "low", "medium", "high"]),
        ("anthropic", "anthropic:claude-haiku-4-5", [None, 1024, 4096, 16_000]),
    ],
)
def test_each_level_of_thinking_is_mapped_or_said_to_be_changed(serve, provider, model, sent):
    server = serve(provider)
    server.script(lambda _: "Fine.")
    for level, expected in zip(("off", "low", "medium", "high"), sent, strict=True):
        caller = Caller(model=model)
        caller.ask(thinking=level)
        assert server.requests[-1].thinking == expected
        changed = "gpt-4" in model or (level, expected) == ("off", "low")
        assert [f'thinking="{level}"' in notice for notice in caller.notices] == [True] * changed


@pytest.mark.parametrize("provider", ["gemini", "vertex", "responses"])
def test_an_agent_with_tools_thinks_unless_its_output_is_capped(serve, provider, monkeypatch):
    server = serve(provider)
    server.script(lambda _: "Fine.")

    def level(tools, **generation):
        Session(broker(tools=tools, generation=Generation(**generation))).send("Hi")
        return server.requests[-1].thinking

    assert (level([]), level([price]), level([price], max_output_tokens=99)) == (None, "medium", None)
    monkeypatch.setenv("GRAPHTROUPE_THINKING", "High")
    assert (level([]), level([price]), level([price], thinking="low")) == ("high", "high", "low")


def test_a_wrong_level_is_a_wiring_error():
    with pytest.raises(WiringError, match=r'thinking is True.*"off", "low"'):
        broker(generation=Generation(thinking=True))


def test_a_providers_own_tool_among_an_agents_tools_is_told_where_it_goes():
    with pytest.raises(WiringError, match="bind_tools"):
        broker(tools=[{"google_search": {}}])


def test_thoughts_show_in_the_event_and_not_in_the_text(serve, any_provider, stream):
    serve(any_provider, Reply("It is 3.", reasoning="One and two."))
    caller = Caller(stream=stream)
    caller.ask(thinking="high")
    (finished,) = caller.saw(ModelFinished)
    assert (finished.text, finished.thoughts) == ("It is 3.", "One and two.")


def test_a_model_that_thinks_is_waited_for_longer(serve, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MODEL_TIMEOUT", "0.4")
    ready = threading.Event()
    server = serve("gemini", lambda _: threading.Timer(0.6, ready.set).start() or Reply("Done.", pause=ready))
    assert Caller().ask(thinking="high").text == "Done."
    server.assert_done()


def test_after_a_time_out_the_reply_is_streamed(serve, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MODEL_TIMEOUT", "0.5")
    server = serve("gemini", HANG, "Done.")
    assert Caller().ask().text == "Done."
    assert [request.stream for request in server.requests] == [False, True]
