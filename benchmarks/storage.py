"""How the SQLite store grows with a conversation, for replies of 400 bytes that hardly compress.

python -m benchmarks.storage
"""

import argparse
import os
import random
import sqlite3
import string
import sys
import tempfile
from collections.abc import Collection
from contextlib import closing
from typing import Any
from unittest import mock

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from graphtroupe.settings import load_settings
from graphtroupe.testing import ScriptedModel, call
from tests.support.scenarios import CALLS

NAMES = ("poet_and_translator", "company_detective")
REPLY_BYTES = 400
MOST_GROWTH = 15
MOST_BYTES = {"poet_and_translator": 10_000_000}


def sizes(name: str, after: Collection[int]) -> dict[int, int]:
    """The database's bytes after each of these turns. Each searcher searches once in each turn."""
    chance = random.Random(0)

    def text(length: int = REPLY_BYTES) -> str:
        return "".join(chance.choices(string.ascii_lowercase + "     ", k=length - 1)) + "."

    def reply(request: Any) -> Any:
        searches = request.tools and request.messages[-1].type != "tool"
        return call("web_search", query=text(30)) if searches else text()

    def found(*_: Any, **__: Any) -> list[dict[str, str]]:
        return [{"title": text(40), "href": f"https://example.com/{n}", "body": text(150)} for n in range(3)]

    measured = {}
    with mock.patch("ddgs.ddgs.DDGS.text", found):
        for turn in range(1, max(after) + 1):
            model = ScriptedModel(dict.fromkeys(CALLS[name], reply))
            result = Session(SCENARIOS[name].load(), name, model=model).send(text(40))
            assert result.status == "done" and result.usage["model_calls"] == len(CALLS[name]), result
            assert all('"error"' not in request.messages[-1].text for request in model.requests)
            if turn in after:
                measured[turn] = _database_bytes()
    return measured


def _database_bytes() -> int:
    """Without the write-ahead log, whose fixed size would flatter the ratio."""
    with closing(sqlite3.connect(load_settings().home / "conversations.db")) as database:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(database.execute(query).fetchone()[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    names = parser.parse_args().only
    for variable in [name for name in os.environ if name.startswith("GRAPHTROUPE_")]:
        del os.environ[variable]
    fits, start = True, os.getcwd()
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["GRAPHTROUPE_HOME"] = folder
            os.chdir(folder)  # Away from any .env.
            early, late = sizes(name, (30, 300)).values()
            os.chdir(start)
        print(f"{name}: {early / 1e6:.2f} MB after 30 turns, {late / 1e6:.2f} MB after 300", flush=True)
        fits &= late <= min(MOST_GROWTH * early, MOST_BYTES.get(name, MOST_GROWTH * early))
    return 0 if fits else 1


if __name__ == "__main__":
    sys.exit(main())
