"""What outlasts a turn: answers go to `messages`, and `user:` keys to LangGraph's store."""

from collections.abc import Mapping, Sequence
from itertools import filterfalse
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from graphtroupe.declare.template import USER_PREFIX
from graphtroupe.format import ACTIVE, EXTRAS, PARTS, TURN, WITHDRAWN, ActiveEntry, Entry, Spoken
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.nodes import log
from graphtroupe.nodes.context import NodeContext
from graphtroupe.nodes.files import produced_in
from graphtroupe.nodes.keys import remember
from graphtroupe.nodes.nested import new_note, with_notes
from graphtroupe.nodes.questions import is_mid_turn, messages_of


def publish(
    node: NodeContext, entries: Sequence[Entry], keys: Mapping[str, Any], *, ends_turn: bool
) -> dict[str, Any]:
    """The updates to the root's own channels for a node's new entries."""
    for name, value in keys.items():
        if name.startswith(USER_PREFIX):
            remember(runtime_of(node.config).store, node.frame.run.options.user, name, value)
    update: dict[str, Any] = {}
    if changes := {entry["agent"]: entry["to"] for entry in log.only(entries, ActiveEntry)}:
        update[ACTIVE] = {agent: to for agent, to in {**node.scope.active, **changes}.items() if to}
    messages = _messages(node, entries)
    final = log.last_answer([*node.own_log, *entries]) if ends_turn else None
    if final and final["kind"] == "summary":
        messages.append(message_for(final))
    if final and node.frame.run.files is None and (files := list(produced_in([*node.own_log, *entries]))):
        # Plain `invoke` has no result to carry them.
        reply = message_for(final)
        reply.response_metadata["files"] = list({file["name"]: file for file in files}.values())
        messages = list({each.id: each for each in (*messages, reply)}.values())
    if ends_turn and (note := new_note(node, entries, keys, update.get(ACTIVE, node.scope.active))):
        everything = list({each.id: each for each in (*node.state["messages"], *messages)}.values())
        messages = list({each.id: each for each in (*messages, *with_notes(everything, note))}.values())
    # LangGraph gives no new output for a step that only unsets keys, so `invoke` would return the old ones.
    if messages or any(value is None for value in keys.values()):
        update["messages"] = messages
    return update


def message_for(entry: Spoken) -> AIMessage:
    marks = {name: mark for name in (PARTS, EXTRAS) if (mark := entry.get(name))}
    return AIMessage(entry["text"], name=entry["agent"], id=entry["id"], response_metadata=marks)


def _messages(node: NodeContext, entries: Sequence[Entry]) -> list[BaseMessage]:
    written: dict[str | None, BaseMessage] = {}
    for entry in entries:
        if entry["kind"] == "answer":
            written[entry["id"]] = message_for(entry)
        elif entry["kind"] == "question":
            written |= {message.id: message for message in messages_of(entry)}
        elif entry["kind"] == "withdraw":
            this_turn = node.state["messages"][node.state[TURN]["end"] :]
            for message in filterfalse(is_mid_turn, [*this_turn, *written.values()]):
                if message.name == entry["agent"] and not message.response_metadata.get(WITHDRAWN):
                    marks = {**message.response_metadata, WITHDRAWN: True}
                    written[message.id] = message.model_copy(update={"response_metadata": marks})
    return list(written.values())
