import io
import json
import sys
from dataclasses import dataclass

import pytest

from tests.support.providers import FakeProvider
from ui.cli import main

SHOP = '''
from graphtroupe import Agent, Tool, build

def refund(order: str, amount: int) -> str:
    """Refund an order."""
    with open("refunds.txt", "a") as file:
        print(order, amount, file=file)
    return "Refunded."

graph = build(Agent("clerk", "Refund.", tools=[Tool(refund, approval=True)]))
'''


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def server(monkeypatch):
    with FakeProvider() as server:
        yield server.use(monkeypatch, "openai")


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process. `piped` is its input; `typed` puts it on a terminal."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, piped=b"", typed=None):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped))))
            if typed is not None:
                patch.setattr(sys, "stdin", Terminal(typed))
                patch.setattr(sys, "stdout", screen := Terminal())
                patch.setenv("TERM", "xterm")
                patch.setenv("NO_COLOR", "1")
                patch.setenv("COLUMNS", "80")
                patch.setenv("LINES", "24")
            code = main(words)
        out, err = capsys.readouterr()
        return Outcome(code, out if typed is None else screen.getvalue(), err)

    return run


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.fixture
def refunds(write, tmp_path):
    """Writes shop.py, and reads the refunds that its tool has made."""
    write("shop.py", SHOP)
    made = write("refunds.txt", "")
    return lambda: sorted(made.read_text().splitlines())
