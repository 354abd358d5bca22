"""The nodes of `Loop`, `Parallel` and `ForEach`, and what a subgraph hands back to the graph around it."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from graphtroupe.declare.blocks import ForEach, Loop, Parallel
from graphtroupe.declare.exact import visible
from graphtroupe.errors import ContextError, HookError, LimitError, RunError, StepError
from graphtroupe.events import BranchSkipped, ItemFinished, ItemsListed, RoundEnded
from graphtroupe.format import (
    AGAIN,
    BRANCHES,
    DONE,
    EXITED,
    LOG,
    Entry,
    ItemEntry,
    QuestionEntry,
    SkippedEntry,
    SpentEntry,
    SummaryEntry,
    WroteEntry,
)
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import answer_entry, value_of
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.hooks import evaluate
from graphtroupe.nodes.node import sparing_siblings
from graphtroupe.nodes.questions import without_value
from graphtroupe.nodes.recall import with_rounds
from graphtroupe.runtime.run import BudgetError
from graphtroupe.wiring import Site, wiring_of

# LangGraph gives every task of a step a thread, so a long list goes out in batches. A batch is several
# times `concurrency`, because its last items hold up the next one.
_SMALLEST_BATCH = 20
_BATCH_FACTOR = 4

_HANDED_UP = (
    "files",
    "answer",
    "question",
    "summary",
    "withdraw",
    "transfer",
    "active",
    "spent",
    "wrote",
    "collected",
    "kept",
)


def end_round(node: NodeContext) -> Outcome:
    """The node at the end of each round of a `Loop`."""
    site = node.site
    assert isinstance(site.block, Loop)
    number = log.current_round(node.own_log, site.name)
    outcome: Literal["exited", "exhausted"] | None = None
    if log.exit_pending(node.own_log) or (
        site.reader and evaluate(node, site.reader, f'The until test of "{site.name}"', node.scope.readable)
    ):
        outcome = "exited"
    elif number >= site.block.max_iterations:
        outcome = "exhausted"
    node.frame.emit(RoundEnded, round=number, outcome=outcome)
    entries: list[Entry] = [{"kind": "round", "loop": site.name, "round": number, "outcome": outcome}]
    if outcome is None:
        return Outcome(entries, route=AGAIN)
    return Outcome(entries, {site.name: {"outcome": outcome, "iterations": number}})


def run_branch(work: Callable[[NodeContext], Outcome], node: NodeContext) -> Outcome:
    site, parallel = node.site, node.site.parent
    assert parallel is not None and isinstance(parallel.block, Parallel)
    try:
        return work(node)
    except RunError as error:
        if site.name not in parallel.block.optional or isinstance(
            error, BudgetError | ContextError | HookError
        ):
            message = f'The branch "{site.name}" of "{parallel.name}" failed. {error}'
            raise sparing_siblings(error, message) from error.__cause__
        node.changes.drop_keys()
        node.frame.emit(BranchSkipped, error=str(error))
        return Outcome([{"kind": "skipped", "agent": site.name}])


def run_branch_graph(node: NodeContext) -> Outcome:
    output = node.run_subgraph(node.scope)
    # An agent needs its own tool calls again only if a loop brings it back.
    looped = any(isinstance(outer.block, Loop) for outer in node.site.enclosing())
    return Outcome(handed_up(output.pop(LOG), with_tool_calls=looped), output)


def run_join(node: NodeContext) -> Outcome:
    """The node after a `Parallel`'s branches. It logs their entries in declared order."""
    finished = {branch["name"]: branch["entries"] for branch in node.state[BRANCHES]}
    entries: list[Entry] = []
    sections, parts, exits = [], [], False
    for branch in node.site.children:
        own = finished[branch.name]
        exits = exits or log.exit_pending(own)
        entries += [entry for entry in own if entry["kind"] not in ("exit", "skipped")]
        if answer := log.last_answer(own):
            sections.append(f"{branch.name}:\n{answer['text']}")
            parts += answer["parts"] if answer["kind"] == "summary" else [answer["id"]]
        elif log.last(own, SkippedEntry):
            sections.append(f"{branch.name}:\n(This branch failed, and the turn went on without it.)")
    if sections:
        text = "\n\n".join(sections)
        entries.append(
            SummaryEntry(kind="summary", agent=node.site.name, id=node.frame.task, text=text, parts=parts)
        )
    if exits:
        entries.append({"kind": "exit"})
    return Outcome(entries, route=EXITED if exits else DONE)


def hand_out(node: NodeContext) -> Outcome:
    """A `ForEach`'s own node. It hands out the items, and collects their answers."""
    block = _for_each(node)
    items, so_far = _items(node), _progress(node)
    done, exits = so_far.done, so_far.exits
    entries: list[Entry] = []
    if so_far.span is None:
        node.frame.emit(ItemsListed, items=visible(items))
        entries.append(
            {"kind": "items", "block": block.name, "span": node.frame.span, "over": str(node.site.reads[0])}
        )
    if len(done) < len(items) and not (exits and block.concurrency == 1):
        end = min(len(items), len(done) + _batch_size(node.site))
        return Outcome(entries, send=[(block.body.name, {"index": index}) for index in range(len(done), end)])

    done = sorted(done, key=lambda item: item["index"])  # Some checkpointers give writes back by task id.
    for entry in (entry for item in done for entry in item["entries"]):
        if entry["kind"] in ("answer", "summary"):
            collected = entry.copy()
            collected["key"], collected["item_of"] = None, block.output_key
            entries.append(collected)
        elif entry["kind"] == "question":
            entries.append(without_value(entry))
        elif entry["kind"] == "files":
            entries.append(entry)
        elif entry["kind"] == "transfer":
            entries.append({**entry, "tell": False})
    values = [item["value"] for item in done]
    keys = {} if block.output_key is None else {block.output_key: values}
    entries += [WroteEntry(kind="wrote", key=key) for key in keys]
    entries.append({"kind": "items", "block": block.name, "span": None})
    if node.site.is_in_call_or_item and (log.last_answer(entries) or not done):
        entries.append({"kind": "collected", "value": values})
    if exits:
        entries.append({"kind": "exit"})
    return Outcome(entries, keys, EXITED if exits else DONE)


def run_item(node: NodeContext) -> Outcome:
    """`node.site` is the `ForEach`, and `node.subgraph` its body."""
    block, scope, index = _for_each(node), node.scope, node.packet["index"]
    item, so_far = _items(node)[index], _progress(node)
    keys = {**scope.keys, block.item: item}
    if block.output_key is not None and block.concurrency == 1:
        keys[block.output_key] = [earlier["value"] for earlier in so_far.done]
    # An agent whose instruction does not quote the item is told it, as it would be another's answer.
    told = answer_entry(block.name, "", item, block.item)
    before = scope.log[: len(scope.log) - len(node.own_log) + so_far.start]
    seen = [*before, *so_far.lasting, told]
    inner = replace(scope, keys=keys, log=seen, items={**scope.items, block.name: index})

    with so_far.places:
        node.frame.check_stop()
        output = node.run_subgraph(inner)
    node.frame.emit(ItemFinished, span=so_far.span, index=index)
    entries = handed_up(output[LOG], with_tool_calls=False)
    rest: list[Entry] = [entry for entry in entries if entry["kind"] != "spent"]
    finished = ItemEntry(kind="item", block=block.name, index=index, value=result_of(output), entries=rest)
    return Outcome([*log.only(entries, SpentEntry), finished])


def _for_each(node: NodeContext) -> ForEach:
    assert isinstance(node.site.block, ForEach)
    return node.site.block


def _items(node: NodeContext) -> list[Any]:
    block, over = _for_each(node), node.site.reads[0]
    try:
        items = over.value(node.scope.keys)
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


def _batch_size(site: Site) -> int:
    assert isinstance(site.block, ForEach)
    if site.block.concurrency == 1:
        return 1
    if _may_need_approval(site):
        return site.block.max_items  # A pause ends the step, and a person is to see all the calls at once.
    # Whole multiples, or items that wait for one another would be split between two batches.
    return site.block.concurrency * max(_BATCH_FACTOR, math.ceil(_SMALLEST_BATCH / site.block.concurrency))


def _may_need_approval(site: Site) -> bool:
    return any(
        any(tool.approval for tool in each.tools.values())
        or any(toolset.approval for toolset in each.toolsets)
        or ((built := wiring_of(each.graph)) and _may_need_approval(built.root))
        for each in site.walk(tools=True)
    )


@dataclass
class _Pass:
    """What the log says of a `ForEach`'s pass over its list."""

    places: threading.Semaphore
    span: str | None = None
    """None if no pass is under way."""
    start: int = 0
    """Where in the log its items begin."""
    done: list[ItemEntry] = field(default_factory=list)
    lasting: list[ItemEntry] = field(default_factory=list)
    """The finished items that matter to later ones, for a file or a summary."""
    exits: bool = False

    def add(self, item: ItemEntry) -> None:
        self.done.append(item)
        self.exits |= log.exit_pending(item["entries"])
        if any(entry["kind"] in ("files", "recap") for entry in item["entries"]):
            self.lasting.append(item)


class _PassReader:
    """Reads each entry once in a run. To read the whole log for each item would take quadratic time."""

    def __init__(self, block: ForEach) -> None:
        self._block, self._lock = block, threading.Lock()
        self._read: Sequence[Entry] = ()
        self._pass = self._begin()

    def _begin(self, span: str | None = None, start: int = 0) -> _Pass:
        return _Pass(threading.Semaphore(self._block.concurrency), span, start)

    def read(self, entries: Sequence[Entry]) -> _Pass:
        with self._lock:
            start = len(self._read)
            if start and (len(entries) < start or entries[start - 1] is not self._read[-1]):
                start, self._pass = 0, self._begin()  # The graph around ours has started it again.
            for index in range(start, len(entries)):
                entry = entries[index]
                if entry["kind"] == "items" and entry["block"] == self._block.name:
                    self._pass = self._begin(entry["span"], index + 1)
                elif entry["kind"] == "item" and entry["block"] == self._block.name:
                    self._pass.add(entry)
            self._read = entries
            return self._pass


def _progress(node: NodeContext) -> _Pass:
    info = runtime_of(node.config).execution_info
    graph = info and info.checkpoint_ns.rpartition("|")[0]  # An outer item has a pass of its own.
    reader: _PassReader = node.frame.run.shared((node.site, graph), lambda: _PassReader(_for_each(node)))
    return reader.read(node.own_log)


def result_of(output: Mapping[str, Any]) -> Any:
    """A subgraph's last answer, or all those of a `ForEach`. Failing that, what a silent step wrote."""
    if entry := next(
        (e for e in reversed(output[LOG]) if e["kind"] in ("answer", "summary", "collected")), None
    ):
        return value_of(entry)
    written = log.last(output[LOG], WroteEntry, QuestionEntry)
    if written and written["kind"] == "question":
        return written.get("value")
    return output.get(written["key"]) if written else None


def handed_up(entries: Sequence[Entry], *, with_tool_calls: bool) -> list[Entry]:
    """The entries that matter outside the subgraph."""
    kinds = (*_HANDED_UP, "used", "recap", *(("call", "result") if with_tool_calls else ()))
    kept = [entry for entry in with_rounds(entries, keep_calls=with_tool_calls) if entry["kind"] in kinds]
    return [*kept, {"kind": "exit"}] if log.exit_pending(entries) else kept
