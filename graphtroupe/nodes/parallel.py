"""The branches of a `Parallel`, and its join."""

from collections.abc import Callable

from graphtroupe.declare.blocks import Loop, Parallel
from graphtroupe.errors import HookError, RunError
from graphtroupe.events import BranchSkipped
from graphtroupe.format import BRANCHES, DONE, EXITED, LOG, Entry, SkippedEntry, SummaryEntry
from graphtroupe.nodes import log
from graphtroupe.nodes.node import sparing_siblings
from graphtroupe.nodes.results import handed_up
from graphtroupe.nodes.view import Outcome, View
from graphtroupe.runtime.run import BudgetError


def run_branch(work: Callable[[View], Outcome], view: View) -> Outcome:
    site, parallel = view.site, view.site.parent
    assert parallel is not None and isinstance(parallel.block, Parallel)
    try:
        return work(view)
    except RunError as error:
        if site.name not in parallel.block.optional or isinstance(error, BudgetError | HookError):
            message = f'The branch "{site.name}" of "{parallel.name}" failed. {error}'
            raise sparing_siblings(error, message) from error.__cause__
        view.frame.emit(BranchSkipped, error=str(error))
        return Outcome([{"kind": "skipped", "agent": site.name}])


def run_branch_graph(view: View) -> Outcome:
    output = view.run_subgraph(view.scope)
    # An agent needs its own tool calls again only if a loop brings it back.
    looped = any(isinstance(outer.block, Loop) for outer in view.site.enclosing())
    return Outcome(handed_up(output.pop(LOG), with_tool_calls=looped), output)


def run_join(view: View) -> Outcome:
    finished = {branch["name"]: branch["entries"] for branch in view.state[BRANCHES]}
    entries: list[Entry] = []
    sections, parts, exits = [], [], False
    for branch in view.site.children:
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
            SummaryEntry(kind="summary", agent=view.site.name, id=view.frame.task, text=text, parts=parts)
        )
    if exits:
        entries.append({"kind": "exit"})
    return Outcome(entries, route=EXITED if exits else DONE)
