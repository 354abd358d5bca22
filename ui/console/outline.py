"""Arranges a turn's work by the blocks around it: branches, rounds and items. No Streamlit here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from graphtroupe.declare.blocks import ForEach, Loop, Parallel
from graphtroupe.display.shapes import Marks, Path
from graphtroupe.sessions.timeline import Activation, State, Timeline, ToolCall
from graphtroupe.wiring import Site, wiring_of

_WORST_FIRST = ("running", "waiting", "failed", "stopped", "done")


@dataclass
class Branches:
    name: str
    branches: list[list["Part"]]


@dataclass
class Rounds:
    name: str
    cap: int
    rounds: dict[int, list["Part"]]
    outcome: str | None


@dataclass
class Item:
    value: Any
    state: State | None
    """None until it starts."""
    parts: list["Part"]


@dataclass
class Items:
    name: str
    items: list[Item]


Part = Activation | Branches | Rounds | Items


class Outline:
    def __init__(self, graph: Any, turn: Timeline) -> None:
        wiring = wiring_of(graph)
        self.turn = turn
        self._sites = {site.path: site for site in wiring.root.walk(tools=True)} if wiring else {}
        self._by_call = _grouped(
            list(turn.activations.values()), lambda activation: activation.started.parent_call
        )
        self._drafts: dict[Activation, str | None] = {}
        answers: dict[tuple[object, ...], str | None] = {}
        for activation in turn.activations.values():
            place = activation.started.parent_call, activation.path, *activation.started.items.items()
            self._drafts[activation] = answers.get(place)
            answers[place] = activation.answer or answers.get(place)

    def top(self) -> list[Part]:
        return self._in_order(self._by_call[None], ())

    def under(self, call: ToolCall) -> list[Part]:
        """The work of a block that was called as a tool."""
        return self._in_order(self._by_call[call.started.call], call.started.path)

    def draft_before(self, activation: Activation) -> str | None:
        """The same agent's last answer, if this one is from a later round of a loop."""
        return self._drafts[activation] if activation.started.rounds else None

    def marks(self) -> Marks:
        marks, activations = Marks(finished=self.turn.status == "done"), list(self.turn.activations.values())
        if self.turn.number and not marks.finished:
            marks.unfinished = "waiting" if self.turn.status == "paused" else self.turn.status
        for call in self.turn.tool_calls:
            marks.states[(*call.activation.path, call.started.name)] = call.state
        marks.states |= {
            path: _state_of(same) for path, same in _grouped(activations, lambda w: w.path).items()
        }
        marks.notes |= {
            path: f"×{n}"
            for path, n in Counter(activation.path for activation in activations).items()
            if n > 1
        }
        marks.moves |= {
            (activation.name, activation.transfer.to) for activation in activations if activation.transfer
        }
        marks.moves |= {(each.name, each.choice.to or "") for each in activations if each.choice}
        for path, site in self._sites.items():
            inside = [activation for activation in activations if activation.path[: len(path)] == path]
            if inside and isinstance(site.block, Loop):
                rounds = self._rounds(site, site.block, inside)
                count = max(rounds.rounds)
                stage = f"{rounds.outcome}," if rounds.outcome else "round"
                marks.notes[path] = f"{stage} {count} of {rounds.cap}"
            elif inside and isinstance(site.block, ForEach):
                items = self._items(site, inside).items
                count = sum(item.state is not None for item in items)
                marks.notes[path] = f"{sum(item.state == 'done' for item in items)} of {len(items)} done"
            else:
                continue
            if count > 1:
                marks.moves.add((site.name, site.name))
        return marks

    def _in_order(self, activations: Sequence[Activation], around: Path) -> list[Part]:
        parts: list[Part] = []
        for path, run in groupby(activations, lambda activation: activation.path[: len(around) + 1]):
            same = list(run)
            parts += same if len(path) <= len(around) else self._block(same, path)
        return parts

    def _block(self, activations: list[Activation], path: Path) -> list[Part]:
        site = self._sites.get(path)  # The graph may be hand-written, or edited since the turn.
        if site and isinstance(site.block, Parallel):
            order = {child.path: index for index, child in enumerate(site.children)}
            branches = _grouped(activations, lambda activation: activation.path[: len(path) + 1])
            ordered = sorted(branches, key=lambda branch: order.get(branch, len(order)))
            return [Branches(site.name, [self._in_order(branches[branch], path) for branch in ordered])]
        if site and isinstance(site.block, Loop):
            return [self._rounds(site, site.block, activations)]
        if site and isinstance(site.block, ForEach) and (items := self._items(site, activations)).items:
            return [items]
        return self._in_order(activations, path)

    def _rounds(self, site: Site, loop: Loop, activations: list[Activation]) -> Rounds:
        rounds = _grouped(activations, lambda activation: activation.started.rounds.get(site.name, 1))
        ends = [
            activation.closes[site.name].outcome
            for activation in activations
            if site.name in activation.closes
        ]
        parts = {number: self._in_order(inside, site.path) for number, inside in rounds.items()}
        return Rounds(site.name, loop.max_iterations, parts, ends[-1] if ends else None)

    def _items(self, site: Site, activations: list[Activation]) -> Items:
        began = max(activation.start for activation in activations)
        lists = [
            c for c in self.turn.item_lists.values() if c.listed.path == site.path and c.listed.time <= began
        ]
        by_index, items = (
            _grouped(activations, lambda activation: activation.started.items.get(site.name)),
            [],
        )
        for index, value in enumerate(lists[-1].listed.items if lists else ()):
            own = by_index[index]
            state = "done" if index in lists[-1].done else _state_of(own) if own else None
            items.append(Item(value, state, self._in_order(own, site.path)))
        return Items(site.name, items)


def _state_of(activations: Sequence[Activation]) -> State:
    return min((activation.state for activation in activations), key=_WORST_FIRST.index)


def _grouped(
    activations: Sequence[Activation], key: Callable[[Activation], Any]
) -> defaultdict[Any, list[Activation]]:
    groups = defaultdict(list)
    for activation in activations:
        groups[key(activation)].append(activation)
    return groups
