"""The log of a turn: what has been said and done so far, as JSON-shaped entries.

Nodes keep no other record of where they are, so a turn resumes from any checkpoint. Entries are
stored, so a field may be added but never renamed. By `kind`:

answer    agent, id, text; perhaps value (if typed), key, item_of and extras (a signature)
summary   agent, id, text, parts: a Parallel's answer, and the ids of the answers in it
wrote     key: a step wrote it and gave no answer
withdraw  agent: its earlier answers are void
call      agent, span, message, calls, then: a reply that calls tools, and what follows them
result    agent, call, text, error
transfer  agent, to, tell: whether the target is told who handed over
active    agent, to: the specialist that keeps a supervisor's next turn, or None
exit      exit_loop was called; the next `round` uses it up
round     loop, round, outcome
items     block, span, over: a ForEach began, or with no span, ended
item      block, index, value, entries
collected value: a ForEach's answers, as the result of the tool call or item that it is in
kept      step, notes: what the built graphs inside a step keep (`nested.py`)
spent     task, calls: model calls, for the budget after a resume
route     block, and to or send: which conditional edge to take
"""

from collections.abc import Iterable, Sequence
from typing import Any

Entry = dict[str, Any]

TURN_START = "turn.start"  # The first node of every turn.

# The names of our own channels.
LOG = "_log"
TURN = "_turn"
ACTIVE = "_active"
BRANCHES = "_branches"

# The labels of conditional edges. A transfer's is `transfer_label`.
DONE = "done"
EXIT = "exit_loop"
AGAIN = "again"


def transfer_label(name: str) -> str:
    return f"to {name}"


def last(entries: Sequence[Entry], *kinds: str, **fields: Any) -> Entry | None:
    for entry in reversed(entries):
        if entry["kind"] in kinds and all(entry.get(name) == value for name, value in fields.items()):
            return entry
    return None


def only(entries: Iterable[Entry], *kinds: str) -> list[Entry]:
    return [entry for entry in entries if entry["kind"] in kinds]


def last_answer(entries: Sequence[Entry]) -> Entry | None:
    """A workflow's answer: the last one given inside it."""
    return last(entries, "answer", "summary")


def exit_pending(entries: Sequence[Entry]) -> bool:
    entry = last(entries, "exit", "round")
    return entry is not None and entry["kind"] == "exit"


def current_round(entries: Sequence[Entry], loop: str) -> int:
    ended = last(entries, "round", loop=loop)
    return 1 if ended is None or ended["outcome"] else int(ended["round"]) + 1
