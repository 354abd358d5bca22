"""The page, under Streamlit's own test runner."""

import html
import os
import re
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import ui
from graphs.catalogue import PATTERNS, SCENARIOS
from graphtroupe import Session, Step, build
from tests.support.network import free_port
from tests.support.providers import KEY, HttpError, Reply, call
from tests.support.scenarios import FRENCH_POEM, POEM, SIGN_TEXT, script, sign
from ui.cli import main
from ui.console import runs

APP = Path(ui.__file__).parent / "app.py"
REFUND = str(APP.parent.parent / "examples" / "refund.py")
IMPORTS = "from graphtroupe import *\n"

pytestmark = pytest.mark.usefixtures("provider")


def _show(specs):
    from ui.console.page import show

    show(specs)


def visit(*specs, **query):
    page = AppTest.from_function(_show, args=(specs,)) if specs else AppTest.from_file(str(APP))
    page.query_params.update(query)
    return drawn(page)


def drawn(page):
    page.run(timeout=60)
    assert not page.exception
    return page


def thread_of(page):
    thread = page.query_params.get("thread")
    return thread[0] if isinstance(thread, list) else thread


def settled(page):
    """Act, wait for the run that this may start, and draw the page again."""
    drawn(page)
    deadline = time.monotonic() + 60
    while runs.find(thread_of(page)):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return drawn(page)


def say(page, message):
    page.chat_input[0].set_value(message)
    return settled(page)


def press(page, label):
    next(button for button in page.button if button.label == label).click()
    return settled(page)


def field(page, label, index=0):
    kinds = (page.text_input, page.text_area, page.selectbox, page.checkbox, page.date_input)
    return [each for kind in kinds for each in kind if each.label.replace("\\", "").startswith(label)][index]


def text_of(page):
    bodies = [
        element.proto.body for element in page.get("html") if not element.proto.body.startswith("<style")
    ]
    return html.unescape(re.sub(r"<[^>]*>", "", "\n".join(bodies))).replace("\n\n", "\n")


def test_the_gallery_offers_every_scenario_and_a_sample_runs():
    page = visit()
    assert all(pattern.when in text_of(page) for pattern in PATTERNS.values())
    assert {f"open-{name}" for name in SCENARIOS} <= {button.key for button in page.button}
    page.button(key="sample-poet_and_translator-0").click()
    assert FRENCH_POEM in text_of(settled(page))


@pytest.mark.parametrize("specs", [(), ("content_moderation",)], ids=["gallery", "chat"])
def test_a_sample_brings_its_image(provider, specs):
    page = press(visit(*specs), SCENARIOS["content_moderation"].samples[0])
    assert len(provider.asked("ocr-worker")[0].images) == 1
    assert SIGN_TEXT in text_of(page) and "The turn failed" not in text_of(page)


def test_a_scenario_is_chosen_from_the_bar():
    page = visit()
    page.selectbox[0].select("science_teacher")
    assert "Air scatters" in text_of(say(drawn(page), "Why?"))
    page.selectbox[0].select("poet_and_translator")
    assert not drawn(page).chat_message and not thread_of(page)
    assert FRENCH_POEM in text_of(press(page, "Write a poem about the sea."))
    assert visit(graph="react").selectbox[0].value == "react"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("code_refiner", ["1. code-generator · round 1", "4. code-reviewer · round 2"]),
        ("plan_and_solve", ["4. solver · item 3", "plan_fallback: false"]),
    ],
)
def test_repeated_calls_are_told_apart(name, shown):
    page = visit(name)
    page.session_state["view"] = "Calls"
    text = text_of(say(page, "Go"))
    assert [part for part in shown if part not in text] == []


def test_a_reopened_conversation_can_be_inspected(provider):
    session = Session(SCENARIOS["poet_and_translator"].load())
    session.send("The sea")
    session.send("The sky")
    page = visit(graph="poet_and_translator", thread=session.thread)
    page.session_state["view"] = "Calls"
    page.session_state["agent"] = "poet-agent"
    request = provider.asked("poet-agent")[-1]
    assert request.system in text_of(drawn(page))
    assert "userThe sea" in text_of(page)  # The earlier turn, which the call's event only points to.
    page.session_state["view"] = "Keys"
    assert f"poemstrEdit and rerunWritten bypoet-agentRead bytranslator-agent{POEM}" in text_of(drawn(page))


def test_a_failure_offers_a_retry_that_repeats_nothing(provider):
    provider.script({"translator-agent": [HttpError(402, "Out of ink"), "Voilà."], "*": script})
    page = say(visit("poet_and_translator"), "The sea")
    assert text_of(page).count("Out of ink") == 1
    assert "Voilà." in text_of(press(page, "Retry"))
    assert provider.agents.count("poet-agent") == 1


def test_a_run_is_stopped_and_resumed_and_no_other_visitor_sees_it(provider):
    provider.script({"science-teacher": [Reply("Never finished.", pause=threading.Event()), "Because."]})
    page = visit("science_teacher")
    page.chat_input[0].set_value("Why?")
    drawn(page)
    provider.wait_for()
    other = visit("science_teacher")
    assert "Why?" not in text_of(other) and "stop" not in [button.key for button in other.button]
    page.chat_input[0].set_value("Hurry")
    assert "still working" in text_of(drawn(page))
    assert "Stopped" in text_of(press(page, "Stop"))
    assert "Because." in text_of(press(page, "Resume"))


def test_a_run_that_started_elsewhere_is_followed(provider):
    held = threading.Event()
    provider.script({"*": Reply("Because.", pause=held)})
    session = Session(SCENARIOS["science_teacher"].load())
    elsewhere = threading.Thread(target=session.send, args=("Why?",))
    elsewhere.start()
    provider.wait_for()
    page = press(visit("science_teacher", thread=session.thread), "Stop")
    held.set()
    elsewhere.join()
    assert "Stop it there" in text_of(page)
    assert "Because." in text_of(drawn(page))


def test_two_approvals_are_answered_one_by_one(provider):
    both = call("refund", order="A", amount=250) + call("refund", order="B", amount=300)
    provider.script({"refund-clerk": [both, "One paid."], "*": "Dear you."})
    page = press(say(visit(REFUND), "Refund both"), "Approve")
    assert [button.label for button in page.button].count("Approve") == 1
    assert "Dear you." in text_of(press(page, "Reject"))
    assert sorted("rejected" in text for text in provider.asked("refund-clerk")[-1].results) == [False, True]


def test_the_source_of_a_file_saved_on_windows_is_shown(tmp_path):
    source = f'{IMPORTS}graph = build(Agent("poète", "Écris."))\n'
    (tmp_path / "saved.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    page = visit(str(tmp_path / "saved.py"))
    page.session_state["view"] = "Source"
    assert f"saved.py{source}" in text_of(drawn(page))


def test_a_rejection_reaches_the_model_with_its_reason(provider):
    provider.script({"refund-clerk": [call("refund", order="A", amount=250), "No."], "*": "Sorry."})
    page = say(visit(REFUND), "Refund")
    page.text_input[[field.label for field in page.text_input].index("amount")].set_value("lots")
    assert '"amount" must be a number' in text_of(press(page, "Approve"))
    next(field for field in page.text_input if field.label.startswith("Reason")).set_value("Too late")
    assert "Sorry." in text_of(press(page, "Reject"))
    assert "Too late" in provider.asked("refund-clerk")[-1].last.text and not Path("refunds.db").exists()


def test_a_hand_written_interrupt_takes_an_answer():
    Path("asks.py").write_text(
        "from langgraph.graph import MessagesState, StateGraph\n"
        "from langgraph.types import interrupt\n"
        "def ask(state): return {'messages': [('ai', 'Twice is %s' % (interrupt('How many?') * 2))]}\n"
        "graph = StateGraph(MessagesState).add_node(ask).set_entry_point('ask')\n"
    )
    page = say(visit(str(Path("asks.py").resolve())), "Go")
    assert "How many?" in text_of(page)
    next(field for field in page.text_input if "answer" in field.label).set_value("21")
    assert "Twice is 42" in text_of(press(page, "Answer"))


def test_an_image_is_attached_and_a_broken_one_loses_no_text():
    page = visit("content_moderation")
    page.chat_input[0].upload("notes.png", b"not an image", "image/png")
    page.chat_input[0].set_value("Check this")
    assert "Cannot use notes.png" in text_of(drawn(page))
    assert page.chat_input[0].proto.value == "Check this"
    page.chat_input[0].upload("sign.png", sign(), "image/png")
    assert SIGN_TEXT in text_of(say(page, "Check this"))


def test_declared_inputs_have_fields(tmp_path):
    step = 'Step("times", lambda word, times: word * times)'
    (tmp_path / "echo.py").write_text(f'{IMPORTS}graph = build({step}, inputs={{"word": str, "times": int}})')
    page = visit(str(tmp_path / "echo.py"))
    assert 'The input "word" (str) is missing. Fill it in under Inputs.' in text_of(say(page, "Go"))
    field(page, "word").set_value("12")
    field(page, "times").set_value("3")
    assert "121212" in text_of(say(page, "Go"))


def test_wiring_errors_are_shown_until_the_file_is_mended(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(f'{IMPORTS}graph = build(Agent("writer", "Use {{topic}}."))')
    page = visit(str(file))
    assert "mine.py, line 2" in text_of(page) and "topic" in text_of(page) and not page.chat_input
    file.write_text(f'{IMPORTS}graph = build(Agent("mended", "Write."))')
    os.utime(file, (1, 1))
    assert "Hello from mended." in text_of(say(drawn(page), "Hi"))


def test_a_url_cannot_name_a_file_or_another_graphs_thread(tmp_path):
    (tmp_path / "trap.py").write_text("open('sprung', 'w').close()")
    assert 'no graph "trap.py"' in text_of(visit(graph="trap.py")) and not Path("sprung").exists()
    Session(build(Step("other", lambda: "Hi")), "t").send("Hi")
    assert 'belongs to the graph "other"' in text_of(visit("react", thread="t"))
    assert 'no conversation "gone"' in text_of(visit("react", thread="gone"))


def test_a_pasted_key_serves_one_visitor_and_is_not_stored(provider, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "another-key-0123456789")
    page = visit("science_teacher")
    field(page, "API key").set_value(f" {KEY} ")
    assert "Air scatters" in text_of(say(page, "Why?"))
    assert "The turn failed" in text_of(say(visit("science_teacher", thread=thread_of(page)), "And?"))
    assert [request.key for request in provider.requests] == [KEY, "another-key-0123456789"]
    assert not any(KEY.encode() in f.read_bytes() for f in (tmp_path / "home").rglob("*") if f.is_file())


def test_a_wrong_setting_is_named_and_can_be_mended():
    Path(".env").write_text("GRAPHTROUPE_MAX_MODEL_CALLS=many")
    page = visit("science_teacher")
    assert "GRAPHTROUPE_MAX_MODEL_CALLS" in text_of(page)
    Path(".env").unlink()
    assert press(page, "Try again").chat_input


@pytest.mark.parametrize("reply", ['{"half": "\\ud800"}', "[" * 900 + "]" * 900], ids=["surrogate", "deep"])
def test_odd_json_in_a_reply_does_not_break_the_page(provider, reply):
    provider.script({"*": reply})
    assert reply in text_of(say(visit("science_teacher"), "Why?")).replace("{\n  ", "{").replace("\n}", "}")


def test_with_no_key_the_page_says_that_the_model_is_weak(monkeypatch):
    monkeypatch.delenv("GRAPHTROUPE_MODEL")
    assert "Model: local. The embedded model is small" in text_of(visit("science_teacher"))


def test_a_long_conversation_is_drawn_from_its_end_and_can_be_deleted(tmp_path):
    (tmp_path / "short.py").write_text(f'{IMPORTS}graph = build(Step("ok", lambda: "OK"))')
    session = Session(build(Step("ok", lambda: "OK")))
    for number in range(12):
        session.send(f"<{number}>")
    page = visit(str(tmp_path / "short.py"), thread=session.thread)
    assert "<1>" not in text_of(page) and "<2>" in text_of(page)
    assert "<0>" in text_of(press(page, "Show earlier turns (2)"))
    assert "<11>" not in text_of(press(page, "Delete for good")) and not Session.conversations()


def test_the_command_refuses_a_wrong_name_or_port(provider, capsys):
    assert main(["ui", "scince_teacher", "--port", str(free_port())]) == 2
    assert main(["ui", "--port", provider.url.rpartition(":")[2]]) == 2
    errors = capsys.readouterr().err
    assert "Did you mean science_teacher?" in errors and "is in use" in errors


def test_a_damaged_conversation_is_named_and_can_be_deleted(tmp_path):
    Session(build(Step("say", lambda: "Hi.")), "odd").send("Go")
    with closing(sqlite3.connect(tmp_path / "home" / "conversations.db")) as database, database:
        database.execute("UPDATE conversations SET record = CAST(x'7bff' AS TEXT)")
    page = visit()
    page.button(key="damaged-odd").click()
    drawn(page)
    assert Session.conversations() == []
