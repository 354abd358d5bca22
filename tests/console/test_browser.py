"""The page in real Chromium, on one server that was started as a user starts it."""

import http.client
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import ui
from tests.conftest import SETTING_PREFIXES
from tests.support.network import free_port
from tests.support.providers import FakeProvider, Reply, call
from tests.support.scenarios import FRENCH_POEM, POEM, script

pytestmark = pytest.mark.slow

REFUND = Path(ui.__file__).parent.parent / "examples" / "refund.py"
PATIENCE = 90  # Seconds. Only a failing test waits this long.
TEAM = """from graphtroupe import Agent, Parallel, build
graph = build(Parallel("both", [Agent("left", "Go."), Agent("<b>right", "Go.")]))
"""


def handshake(port, host):
    """The status with which the server answers a browser's request for the page's socket."""
    headers = {"Host": host, "Origin": f"http://{host}", "Connection": "Upgrade", "Upgrade": "websocket"}
    headers |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/_stcore/stream", headers=headers)
        return connection.getresponse().status


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH.")
    folder, port = tmp_path_factory.mktemp("console"), free_port()
    (folder / "team.py").write_text(TEAM)
    command = [sys.executable, "-m", "ui.cli", "ui", "poet_and_translator", "team.py", str(REFUND)]
    with FakeProvider(script) as provider, sync_playwright() as playwright:
        env = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
        env |= {**provider.env("openai"), "GRAPHTROUPE_HOME": str(folder / "home")}
        server = subprocess.Popen([*command, "--no-browser", "--port", str(port)], cwd=folder, env=env)
        try:
            browser = playwright.chromium.launch(executable_path=chromium)
            deadline = time.monotonic() + PATIENCE
            while True:
                with suppress(ConnectionError):
                    handshake(port, "localhost")
                    break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            expect.set_options(timeout=PATIENCE * 1000)
            context = browser.new_context(base_url=f"http://127.0.0.1:{port}")
            context.set_default_timeout(PATIENCE * 1000)
            yield SimpleNamespace(
                port=port, folder=folder, provider=provider, context=context, pid=server.pid
            )
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def page(console):
    console.provider.script(script)
    console.provider.requests.clear()
    yield console.context.new_page()
    for opened in console.context.pages:
        opened.close()


def say(page, message):
    box = page.get_by_test_id("stChatInputTextArea")
    box.fill(message)
    box.press("Enter")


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
    with closing(sqlite3.connect(console.folder / "refunds.db")) as ledger:
        assert ledger.execute("SELECT item, amount FROM refunds").fetchall() == [("A", 120)]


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
