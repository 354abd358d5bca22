"""A fork's edits: checked against the keys' types, and carried into every copy of the old text."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.types import Overwrite

from graphtroupe.declare.exact import contents, encode, is_same, items_of, visible
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.open_keys import open_channel
from graphtroupe.declare.schemas import Schema, explain, schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.errors import UsageError
from graphtroupe.events import AgentFinished, Event, KeysWritten, QuestionAnswered, ToolFinished
from graphtroupe.format import LOG, AnswerEntry, Entry, QuestionEntry, Spoken, SummaryEntry, WroteEntry
from graphtroupe.nodes import log
from graphtroupe.nodes.answers import answer_entry, given_by_code, value_of
from graphtroupe.nodes.keys import key_updates, stored_keys
from graphtroupe.nodes.nested import notes_in, with_notes
from graphtroupe.nodes.publish import message_for
from graphtroupe.nodes.questions import messages_of
from graphtroupe.wiring import Wiring, wiring_of


def check_names(graph: Graph, edits: Mapping[str, Any]) -> None:
    if not isinstance(edits, Mapping):
        raise UsageError(f"Edits are a dict of keys and new values, not {type(edits).__name__}.")
    wiring = wiring_of(graph)
    names = list(wiring.keys if wiring else graph.builder.schemas[graph.builder.state_schema])
    for name in edits:
        if name not in names and not open_channel(graph):
            raise UsageError(_no_such_key(wiring, name, names))


def cleaned(graph: Graph, edits: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """The edits of `state` as they are stored. Text is read as JSON where the key's type is not text."""
    check_names(graph, edits)
    wiring, old = wiring_of(graph), stored_keys(state, edits)
    values = {}
    for name, value in edits.items():
        try:
            values[name] = _edited(wiring.keys[name].schema, old.get(name), value) if wiring else value
            if not wiring and name != "messages" and not open_channel(graph):
                _check_type(getattr(graph.channels[name], "UpdateType", Any), value)
        except ValueError as error:
            problem = explain(error).replace("the answer", "it")
            raise UsageError(f'The new value of "{name}" does not fit its type: {problem}.') from None
    return values


def _edited(schema: Schema, old: Any, value: Any) -> Any:
    if contents(old) and isinstance(visible(old), dict | list):
        # If that fails, the edit is taken as a whole new value, whose errors are the ones to show.
        with suppress(ValueError, TypeError):
            return _merged(schema, old, json.loads(value) if isinstance(value, str) else value)
    elif contents(old) and is_same(value, visible(old)):
        return old
    return given_by_code(value, schema)


def with_answers(state: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The update that sets the keys, and rewrites the answers that they came from."""
    entries = list(state[LOG])
    changes: dict[str, tuple[Spoken, Spoken | None]] = {}
    answered: list[BaseMessage] = []
    for name, value in values.items():
        wrote = log.last(entries, AnswerEntry, WroteEntry, key=name)
        asked = log.last(entries[entries.index(wrote) if wrote else 0 :], QuestionEntry, key=name)
        if asked:
            entries[entries.index(asked)] = asked = {**asked, "answer": as_text(value), "value": value}
            answered.append(messages_of(asked)[1])
        elif wrote and wrote["kind"] == "answer":
            changes[wrote["id"]] = wrote, _saying(wrote, value)
        elif wrote and isinstance(items := items_of(value), list):
            changes |= _item_changes(entries, name, state.get(name) or [], items)
    for summary in log.only(entries, SummaryEntry):
        text = summary["text"]
        for old, new in (changes[part] for part in summary["parts"] if part in changes):
            text = text.replace(f":\n{old['text']}", f":\n{new['text'] if new else ''}", 1)
        if text != summary["text"]:
            changes[summary["id"]] = summary, {**summary, "text": text}
    update = key_updates(state, values)
    if not (changes or answered):
        return update
    rewritten = (changes[entry["id"]][1] if entry.get("id") in changes else entry for entry in entries)
    said = {message.id for message in state["messages"]} & changes.keys()
    messages: list[BaseMessage] = [
        message_for(new) if (new := changes[id][1]) else RemoveMessage(id) for id in said
    ]
    for index, message in enumerate(messages):
        if not isinstance(message, RemoveMessage):
            notes = notes_in([each for each in state["messages"] if each.id == message.id])
            messages[index] = next(iter(with_notes([message], notes)), message)
    return {
        **update,
        LOG: Overwrite([entry for entry in rewritten if entry]),
        "messages": [*messages, *answered],
    }


def in_events(events: Sequence[Event], values: Mapping[str, Any]) -> list[Event]:
    """The events, with each edited key's last writer giving the new value."""
    result, left = list(events), visible(dict(values))
    answers: dict[str, str] = {}
    for index, event in reversed(list(enumerate(events))):
        if isinstance(event, AgentFinished) and (names := [name for name in event.keys if name in left]):
            keys = {**event.keys, **{name: left.pop(name) for name in names}}
            answer = event.answer and as_text(next(iter(keys.values())))
            result[index] = replace(event, keys=keys, answer=answer)
            if event.answer is None:  # It may be an `Ask`.
                answers[event.span] = as_text(keys[names[0]])
        elif isinstance(event, QuestionAnswered) and event.call.startswith(f"{event.span}-q"):
            result[index] = replace(event, text=answers.pop(event.span, event.text))
        elif isinstance(event, KeysWritten | ToolFinished):
            result[index] = replace(
                event, keys={name: left.pop(name, old) for name, old in event.keys.items()}
            )
    return result


def _saying(entry: AnswerEntry, value: Any) -> AnswerEntry:
    rest = entry.copy()
    rest.pop("value", None)
    rest.pop("extras", None)
    return rest | answer_entry(entry["agent"], entry["id"], value)


def _item_changes(
    entries: Sequence[Entry], key: str, old: Sequence[Any], new: Sequence[Any]
) -> dict[str, tuple[Spoken, Spoken | None]]:
    """For the list that a `ForEach` collected. The answer for an item that was dropped goes too."""
    answers = [entry for entry in log.only(entries, AnswerEntry) if entry.get("item_of") == key]
    changes: dict[str, tuple[Spoken, Spoken | None]] = {}
    for index, value in reversed(list(enumerate(old))):
        given = (e for e in reversed(answers) if e["id"] not in changes and visible(value_of(e)) == value)
        if entry := next(given, None):
            changes[entry["id"]] = entry, _saying(entry, new[index]) if index < len(new) else None
    return changes


def _check_type(annotation: Any, value: Any) -> None:
    try:
        schema = schema_of(annotation)
    except (TypeError, RuntimeError):  # A hand-written graph may hold what Pydantic cannot describe.
        return
    schema.clean(value)


def _no_such_key(wiring: Wiring | None, name: str, names: Sequence[str]) -> str:
    for site in wiring.root.walk(tools=True) if wiring else ():
        if name in (*site.writes, *site.sets):
            owner = site.space.keys[name].private_to
            inside = f'each item of "{owner.name}"' if owner else "a block that is used as a tool"
            return (
                f'"{name}" is private to {inside}, so it cannot be edited. Edit one of: {", ".join(names)}.'
            )
    return f'The graph has no key "{name}". It has: {", ".join(names) or "none"}.'


def _merged(schema: Schema, stored: Any, edited: Any) -> Any:
    """Applies a person's edit of a value's JSON, and leaves what they did not touch as it was.

    The JSON that they were shown has aliases, masked secrets and the results of validators. Validated
    afresh, it would change in places that they never edited. Raises `ValueError`, or `TypeError` if the
    value has no exact form.
    """
    held = contents(stored)
    assert held is not None
    shown, exact = held["visible"], held["exact"]
    if edited == shown:
        return stored

    def validated(data: Any) -> Any:
        return encode(schema.validate(_as_input(schema, data, shown, exact, is_top=True), by_name=True))

    # Validating the old value too shows which parts of the result the edit had no bearing on.
    new = validated(edited)
    with suppress(ValueError):
        new = _keeping_old(new, validated(shown), exact)
    return schema.dump(schema.decode(new))


def _as_input(schema: Schema, data: Any, shown: Any, exact: Any, *, is_top: bool = False) -> Any:
    """`data` under its fields' own names, with the true value of each part that is as it was shown."""
    if data == shown and not is_top:
        return schema.decode(exact)
    if isinstance(data, list) and isinstance(shown, list) and isinstance(exact, list):
        if len(shown) != len(exact):
            return data
        items = []
        for index, item in enumerate(data):
            is_in_place = len(data) == len(shown) and (item == shown[index] or item not in shown)
            old = index if is_in_place else shown.index(item) if item in shown else None
            items.append(item if old is None else _as_input(schema, item, shown[old], exact[old]))
        return items
    if not (isinstance(data, dict) and isinstance(shown, dict) and _has_fields(exact)):
        return data
    fields, aliases = exact["fields"], exact.get("aliases", {})
    dumped = {aliases.get(name, name) for name in shown}
    given = {name: schema.decode(part) for name, part in fields.items() if name not in dumped}
    for name, part in data.items():
        own = aliases.get(name, name)
        if name not in shown:
            given[own] = part
        elif own in fields:  # Any other is computed.
            given[own] = _as_input(schema, part, shown[name], fields[own])
    return given


def _keeping_old(new: Any, unedited: Any, old: Any) -> Any:
    if new == unedited:
        return old
    if all(isinstance(each, list) for each in (new, unedited, old)) and len(unedited) == len(old):
        return [old[unedited.index(item)] if item in unedited else item for item in new]
    if all(map(_has_fields, (new, unedited, old))) and new["is"] == old["is"]:
        known = unedited["fields"].keys() & old["fields"].keys()
        fields = {
            name: _keeping_old(part, unedited["fields"][name], old["fields"][name]) if name in known else part
            for name, part in new["fields"].items()
        }
        return {**new, "fields": fields}
    return new


def _has_fields(exact: Any) -> bool:
    return isinstance(exact, dict) and "fields" in exact and not exact.get("root")
