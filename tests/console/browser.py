"""Starts a console as a user does, and drives it with real Chromium."""

import http.client
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import SETTING_PREFIXES

PATIENCE = 180  # Seconds. Only a failing test waits this long.
# Two single clicks, which the page cannot tell from two that were meant.
CLICK_TWICE = "button => { button.click(); setTimeout(() => button.click(), 20); }"


def handshake(port, host):
    """The status with which the server answers a browser's request for the page's socket."""
    headers = {"Host": host, "Origin": f"http://{host}", "Connection": "Upgrade", "Upgrade": "websocket"}
    headers |= {"Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request("GET", "/_stcore/stream", headers=headers)
        return connection.getresponse().status


@contextmanager
def started(port, folder, provider, specs):
    """Gives the console's process, which is killed at the end. Its store is in `folder / "home"`."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
    env |= {**provider.env("openai"), "GRAPHTROUPE_HOME": str(folder / "home")}
    env["GOOGLE_GEMINI_BASE_URL"] = provider.url
    command = [sys.executable, "-m", "ui.cli", "ui", *specs, "--no-browser", "--port", str(port)]
    server = subprocess.Popen(command, cwd=folder, env=env)
    try:
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(ConnectionError):
                handshake(port, "localhost")
                break
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield server
    finally:
        server.kill()
        server.wait()


@contextmanager
def browser(port):
    """Gives a browser context, in which a URL may begin at the console's "/"."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE * 1000)
        context = playwright.chromium.launch(executable_path=chromium).new_context(
            base_url=f"http://127.0.0.1:{port}"
        )
        context.set_default_timeout(PATIENCE * 1000)
        yield context


def say(page, message, while_running=False):
    """A reply or a question shows before its turn has ended, and a message sent then would be refused."""
    if not while_running:
        expect(page.locator(".st-key-stop")).to_have_count(0)
    box = page.get_by_test_id("stChatInputTextArea")
    box.fill(message)
    box.press("Enter")


def press(page, name):
    """By keyboard. Unlike a click, a key does not wait until the button is enabled."""
    button = page.get_by_role("button", name=name).first
    expect(button).to_be_enabled()
    button.press("Enter")


def tab(page, name):
    page.locator(".st-key-tabs button", has_text=name).press("Space")
