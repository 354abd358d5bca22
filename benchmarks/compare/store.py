"""The store's size after a long conversation, and what listing costs when it holds many."""

import json
import logging
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import chdir, closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.compare.bench import Bench, alternating
from benchmarks.compare.report import ratios, spread, table, verdict
from benchmarks.compare.workloads import prose

_TURNS, _MANY, _FEW = 500, 20_000, 20
_TARGET = 1.5
_TEAM = 'from graphtroupe import Step, build\ngraph = build(Step("team", lambda: "Done."))\n'


def store(bench: Bench, rounds: int, size: float = 1) -> None:
    _compacted(bench, max(2, round(_TURNS * size)))
    _listing(bench, rounds, max(_FEW, round(_MANY * size)))


def _compacted(bench: Bench, turns: int) -> None:
    with bench.workers(["adk", "graphtroupe"], "long_pipeline") as (adk, ours):
        adk.order("in_order", threads=["long"])
        adk.order("seed", thread="long", turns=turns - 1)
        ours.order("in_order", threads=["long"] * turns)
        sizes = [_megabytes(adk.folder), _megabytes(ours.folder)]
        _command(bench, ours.folder, "history", "--search", "battery")  # So that the index counts too.
        seconds = _command(bench, ours.folder, "prune", "compact", "--all")
        sizes.append(_megabytes(ours.folder))
        ours.order("in_order", threads=["long"])  # The conversation must go on.
    share = sizes[2] / sizes[0]
    table(
        f"Stored after {turns} pipeline turns, in MB. Compacting took {seconds:.1f} s of CPU.",
        ["ADK", "graphtroupe", "Compacted", "Of ADK's", "Target"],
        [[*(f"{size:.2f}" for size in sizes), f"{share:.2f}", verdict([share], 1)]],
    )


def _listing(bench: Bench, rounds: int, many: int) -> None:
    from graphtroupe import Session

    taken: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as root:
        homes = {count: Path(root, str(count)) for count in (_FEW, many)}
        (team := Path(root, "team.py")).write_text(_TEAM)
        for count, home in homes.items():
            home.mkdir()
            _command(bench, home, "run", str(team), "Hello", "--thread", "real")
            _fill(home, count)
            indexing = _command(bench, home, "history", "--search", "battery")
        for number, count in alternating(list(homes), rounds + 1):
            command = partial(_command, bench, homes[count], "history")
            page = partial(_cpu, 20, Session.conversations, limit=_FEW)
            works: dict[str, Callable[[], float]] = {
                "`history`": command,
                "`history --search`, a word that all have": partial(command, "--search", "battery"),
                "`history --search`, a word that one has": partial(command, "--search", "order00007"),
                "A page from Python": page,
                "The same, searched for a word that all have": partial(page, search="battery"),
                "The same, searched for a word that one has": partial(page, search="order00007"),
                "A redraw of the console, with History open": partial(_redraw, team),
            }
            with patch.dict(os.environ, bench.environment(str(homes[count])), clear=True), chdir(root):
                for name, work in works.items():
                    seconds = work()
                    taken[name][count] += [seconds] if number else []  # The first round warms up.
        megabytes = _megabytes(homes[many])
    rows = []
    for name, each in taken.items():
        shares = ratios(each[many], each[_FEW])
        figures = spread(each[_FEW], 1000), spread(each[many], 1000), spread(shares)
        rows.append([name, *figures, verdict(shares, _TARGET)])
    table(
        f"CPU of listing, in ms. Indexing all {many:,} at once took {indexing:.1f} s, in {megabytes:.0f} MB.",
        ["", f"{_FEW} conversations", f"{many:,}", "Ratio", "Target"],
        rows,
    )


def _fill(home: Path, count: int) -> None:
    """Copies of the row of one real conversation, each with a turn's events of its own and no checkpoints."""
    with closing(sqlite3.connect(home / "conversations.db")) as database, database:
        record = json.loads(database.execute("SELECT record FROM conversations").fetchone()[0])
        for number in range(count - 1):
            thread, message = f"t{number}", f"Where is the battery of order{number:05}?"
            row = record | {"thread": thread, "title": message, "updated": record["updated"] - count + number}
            events = [
                {"event": "TurnStarted", "message": message},
                {"event": "AgentFinished", "answer": prose(2 * number)},
                {"event": "TurnEnded", "status": "done", "reply": prose(2 * number + 1)},
            ]
            database.execute(
                "INSERT INTO conversations (thread_id, user_id, updated, record) VALUES (?, '', ?, ?)",
                (thread, row["updated"], json.dumps(row, separators=(",", ":"))),
            )
            database.execute(
                "INSERT INTO journal (thread_id, turn, events) VALUES (?, 1, ?)",
                (thread, zlib.compress(json.dumps(events).encode(), 1)),
            )


def _redraw(team: Path) -> float:
    from streamlit.testing.v1 import AppTest

    logging.disable(logging.WARNING)  # Streamlit warns of every use outside a server.
    page = AppTest.from_string(f"from ui.console import page\npage.show([{str(team)!r}])", default_timeout=60)
    page.query_params["thread"] = "real"

    def draw() -> None:
        page.session_state["history"] = True
        if page.run().exception or not any(each.label == "Search" for each in page.text_input):
            sys.exit("The console did not draw its History.")

    draw()
    return _cpu(2, draw)


def _cpu(times: int, work: Callable[..., object], **arguments: object) -> float:
    if work(**arguments) == []:
        sys.exit(f"Nothing was listed for {arguments}.")
    began = time.process_time()
    for _ in range(times):
        work(**arguments)
    return (time.process_time() - began) / times


def _command(bench: Bench, home: Path, *words: str) -> float:
    """The CPU time of a whole run of the command."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "graphtroupe_command", *words]
    ran = subprocess.run(command, cwd=home, env=bench.environment(str(home)), capture_output=True, text=True)
    if ran.returncode or not ran.stdout:
        sys.exit(f"`graphtroupe {' '.join(words)}` failed: {ran.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.glob("*.db*")) / 1e6
