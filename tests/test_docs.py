"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from tests.support.providers import FakeProvider, call, transfer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCRIPT = {
    "judge": {"ok": True, "reason": "It rhymes."},
    "planner": '["Pack", "Go"]',
    "clerk": [call("researcher", request="Policy?") + call("refund", order="7", amount=20), "Refunded."],
    "desk": transfer("orders"),
    "reviewer": call("exit_loop"),
    "*": "Some text.",
}


@pytest.mark.parametrize("page", ["README.md", "docs/agents.md"])
def test_the_examples_run(page, monkeypatch, caplog):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    with FakeProvider(SCRIPT) as server:
        server.use(monkeypatch, "gemini")
        names = {"__name__": "example"}
        for example in examples:
            exec(example, names)
    assert server.requests
    assert not server.refusals
    assert "The turn failed" not in caplog.text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
