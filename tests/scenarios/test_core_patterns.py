"""What scenarios 1 to 8 promise, beyond running."""

import datetime
import threading

from tests.support.providers import call
from tests.support.scenarios import (
    FEEDBACK,
    FINAL_CODE,
    FIRST_CODE,
    FRENCH_POEM,
    MESSAGES,
    POEM,
    SEARCHERS,
    script,
)


def test_the_teacher_remembers_the_conversation(start, server):
    session = start("science_teacher", {"science-teacher": ["Hello, Mia.", "Mia."]})
    session.send("I am Mia.")
    session.send("Who am I?")
    assert [(message.role, message.text) for message in server.requests[1].messages] == [
        ("user", "I am Mia."),
        ("assistant", "Hello, Mia."),
        ("user", "Who am I?"),
    ]


def test_a_failed_quote_reaches_the_model_as_an_error(start, server, services):
    services.fail("stocks", 429)
    result = start("stock_ticker").send("How is MSFT doing?")
    asked = server.requests[-1]
    assert list(asked.tools["lookup_stock_ticker"]["properties"]) == ["company_name_or_stock_ticker"]
    assert '"error"' in asked.results[0] and "price" not in asked.results[0]
    assert "Yahoo Finance failed" in result.reply


def test_the_news_agent_knows_the_date_and_gets_sources(start, server, services):
    before = datetime.date.today()
    start("latest_news").send("Any news on Mars?")
    assert any(f"Today is {day}" in server.requests[0].system for day in (before, datetime.date.today()))
    assert services.queries("search") == ["Any news on Mars?"]
    assert "https://news.example.com/" in server.requests[1].results[0]


def test_the_researcher_searches_only_for_recent_facts(start, server, services):
    session = start("search_agent_as_tool")
    session.send("How many legs does a spider have?")
    assert server.agents == ["main-researcher"] and not services.requests

    session.send(MESSAGES["search_agent_as_tool"])
    assert "spider" not in server.asked("news-search-agent-tool")[0].text
    (summary,) = server.requests[-1].results
    assert "Lattice-2" in summary and "snippet" not in summary
    assert {message.name for message in session.history()} == {None, "main-researcher"}


def test_a_specialist_keeps_the_conversation_until_the_subject_changes(start, server):
    session = start("support_agent")
    for message, asked, reply in [
        ("Where is my order?", ["support-agent", "order-agent"], "out for delivery"),
        ("And my other order?", ["order-agent"], "out for delivery"),
        ("The router is dead.", ["order-agent", "after-sale-agent"], "off and on"),
        ("Back to my order.", ["after-sale-agent", "order-agent"], "out for delivery"),
    ]:
        server.requests.clear()
        assert reply in session.send(message).reply
        assert server.agents == asked
    assert "demonstration" in server.requests[-1].system


def test_the_translator_is_sent_the_poem_once(start, server):
    result = start("poet_and_translator").send("The sea")
    assert result.state == {"poem": POEM, "translated-poem": FRENCH_POEM}
    assert server.asked("translator-agent")[0].text.count(POEM) == 1


def test_the_detectives_work_at_once_and_are_joined_once(start, server):
    together = threading.Barrier(3, timeout=20)

    def meet(request):
        together.wait()
        return script

    result = start("company_detective", dict.fromkeys(SEARCHERS, meet)).send("Zephyr Robotics")
    findings = [result.state[key] for key in ("profile", "news", "financials")]
    assert all(
        fact in text for fact, text in zip(("Tartu", "engineers", "revenue"), findings, strict=True)
    ), findings
    (joined,) = server.asked("report-compiler")
    assert [joined.text.count(finding) for finding in findings] == [1, 1, 1]
    assert not joined.results
    assert all(len(server.asked(name)[1].results) == 1 for name in SEARCHERS)


def test_approved_code_is_presented_as_approved(start, server):
    session = start("code_refiner")
    result = session.send("A sieve")
    assert result.state["code-refiner-loop"] == {"outcome": "exited", "iterations": 2}
    assert [FEEDBACK in asked.text for asked in server.asked("code-generator")] == [False, True]
    presenter = server.requests[-1]
    assert "reviewer approved" in presenter.system and FINAL_CODE in presenter.system
    assert FEEDBACK not in presenter.text and FIRST_CODE not in presenter.text

    session.send("Another function")
    assert FEEDBACK not in server.asked("code-generator")[2].text


def test_code_that_was_never_approved_is_presented_as_that(start, server):
    result = start("code_refiner", {"code-reviewer": ["One.", "Two.", "It is still wrong."]}).send("A sieve")
    assert result.state["code-refiner-loop"] == {"outcome": "exhausted", "iterations": 3}
    presenter = server.requests[-1]
    assert "did not approve" in presenter.system and "It is still wrong." in presenter.text


def test_approval_in_the_last_round_counts(start, server):
    start("code_refiner", {"code-reviewer": ["One.", "Two.", call("exit_loop")]}).send("A sieve")
    assert "reviewer approved" in server.requests[-1].system
