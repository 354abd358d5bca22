"""While Streamlit redraws, an element and its stale copy are both on the page for a moment.

Playwright fails at once when a locator finds two, before it acts. These wrappers try again for a
while, so an element that really is shown twice still fails its test.
"""

import functools
import time

import pytest
from playwright.sync_api import Error, Locator, LocatorAssertions

PATIENCE = 20  # Seconds.
ACTIONS = ("check", "click", "dblclick", "evaluate", "fill", "inner_text", "press", "set_input_files")


def patient(method):
    @functools.wraps(method)
    def retried(*args, **options):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return method(*args, **options)
            except (AssertionError, Error) as error:
                if "strict mode violation" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    return retried


@pytest.fixture(autouse=True)
def wait_out_redraws(monkeypatch):
    checks = [name for name in vars(LocatorAssertions) if name.startswith(("to_", "not_to_"))]
    for kind, names in ((LocatorAssertions, checks), (Locator, ACTIONS)):
        for name in names:
            monkeypatch.setattr(kind, name, patient(getattr(kind, name)))
