"""What a built graph keeps between turns when it runs inside another graph.

LangGraph starts a subgraph afresh on each call, and `messages` is the one channel that every outer
graph shares with it. So its kept keys and its active specialists travel as a note in the metadata of
the turn's last message. They then follow the conversation through any checkpointer, fork or replay.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from graphtroupe.common.versioning import versioned
from graphtroupe.format import NOTES, Entry, KeptEntry, Note
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.nodes import log
from graphtroupe.nodes.context import NodeContext
from graphtroupe.wiring import Wiring


def note_name(wiring: Wiring, config: RunnableConfig) -> str:
    """The outer graph's node and our root, so that two nodes keep their own. Empty if there is none."""
    info = runtime_of(config).execution_info
    around = (info.checkpoint_ns if info else "").split("|")[:-1]
    nodes = [part.partition(":")[0] for part in around if ":" in part]
    return f"{nodes[-1]}/{wiring.root.name}" if nodes else ""


def last_note(wiring: Wiring, config: RunnableConfig, messages: Sequence[BaseMessage]) -> Note | None:
    name = note_name(wiring, config)
    return notes_in(messages).get(name) if name or any(site.graph for site in wiring.sites.values()) else None


def new_note(
    node: NodeContext, entries: Sequence[Entry], keys: Mapping[str, Any], active: Mapping[str, str]
) -> dict[str, Note]:
    """The note, by name, for the turn that a node's entries and keys end. Empty if none is needed."""
    wiring = node.scope.wiring
    name = note_name(wiring, node.config)
    steps = {entry["step"]: entry["notes"] for entry in log.only([*node.own_log, *entries], KeptEntry)}
    if not name:  # The outermost graph has channels for the rest.
        return {name: Note(keys={}, active={}, steps=steps)} if steps else {}
    kept = {key: value for key, value in {**node.scope.keys, **keys}.items() if key in wiring.keep}
    needed = steps or wiring.keep or any(site.role == "sub-agent" for site in wiring.sites.values())
    return {name: Note(keys=kept, active=dict(active), steps=steps)} if needed else {}


def kept_entry(step: str, notes: dict[str, Note]) -> KeptEntry:
    return {"kind": "kept", "step": step, "notes": notes}


def forgotten(wiring: Wiring, earlier: Sequence[BaseMessage]) -> str | None:
    """What to tell the user if an inner graph has answered before, and its note is gone."""
    if not (wiring.keep and any(each.type == "ai" and each.name in wiring.sites for each in earlier)):
        return None
    names = ", ".join(f'"{name}"' for name in sorted(wiring.keep))
    return (
        f'"{wiring.root.name}" starts without its kept keys ({names}). Inside another graph they travel in '
        "the response_metadata of its last message, so have the outer graph keep that message as it is."
    )


@versioned
def notes_in(messages: Sequence[BaseMessage]) -> dict[str, Note]:
    """The newest note of each name."""
    return {name: note for each in messages for name, note in each.response_metadata.get(NOTES, {}).items()}


def with_notes(messages: Sequence[BaseMessage], notes: Mapping[str, Any]) -> list[BaseMessage]:
    """Copies of the messages that change when these notes move to the last one."""
    changed = []
    for message in messages:
        old = message.response_metadata.get(NOTES, {})
        new = {name: note for name, note in old.items() if name not in notes}
        new |= notes if message is messages[-1] else {}
        if new != old:
            metadata = {name: part for name, part in message.response_metadata.items() if name != NOTES}
            metadata |= {NOTES: new} if new else {}
            changed.append(message.model_copy(update={"response_metadata": metadata}))
    return changed
