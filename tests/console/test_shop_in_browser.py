"""A purchase and its return in real Chromium, with the console killed and started again on the way."""

import pytest
from playwright.sync_api import expect

from tests.console.browser import browser, say, started
from tests.support.network import free_port
from tests.support.redraws import wait_out_redraws  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def page(port):
    with browser(port) as context:
        yield context.new_page()


def test_a_purchase_and_its_return_with_a_restart_in_the_middle(port, page, provider, tmp_path):
    reply = page.locator(".gt-reply").last

    with started(port, tmp_path, provider, ["shop_desk"]):
        page.goto("/")
        say(page, "What coffee do you sell?")
        expect(reply).to_contain_text("Coffee beans $11.90, Espresso machine $249.00. This shop is made up")
        say(page, "Add the coffee beans and the espresso machine.")
        expect(reply).to_contain_text("$260.90")
        address = page.url

    with started(port, tmp_path, provider, ["shop_desk"]):
        page.goto(address)
        expect(reply).to_contain_text("$260.90")
        say(page, "Remove the first one.")
        expect(reply).to_contain_text("$249.00")
        say(page, "Check out.")
        expect(reply).to_contain_text("Order 1004, for $249.00, is placed.")
        say(page, "I want to return it.")
        expect(page.locator(".gt-diagram .node.waiting")).to_contain_text("ask-order")
        expect(page.get_by_text("Give this turn up")).to_be_visible()
        say(page, "1004")
        expect(page.get_by_label("amount")).to_have_value("249.0")
        expect(page.get_by_role("button", name="Approve")).to_be_in_viewport()
        page.get_by_role("button", name="Approve").click()
        expect(reply).to_contain_text("Order 1004, for $249.00, is refunded.")
    assert provider.agents.count("triage") == 5
