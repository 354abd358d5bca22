"""Deletes or compacts many conversations, beside running turns, and gives the space back."""

import difflib
import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from graphtroupe.errors import BusyError, UsageError
from graphtroupe.nodes.keys import forget, remembered
from graphtroupe.sessions import requests
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.storage.store import DAMAGED, Conversation, DamageError, Store

Action = Literal["delete", "compact"]

ON_A_SERVER = (
    "A server's conversations cannot be pruned. "
    "Delete one at a time with `graphtroupe history delete ID --server URL`."
)

# No "m", which is minutes to some and months to others.
_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "y": 365 * 24}


@dataclass
class Pruned:
    """What `Session.prune` did, or in a dry run would do."""

    conversations: list[Conversation] = field(default_factory=list)
    """Those that were deleted, or that had a turn compacted."""
    turns: int = 0
    """How many turns were deleted or compacted."""
    checkpoints: int = 0
    """How many inner checkpoints compacting dropped."""
    keys: list[str] = field(default_factory=list)
    """The names of the user's keys that were deleted."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each thread that was selected and is running or damaged was left."""
    bytes_before: int = 0
    bytes_after: int = 0
    """The size of the store on disk. A dry run leaves it as it was."""


def prune(
    action: Action,
    *,
    older_than: timedelta | str | None,
    user: str | None,
    graph: str | None,
    all: bool,
    with_keys: bool,
    vacuum: bool,
    dry_run: bool,
) -> Pruned:
    _check(action, {"age": older_than, "user": user, "graph": graph}, all, with_keys)
    before = float("inf") if older_than is None else time.time() - _seconds(older_than)
    store = open_store(load_settings())
    rows = store.conversations()
    if not rows and store.has_server_tables():
        raise UsageError(f"This database is a server's. {ON_A_SERVER}")
    report = Pruned(keys=remembered(store.memory, user) if user and with_keys else [])
    if not report.keys:
        _check_known("user", user, {row.user for row in rows})
    _check_known("graph", graph, {row.graph for row in rows})
    report.bytes_before = store.size()
    for row in rows:
        if user not in (None, row.user):
            continue
        try:
            if row.status == DAMAGED:  # Its graph is unknown, and its age may be wrong.
                raise DamageError(row.thread)
            if row.updated < before and graph in (None, row.graph):
                (_delete if action == "delete" else _compact)(store, row, report, dry_run)
        except (BusyError, DamageError) as error:
            report.skipped[row.thread] = str(error)
    if not dry_run:
        if user and with_keys:
            forget(store.memory, user)
        store.erase()
        if vacuum:
            store.vacuum()
    report.bytes_after = store.size()
    return report


def _check(action: str, selectors: dict[str, object], all: bool, with_keys: bool) -> None:
    given = [name for name, value in selectors.items() if value is not None]
    if action not in ("delete", "compact"):
        raise UsageError(f'Pruning is "delete" or "compact", not {action!r}.')
    if all and (given or action == "delete"):
        raise UsageError('"all" is only for compacting, in place of an age, a user or a graph.')
    if not (given or all):
        others = ", or all" if action == "compact" else ""
        raise UsageError(f"Say which conversations to {action}: by age, by user, by graph{others}.")
    for name in ("user", "graph"):
        if name in given and not (isinstance(value := selectors[name], str) and value.strip()):
            raise UsageError(f"Give the {name}'s name, not {selectors[name]!r}.")
    if with_keys and (action, given) != ("delete", ["user"]):
        raise UsageError(
            "A user's keys are deleted only with all their conversations, which hold copies of them. "
            "Select by user alone."
        )


def _seconds(age: timedelta | str) -> float:
    seconds = age.total_seconds() if isinstance(age, timedelta) else 0
    if isinstance(age, str) and (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([hdwy])", age.strip())):
        seconds = float(found[1]) * _HOURS[found[2]] * 3600
    if seconds <= 0:
        raise UsageError(f"An age is more than zero and has a unit, as in 12h, 30d, 8w or 1y, not {age!r}.")
    return seconds


def _check_known(what: str, name: str | None, known: Collection[str]) -> None:
    if name is not None and name not in known:
        near = difflib.get_close_matches(name, [each for each in known if each], 5, 0.6 * (what == "user"))
        hint = f" The nearest names are: {', '.join(near)}." if near else ""
        raise UsageError(f'No conversation has the {what} "{name}", so nothing was changed.{hint}')


def _delete(store: Store, row: Conversation, report: Pruned, dry_run: bool) -> None:
    if dry_run:
        if store.is_locked(row.thread):
            raise BusyError("It is running.")
    else:
        with store.lock(row.thread):
            if (now := store.find(row.thread)) is None:
                return
            if now != row:
                raise BusyError("It has been used since it was selected.")
            store.delete(row.thread, erase=False)
    report.conversations.append(row)
    report.turns += row.turns


def _compact(store: Store, row: Conversation, report: Pruned, dry_run: bool) -> None:
    compactor, before = store.compactor(row.thread), report.turns
    # One that ends from now on may be listed without its last checkpoints.
    last = row.turns if row.status == "done" else row.turns - 1
    try:
        for turn in (turn for turn in compactor.turns() if turn.number <= last):
            records = store.events(row.thread, turn.number)
            if [each.get("status") for each in records if each.get("event") == "TurnEnded"][-1:] != ["done"]:
                continue
            if dry_run or compactor.compact(
                turn, requests.to_keep(store.checkpointer, row.thread, turn.number, records)
            ):
                report.turns += 1
                report.checkpoints += turn.inner_checkpoints
    finally:
        if report.turns > before:
            report.conversations.append(row)
    if not dry_run:  # Even if no turn was compacted, since a run or a kill may have prevented it before.
        store.free_values(row.thread)
