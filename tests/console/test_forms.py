"""What is typed into the page: a call's arguments, inputs, keys and drafts."""

import ast
import datetime
from pathlib import Path

import pytest

from graphtroupe import Session
from graphtroupe.models.choice import DEFAULT_GEMINI
from tests.console.test_page import IMPORTS, drawn, field, press, say, text_of, thread_of, visit
from tests.console.typed import BILL, ECHO, PAID, PAYROLL
from tests.support.providers import KEY, FakeProvider, call
from ui.targets import load_target

pytestmark = pytest.mark.usefixtures("provider")


def page_of(source):
    Path("own.py").write_text(source)
    return visit(str(Path("own.py").resolve()))


def paid():
    return ast.literal_eval(Path("paid.txt").read_text())


def open_thread(page, thread):
    """As History does, or the browser's Back."""
    page.query_params["thread"] = thread
    return drawn(page)


@pytest.fixture
def bill(provider):
    provider.script({"clerk": [call("pay", **BILL), "Done."]})
    return say(page_of(PAYROLL), "Pay")


def test_arguments_that_were_not_edited_go_exactly_as_they_were(bill, provider):
    assert field(bill, "account").value == "12345678901234567890123"
    assert "The payee's <b>account</b> number." in text_of(bill)
    press(bill, "Approve")
    assert paid() == PAID and "changed" not in provider.requests[-1].results[0]


def test_a_browser_that_misses_a_redraw_falls_back_to_the_edit(bill):
    edits = {"amount": "170", "tags": "q2", "urgent": True, "Reason, if you reject": "No"}
    for label, value in {**edits, "currency": "USD"}.items():
        field(bill, label).set_value(value)
    drawn(bill)
    assert {label: field(bill, label).proto.default for label in edits} == edits
    assert field(bill, "currency").proto.default == 1


def test_each_kind_of_argument_is_edited(bill):
    edits = {
        "account": " 98765432109876543210987 ",
        "amount": "9999999999999999999.99",
        "rate": "１.5",
        "currency": "USD",
        "due": datetime.date(2027, 1, 2),
        "urgent": True,
        "tags": "q1\n\n q2\n",
        "memo": "",
        "Leave out item 1 of lines": True,
        "city": "Oslo",
    }
    for label, value in edits.items():
        field(bill, label).set_value(value)
    field(bill, "sku", 2).set_value("cup")
    field(bill, "count", 2).set_value("6")
    press(bill, "Approve")
    assert paid() == {
        "account": 98765432109876543210987,
        "amount": "9999999999999999999.99",
        "rate": 1.5,
        "currency": "USD",
        "due": "2027-01-02",
        "urgent": True,
        "tags": ["q1", "q2"],
        "lines": [("pot", 1), ("cup", 6)],
        "memo": None,
        "address": "Oslo",
    }


def test_a_mistake_is_explained_and_loses_no_edit(bill):
    field(bill, "currency").set_value("USD")
    for label, index, typed, said in [
        ("amount", 0, "1,200", '"amount" must be a number, with no comma or unit'),
        ("amount", 0, "0", '"amount" must be more than 0.'),
        ("amount", 0, " ", '"amount" must be filled in.'),
        ("rate", 0, "NaN", '"rate" must be a number'),
        ("rate", 0, "1234567890123456789", "or it would be rounded"),
        ("count", 1, "1.000", '"lines › 2 › count" must be a whole number'),
        ("sku", 2, "cup", '"lines › 3 › count" must be filled in.'),
        ("sku", 0, "none", "approve again: lines.0.sku: there is no such product."),
    ]:
        before = field(bill, label, index).value
        field(bill, label, index).set_value(typed)
        assert said in text_of(press(bill, "Approve")) and not Path("paid.txt").exists()
        assert field(bill, label, index).value == typed
        field(bill, label, index).set_value(before)
    press(bill, "Approve")
    assert paid() == PAID | {"currency": "USD"}


def test_arguments_with_no_schema_get_fields_by_their_values(provider):
    provider.script({"clerk": [call("keep", n=5, ids=[1, 2], free={"a": None}, none=None), "Done."]})
    source = "def keep(n, ids, free, none):\n    '''Keep.'''\n    return repr((n, ids, free, none))\n"
    with pytest.warns(match="has no type"):
        page = page_of(
            f"{IMPORTS}{source}graph = build(Agent('clerk', 'Go.', tools=[Tool(keep, approval=True)]))"
        )
    say(page, "Go")
    field(page, "n").set_value("6")
    field(page, "ids").set_value("2\n3")
    field(page, "free").set_value('{"b": 1}')
    press(page, "Approve")
    assert "(6, [2, 3], {'b': 1}, None)" in provider.requests[-1].results[0]


def test_a_kept_input_that_the_graph_writes_is_not_sent_again():
    step = 'Step("up", lambda total: total + 1, output_key="total", answer=True)'
    page = page_of(f'{IMPORTS}graph = build({step}, inputs={{"total": int}}, keep=["total"])')
    field(page, "total").set_value("40")
    say(say(page, "One"), "Two")
    assert "42" in text_of(page) and field(page, "total").placeholder == "kept from earlier turns"


def test_a_secret_input_is_sent_again_but_its_mask_never_is():
    size = "def size(pin: SecretStr):\n    return f'{len(pin.get_secret_value())} digits'\n"
    graph = 'graph = build(Step("size", size), inputs={"pin": SecretStr})'
    page = page_of(f"{IMPORTS}from pydantic import SecretStr\n{size}{graph}")
    field(page, "pin").set_value("4711")
    drawn(page)
    assert field(visit(str(Path("own.py").resolve())), "pin").value == ""
    text = text_of(say(say(page, "One"), "Two"))
    assert text.count("4 digits") == 2 and "4711" not in text
    reloaded = visit(str(Path("own.py").resolve()), thread=thread_of(page))
    assert 'The input "pin" (SecretStr) is missing' in text_of(say(reloaded, "Three"))


def test_an_input_is_never_converted_twice():
    cents = "Annotated[int, AfterValidator(lambda euros: euros * 100)]"
    graph = f'graph = build(Step("say", lambda sum: f"{{sum}} cents"), inputs={{"sum": {cents}}})'
    page = page_of(f"{IMPORTS}from typing import Annotated\nfrom pydantic import AfterValidator\n{graph}")
    field(page, "sum").set_value("2")
    assert text_of(say(say(page, "One"), "Two")).count("200 cents") == 2
    assert field(visit(str(Path("own.py").resolve()), thread=thread_of(page)), "sum").value == ""


def test_inputs_that_were_not_sent_outlast_a_reload_in_their_own_conversation():
    def reloaded(**query):
        return visit(str(Path("own.py").resolve()), **query)

    page = page_of(ECHO)
    field(page, "word").set_value("ab")
    field(page, "times").set_value("2")
    drawn(page)
    page = say(reloaded(), "Go")
    assert "abab" in text_of(page)
    field(page, "times").set_value("3")
    thread = thread_of(drawn(page))
    assert [field(reloaded(), name).value for name in ("word", "times")] == ["", ""]
    assert "ababab" in text_of(say(reloaded(thread=thread), "Again"))


def test_a_wrong_input_keeps_the_message_and_its_file():
    page = page_of(ECHO)
    field(page, "word").set_value("ab")
    field(page, "times").set_value("twice")
    page.chat_input[0].upload("notes.txt", b"Notes", "text/plain")
    page.chat_input[0].set_value("Go")
    assert 'Under Inputs, "times" must be a whole number' in text_of(drawn(page))
    assert page.chat_input[0].proto.value == "Go"
    field(page, "times").set_value("2")
    assert "abab" in text_of(say(page, "Go"))
    assert Session(load_target("own.py").graph, thread_of(page)).events()[0].attachments == ["notes.txt"]


def test_a_key_goes_only_to_the_provider_and_endpoint_that_it_was_pasted_for(provider, monkeypatch):
    with FakeProvider("From Gemini.", key="pasted-0123456789abcdef") as gemini:
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", gemini.url)
        page = visit("science_teacher")
        field(page, "Model").set_value(DEFAULT_GEMINI)
        assert "needs an API key. Paste one in the model menu" in text_of(say(drawn(page), "Why?"))
        field(page, "API key for gemini at 127.0.0.1").set_value(gemini.key)
        assert "needs an API key" not in text_of(drawn(page))
        assert "From Gemini." in text_of(say(page, "Why?"))

        field(page, "Model").set_value(None)
        assert f"The last turn used {DEFAULT_GEMINI}." in text_of(drawn(page))
        say(page, "And?")
        assert [request.key for request in provider.requests] == [KEY]

        field(page, "Model").set_value(DEFAULT_GEMINI)
        say(drawn(page), "Again")
        assert [request.key for request in gemini.requests] == [gemini.key] * 2
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", provider.url)
        assert "needs an API key" in text_of(say(drawn(page), "Elsewhere")) and len(provider.requests) == 1


def test_each_conversation_keeps_its_own_model(provider):
    page = page_of(f'{IMPORTS}graph = build(Agent("a", "Go."))')
    field(page, "Model").set_value("local")
    drawn(page)
    for thread, model in (("own", "openai:other"), ("usual", None)):
        Session(load_target("own.py").graph, thread, model=model).send("Hi")
        say(open_thread(page, thread), "Again")
    assert [request.body["model"] for request in provider.requests] == ["other"] * 2 + ["test-model"] * 2
