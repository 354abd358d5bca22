"""Arranges a turn's work by the blocks around it: branches, rounds and items. No Streamlit here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from graphtroupe.declare.blocks import ForEach, Loop, Parallel
from graphtroupe.display.shapes import Marks, Path
from graphtroupe.wiring import Site, wiring_of
from ui.console.turns import ToolCall, Turn, Work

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
    state: str | None
    """None until it starts."""
    parts: list["Part"]


@dataclass
class Items:
    name: str
    items: list[Item]


Part = Work | Branches | Rounds | Items


class Outline:
    def __init__(self, graph: Any, turn: Turn) -> None:
        wiring = wiring_of(graph)
        self.turn = turn
        self._sites = {site.path: site for site in wiring.root.walk(tools=True)} if wiring else {}
        self._by_call = _grouped(list(turn.works.values()), lambda work: work.began.parent_call)

    def top(self) -> list[Part]:
        return self._in_order(self._by_call[None], ())

    def under(self, call: ToolCall) -> list[Part]:
        """The work of a block that was called as a tool."""
        return self._in_order(self._by_call[call.asked.call], call.asked.path)

    def draft_before(self, work: Work) -> str | None:
        """The same agent's last answer, if this one is from a later round of a loop."""
        draft = None
        for other in self._by_call[work.began.parent_call]:
            if other is work:
                break
            if (other.path, other.began.items) == (work.path, work.began.items):
                draft = other.answer or draft
        return draft if work.began.rounds else None

    def marks(self) -> Marks:
        marks, works = Marks(finished=self.turn.status == "done"), list(self.turn.works.values())
        for work, call in self.turn.calls():
            if isinstance(call, ToolCall):
                marks.states[(*work.path, call.asked.name)] = call.state
        marks.states |= {path: _state_of(same) for path, same in _grouped(works, lambda w: w.path).items()}
        marks.notes |= {path: f"×{n}" for path, n in Counter(work.path for work in works).items() if n > 1}
        marks.moves |= {(work.name, work.transfer.to) for work in works if work.transfer}
        for path, site in self._sites.items():
            inside = [work for work in works if work.path[: len(path)] == path]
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

    def _in_order(self, works: Sequence[Work], around: Path) -> list[Part]:
        parts: list[Part] = []
        for path, run in groupby(works, lambda work: work.path[: len(around) + 1]):
            same = list(run)
            parts += same if len(path) <= len(around) else self._block(same, path)
        return parts

    def _block(self, works: list[Work], path: Path) -> list[Part]:
        site = self._sites.get(path)  # The graph may be hand-written, or edited since the turn.
        if site and isinstance(site.block, Parallel):
            order = {child.path: index for index, child in enumerate(site.children)}
            branches = _grouped(works, lambda work: work.path[: len(path) + 1])
            ordered = sorted(branches, key=lambda branch: order.get(branch, len(order)))
            return [Branches(site.name, [self._in_order(branches[branch], path) for branch in ordered])]
        if site and isinstance(site.block, Loop):
            return [self._rounds(site, site.block, works)]
        if site and isinstance(site.block, ForEach) and (items := self._items(site, works)).items:
            return [items]
        return self._in_order(works, path)

    def _rounds(self, site: Site, loop: Loop, works: list[Work]) -> Rounds:
        rounds = _grouped(works, lambda work: work.began.rounds.get(site.name, 1))
        ends = [work.closes[site.name].outcome for work in works if site.name in work.closes]
        parts = {number: self._in_order(inside, site.path) for number, inside in rounds.items()}
        return Rounds(site.name, loop.max_iterations, parts, ends[-1] if ends else None)

    def _items(self, site: Site, works: list[Work]) -> Items:
        began = max(work.start for work in works)
        lists = [
            c for c in self.turn.checklists.values() if c.listed.path == site.path and c.listed.time <= began
        ]
        by_index, items = _grouped(works, lambda work: work.began.items.get(site.name)), []
        for index, value in enumerate(lists[-1].listed.items if lists else ()):
            own = by_index[index]
            state = "done" if index in lists[-1].done else _state_of(own) if own else None
            items.append(Item(value, state, self._in_order(own, site.path)))
        return Items(site.name, items)


def _state_of(works: Sequence[Work]) -> str:
    return min((work.state for work in works), key=_WORST_FIRST.index)


def _grouped(works: Sequence[Work], key: Callable[[Work], Any]) -> defaultdict[Any, list[Work]]:
    groups = defaultdict(list)
    for work in works:
        groups[key(work)].append(work)
    return groups
