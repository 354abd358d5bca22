"""Writes a small conversation as this release stores it: a finished turn, and one that awaits approval.

    python -m tests.storage.sample tests/storage/conversation_N.db

Every later release must open and resume each such file, so never replace one that was released.
"""

import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from graphtroupe import Agent, Parallel, Sequential, Session, Tool, build
from graphtroupe.testing import ScriptedModel, call

THREAD, USER = "sample", "ana"


def team(paid):
    """Its names are in the stored files, so they stay as they are."""

    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    clerk = Agent(
        "clerk", "Pay.", tools=[Tool(pay, approval=lambda amount: amount > 100)], output_key="receipt"
    )
    greeter = Agent("greeter", "Name the customer. So far: {user:name?}", output_key="user:name")
    closer = Agent("closer", "Tell {user:name}: {receipt}")
    return build(Sequential("shop", [Parallel("both", [clerk, greeter]), closer]))


def write(path):
    script = {
        "clerk": [call("pay", amount=20), "Paid 20.", call("pay", amount=250)],
        "greeter": ["Ana", "Ana María"],
        "closer": ["20 is on its way."],
    }
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(script) as model:
        os.environ.update(GRAPHTROUPE_HOME=folder, GRAPHTROUPE_DATABASE_URL="")
        os.chdir(folder)  # Away from any .env.
        session = Session(team([]), THREAD, model=model, user=USER)
        assert [session.send(f"Pay me {amount}.").status for amount in (20, 250)] == ["done", "paused"]
        with closing(sqlite3.connect("conversations.db")) as database:
            database.execute("VACUUM INTO ?", (str(path),))  # It refuses to replace a file.


if __name__ == "__main__":
    write(Path(sys.argv[1]).resolve())
