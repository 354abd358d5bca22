"""How the page responds to a long conversation: python -m tests.console.benchmark [TURNS...]"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

from playwright.sync_api import sync_playwright

from graphs.poet_and_translator import graph
from graphtroupe import Session
from tests.support.network import free_port
from tests.support.providers import FakeProvider

REPEATS = 5
REPLY = "The sea is wide, the sea is deep, and it rocks the boats to sleep.\n" * 6  # About 400 bytes.


def measure(page, url, turns):
    """The seconds that each action takes, until its result is on the page."""
    times = {"reload": [], "open a request": [], "keys": [], "send to reply": []}

    def timed(name, act, selector):
        start = time.perf_counter()
        act()
        page.locator(selector).first.wait_for()
        times[name].append(time.perf_counter() - start)

    box = page.get_by_test_id("stChatInputTextArea")
    for turn in range(turns, turns + REPEATS):
        last = f".st-key-turn-{turn}"
        timed("reload", lambda: page.goto(url), f"{last} .gt-reply")
        timed("open a request", page.locator(f"{last} .gt-work .gt-link").first.click, ".gt-exchange")
        timed("keys", page.get_by_text("Keys", exact=True).click, ".gt-flow")
        box.fill("Another")
        timed("send to reply", lambda: box.press("Enter"), f".st-key-turn-{turn + 1} .gt-reply")
    return ", ".join(f"{name} {statistics.median(each):.2f} s" for name, each in times.items())


def main(lengths):
    port = free_port()
    with FakeProvider({"*": REPLY}) as provider, tempfile.TemporaryDirectory() as home:
        os.environ.update(provider.env("openai"), GRAPHTROUPE_HOME=home)
        command = [sys.executable, "-m", "ui.cli", "ui", "poet_and_translator", "--no-browser"]
        server = subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.PIPE, text=True)
        try:
            for turns in lengths:
                for number in range(turns):
                    Session(graph, f"t{turns}").send(f"Poem {number}")
            next(line for line in server.stdout if "URL" in line)
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                page.set_default_timeout(120_000)
                for turns in lengths:
                    print(
                        f"{turns} turns:", measure(page, f"http://127.0.0.1:{port}/?thread=t{turns}", turns)
                    )
        finally:
            server.kill()


if __name__ == "__main__":
    main([int(turns) for turns in sys.argv[1:]] or [2, 200])
