"""The manual's examples run, its links lead somewhere, and its API reference is current.

Every Python block of a page runs, in order and in one namespace, in an empty folder. A block whose first
line is `# NAME.py` is saved and run as that file instead, with its `test_` functions; `# NAME.py, continued`
adds to the file. The model is a loopback provider that answers "Some text.". A page prepares for the blocks
below it in a comment, which readers do not see:

    <!-- test
    replies(clerk=[call("refund", order="7"), "Refunded."], judge={"ok": True})
    -->

The comment is Python. It has the methods of `Page`, and shares no names with the examples.
"""

import importlib
import inspect
import re
import runpy
import shlex
import sys
import textwrap
import tomllib
from pathlib import Path
from types import ModuleType

import httpx
import pytest

from tests.support.providers import FakeProvider, call, transfer
from ui.cli.entry import main
from ui.user_modules import modules_of

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^ *(?:<!-- test\n(?P<setup>.*?)-->"
    r"|(?P<fence>`{3,}|~{3,})(?P<language>[^\n]*)\n(?P<code>.*?)^ *(?P=fence)$)",
    re.DOTALL | re.MULTILINE,
)
# Every block names its language, so that no example escapes the test as "py" or with no label.
LANGUAGES = {"python", "sh", "text", "json", "yaml", "toml", "diff", "sql", "mermaid"}
ANY_REPLY = {"*": "Some text."}


def read(page):
    return page.read_text(encoding="utf-8")


class Page:
    call, transfer, Path = staticmethod(call), staticmethod(transfer), Path

    def __init__(self, provider, monkeypatch, tmp_path):
        self.provider, self.monkeypatch, self.tmp_path = provider, monkeypatch, tmp_path
        self._runs_commands = False
        self.example = ModuleType("example")
        monkeypatch.setitem(sys.modules, "example", self.example)

    def replies(self, **script):
        """Script the provider anew. The lists of replies before this must have been used up."""
        self.provider.assert_done()
        self.provider.script(ANY_REPLY | script)

    def shell(self, command):
        """Run a `graphtroupe` command. It must succeed, unless it ends in `# Exits with N`."""
        program, *arguments = shlex.split(command, comments=True)
        code = re.search(r"# Exits with (\d)", command)
        modules_of(Path.cwd()).forget()  # As a new process would, read the files again.
        assert (program, main(arguments)) == ("graphtroupe", int(code[1]) if code else 0), command

    def run_commands(self):
        """From here on, also run the `graphtroupe` commands in the page's `sh` blocks."""
        self._runs_commands = True

    def new_project(self, name):
        self.shell(f"graphtroupe new {name}")
        self.monkeypatch.chdir(name)
        self.monkeypatch.syspath_prepend(Path.cwd())

    def agent_server(self, routes):
        """Answer the LangGraph SDK's requests by path. The real server is tested in tests/cluster."""
        transport = httpx.MockTransport(lambda request: httpx.Response(200, json=routes[request.url.path]))
        self.monkeypatch.setattr(httpx, "HTTPTransport", lambda **_: transport)

    def run(self, page):
        setup = {name: getattr(self, name) for name in dir(self) if not name.startswith("_")}
        text = read(page)
        for block in BLOCK.finditer(text):
            code = textwrap.dedent(block["setup"] or block["code"])
            if file := re.match(r"# (\w+\.(?:py|yaml))(, continued)?\n", code):
                self._save(Path(file[1]), read(Path(file[1])) + code if file[2] else code)
            elif block["language"] == "sh" and self._runs_commands:
                for command in re.findall(r"^graphtroupe .*", code, re.MULTILINE):
                    self.shell(command)
            elif block["setup"] or block["language"] == "python":
                padding = "\n" * (text.count("\n", 0, block.start()) + 1)  # Tracebacks show the page's lines.
                exec(compile(padding + code, page, "exec"), setup if block["setup"] else vars(self.example))

    def _save(self, file, code):
        file.write_text(code, encoding="utf-8")
        if file.suffix == ".py":
            sys.modules.pop(file.stem, None)
            importlib.invalidate_caches()
            for name, value in vars(importlib.import_module(file.stem)).items():
                if name.startswith("test_"):
                    value(
                        **{fixture: getattr(self, fixture) for fixture in inspect.signature(value).parameters}
                    )


@pytest.mark.parametrize("page", [it for it in PAGES if "```python" in read(it)], ids=lambda page: page.name)
def test_the_examples_run(page, monkeypatch, caplog, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A page may save one file twice in a second.
    try:
        with FakeProvider(ANY_REPLY) as provider:
            Page(provider.use(monkeypatch, "gemini"), monkeypatch, tmp_path).run(page)
    finally:
        for file in tmp_path.rglob("*.py"):
            sys.modules.pop(file.stem, None)
    provider.assert_done()
    assert "The turn failed" not in caplog.text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_escapes(page):
    labels = {block["language"] for block in BLOCK.finditer(read(page)) if block["fence"]}
    assert labels <= LANGUAGES, f"Label each code block as one of {sorted(LANGUAGES)}."
    assert not re.search(r"```|~~~|<!-- *test", BLOCK.sub("", read(page))), "A block is malformed."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(target)), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], path


def test_the_architecture_page_names_real_files():
    paths = re.findall(r"`(\w+/[\w/.]*|\w+\.py)`", read(ROOT / "docs" / "architecture.md"))
    assert paths
    assert not [
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "graphtroupe" / path).exists())
    ]


def test_the_example_server_image_gets_all_that_the_wheel_needs():
    wheel = tomllib.loads(read(ROOT / "pyproject.toml"))["tool"]["hatch"]["build"]["targets"]["wheel"]
    copies = re.findall(r"COPY (.*) \S+", read(ROOT / "examples" / "server" / "compose.yaml"))
    assert set(wheel["only-include"]) <= {name for line in copies for name in line.split()}


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(ROOT / "docs" / "make_api.py")["Reference"]()


def test_every_public_name_has_a_docstring(reference):
    assert not reference.undocumented


def test_the_api_reference_is_current(reference):
    is_current = read(ROOT / "docs" / "api.md") == reference.text
    assert is_current, "docs/api.md is stale. Remake it with: python docs/make_api.py"
