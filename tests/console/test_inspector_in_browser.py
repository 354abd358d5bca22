"""The inspector in real Chromium. The tests share one console, which the last one kills and starts again."""

import re
import runpy
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from graphtroupe import Session
from tests.console import inspected
from tests.console.browser import CLICK_TWICE, PATIENCE, browser, press, say, started, tab
from tests.storage.pipeline import conversation, current_store
from tests.support.network import free_port
from tests.support.providers import HANG, FakeProvider, Reply, call
from tests.support.redraws import wait_out_redraws  # noqa: F401
from tests.support.scenarios import FRENCH_POEM, POEM, script

pytestmark = pytest.mark.slow

REACT = '''
import time
from graphs.react import make_react

def wait(what: str) -> str:
    """Take a while."""
    time.sleep(1)
    return "Done."

graph = make_react([wait]).compile(name="slow")
'''


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("inspector"), free_port()
    specs = ["poet_and_translator"]
    for name, source in {"judge": inspected.JUDGE, "shop": inspected.SHOP, "slow": REACT}.items():
        (folder / f"{name}.py").write_text(source)
        specs.append(f"{name}.py")
    with FakeProvider() as provider, browser(port) as context, ExitStack() as running:
        page = context.new_page()

        def restart():
            running.close()
            running.enter_context(started(port, folder, provider, specs))

        def visit(graph, replies, thread=""):
            provider.script(replies)
            provider.requests.clear()
            page.goto(f"/?graph={graph}" + (thread and f"&thread={thread}"))
            return page

        restart()
        yield SimpleNamespace(visit=visit, restart=restart, provider=provider, folder=folder)


def test_every_attempt_is_listed_with_its_own_request_and_the_totals_add_up(console):
    first = Reply("<b>bad one", reasoning="Think <i>hard")
    page = console.visit("judge", {"critic": [first, "bad two", "bad three", "worse", {"score": 3}]})
    say(page, "Go")
    press(page, "Retry")
    expect(page.locator(".gt-reply")).to_contain_text("score")
    expect(page.locator(".gt-totals dd").first).to_have_text("5")
    totals = page.locator(".gt-totals dd").all_inner_texts()
    page.locator(".gt-timeline button").nth(1).press("Enter")
    expect(page.locator(".gt-exchange")).to_contain_text(re.compile("<b>bad one.*Reply.*bad two", re.DOTALL))
    rows = re.findall(r"(\d+) in\D.*?(\d+) out", "\n".join(page.locator(".gt-row .meta").all_inner_texts()))
    assert [len(rows), *(sum(int(row[n]) for row in rows) for n in (0, 1))] == [int(n) for n in totals[:3]]
    expect(page.locator(".gt-row", has_text="broke the schema")).to_have_count(4)
    press(page, "5. critic")
    expect(page.locator(".gt-exchange")).to_contain_text("worse")
    press(page, "1. critic")
    expect(page.locator(".gt-exchange")).to_contain_text("Think <i>hard")


def test_an_earlier_turn_shows_its_keys_questions_choices_and_files(console, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(console.folder / "home"))
    session = Session(runpy.run_path(console.folder / "shop.py")["graph"])
    inspected.shop_twice(session, console.provider.use(monkeypatch, "openai"))
    page = console.visit("shop", {}, session.thread)
    chips = page.locator(".gt-timeline .gt-chips")
    expect(chips).to_contain_text(["Which <b>order</b>? → 8", "runs seller", "summarises earlier turns"])
    tab(page, "Graph")  # Choosing the chosen tab must not leave none.
    press(page, "Turn before")
    expect(chips.filter(has_text="cart")).to_contain_text("milk.txt")
    expect(page.locator(".st-key-tabs :is([aria-checked=true], [aria-pressed=true])")).to_have_text("Graph")
    tab(page, "Keys")
    expect(page.locator(".gt-card", has_text="exhausted")).to_contain_text("Written bypolish")
    expect(page.locator(".gt-card", has_text="Read byshout")).to_contain_text("Written byeach")


def test_reacts_diagram_and_times_hold_its_tool_and_its_reminder(console):
    replies = ["Hm.", "Action: wait\nAction Input: x", "Final Answer: Waited."]
    page = console.visit("slow", {"*": replies})
    say(page, "Go")
    expect(page.locator(".gt-reply")).to_have_text("Waited.")
    expect(page.locator(".gt-diagram .node.done .name")).to_have_text(
        ["turn.start", "react-agent", "react-agent.tools"]
    )
    expect(page.locator(".gt-diagram .edge:not(.taken)")).to_have_count(0)
    expect(page.locator(".gt-timeline .meta").nth(1)).to_have_text(re.compile(r"\d\.\d s"))


def test_a_call_of_an_old_turn_is_tried_again_once(console):
    held = threading.Event()
    page = console.visit("poet_and_translator", script)
    for count, message in enumerate(("The sea", "The sky"), 1):
        say(page, message)
        expect(page.locator(".gt-reply")).to_have_count(count)
    press(page, "Turn before")
    expect(page.locator(".gt-pager")).to_have_text("Turn 1")
    tab(page, "Calls")
    press(page, "1. poet-agent")
    expect(page.locator(".gt-row[aria-expanded=true]")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    console.provider.script(Reply("<b>A haiku</b> of the sea.", pause=held) + call("look", at="sea"))
    page.get_by_label("Instruction").fill("Write a haiku.")
    page.get_by_role("textbox", name="Model").fill("openai:gpt-4o-mini")
    page.get_by_role("button", name="Try it").evaluate(CLICK_TWICE)
    expect(page.get_by_role("button", name="Try it")).to_be_disabled()
    held.set()
    expect(page.get_by_role("button", name="Try it")).to_be_enabled()
    old, new = page.locator(".gt-sides > *").all()
    expect(old).to_contain_text(POEM)
    expect(new).to_contain_text(
        re.compile(r"gpt-4o-mini\d+ in · \d+ out · .*<b>A haiku</b>.*look", re.DOTALL)
    )
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    (again,) = console.provider.requests[4:]
    assert (again.system, again.last.text, again.model) == ("Write a haiku.", "The sea", "gpt-4o-mini")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.locator(".gt-costs.total")).to_contain_text("2 answered calls")


def test_a_fork_says_so_and_is_compared_with_its_original(console):
    page = console.visit(
        "poet_and_translator", {"translator-agent": [FRENCH_POEM, "Les roses."], "*": script}
    )
    say(page, "The <b>first")
    expect(page.locator(".gt-reply")).to_contain_text("La mer")
    original = page.url
    tab(page, "Keys")
    press(page, "Edit and rerun")
    page.get_by_role("textbox", name="poem").fill("Roses are red.")
    page.get_by_role("button", name="Rerun from here").click()
    expect(page.locator(".gt-reply")).to_have_text("Les roses.")
    expect(page.locator(".gt-fork")).to_contain_text("Fork of “The <b>first”, after poet-agent in turn 1")
    expect(page).to_have_title(re.compile("^Fork"))
    press(page, "Compare")
    expect(page.locator(".gt-sides").first).to_contain_text(re.compile("La mer.*Les roses", re.DOTALL))
    page.keyboard.press("Escape")
    press(page, "History")
    expect(page.locator('.gt-list [aria-current="true"]')).to_contain_text(
        "Fork with poem edited: The <b>first"
    )
    page.keyboard.press("Escape")
    press(page, "Open the original")
    expect(page).to_have_url(original)
    expect(page.locator(".gt-fork")).to_have_count(0)
    expect(page).not_to_have_title(re.compile("^Fork"))


def test_a_narrow_page_is_used_by_keyboard(console):
    page = console.visit("poet_and_translator", {"*": "A line.\n\n" * 60})
    wide, panel = page.viewport_size, page.locator(".st-key-panel")
    page.set_viewport_size({"width": 400, "height": 500})
    try:
        say(page, "The sea")
        expect(page.locator(".gt-reply")).to_be_visible()
        press(page, "Inspect")
        expect(panel).to_be_in_viewport(ratio=0.9)
        assert panel.evaluate("panel => (panel.scrollTop = 99, panel.scrollTop)")
        tab(page, "Source")
        expect(page.locator(".gt-source")).to_be_visible()
        expect(panel).to_have_js_property("scrollTop", 0)
        page.keyboard.press("Tab")
        expect(panel.get_by_role("button", name="Copy")).to_be_focused()
    finally:
        page.set_viewport_size(wide)


def test_the_chat_follows_new_work_but_not_while_you_read(console):
    page = console.visit("poet_and_translator", {"*": "A line.\n\n" * 60 + "The end."})
    transcript, asked = page.locator(".st-key-transcript"), page.locator(".gt-asked")
    for count in (1, 2):
        say(page, "The sea")
        expect(page.locator(".gt-reply")).to_have_count(count)
        expect(page.locator(".gt-reply p").last).to_be_in_viewport()
        tab(page, "Keys")
        expect(page.locator(".gt-flow").first).to_be_visible()
        transcript.evaluate("chat => chat.scrollBy(0, -1e6)")
        tab(page, "Source")
        expect(page.locator(".gt-source")).to_be_visible()
        expect(asked.first).to_be_in_viewport()


def test_history_is_paged_and_searched_by_keyboard(console, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(console.folder / "home"))
    for number in range(25):
        current_store().save(conversation(f"old{number}", graph="slow", title=f"<{number}>", updated=number))
    page = console.visit("slow", {})
    rows, search = page.locator(".gt-list .gt-row b"), page.get_by_label("Search", exact=True)
    press(page, "History")
    expect(rows).to_have_count(20)
    expect(search).to_be_visible()  # Its code is fetched at its first use.
    page.keyboard.press("Tab")
    expect(search).to_be_focused()
    press(page, "Older")
    expect(rows.last).to_have_text("<0>")
    search.fill("<17>")
    page.keyboard.press("Enter")
    expect(rows).to_have_text(["<17>"])


def test_a_call_that_hung_is_there_after_a_restart(console):
    page = console.visit("judge", {"critic": HANG})
    say(page, "Never answered")
    console.provider.wait_for("critic", timeout=PATIENCE)
    expect(page).to_have_url(re.compile("thread="))
    console.restart()
    page.reload()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    tab(page, "Calls")
    press(page, "critic · stopped")
    expect(page.locator(".gt-exchange")).to_contain_text("Never answered")
