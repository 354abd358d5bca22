"""How many model calls a turn can make. A call counts when the provider answers it, as in the budget."""

import functools
import math
from collections.abc import Callable
from typing import assert_never

from graphtroupe.declare.blocks import Agent, Ask, ForEach, Loop, Parallel, Sequential, Step, Switch
from graphtroupe.declare.options import history_of
from graphtroupe.models.faults import REPLY_TRIES
from graphtroupe.settings import Settings
from graphtroupe.wiring import ATTEMPTS, Site, wiring_of


def most_calls(root: Site, settings: Settings) -> float:
    """The bound that the caps give, or infinity where only the budget gives one."""
    # The first model may use up all its tries but one, and only then go down.
    tries = 2 * REPLY_TRIES - 1 if settings.fallback_model else REPLY_TRIES

    def own(site: Site) -> float:
        if site.tool_blocks and any(map(whole, site.tool_blocks)):
            return math.inf  # One reply may call a block any number of times.
        rounds = site.agent.max_tool_rounds or settings.max_tool_rounds if site.tools or site.toolsets else 0
        # With a function tool, a wrong call takes a round and not an attempt.
        is_text = site.schema is not None and site.schema.annotation is str
        attempts = 1 if is_text and len(site.tools) > len(site.tool_blocks) else ATTEMPTS
        return ((rounds + 1) * attempts + history_of(site.agent.history).summarize) * tries

    @functools.cache
    def whole(site: Site) -> float:
        return _workflow(site, whole) if not isinstance(site.block, Agent) else chains(site)[site]

    def chains(top: Site) -> dict[Site, float]:
        """The dearest way on from each agent of a team, allowing one more transfer in each pass."""
        team = _team(top)
        best: dict[Site, float] = {}
        for allowed in range(settings.max_transfers + 1):
            before, best = best, {}
            for site in reversed(team):
                targets = site.transfer_targets() if allowed else []
                onward = max((before[t] if t in before else whole(t) for t in targets), default=0)
                # Handing to the active specialist is no transfer.
                best[site] = max([own(site) + onward, *(best.get(child, 0) for child in site.children)])
            if best == before or best[top] >= settings.max_model_calls:
                break
        return best

    return whole(root)


def plain_calls(root: Site) -> int | None:
    """With no retry, each tool called once and no transfer back. None if a hand-written graph takes part."""

    def whole(site: Site) -> float:
        if not isinstance(site.block, Agent):
            return _workflow(site, whole)
        own = 1 + len(site.tools) + len(site.toolsets) + sum(map(whole, site.tool_blocks))
        return own + max(map(whole, site.children), default=0)

    return None if math.isinf(calls := whole(root)) else int(calls)


def _workflow(site: Site, whole: Callable[[Site], float]) -> float:
    match site.block:
        case Step() if site.graph is not None:
            return whole(inner.root) if (inner := wiring_of(site.graph)) else math.inf
        case Switch():
            return max(map(whole, site.children), default=0)
        case Loop(max_iterations=times) | ForEach(max_items=times):
            return times * sum(map(whole, site.children))
        case Agent() | Ask() | Step() | Sequential() | Parallel():
            return sum(map(whole, site.children))
        case _:
            assert_never(site.block)


def _team(top: Site) -> list[Site]:
    """An agent, then the agents below it that transfers can reach."""
    below = (child for child in top.children if isinstance(child.block, Agent))
    return [top, *(site for child in below for site in _team(child))]
