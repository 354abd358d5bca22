"""What the chat says once a turn has ended, and what it offers next."""

import re
from pathlib import Path

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Agent, Context, ForEach, Parallel, Sequential, Session, Step, build
from graphtroupe.errors import UsageError
from graphtroupe.sessions.timeline import Timeline, fold
from tests.console.test_forms import page_of
from tests.console.test_page import IMPORTS, drawn, field, press, say, text_of, thread_of, visit
from tests.support.providers import (
    BLOCKED_PROMPT,
    DAILY_QUOTA,
    KEY,
    HttpError,
    bad_request,
    call,
    rate_limit,
    server_error,
    transfer,
)
from tests.support.scenarios import script
from ui.console.advice import for_page, is_lasting
from ui.console.outline import Outline
from ui.console.trace import reply, trace

pytestmark = pytest.mark.usefixtures("provider")


def labels(page):
    return [button.label for button in page.button]


def told(graph):
    """All the text of a turn, folded or not."""
    (session := Session(graph)).send("Go")
    turn = fold(session.events())
    return trace(Outline(graph, turn), unfolded=True) + (turn.error or reply(turn))


def test_a_wait_is_told_only_while_it_lasts_and_the_reply_once(provider):
    provider.script({"a": [rate_limit(0), rate_limit(0), "Here it is."]})
    graph, events = build(Agent("a", "A.")), []
    Session(graph).send("Go", on_event=events.append)
    waits = [
        trace(Outline(graph, Timeline(events[: n + 1])), unfolded=True).count("Trying again")
        for n in range(len(events))
    ]
    assert max(waits) == 1 and waits[-3:] == [0, 0, 0]
    ended = trace(Outline(graph, fold(events)), unfolded=True)
    assert "retried 2 times" in ended and "Here it is." not in ended


def test_an_error_is_told_once_wherever_it_arose(provider):
    provider.script({"boss": [call("b", request="Go"), "Fine."], "a": "Fine.", "b": bad_request("No ink")})
    failing = Agent("b", "B.", description="Fails.")
    for root in (
        failing,
        Parallel("both", [Agent("a", "A."), failing], optional=["b"]),
        Agent("boss", "Delegate.", tools=[failing]),
    ):
        assert told(build(root)).count("No ink") == 1, root.name


@pytest.mark.parametrize(
    ("fault", "lasting", "advice"),
    [
        (HttpError(401, "Bad key"), True, "Check the API key in the model menu"),
        (HttpError(404, "No such model"), True, "Check the model's name in the model menu"),
        (DAILY_QUOTA, False, "choose another model in the model menu"),
        (rate_limit(500), False, "Retry then or choose another model in the model menu"),
        (bad_request("Odd"), True, "Check the agent's tools"),
        (HttpError(403, "Not here"), True, "Check the API key in the model menu"),
        (HttpError(413, "Too large"), True, "Send less"),
        (BLOCKED_PROMPT, True, "Rephrase"),
        (server_error(), False, "choose another model in the model menu"),
    ],
    ids=["key", "name", "quota", "rate", "other", "access", "long", "blocked", "outage"],
)
def test_a_providers_fault_is_told_with_the_pages_controls(provider, monkeypatch, fault, lasting, advice):
    provider.script({"a": fault})
    provider.use(monkeypatch, "gemini" if fault is BLOCKED_PROMPT else "openai")
    error = Session(build(Agent("a", "A."))).send("Go").error
    assert is_lasting(error) == lasting and advice in for_page(error)
    assert not re.search("_API_KEY|GRAPHTROUPE_(FALLBACK_)?MODEL", for_page(error))


def undeclared(context: Context) -> str:
    context.set("other", 1)
    return "Done."


def changes(items: list[int], context: Context) -> str:
    context.keys["items"] = [*items, 3]
    return "Done."


def needs_deps(context: Context) -> str:
    return context.deps.name


def again() -> str:
    """Ask for more."""
    return "Again."


ITEMS = Step("list", lambda: [1, 2], output_key="items")


@pytest.mark.parametrize(
    ("root", "setting", "words"),
    [
        (Step("s", undeclared), None, "does not declare"),
        (Sequential("all", [ITEMS, Step("s", changes)]), None, "read-only"),
        (Step("s", needs_deps), None, "deps is None"),
        (
            Sequential(
                "all", [ITEMS, ForEach("each", Agent("a", "{n}"), over="items", item="n", max_items=1)]
            ),
            None,
            "max_items",
        ),
        (Agent("a", "A.", tools=[again]), None, "rounds of tool calls"),
        (Agent("a", "A.", tools=[again]), "GRAPHTROUPE_MAX_MODEL_CALLS=1", "budget"),
        (Agent("a", "A."), "GRAPHTROUPE_MAX_COST=1", "price"),
        (
            Agent("a", "A.", tools=[again]),
            "GRAPHTROUPE_MAX_COST=1\nGRAPHTROUPE_PRICES=test-model=900000/1",
            "cap",
        ),
    ],
    ids=["undeclared", "read-only", "deps", "items", "rounds", "calls", "no price", "cost"],
)
def test_a_fault_of_the_code_or_a_limit_is_known_to_last(provider, root, setting, words):
    provider.script({"a": call("again")})
    Path(".env").write_text(setting or "")
    try:
        error = Session(build(root)).send("Go").error
    except UsageError as refusal:
        error = str(refusal)
    assert words in error and is_lasting(error)


def test_a_resume_that_an_edit_forbids_is_offered_again_once_the_edit_is_undone(provider):
    provider.script({"a": "One.", "b": [HttpError(402, "No ink"), "Two."]})
    source = f'{IMPORTS}graph = build(Sequential("all", [Agent("a", "A."), Agent("b", "B.")]))'
    page = say(page_of(source), "Go")
    Path("own.py").write_text(source.replace('"b"', '"other"'))
    assert "The graph has changed" in text_of(press(drawn(page), "Retry"))
    assert "Retry" not in labels(page)
    Path("own.py").write_text(source)
    assert "Two." in text_of(press(drawn(page), "Retry"))


def test_retry_comes_once_a_limit_has_been_raised():
    Path(".env").write_text("GRAPHTROUPE_MAX_MODEL_CALLS=1")
    page = say(visit("poet_and_translator"), "The sea")
    assert "It would fail in the same way" in text_of(page) and "Retry" not in labels(page)
    Path(".env").unlink()
    assert "La mer" in text_of(press(drawn(page), "Retry"))


def test_retry_comes_once_another_key_has_been_pasted(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another-key-0123456789")
    page = say(visit("science_teacher"), "Why?")
    assert "Retry" not in labels(page)
    field(page, "API key").set_value(KEY)
    assert "Air scatters" in text_of(press(drawn(page), "Retry"))


def test_a_stale_tab_does_not_begin_a_deleted_conversation_again():
    page = say(visit("science_teacher"), "Why?")
    Session(SCENARIOS["science_teacher"].load(), thread_of(page)).delete()
    page.chat_input[0].set_value("And?")
    assert text_of(drawn(page)).count("may have been deleted") == 1 and not Session.conversations()
    assert page.chat_input[0].proto.value == "And?"
    assert not thread_of(press(page, "Start a new chat"))


def test_the_active_specialist_is_shown_until_it_hands_back(provider):
    page = say(visit("support_agent"), "Where is my order?")
    assert "Active specialist: order-agent" in text_of(page)
    provider.script({"order-agent": transfer("support-agent"), "support-agent": "Bye.", "*": script})
    assert "Active specialist" not in text_of(say(page, "Thanks"))
