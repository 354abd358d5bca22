"""The Keys view: each key as a turn left it, and who gave it that value. No Streamlit here."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from graphtroupe.declare.blocks import Ask, ForEach, Step
from graphtroupe.declare.exact import visible
from graphtroupe.display.markup import data, tag
from graphtroupe.events import AgentFinished, KeysWritten, ToolFinished
from graphtroupe.sessions.origin import origin_in
from graphtroupe.sessions.steps import ForkPoint
from graphtroupe.sessions.timeline import Activation, Timeline
from graphtroupe.wiring import Key, Wiring
from ui.console.components import action, empty, heading

_TURNS_SEARCHED = 20  # For the writer of a kept key.
_UNKNOWN: Any = object()


class Write(NamedTuple):
    writer: str
    value: Any = _UNKNOWN
    item: tuple[int, ...] = ()
    """Its item in each `ForEach` around it."""


def keys(
    wiring: Wiring | None,
    turn: Timeline,
    state: Mapping[str, Any],
    points: Sequence[ForkPoint],
    load_turn: Callable[[int], Timeline],
) -> Markup:
    declared, writes, cards = wiring.root.space.keys if wiring else {}, _writes(wiring, turn), []
    for name in state if not wiring else ():
        writes[name] = writes[name] or [Write(p.name.replace(", ", " or ")) for p in points if name in p.keys]
    for name in origin.edited if (origin := origin_in(turn.notices)) else ():
        writes[name].append(Write("an edit in this fork"))
    # The state lacks an unfinished branch's keys, and those that the graph does not declare.
    told = {name: own[-1].value for name, own in writes.items() if own and own[-1].value is not _UNKNOWN}
    told = {name: v for name, v in told.items() if name not in declared or turn.status != "done"}
    values = {name: value for name, value in {**told, **state}.items() if value is not None}
    editable = {name for point in points for name in point.keys if turn.status != "running"}
    earlier = functools.cache(lambda number: _writes(wiring, load_turn(number)))

    for name in {**declared, **values}:
        key, writer = declared.get(name), _listed(write.writer for write in writes[name])
        if not writer and name in values:
            writer = _source(wiring, name, values[name], turn.number, earlier)
        head = tag(
            "div.head",
            tag("code", tag("b", name)),
            key and tag("span.gt-chip.key", str(key.schema)),
            key and wiring and wiring.outlasts_turn(name) and tag("span.gt-chip", "kept"),
            name in editable and action("gt-link", ["fork", turn.number, name], "Edit and rerun"),
        )
        flow = {"Written by": writer}
        if key and wiring:
            flow = flow if writer else {"Can be written by": _writers(wiring, key)}
            flow["Read by"] = _listed(site.name for site in key.readers) or "no instruction or step"
        shown = data(values[name]) if name in values else tag("p.gt-muted", "Not set.")
        facts = tag("dl.gt-flow", [(tag("dt", what), tag("dd", who)) for what, who in flow.items() if who])
        shown = _by_item(key.private_to.name, writes[name]) if key and key.private_to else shown
        cards.append(tag("div.gt-card", head, facts, shown))
    return (
        tag("div.gt-stack", cards) if cards else empty("key", "This graph passes only messages, and no keys.")
    )


def _writes(wiring: Wiring | None, turn: Timeline) -> defaultdict[str, list[Write]]:
    sites, found = wiring.sites if wiring else {}, defaultdict[str, list[Write]](list)

    def add(work: Activation | None, writer: str, written: Mapping[str, Any]) -> None:
        if work and not work.started.parent_call:  # A block used as a tool has keys of its own.
            # So has a graph inside a step, and their names may be the same as ours.
            inner = any(name in sites and isinstance(sites[name].block, Step) for name in work.path[:-1])
            for name, value in written.items():
                # An imported agent reports its tools' writes again when it ends.
                is_echo = not wiring and any(last.value == value for last in found[name][-1:])
                if not (is_echo or (inner and wiring and name in wiring.root.space.keys)):
                    found[name].append(Write(writer, value, tuple(work.started.items.values())))

    for name in turn.inputs or ():
        found[name].append(Write("the message's inputs"))
    for event in turn.distinct_events():
        site, work = sites.get(event.agent), turn.activations.get(event.span)
        if isinstance(event, ToolFinished):
            caller = turn.last_tool_attempt[event.call].activation
            add(caller, f"the tool {event.name} of {event.agent}", event.keys)
        elif isinstance(event, KeysWritten):
            add(work, f"a hook of {event.agent}" if site and site.hooks else event.agent, event.keys)
        elif isinstance(event, AgentFinished):
            asked = site and isinstance(site.block, Ask)
            add(work, f"the user's answer to {event.agent}" if asked else event.agent, event.keys)
    for work in turn.activations.values():
        for loop, end in work.closes.items() if wiring else ():
            add(work, loop, {loop: {"outcome": end.outcome, "iterations": end.round}} if end.outcome else {})
    for each in turn.item_lists.values():
        site, items = sites.get(each.listed.agent), each.listed.items
        if site and wiring and isinstance(block := site.block, ForEach) and site.space is wiring.root.space:
            found[block.item] += [Write(site.name, item, (index,)) for index, item in enumerate(items)]
            if block.output_key and (turn.status == "done" or len(each.done) == len(items)):
                found[block.output_key].append(Write(site.name))
    return found


def _source(
    wiring: Wiring | None,
    name: str,
    value: Any,
    turn: int,
    earlier: Callable[[int], Mapping[str, list[Write]]],
) -> str:
    """Where a value came from that nothing in the turn wrote."""
    is_kept = wiring is None or wiring.outlasts_turn(name)
    for number in range(turn - 1, 0, -1)[:_TURNS_SEARCHED] if is_kept else ():
        if own := earlier(number)[name]:
            if own[-1].value in (value, _UNKNOWN):
                return f"{own[-1].writer}, in turn {number}"
            break
    if wiring and name in wiring.initial and visible(wiring.initial[name]) == value:
        return "its initial value"
    if wiring and name in wiring.inputs:  # Release 0.1.0 did not note a turn's inputs.
        return "the inputs of this or an earlier message" if is_kept and turn > 1 else "the message's inputs"
    if ":" in name:  # A `user:` key, or an imported project's `app:` key.
        return "an earlier turn, or another conversation"
    return "an earlier turn" if turn > 1 else "the graph's start"


def _writers(wiring: Wiring, key: Key) -> str:
    given = ["the message's inputs"] * (key.name in wiring.inputs)
    given += ["its initial value"] * (key.name in wiring.initial)
    writers = _listed([*given, *(site.name for site in key.writers)])
    return writers or (key.private_to.name if key.private_to else "nobody")


def _by_item(block: str, writes: Sequence[Write]) -> Markup:
    values = {write.item: write.value for write in writes if write.value is not _UNKNOWN}
    rows = [
        (heading(f"Item {'.'.join(str(index + 1) for index in item)}"), data(values[item]))
        for item in sorted(values)
    ]
    note = f"Each item of {block} has its own"
    return tag("details.gt-fold", tag("summary", note), rows) if rows else tag("p.gt-muted", f"{note}.")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(names))
