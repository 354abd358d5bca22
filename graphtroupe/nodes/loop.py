"""The node at the end of each round of a `Loop`."""

from typing import Literal

from graphtroupe.declare.blocks import Loop
from graphtroupe.events import RoundEnded
from graphtroupe.format import AGAIN, Entry
from graphtroupe.nodes import log
from graphtroupe.nodes.user_code import evaluate
from graphtroupe.nodes.view import Outcome, View


def end_round(view: View) -> Outcome:
    site = view.site
    assert isinstance(site.block, Loop)
    number = log.current_round(view.own_log, site.name)
    outcome: Literal["exited", "exhausted"] | None = None
    if log.exit_pending(view.own_log) or (
        site.reader and evaluate(view, site.reader, f'The until test of "{site.name}"', view.scope.readable)
    ):
        outcome = "exited"
    elif number >= site.block.max_iterations:
        outcome = "exhausted"
    view.frame.emit(RoundEnded, round=number, outcome=outcome)
    entries: list[Entry] = [{"kind": "round", "loop": site.name, "round": number, "outcome": outcome}]
    if outcome is None:
        return Outcome(entries, route=AGAIN)
    return Outcome(entries, {site.name: {"outcome": outcome, "iterations": number}})
