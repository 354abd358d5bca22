"""A `ForEach`: one node hands out the items and collects the answers, and another runs each item."""

import threading
from dataclasses import replace
from typing import Any

from graphtroupe.declare.blocks import ForEach
from graphtroupe.declare.exact import visible
from graphtroupe.errors import LimitError, StepError
from graphtroupe.events import ItemFinished, ItemsListed
from graphtroupe.format import DONE, EXITED, LOG, Entry, ItemEntry, SpentEntry, WroteEntry
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import answer_entry
from graphtroupe.nodes.results import handed_up, result_of
from graphtroupe.nodes.view import Outcome, View

_POLL_SECONDS = 0.05


def hand_out(view: View) -> Outcome:
    block = _block(view)
    items, (span, done) = _items(view), _progress(view)
    entries: list[Entry] = []
    if span is None:
        view.frame.emit(ItemsListed, items=visible(items))
        entries.append(
            {"kind": "items", "block": block.name, "span": view.frame.span, "over": str(view.site.reads[0])}
        )
    exits = any(log.exit_pending(item["entries"]) for item in done)
    if len(done) < len(items) and not exits:
        end = len(done) + 1 if block.concurrency == 1 else len(items)
        return Outcome(entries, send=[(block.body.name, {"index": index}) for index in range(len(done), end)])

    for entry in (entry for item in done for entry in item["entries"]):
        if entry["kind"] in ("answer", "summary"):
            collected = entry.copy()
            collected["key"], collected["item_of"] = None, block.output_key
            entries.append(collected)
        elif entry["kind"] == "transfer":
            entries.append({**entry, "tell": False})
    values = [item["value"] for item in done]
    keys = {} if block.output_key is None else {block.output_key: values}
    entries += [WroteEntry(kind="wrote", key=key) for key in keys]
    entries.append({"kind": "items", "block": block.name, "span": None})
    if view.site.is_in_call_or_item and (log.last_answer(entries) or not done):
        entries.append({"kind": "collected", "value": values})
    if exits:
        entries.append({"kind": "exit"})
    return Outcome(entries, keys, EXITED if exits else DONE)


def run_item(view: View) -> Outcome:
    """`view.site` is the `ForEach`, and `view.subgraph` its body."""
    block, scope, index = _block(view), view.scope, view.packet["index"]
    item, (span, done) = _items(view)[index], _progress(view)
    keys = {**scope.keys, block.item: item}
    if block.output_key is not None and block.concurrency == 1:
        keys[block.output_key] = [earlier["value"] for earlier in done]
    # An agent whose instruction does not quote the item is told it, as it would be another's answer.
    told = answer_entry(block.name, "", item, block.item)
    inner = replace(scope, keys=keys, log=[*scope.log, told], items={**scope.items, block.name: index})

    info = runtime_of(view.config).execution_info
    this_pass = (view.site, info and info.checkpoint_id)
    places = view.frame.run.shared(this_pass, lambda: threading.Semaphore(block.concurrency))
    while not places.acquire(timeout=_POLL_SECONDS):
        view.frame.check_stop()
    try:
        output = view.run_subgraph(inner)
    finally:
        places.release()
    view.frame.emit(ItemFinished, span=span, index=index)
    entries = handed_up(output[LOG], with_tool_calls=False)
    rest: list[Entry] = [entry for entry in entries if entry["kind"] != "spent"]
    finished = ItemEntry(kind="item", block=block.name, index=index, value=result_of(output), entries=rest)
    return Outcome([*log.only(entries, SpentEntry), finished])


def _block(view: View) -> ForEach:
    assert isinstance(view.site.block, ForEach)
    return view.site.block


def _items(view: View) -> list[Any]:
    block, over = _block(view), view.site.reads[0]
    try:
        items = over.value(view.scope.keys)
    except LookupError:
        items = None
    if items is None and over.optional:
        return []
    if not isinstance(items, list):
        raise StepError(
            f'"{block.name}" runs over "{over}", which is {type(items).__name__} and not a list. '
            + (
                f'If it may be missing, write over="{over}?".'
                if items is None
                else "Have its writer give a list."
            )
        )
    if len(items) > block.max_items:
        raise LimitError(
            f'"{over}" has {len(items)} items, over the cap of {block.max_items} of "{block.name}". '
            "Raise its max_items to allow more."
        )
    return items


def _progress(view: View) -> tuple[str | None, list[ItemEntry]]:
    """The span of the pass that is under way, if one is, and its finished items in order."""
    done = []
    for entry in reversed(view.own_log):
        if entry["kind"] == "item" and entry["block"] == view.site.name:
            done.append(entry)
        elif entry["kind"] == "items" and entry["block"] == view.site.name:
            return entry["span"], sorted(done, key=lambda item: item["index"])
    return None, []
