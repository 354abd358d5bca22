"""Copies a conversation up to a step, with keys edited."""

import contextlib
import itertools
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import StateUpdate

from graphtroupe.declare.open_keys import by_channel
from graphtroupe.errors import StorageError, UsageError
from graphtroupe.events import Event, Notice, TurnEnded
from graphtroupe.files.stored import hashes_in
from graphtroupe.sessions import journal, message_ids, requests, state_updates
from graphtroupe.sessions.origin import Origin, fork_title
from graphtroupe.sessions.steps import Step, is_compacted, steps_back, steps_of
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.storage.store import Conversation
from graphtroupe.wiring import Site, Wiring, wiring_of


def fork(
    source: StoredThread, row: Conversation, target: StoredThread, edits: Mapping[str, Any], at: str | None
) -> None:
    step = find_step(source, row.turns, edits, at)
    values = state_updates.cleaned(source.graph, edits, step.after.values)
    with target.store.lock(target.thread):
        if target.store.find(target.thread) or target.saver.get_tuple(target.config()):
            raise UsageError(f'The thread "{target.thread}" exists already. Give the fork another id.')
        try:
            _write(source, row, target, values, step)
        except BaseException:
            with contextlib.suppress(StorageError):
                target.saver.delete_thread(target.thread)
                target.store.delete(target.thread)
            raise


def _write(
    source: StoredThread, row: Conversation, target: StoredThread, values: dict[str, Any], step: Step
) -> None:
    point = step.point
    _copy_up_to(source, step.after.config["configurable"]["checkpoint_id"], target)
    wiring = wiring_of(source.graph)
    update = (
        state_updates.with_answers(step.after.values, values) if wiring else by_channel(source.graph, values)
    )
    # Acting as the step's own nodes makes LangGraph take their edges again.
    first, *others = step.nodes
    config: RunnableConfig = {**target.config(), "metadata": {"turn": point.turn}}
    updates = [StateUpdate(update, first), *(StateUpdate({}, node) for node in others)]
    target.graph.bulk_update_state(config, [updates])

    held = hashes_in([step.after.values, values])
    for turn in range(1, point.turn):
        records = source.store.events(source.thread, turn)
        held |= hashes_in(records)
        message_ids.index(target, turn, journal.parsed(records))
        target.store.append(target.thread, turn, records)
    moment = datetime.fromisoformat(step.after.created_at or "").timestamp()
    so_far = list(itertools.takewhile(lambda event: event.time <= moment, source.events(point.turn)))
    events: list[Event] = [
        *state_updates.in_events(so_far or source.events(point.turn)[:1], values),
        Notice(text=str(Origin(source.thread, point.name, tuple(values)))),
        TurnEnded(status="stopped"),
    ]
    for sha256 in held | hashes_in([event.to_json() for event in events]):
        if (data := source.files.read(sha256)) is not None:
            target.store.put_file(target.thread, sha256, data)
    copy = replace(row, thread=target.thread, status="stopped", turns=point.turn, updated=time.time())
    copy = replace(copy, title=fork_title(row.title, values))
    message_ids.index(target, point.turn, events)
    target.store.save(copy, [*(event.to_json() for event in events), *requests.kept(source, point.turn)])


def find_step(source: StoredThread, turns: int, edits: Mapping[str, Any], at: str | None) -> Step:
    wiring = wiring_of(source.graph)
    state_updates.check_names(source.graph, edits)
    if at is None and not edits:
        raise UsageError("Say where to fork: name a step, or edit a key.")
    if at is not None and wiring:
        _refuse_inner_block(wiring, at)
    if at is not None and (saved := source.saver.get_tuple(source.config(checkpoint_id=str(at)))):
        turns = dict(saved.metadata).get("turn") or turns  # type: ignore[assignment]
    for turn in range(turns, 0, -1):
        for step in steps_of(source, turn)[::-1]:
            if at in (step.point.id, step.point.name) or (at is None and edits.keys() & step.point.keys):
                return step
        if is_compacted(source, turn):  # The step may have been in it, so an earlier turn's will not do.
            wanted = f'The step "{at}"' if at is not None else f'The step that wrote "{next(iter(edits))}"'
            raise UsageError(
                f"{wanted} is not there to fork at: turn {turn} has been compacted, and can be forked only "
                "at its end. `steps(turn)` and `graphtroupe fork --steps` list the points that are left."
            )
    if at is None:
        raise UsageError(f'No step has written "{next(iter(edits))}" yet. Name the step to fork at.')
    names = dict.fromkeys(step.point.name for step in itertools.islice(steps_back(source, turns), 20))
    known = ", ".join(reversed(names)) or "none yet"
    raise UsageError(f'There is no finished step "{at}" to fork at. The latest are: {known}.')


def _refuse_inner_block(wiring: Wiring, name: str) -> None:
    """LangGraph would drop an edit inside a subgraph without a word."""
    sites = [site for site in wiring.root.walk(tools=True) if site.name == name]
    around = [_outermost_subgraph(site) for site in sites]
    if sites and all(around) and (nearest := around[0]):
        raise UsageError(
            f'"{name}" runs inside "{nearest.name}", where an edit would be lost. '
            f'Fork at "{nearest.name}" instead.'
        )


def _outermost_subgraph(site: Site) -> Site | None:
    found = None
    while site.parent:
        if site.role in ("branch", "body", "tool"):
            found = site.parent
        site = site.parent
    return found


def _copy_up_to(source: StoredThread, checkpoint_id: str, target: StoredThread) -> None:
    """Copy a root checkpoint and its ancestors, but nothing that was written after it."""
    saved = {found.checkpoint["id"]: found for found in source.saver.list(source.config(checkpoint_ns=""))}
    if checkpoint_id not in saved:
        raise UsageError("The step to fork at has just been dropped by compacting. Fork at the turn's end.")
    chain = [saved[checkpoint_id]._replace(pending_writes=[])]
    while parent := chain[-1].parent_config:
        chain.append(saved[parent["configurable"]["checkpoint_id"]])
    config: RunnableConfig = target.config(checkpoint_ns="")
    known: dict[str, object] = {}
    for found in reversed(chain):
        versions = found.checkpoint["channel_versions"]
        new = {name: version for name, version in versions.items() if known.get(name) != version}
        config, known = target.saver.put(config, found.checkpoint, found.metadata, new), dict(versions)
        tasks = itertools.groupby(found.pending_writes or (), key=lambda write: write[0])
        for place, (task, writes) in enumerate(tasks):
            # Writes are replayed in the order of their tasks' paths, which a saver does not give back.
            target.saver.put_writes(config, [write[1:] for write in writes], task, f"{place:010d}")
