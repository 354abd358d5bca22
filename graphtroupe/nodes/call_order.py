"""Which calls of a reply start together. A channel takes one write in a step, so some must wait."""

from collections.abc import Iterable, Sequence
from typing import Any

from graphtroupe.declare.options import key_names
from graphtroupe.format import Call, CallEntry, Entry, ResultEntry
from graphtroupe.nodes import log
from graphtroupe.wiring import Site


def results_of(asked: CallEntry, entries: Sequence[Entry]) -> tuple[list[ResultEntry], list[Call]]:
    """The results of a reply's calls so far, and the calls that have none."""
    results = {entry["call"]: entry for entry in log.only(entries, ResultEntry)}
    finished = [results[call["id"]] for call in asked["calls"] if call["id"] in results]
    return finished, [call for call in asked["calls"] if call["id"] not in results]


def must_wait(site: Site, asked: CallEntry, entries: Sequence[Entry]) -> list[Call]:
    """The calls that are held back. One may have been sent all the same, before the graph was edited."""
    unfinished = results_of(asked, entries)[1] if site.sets else []
    ready = {packet["call"] for _, packet in next_calls(site, unfinished)}
    return [call for call in unfinished if call["id"] not in ready]


def next_calls(site: Site, unfinished: Sequence[Call]) -> list[tuple[str, dict[str, Any]]]:
    """The tasks for the calls that share no written key with one before them."""
    tasks = []
    read: set[str] = set()
    written: set[str] = set()
    for call in unfinished:
        reads, writes = keys_of(site, call)
        if written.isdisjoint(reads | writes) and read.isdisjoint(writes):
            tasks.append(("" if "problem" in call else call["name"], {"call": call["id"]}))
        read |= reads
        written |= writes
    return tasks


def keys_of(site: Site, call: Call) -> tuple[set[str], set[str]]:
    """The keys that a call is declared to read, and those that it or its hooks may write."""
    if "problem" in call:
        return set(), set()
    around = _names(hooks.writes for hooks in site.hooks if hooks.before_tool or hooks.after_tool)
    for block in (block for block in site.tool_blocks if block.name == call["name"]):
        return set(block.passed_down), around | set(block.hands_up)
    # To find which toolset has the tool, each would have to be asked again.
    definition = site.tool_called(call["name"])
    return set(), around | _names([definition.writes] if definition else (t.writes for t in site.toolsets))


def _names(options: Iterable[Any]) -> set[str]:
    return {name for option in options for name in key_names(option)}
