"""Provider faults and unusable replies, through the real clients."""

import threading
import time
from email.utils import formatdate

import pytest
from langgraph.errors import GraphDrained

from graphtroupe.errors import LimitError, ModelError
from graphtroupe.events import ModelFinished, ModelStarted, Notice, Text
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.threads import submit
from tests.support.calls import PRICE, Caller, results
from tests.support.providers import (
    BLOCKED_PROMPT,
    DAILY_QUOTA,
    EMPTY,
    HANG,
    KEY,
    MALFORMED,
    MAX_TOKENS,
    MODELS,
    SAFETY,
    HttpError,
    Reply,
    bad_request,
    call,
    cut,
    rate_limit,
    server_error,
)


@pytest.fixture
def sleeps(monkeypatch):
    """The waits that were asked for. None of them is made."""
    asked = []
    monkeypatch.setattr(Frame, "sleep", lambda _, seconds: asked.append(seconds))
    return asked


@pytest.mark.parametrize(
    ("fault", "spent"),
    [
        (rate_limit(), 1),
        (server_error(500), 1),
        (server_error(503), 1),
        (cut(how="reset"), 1),
        (EMPTY, 2),
        (Reply("<think>Hm.</think>\n"), 2),
        (MALFORMED, 2),
        (MAX_TOKENS, 2),
    ],
    ids=["429", "500", "503", "reset", "empty", "only thoughts", "malformed", "cut off"],
)
def test_a_passing_fault_is_retried_and_only_an_answer_costs_budget(serve, provider, stream, fault, spent):
    server = serve(provider, fault, "The whole poem.")
    caller = Caller(stream=stream)
    assert caller.ask().text == "The whole poem."
    server.assert_done()
    first, second = caller.saw(ModelFinished)
    assert [event.call for event in caller.saw(ModelStarted)] == [first.call, second.call] == ["t-m0", "t-m1"]
    assert (bool(first.error), first.answered, second.error) == (True, spent == 2, None)
    assert (caller.run.spent, len(caller.notices)) == (spent, 1)


@pytest.mark.parametrize("how", ["reset", "clean", "error"])
def test_a_stream_that_is_cut_doubles_no_text(serve, provider, how):
    serve(provider, cut("The whole poem.", how), "The whole poem.")
    caller = Caller(stream=True)
    assert caller.ask().text == "The whole poem."
    void, kept = ("".join(e.text for e in caller.saw(Text) if e.call == call) for call in ("t-m0", "t-m1"))
    assert (void, kept) == ("The whol", "The whole poem.")
    assert caller.saw(ModelFinished)[0].error


@pytest.mark.parametrize(
    ("fault", "attempts", "message"),
    [
        (server_error(), 4, r'server error \(503\) after 4 attempts: "The model is overloaded". Try again'),
        (rate_limit(), 5, "rate limited after 5 attempts.*GRAPHTROUPE_REQUESTS_PER_MINUTE"),
        (rate_limit(600), 1, "rate limited for another 600 s"),
        (DAILY_QUOTA, 1, "daily quota.*GRAPHTROUPE_FALLBACK_MODEL"),
        (HttpError(402, "Insufficient Balance"), 1, "its credit"),
        (bad_request("Odd\nfield."), 1, 'refused the request: "Odd field"'),
        (HttpError(403, "Not in your region."), 1, "refused access"),
        (HttpError(404, "No such model."), 1, "not found.*Check the model's name"),
        (SAFETY, 1, r"blocked its reply \((SAFETY|content_filter)\)"),
        (BLOCKED_PROMPT, 1, r"blocked the request \(PROHIBITED_CONTENT\)|content_filter"),
        (EMPTY, 3, "empty reply after 3 attempts"),
        (MALFORMED, 3, "malformed"),
        (MAX_TOKENS, 2, "cut off"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_lasting_fault_names_the_agent_and_the_reason(
    serve, provider, stream, fault, attempts, message, caplog
):
    server = serve(provider)
    server.script({"poet": fault})
    with pytest.raises(
        ModelError, match=f'^Agent "poet" failed: {MODELS[provider]} .*(?:{message})'
    ) as caught:
        Caller(stream=stream).ask()
    assert len(server.requests) == attempts
    assert "\n" not in str(caught.value)
    assert not caplog.records


def test_a_chosen_output_cap_is_not_hit_twice(serve, provider):
    server = serve(provider, MAX_TOKENS)
    with pytest.raises(ModelError, match="raise max_output_tokens"):
        Caller().ask(max_output_tokens=5)
    server.assert_done()


def test_a_bad_key_is_neither_retried_nor_shown(serve, provider, stream):
    server = serve(provider, key=KEY)
    server.key = "another"
    caller = Caller(stream=stream)
    with pytest.raises(ModelError, match=r"refused the API key.*Check \w+_API_KEY") as caught:
        caller.ask()
    assert (len(server.requests), caller.run.spent) == (1, 0)
    assert KEY not in f"{caught.value} {caught.value.__context__} {caller.events}"


def test_a_server_that_is_down(serve, provider):
    serve(provider).close()
    with pytest.raises(ModelError, match=r"cannot be reached after 4 attempts.*base URL"):
        Caller().ask()


def test_the_stated_delay_is_kept_and_others_grow(serve, provider, sleeps, monkeypatch):
    serve(provider, server_error(), rate_limit(50), server_error(), "At last.")
    monkeypatch.setattr("graphtroupe.models.call.FIRST_DELAY", 1)
    caller = Caller()
    caller.ask()
    assert (0.5 <= sleeps[0] <= 1, sleeps[1], 2 <= sleeps[2] <= 4) == (True, 50, True)
    assert caller.notices[1] == f"{MODELS[provider]} is rate limited. Trying again in 50 s."


def test_a_delay_given_as_a_date(serve, sleeps):
    serve("openai", rate_limit(formatdate(time.time() + 80, usegmt=True)), "At last.")
    Caller().ask()
    assert 20 < sleeps[0] <= 80


def test_silence_times_out(serve, provider, stream, monkeypatch):
    server = serve(provider)
    server.script({"poet": Reply("Half a poem.", pause=threading.Event()) if stream else HANG})
    monkeypatch.setenv("GRAPHTROUPE_MODEL_TIMEOUT", "0.05")
    caller = Caller(stream=stream)
    with pytest.raises(ModelError, match=r"in time after 3 attempts.*GRAPHTROUPE_MODEL_TIMEOUT"):
        caller.ask()
    assert caller.run.spent == 0


def test_retries_stop_at_the_budget(serve, provider):
    server = serve(provider, EMPTY, EMPTY)
    with pytest.raises(LimitError, match="budget of 2"):
        Caller(max_model_calls=2).ask()
    server.assert_done()


@pytest.mark.parametrize(
    ("reply", "moment"),
    [(HANG, ModelStarted), (rate_limit(80), Notice), (Reply("A poem.", pause=threading.Event()), Text)],
    ids=["waiting", "backing off", "streaming"],
)
def test_a_stop_request_ends_the_call(serve, provider, reply, moment):
    serve(provider, reply)
    caller = Caller(
        stream=True, on_event=lambda event: isinstance(event, moment) and caller.run.stopping.set()
    )
    assert isinstance(submit(caller.ask).exception(timeout=30), GraphDrained)
    assert (caller.run.spent, caller.saw(ModelFinished)[0].answered) == (0, False)


@pytest.mark.parametrize("faults", [[DAILY_QUOTA], [server_error()] * 4], ids=["quota", "outage"])
def test_the_fallback_takes_over_for_the_rest_of_the_run(serve, monkeypatch, faults):
    spare = serve("openai", "It is 1.", "Still me.")
    main = serve("gemini", call("price", symbol="A"), *faults, "Back again.")
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", MODELS["openai"])
    caller = Caller()
    reply = caller.ask(tools=[PRICE])
    assert caller.ask("Hi", reply, *results(reply, "1"), tools=[PRICE]).text == "It is 1."
    assert f"Using {MODELS['openai']} for the rest of the turn" in caller.notices[-1]
    assert (caller.ask().text, caller.saw(ModelStarted)[-1].model) == ("Still me.", MODELS["openai"])
    assert (Caller().ask().text, caller.run.spent) == ("Back again.", 3)
    main.assert_done(), spare.assert_done()


@pytest.mark.parametrize(
    "fault", [SAFETY, bad_request(), HttpError(401, "Who?")], ids=["blocked", "400", "401"]
)
def test_the_fallback_hides_no_mistake(serve, monkeypatch, fault):
    spare = serve("openai")
    serve("gemini", fault)
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", MODELS["openai"])
    with pytest.raises(ModelError):
        Caller().ask()
    assert spare.requests == []


@pytest.mark.parametrize(
    ("fallback", "message"),
    [
        ("gemini:gemini-3.6-flash", "daily quota.*The fallback gemini:gemini-3.6-flash was not found"),
        ("openai:any", "daily quota.*FALLBACK_MODEL is of no use: openai:any needs OPENAI_API_KEY"),
        (MODELS["gemini"], "daily quota"),
    ],
)
def test_a_fallback_that_fails_keeps_the_first_reason(serve, monkeypatch, fallback, message):
    server = serve("gemini", DAILY_QUOTA, HttpError(404, "No such model."))
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", fallback)
    with pytest.raises(ModelError, match=message):
        Caller().ask()
    assert len(server.requests) == (2 if "3.6" in fallback else 1)


def test_a_fallback_without_vision_goes_on_without_the_images(serve, monkeypatch):
    serve("openai", "I see nothing.", vision=False)
    serve("gemini", DAILY_QUOTA)
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", MODELS["openai"])
    caller = Caller()
    assert (
        caller.ask([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}]).text == "I see nothing."
    )
    assert "cannot see images" in caller.notices[-1]
