"""The page in real Chromium, on one server that was started as a user starts it."""

import ast
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect

import ui
from tests.cli.test_asking import FORM
from tests.console.browser import CLICK_TWICE, PATIENCE, browser, handshake, say, started
from tests.console.typed import BILL, ECHO, PAID, PAYROLL
from tests.support.network import free_port
from tests.support.providers import FakeProvider, HttpError, Reply, call, rate_limit
from tests.support.redraws import wait_out_redraws  # noqa: F401
from tests.support.scenarios import FRENCH_POEM, POEM, script

pytestmark = pytest.mark.slow

REFUND = Path(ui.__file__).parent.parent / "examples" / "refund.py"
TEAM = """from graphtroupe import Agent, Parallel, build
graph = build(Parallel("both", [Agent("left", "Go."), Agent("<b>right", "Go.")]))
"""
# Fires the page's timers just after Enter, as chance sometimes does.
TIMERS_AFTER_ENTER = """
const timers = [], every = window.setInterval;
window.setInterval = (tick, ms) => (ms === 1500 && timers.push(tick), every(tick, ms));
window.addEventListener("keydown", event => event.key === "Enter" && timers.forEach(tick => tick()));
"""
# A tab that the browser has put to sleep, so that it does not hear of changes.
NO_WATCH = (
    "const every = window.setInterval; window.setInterval = (tick, ms) => ms !== 1500 && every(tick, ms);"
)
# Keeps the first request that follows each click or key.
KEEP_SUBMITS = """
let acted = false;
for (const kind of ["click", "keydown"]) window.addEventListener(kind, () => (acted = true), true);
const send = WebSocket.prototype.send;
WebSocket.prototype.send = function (data) {
  const copy = data.slice();
  if (acted) window.sendAgain = () => send.call(this, copy);
  acted = false;
  send.call(this, data);
};
"""


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("console"), free_port()
    (folder / "team.py").write_text(TEAM)
    (folder / "form.py").write_text(FORM)
    (folder / "payroll.py").write_text(PAYROLL)
    (folder / "echo.py").write_text(ECHO)
    shutil.copy(REFUND, folder)
    specs = ["poet_and_translator", "team.py", "refund.py", "form.py", "invoice_checker", "tested_code"]
    specs += ["payroll.py", "echo.py", "support_agent"]
    with (
        FakeProvider(script) as provider,
        browser(port) as context,
        started(port, folder, provider, specs) as server,
    ):
        yield SimpleNamespace(port=port, folder=folder, provider=provider, context=context, pid=server.pid)


@pytest.fixture
def page(console):
    console.provider.script(script)
    console.provider.requests.clear()
    yield console.context.new_page()
    for opened in console.context.pages:
        opened.close()


def paid(console, order):
    with closing(sqlite3.connect(console.folder / "refunds.db")) as ledger:
        if not ledger.execute("SELECT 1 FROM sqlite_master").fetchone():
            return []
        return [amount for (amount,) in ledger.execute("SELECT amount FROM refunds WHERE item = ?", (order,))]


def threads(console):
    with closing(sqlite3.connect(console.folder / "home" / "conversations.db")) as store:
        return {thread for (thread,) in store.execute("SELECT thread_id FROM conversations")}


def refunds(console, order, *amounts):
    """Scripts a clerk who asks for these refunds in one reply."""
    first, *others = (call("refund", order=order, amount=amount) for amount in amounts)

    def clerk(request):
        return "Seen to." if request.results else sum(others, first)

    console.provider.script({"refund-clerk": clerk, "*": "Dear you."})


def settle(page):
    """Returns when the console has dealt with all that the page has sent."""
    history = page.locator(".st-key-history-list")
    page.get_by_role("button", name="History").click()
    expect(history).to_be_visible()
    page.keyboard.press("Escape")
    expect(history).to_be_hidden()


def again(page):
    """Sends the page's last submit once more, as if it had been held up on its way."""
    page.evaluate("sendAgain()")
    settle(page)


def test_branches_stream_side_by_side_through_clicks_a_reload_and_a_second_tab(console, page):
    held = threading.Event()
    console.provider.script({"left": Reply("Left " * 20, pause=held), "*": Reply("Right " * 20, pause=held)})
    page.goto("/")
    page.get_by_role("button", name="Open team").click()
    say(page, "Go")
    texts = page.locator(".gt-work.running .gt-prose")
    expect(texts).to_contain_text(["Left", "Right"])
    left, right = texts.evaluate_all("all => all.map(text => text.getBoundingClientRect().toJSON())")
    assert left["top"] == right["top"] and left["right"] < right["left"]
    expect(page.locator(".gt-diagram .node.running .name")).to_have_text(["left", "<b>right"])

    page.locator('[data-agent="left"]').click()
    expect(page.locator(".gt-exchange")).to_contain_text('You are the agent "left"')
    page.reload()
    expect(texts).to_contain_text(["Left", "Right"])
    second = console.context.new_page()
    second.goto(page.url)
    expect(second.locator(".gt-work.running .gt-prose")).to_contain_text(["Left", "Right"])
    page.close()
    held.set()
    expect(second.locator(".gt-reply")).to_contain_text("Right " * 19)
    assert sorted(console.provider.agents) == ["<b>right", "left"]


def test_an_edited_call_is_approved_and_runs_once(console, page):
    console.provider.script(
        {"refund-clerk": [call("refund", order="A", amount=250), "Paid."], "*": "Dear you."}
    )
    page.goto("/?graph=refund")
    say(page, "Refund 250")
    expect(page.locator(".gt-diagram .node.waiting")).to_contain_text("refund-clerk")
    expect(page.get_by_label("amount")).to_have_value("250")
    page.get_by_label("amount").fill("120")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".gt-reply")).to_have_text("Dear you.")
    assert paid(console, "A") == [120]


def test_one_enter_starts_one_conversation_though_a_timer_sends_it_too(console, page):
    refunds(console, "timer", 20)
    page.add_init_script(TIMERS_AFTER_ENTER)
    page.goto("/?graph=refund")
    expect(page.locator(".st-key-welcome")).to_be_visible()
    before = threads(console)
    say(page, "Refund 20")
    expect(page.locator(".gt-reply")).to_have_text("Dear you.")
    settle(page)
    [thread] = threads(console) - before
    assert thread in page.url and paid(console, "timer") == [20]


def test_a_late_copy_of_a_message_starts_nothing_but_the_same_words_can_be_said_again(console, page):
    page.add_init_script(KEEP_SUBMITS)
    page.goto("/?graph=poet_and_translator")
    for turns in (1, 2):
        say(page, "Again")
        expect(page.locator(".gt-reply")).to_have_count(turns)
        again(page)
        expect(page.locator(".gt-reply")).to_have_count(turns)
    first = page.url
    page.get_by_role("button", name="New chat").click()
    expect(page.locator(".gt-reply")).to_have_count(0)
    say(page, "Again")
    expect(page.locator(".gt-reply")).to_have_count(1)
    page.reload()
    expect(page.locator(".gt-reply")).to_have_count(1)
    assert page.url != first and console.provider.agents.count("poet-agent") == 3


@pytest.mark.parametrize("url", ["/", "/?graph=poet_and_translator"], ids=["gallery", "chat"])
def test_a_sample_that_is_clicked_twice_runs_once(console, page, url):
    page.goto(url)
    sample = page.get_by_role("button", name="Write a poem about the sea.")
    expect(sample).to_be_visible()
    before = threads(console)
    sample.evaluate(CLICK_TWICE)
    expect(page.locator(".gt-reply")).to_contain_text("La mer")
    settle(page)
    [thread] = threads(console) - before
    assert thread in page.url and console.provider.agents == ["poet-agent", "translator-agent"]


def test_an_answer_reaches_only_the_call_that_was_shown(console, page):
    refunds(console, "both", 250, 300)
    page.add_init_script(KEEP_SUBMITS)
    page.goto("/?graph=refund")
    say(page, "Refund both")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_have_count(2)
    second = console.context.new_page()
    second.add_init_script(NO_WATCH)
    second.goto(page.url)
    expect(second.get_by_role("button", name="Reject")).to_have_count(2)

    approve.first.click()
    expect(page.get_by_label("amount")).to_have_count(1)
    expect(approve).to_have_count(1)
    again(page)
    approve.dispatch_event("click", {"detail": 2})  # The second half of a slow double click.
    second.get_by_role("button", name="Reject").first.click()
    expect(second.get_by_text("That click did nothing")).to_be_visible()
    settle(page)
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".gt-reply")).to_have_text("Dear you.")
    assert paid(console, "both") == [250]


def test_an_answer_that_is_submitted_twice_answers_one_question(console, page):
    page.add_init_script(KEEP_SUBMITS)
    page.goto("/?graph=form")
    say(page, "Tea")
    question = page.locator(".gt-callout.waiting")
    expect(question).to_contain_text("How many?")
    again(page)
    say(page, "lots")
    expect(question).to_contain_text("whole number")
    say(page, "2")
    expect(question).to_contain_text("Size?")
    again(page)
    expect(question).to_contain_text("Size?")
    say(page, "L")
    expect(page.locator(".gt-reply").last).to_have_text("2 of size L.")


def test_retry_fork_and_delete_count_once(console, page):
    failures = [HttpError(402, "No ink"), HttpError(402, "No pen")]
    console.provider.script({"translator-agent": [*failures, FRENCH_POEM, "Les roses."], "*": script})
    page.add_init_script(KEEP_SUBMITS)
    page.goto("/?graph=poet_and_translator")
    say(page, "Twice")
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("alert")).to_contain_text("No pen")
    again(page)
    assert console.provider.agents.count("translator-agent") == 2
    page.get_by_role("button", name="Retry").evaluate(CLICK_TWICE)
    expect(page.locator(".gt-reply")).to_contain_text("La mer")

    before = threads(console)
    page.get_by_text("Keys", exact=True).click()
    page.get_by_role("button", name="Edit and rerun").first.click()
    page.get_by_role("button", name="Rerun from here").evaluate(CLICK_TWICE)
    expect(page.locator(".gt-reply")).to_have_text("Les roses.")
    settle(page)
    [fork] = threads(console) - before
    assert fork in page.url

    page.get_by_role("button", name="Manage").click()
    page.get_by_text("Delete this conversation").click()
    page.get_by_role("button", name="Delete for good").evaluate(CLICK_TWICE)
    expect(page.locator(".st-key-welcome")).to_be_visible()
    assert threads(console) == before


def test_reject_is_obeyed_after_the_threshold_is_raised(console, page):
    refunds(console, "raised", 500)
    page.goto("/?graph=refund")
    say(page, "Refund 500")
    expect(page.get_by_role("button", name="Reject")).to_be_visible()
    try:
        (console.folder / "refund.py").write_text(REFUND.read_text().replace("ABOVE = 100", "ABOVE = 1000"))
        page.get_by_text("Source", exact=True).click()
        expect(page.locator(".st-key-panel")).to_contain_text("APPROVAL_ABOVE = 1000")
        page.get_by_role("button", name="Reject").click()
        expect(page.locator(".gt-reply")).to_have_text("Dear you.")
        assert paid(console, "raised") == []
        assert "rejected" in console.provider.asked("refund-clerk")[-1].results[0]
        page.get_by_role("button", name="New chat").click()
        expect(page.locator(".gt-reply")).to_have_count(0)
        say(page, "Refund 500")  # The new threshold is in force, so nobody is asked.
        expect(page.locator(".gt-reply")).to_have_text("Dear you.")
        assert paid(console, "raised") == [500]
    finally:
        shutil.copy(REFUND, console.folder)


def test_a_key_is_edited_and_only_what_follows_reruns(console, page):
    console.provider.script({"translator-agent": [FRENCH_POEM, "Les roses."], "*": script})
    page.goto("/?graph=poet_and_translator")
    say(page, "The original")
    expect(page.locator(".gt-reply")).to_contain_text("La mer")
    original = page.url
    page.get_by_text("Keys", exact=True).click()
    page.get_by_role("button", name="Edit and rerun").first.click()
    expect(page.get_by_role("textbox", name="poem")).to_have_value(POEM)
    page.get_by_role("textbox", name="poem").fill("Roses are red.")
    page.get_by_role("button", name="Rerun from here").click()
    expect(page.locator(".gt-reply")).to_have_text("Les roses.")
    assert page.url != original and "Roses are red." in console.provider.requests[-1].system
    assert console.provider.agents == ["poet-agent", "translator-agent", "translator-agent"]

    page.get_by_role("button", name="History").click()
    page.locator('.gt-list [aria-current="false"]', has_text="The original").click()
    expect(page.locator(".gt-reply")).to_contain_text("La mer")
    page.get_by_role("button", name="Manage").click()
    with page.expect_download() as download:
        page.get_by_role("button", name="Markdown").click()
    assert POEM in Path(download.value.path()).read_text(encoding="utf-8")


def test_an_opened_call_is_scrolled_into_view(page):
    page.set_viewport_size({"width": 1280, "height": 400})
    page.goto("/?graph=poet_and_translator")
    say(page, "The sea")
    expect(page.locator(".gt-reply")).to_be_visible()
    page.get_by_role("button", name="Request").last.click()
    expect(page.locator(".gt-exchange")).to_contain_text(POEM)
    expect(page.get_by_text("1. poet-agent")).not_to_be_in_viewport()
    expect(page.get_by_text("2. translator-agent")).to_be_in_viewport()


def test_text_stays_text_and_nothing_is_fetched(console, page):
    own, fetched = f"http://127.0.0.1:{console.port}/", []
    page.on("request", lambda request: fetched.append(request.url))
    source = "if a < b:\n    print('$x')\n\n    pass\n"
    text = f'$120 to $135 and $x^2$ <img src="{own}leak"> ![pixel]({own}leak)\n\n```python\n{source}```'
    console.provider.script({"*": text})
    page.goto("/?graph=poet_and_translator")
    say(page, text)
    expect(page.locator(".gt-reply")).to_contain_text(f'$120 to $135 and $x^2$ <img src="{own}leak">')
    assert page.locator(".gt-reply pre").text_content() == source
    assert page.locator(".gt-asked").text_content() == text
    page.get_by_role("button", name="History").click()
    expect(page.locator(".gt-list")).to_contain_text("<img")
    assert page.locator("img, .katex").count() == 0
    assert [url for url in fetched if "leak" in url or not url.startswith((own, "data:", "blob:"))] == []


def test_a_saved_edit_appears_with_no_click(console, page):
    page.goto("/?graph=team")
    expect(page.locator('[data-agent="left"]')).to_be_visible()
    try:
        (console.folder / "team.py").write_text(TEAM.replace("Go.", "{nothing}", 1))
        expect(page.get_by_role("alert")).to_contain_text("1 wiring problem")
    finally:
        (console.folder / "team.py").write_text(TEAM)
    expect(page.locator('[data-agent="left"]')).to_be_visible()


def test_it_listens_on_loopback_and_checks_the_host(console):
    server = psutil.Process(console.pid)
    sockets = [socket for process in (server, *server.children()) for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert handshake(console.port, f"localhost:{console.port}") == 101
    assert handshake(console.port, f"rebound.example:{console.port}") == 403


def test_a_pdf_invoice_goes_in_and_a_csv_comes_out(console, page):
    invoice = REFUND.parent.parent / "graphs" / "invoice.pdf"
    page.goto("/?graph=invoice_checker")
    page.get_by_test_id("stChatInput").locator("input[type=file]").set_input_files(invoice)
    expect(page.get_by_test_id("stChatInput")).to_contain_text("invoice.pdf")
    expect(page.get_by_test_id("stChatInputSubmitButton")).to_be_enabled()  # The upload has ended.
    say(page, "Check this.")
    expect(page.locator(".gt-reply")).to_contain_text("adds up to 205.20 EUR")
    expect(page.locator(".gt-file table")).to_contain_text("Teapot")
    page.get_by_test_id("stExpander").get_by_text("invoice.pdf").click()
    expect(page.locator(".gt-file img")).to_be_visible()
    saved = {}
    for button in page.get_by_test_id("stDownloadButton").get_by_role("button").all():
        with page.expect_download() as started:
            button.click()
        saved[started.value.suggested_filename] = Path(started.value.path()).read_bytes()
        headers = page.request.get(started.value.url).headers
        assert headers["content-type"] == "application/octet-stream"
        assert headers["content-disposition"].startswith("attachment")
    assert saved["invoice.pdf"] == invoice.read_bytes()
    assert b"Teapot,3,18.00,54.00,EUR" in saved["invoice.csv"]


@pytest.mark.sandbox
def test_tested_code_shows_a_test_that_really_fails_and_then_passes(console, page):
    test = "assert median([4, 1, 3, 2]) == 2.5"
    page.goto("/?graph=tested_code")
    say(page, f"Write median(numbers).\n{test}")
    reply = page.locator(".gt-reply")
    expect(reply).to_contain_text("passed your tests. Round 1: 0 of 1 passed. Round 2: 1 of 1 passed.")
    expect(reply).to_contain_text(f"PASSED {test}")
    expect(page.locator("body")).to_contain_text(f"FAILED {test} AssertionError: got 3")
    assert console.provider.agents == ["coder", "coder"]


def box(page):
    return page.get_by_test_id("stChatInputTextArea")


def attach(page, name, data):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    page.get_by_test_id("stChatInput").locator("input[type=file]").set_input_files(file)
    expect(page.get_by_test_id("stFileChip").last).to_contain_text(name)
    expect(page.get_by_test_id("stFileChipIconSpinner")).to_have_count(0)


def reopen(page, title):
    page.get_by_role("button", name="History").click()
    page.locator(".gt-list .gt-row", has_text=title).click()
    expect(page.locator(".gt-asked").first).to_have_text(title)


def test_edits_to_two_approvals_outlast_answering_one_and_a_second_tab_follows(console, page):
    refunds(console, "two", 500, 700)
    page.goto("/?graph=refund")
    say(page, "Refund both")
    amounts, approve = page.get_by_label("amount"), page.get_by_role("button", name="Approve")
    expect(amounts).to_have_count(2)
    second = console.context.new_page()
    second.goto(page.url)
    expect(second.get_by_role("button", name="Approve")).to_have_count(2)
    amounts.first.fill("150")
    amounts.last.fill("170")
    approve.first.click()
    expect(second.get_by_role("button", name="Approve")).to_have_count(1)
    expect(amounts).to_have_count(1)
    settle(page)
    expect(amounts).to_have_value("170")
    approve.click()
    expect(second.locator(".gt-reply")).to_have_text("Dear you.")
    assert paid(console, "two") == [150, 170]

    box(second).fill("Unsent")
    page.get_by_role("button", name="Manage").click()
    page.get_by_text("Delete this conversation").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(second.get_by_role("alert")).to_contain_text("may have been deleted")
    expect(box(second)).to_have_value("Unsent")


def test_typed_arguments_are_edited_and_approved_by_keyboard(console, page):
    console.provider.script({"clerk": [call("pay", **BILL), "Done."]})
    page.goto("/?graph=payroll")
    say(page, "Pay")
    amount = page.get_by_role("textbox", name="amount")
    amount.fill("1,200")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("with no comma")
    amount.fill("1200.50")
    page.get_by_role("spinbutton", name="day").press("Backspace")
    page.keyboard.press("Backspace")
    page.get_by_role("button", name="Approve").click()  # Not with a date that is half typed,
    page.get_by_role("combobox", name="currency").fill("US")
    page.locator('[class*="st-key-Approve-"] button').click(force=True)  # nor with such a choice.
    settle(page)
    assert not (console.folder / "paid.txt").exists()
    page.get_by_role("combobox", name="currency").press_sequentially("U")  # Only a key opens its list.
    page.get_by_role("combobox", name="currency").fill("USD")
    page.keyboard.press("Enter")
    expect(page.get_by_role("combobox", name="currency")).to_have_value("USD")
    page.get_by_role("checkbox", name="urgent").press("Space")
    page.get_by_role("spinbutton", name="day").press("ArrowDown")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.locator(".gt-reply")).to_have_text("Done.")
    edits = {"amount": "1200.50", "currency": "USD", "urgent": True, "due": "2026-03-30"}
    assert ast.literal_eval((console.folder / "paid.txt").read_text()) == PAID | edits


def test_inputs_belong_to_their_conversation_and_turn(page):
    word, times = (page.get_by_role("textbox", name=name) for name in ("word", "times"))
    page.goto("/?graph=echo")
    word.fill("ab")
    times.fill("2")
    settle(page)
    page.reload()
    expect(times).to_have_value("2")
    say(page, "First inputs")
    expect(page.locator(".gt-reply")).to_have_text("abab")
    page.get_by_role("button", name="New chat").click()
    expect(word).to_have_value("")
    word.fill("c")
    times.fill("3")
    say(page, "Other inputs")
    expect(page.locator(".gt-reply")).to_have_text("ccc")
    reopen(page, "First inputs")
    page.reload()
    page.get_by_test_id("stExpander").get_by_text("Inputs").click()
    times.fill("1")
    say(page, "Again")
    expect(page.locator(".gt-reply")).to_have_text(["abab", "ab"])
    expect(page.locator(".gt-inputs")).to_have_text(["wordabtimes2", "wordabtimes1"])


def test_a_key_stays_with_its_provider_and_a_model_with_its_conversation(console, page):
    def choose(model):
        page.get_by_role("combobox", name="Model").fill(model)
        page.keyboard.press("Enter")

    menu, asked = page.locator(".st-key-model-menu button").first, console.provider.requests
    page.goto("/?graph=poet_and_translator")
    menu.click()
    choose("gemini:gemini-3.5-flash-lite")
    page.get_by_label("API key for gemini").fill("meant-for-gemini-0123456789")
    choose("openai:first")
    expect(page.get_by_label("API key for openai")).to_have_value("")
    menu.click()
    say(page, "Own model")
    expect(page.locator(".gt-reply")).to_have_count(1)
    page.get_by_role("button", name="New chat").click()
    expect(page.locator(".gt-reply")).to_have_count(0)
    menu.click()
    choose("gemini:gemini-3.5-flash-lite")
    expect(page.get_by_label("API key for gemini")).to_have_value("meant-for-gemini-0123456789")
    menu.click()
    reopen(page, "Own model")
    say(page, "Again")
    expect(page.locator(".gt-reply")).to_have_count(2)
    assert {(request.body["model"], request.key) for request in asked} == {("first", console.provider.key)}


def test_a_draft_outlasts_refusals_a_wiring_error_and_a_file_that_is_too_large(console, page):
    page.goto("/?graph=echo")
    attach(page, "notes.txt", b"Notes")
    box(page).fill("Keep me")
    for _ in range(3):
        box(page).press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("Fill it in under Inputs")
        settle(page)
        expect(box(page)).to_have_value("Keep me")
    attach(page, "more.txt", b"More")
    box(page).fill("Keep me too")
    try:
        (console.folder / "echo.py").write_text(ECHO.replace("word, times:", "word, times, lost:"))
        expect(page.get_by_role("alert")).to_contain_text("1 wiring problem")
    finally:
        (console.folder / "echo.py").write_text(ECHO)
    page.get_by_role("textbox", name="word").fill("a")
    page.get_by_role("textbox", name="times").fill("2")
    attach(page, "huge.txt", b"x" * 21 * 2**20)
    box(page).press("Enter")
    page.get_by_test_id("stChatInputSubmitButton").click()
    expect(page.get_by_text("Remove it to send your message")).to_be_visible()
    settle(page)
    expect(page.locator(".gt-asked")).to_have_count(0)
    page.get_by_role("button", name="Remove huge.txt", exact=True).click()
    box(page).press("Enter")
    expect(page.locator(".gt-asked")).to_have_text("Keep me too")
    expect(page.locator('[class*="st-key-file-"] summary')).to_contain_text(["notes.txt", "more.txt"])
    expect(page.get_by_text("Still attached")).to_have_count(0)


def test_nothing_stale_or_doubled_is_left_when_a_turn_ends(console, page):
    held = threading.Event()
    console.provider.script(
        {"order-agent": [rate_limit(0), Reply("It is on its way.", pause=held)], "*": script}
    )
    page.goto("/?graph=support_agent")
    say(page, "Where is my order?")
    console.provider.wait_for("order-agent", 2, timeout=PATIENCE)
    expect(page.get_by_role("button", name="Stop")).to_be_visible()
    say(page, "Hurry", while_running=True)
    expect(page.get_by_role("alert")).to_contain_text("still working")
    held.set()
    expect(page.locator(".gt-status")).to_contain_text("You can send it now.")
    expect(page.locator(".gt-status")).to_contain_text("Active specialist: order-agent")
    expect(box(page)).to_have_value("Hurry")
    transcript = page.locator(".st-key-transcript")
    expect(transcript.get_by_text("It is on its way.")).to_have_count(1)
    expect(transcript).not_to_contain_text("Trying again")


def test_a_refused_key_is_mended_in_the_menu_and_only_then_retried(console, page):
    console.provider.script({"poet-agent": [HttpError(401, "Bad key"), POEM], "*": script})
    page.goto("/?graph=poet_and_translator")
    say(page, "The sea")
    expect(page.get_by_role("alert")).to_contain_text("Check the API key in the model menu")
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    page.locator(".st-key-model-menu button").first.click()
    page.get_by_label("API key for openai").fill(console.provider.key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".gt-reply")).to_contain_text("La mer")


def test_back_leads_from_a_sample_to_the_gallery(page):
    page.goto("/")
    page.get_by_role("button", name="Write a poem about the sea.").click()
    expect(page.locator(".gt-reply")).to_contain_text("La mer")
    page.go_back()
    expect(page.locator(".st-key-gallery")).to_be_visible()
    page.go_forward()
    expect(page.locator(".gt-reply")).to_contain_text("La mer")
