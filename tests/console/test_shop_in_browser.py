"""A purchase and its return in real Chromium, with the console killed and started again on the way."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import SETTING_PREFIXES
from tests.console.test_browser import PATIENCE, handshake, say
from tests.support.network import free_port
from tests.support.redraws import wait_out_redraws  # noqa: F401

pytestmark = pytest.mark.slow


@contextmanager
def console(port, env, specs=("shop_desk",)):
    command = [sys.executable, "-m", "ui.cli", "ui", *specs, "--no-browser", "--port", str(port)]
    server = subprocess.Popen(command, env=env)
    try:
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(ConnectionError):
                handshake(port, "localhost")
                break
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        yield
    finally:
        server.kill()
        server.wait()


@contextmanager
def open_page():
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE * 1000)
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(PATIENCE * 1000)
        yield page


@pytest.fixture
def page():
    with open_page() as page:
        yield page


def test_a_purchase_and_its_return_with_a_restart_in_the_middle(page, provider, tmp_path):
    port = free_port()
    env = {name: value for name, value in os.environ.items() if not name.startswith(SETTING_PREFIXES)}
    env |= {**provider.env("openai"), "GRAPHTROUPE_HOME": str(tmp_path / "home")}
    reply = page.locator(".gt-reply").last

    with console(port, env):
        page.goto(f"http://127.0.0.1:{port}")
        say(page, "What coffee do you sell?")
        expect(reply).to_contain_text("Coffee beans $11.90, Espresso machine $249.00. This shop is made up")
        say(page, "Add the coffee beans and the espresso machine.")
        expect(reply).to_contain_text("$260.90")
        page.screenshot(path=tmp_path / "cart.png")
        address = page.url

    with console(port, env):
        page.goto(address)
        expect(reply).to_contain_text("$260.90")
        say(page, "Remove the first one.")
        expect(reply).to_contain_text("$249.00")
        say(page, "Check out.")
        expect(reply).to_contain_text("Order 1004, for $249.00, is placed.")
        say(page, "I want to return it.")
        expect(page.locator(".gt-diagram .node.waiting")).to_contain_text("ask-order")
        page.screenshot(path=tmp_path / "question.png")
        say(page, "1004")
        expect(page.get_by_label("amount")).to_have_value("249.0")
        page.screenshot(path=tmp_path / "approval.png")
        page.get_by_role("button", name="Approve").click()
        expect(reply).to_contain_text("Order 1004, for $249.00, is refunded.")
        page.screenshot(path=tmp_path / "refund.png")
    assert provider.agents.count("triage") == 5
