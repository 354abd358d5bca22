"""Save as a test, Evals and the gallery's designs, in real Chromium. The tests share one console."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from graphs.catalogue import DESIGNS
from tests.console.browser import CLICK_TWICE, PATIENCE, browser, press, say, started, tab
from tests.support.network import free_port
from tests.support.providers import HANG, FakeProvider
from tests.support.redraws import wait_out_redraws  # noqa: F401
from tests.support.scenarios import script
from ui.cli import main

pytestmark = pytest.mark.slow

POET = "poet_and_translator"
CASES = """
- {name: fine, message: The sea}
- {name: <b>wrong, message: The sky, reply: zebra}
"""


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("evals"), free_port()
    specs = [POET, "company_detective", "code_refiner"]
    with FakeProvider(script) as provider, browser(port) as context, started(port, folder, provider, specs):
        page = context.new_page()

        def visit(query):
            page.goto(f"/?{query}")
            return page

        yield SimpleNamespace(visit=visit, provider=provider)


def download(page):
    with page.expect_download() as begun:
        press(page, "Download")
    begun.value.save_as(name := begun.value.suggested_filename)
    return name


def test_the_gallery_weighs_each_design(console):
    page = console.visit("")
    designs = [DESIGNS[name] for name in (POET, "company_detective", "code_refiner")]
    expect(page.locator(".gt-design")).to_have_text([re.compile(".*".join(each)) for each in designs])
    assert len({text for each in designs for text in each}) == 12


def test_a_turn_is_saved_edited_and_passes(console, provider):
    page = console.visit(f"graph={POET}")
    say(page, "no: 海")
    press(page, "Save as a test")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('message: "no: 海"')
    console.provider.requests.clear()
    press(dialog, "Edit")
    expect(editor := dialog.get_by_role("textbox")).to_have_value(re.compile("海"))
    text = editor.input_value()
    editor.fill(text + "  rout: x\n")
    press(dialog, "Check and keep")
    expect(dialog.get_by_role("alert")).to_contain_text(re.compile(r'turn_1\.yaml, line \d+: .*"rout"'))
    editor.fill(text + "  status: done\n")
    press(dialog, "Check and keep")
    case = download(page)
    assert Path(case).read_text("utf-8") == text + "  status: done\n"
    assert main(["eval", POET, case]) == 0

    dialog.locator("button", has_text="Recording").press("Space")
    expect(dialog).to_contain_text("--replay")
    provider.requests.clear()
    assert main(["run", POET, "no: 海", "--replay", download(page)]) == 0
    assert not (provider.requests or console.provider.requests)


def test_a_run_outlasts_a_reload_stops_and_opens_a_failing_case(console):
    page = console.visit(f"graph={POET}")
    press(page, "Evals")
    console.provider.script({"*": HANG})
    console.provider.requests.clear()
    expect(page.get_by_role("combobox", name="Case file")).to_have_value(f"{POET}.yaml")
    press(page, "Run")
    expect(page.locator(".gt-progress")).to_contain_text("0 of 2")
    page.reload()
    expect(page.locator(".gt-progress")).to_contain_text("0 of 2")
    # Or a late request would count towards the next run.
    console.provider.wait_for("poet-agent", 2, timeout=PATIENCE)
    press(page, "Stop")
    expect(page.locator(".gt-callout.stopped")).to_contain_text("2 cases did not finish")

    console.provider.script({"*": "Words."})
    console.provider.requests.clear()
    file = {"name": "mine.yaml", "mimeType": "text/plain", "buffer": CASES.encode("utf-16")}
    page.locator("input[type=file]").set_input_files(file)
    expect(page.get_by_role("combobox", name="Case file")).to_be_disabled()
    page.get_by_role("button", name="Run").evaluate(CLICK_TWICE)
    expect(page.locator(".gt-totals dd")).to_contain_text(["50%", "1 of 2", "unknown"])
    expect(page.locator(".gt-case").first).to_contain_text(re.compile('<b>wrong.*reply: it lacks "zebra"'))
    press(page, "Open <b>wrong")
    expect(page.locator(".gt-asked")).to_have_text("The sky")
    expect(page.locator(".gt-verdict")).to_contain_text('reply: it lacks "zebra"')
    tab(page, "Calls")
    press(page, "1. ")
    expect(page.locator(".gt-exchange")).to_contain_text("The sky")
    press(page, "History")
    expect(page.locator(".st-key-history-list :is(.gt-list, .gt-empty)")).not_to_contain_text("The s")
    page.keyboard.press("Escape")
    press(page, "Back to the results")
    expect(page.locator(".gt-case")).to_have_count(2)
    assert len(console.provider.requests) == 4
