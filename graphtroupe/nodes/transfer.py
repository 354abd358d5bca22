"""Handing the conversation to another block, and who keeps it for the next turn."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import BaseMessage

from graphtroupe.declare.blocks import Agent
from graphtroupe.declare.tools import TRANSFER
from graphtroupe.errors import LimitError
from graphtroupe.events import AgentFinished, Transferred
from graphtroupe.format import ActiveEntry, Entry, TransferEntry, transfer_label
from graphtroupe.nodes import log
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.wiring import Site, Wiring

ARGUMENT = "agent_name"


def transfer_spec(targets: list[Site]) -> dict[str, Any]:
    lines = (f"- {t.name}: {t.block.description or 'Your supervisor, for anything else.'}" for t in targets)
    return {
        "name": TRANSFER,
        "description": "\n".join(
            ["Hand the conversation to one of these agents if it suits the request better:", *lines]
        ),
        "parameters": {
            "type": "object",
            "properties": {ARGUMENT: {"type": "string", "enum": [target.name for target in targets]}},
            "required": [ARGUMENT],
        },
    }


def hand_to_active(node: NodeContext) -> Outcome | None:
    """The route to a supervisor's active specialist, if it has one."""
    site = node.site
    changed = log.last(node.scope.log, ActiveEntry, agent=site.name)
    name = changed["to"] if changed else node.scope.active.get(site.name)
    # The tree may have been edited since the conversation was stored.
    if not any(child.name == name and keeps_turn(child) for child in site.children):
        return None
    node.frame.emit(Transferred, to=name, kept=True)
    return Outcome(route=transfer_label(str(name)))


def active_after(wiring: Wiring, history: Iterable[BaseMessage]) -> dict[str, str]:
    """Each supervisor's specialist, told from who answered, for a history that the caller keeps."""
    active: dict[str, str] = {}
    for message in history:
        if message.type == "ai" and (speaker := wiring.sites.get(message.name or "")):
            active.pop(speaker.name, None)
            for site in (speaker, *speaker.enclosing()):
                if site.role == "sub-agent" and site.parent:
                    active[site.parent.name] = site.name  # `hand_to_active` asks whether it keeps the turn.
    return active


def transfer(node: NodeContext, name: str) -> Outcome:
    site, limit = node.site, node.frame.run.settings.max_transfers
    if len(made := log.only(node.scope.log, TransferEntry)) >= limit:
        chain = " > ".join([*(entry["agent"] for entry in made[-3:]), site.name, name])
        raise LimitError(
            f"The turn reached its limit of {limit} transfers ({chain}). Make the agents' descriptions "
            "clearer, or raise GRAPHTROUPE_MAX_TRANSFERS."
        )
    target = next(target for target in site.transfer_targets() if target.name == name)
    supervisor = target if target is site.parent else target.parent
    assert supervisor is not None
    keeper = name if target is not supervisor and keeps_turn(target) else None
    node.frame.emit(Transferred, to=name)
    node.frame.emit(AgentFinished)
    entries: list[Entry] = [
        {"kind": "transfer", "agent": site.name, "to": name, "tell": target.parent is not site},
        {"kind": "active", "agent": supervisor.name, "to": keeper},
    ]
    return Outcome(entries, route=transfer_label(name))


def keeps_turn(site: Site) -> bool:
    """A block that cannot hand the conversation back must not keep it."""
    return isinstance(site.block, Agent) and "parent" in site.block.transfer_to
