"""Save as a test, Evals and the gallery's designs, in real Chromium. The tests share one console."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from graphs.catalogue import DESIGNS
from tests.conftest import SETTING_PREFIXES
from tests.console.test_browser import CLICK_TWICE, say
from tests.console.test_inspector_in_browser import press, tab
from tests.console.test_shop_in_browser import console as started
from tests.console.test_shop_in_browser import open_page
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
    env = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
    with FakeProvider(script) as provider, open_page() as page:
        env |= {**provider.env("openai"), "GRAPHTROUPE_HOME": str(folder)}

        def visit(query):
            page.goto(f"http://127.0.0.1:{port}/?{query}")
            return page

        with started(port, env, [POET, "company_detective", "code_refiner"]):
            yield SimpleNamespace(visit=visit, provider=provider)


def look(page, name):
    """A place to take screenshots."""


def download(page):
    with page.expect_download() as started:
        press(page, "Download")
    started.value.save_as(name := started.value.suggested_filename)
    return name


def test_the_gallery_weighs_each_design(console):
    page = console.visit("")
    designs = [DESIGNS[name] for name in (POET, "company_detective", "code_refiner")]
    expect(page.locator(".gt-design")).to_have_text([re.compile(".*".join(each)) for each in designs])
    assert len({text for each in designs for text in each}) == 12
    look(page, "gallery")


def test_a_turn_is_saved_edited_and_passes(console, provider):
    page = console.visit(f"graph={POET}")
    say(page, "no: 海")
    press(page, "Save as a test")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text('message: "no: 海"')
    look(page, "case")
    console.provider.requests.clear()
    press(dialog, "Edit")
    expect(editor := dialog.get_by_role("textbox")).to_have_value(re.compile("海"))
    text = editor.input_value()
    editor.fill(text + "  rout: x\n")
    press(dialog, "Check and keep")
    expect(dialog.get_by_role("alert")).to_contain_text(re.compile(r'turn_1\.yaml, line \d+: .*"rout"'))
    look(page, "edit")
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
    expect(page.get_by_role("combobox", name="Case file")).to_have_value(f"{POET}.yaml")
    press(page, "Run")
    expect(page.locator(".gt-progress")).to_contain_text("0 of 2")
    page.reload()
    expect(page.locator(".gt-progress")).to_contain_text("0 of 2")
    look(page, "running")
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
    look(page, "results")
    press(page, "Open <b>wrong")
    expect(page.locator(".gt-asked")).to_have_text("The sky")
    look(page, "opened")
    tab(page, "Calls")
    press(page, "1. ")
    expect(page.locator(".gt-exchange")).to_contain_text("The sky")
    press(page, "History")
    expect(page.locator(".st-key-history-list .gt-list, .st-key-history-list .gt-empty")).not_to_contain_text(
        "The s"
    )
    page.keyboard.press("Escape")
    press(page, "Back to the results")
    expect(page.locator(".gt-case")).to_have_count(2)
    assert len(console.provider.requests) == 4
