"""The first node of every turn. It finds the user's message and starts the keys afresh."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.store.base import BaseStore
from langgraph.types import Overwrite

from graphtroupe.declare.exact import contents, is_same, sealed, visible
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.template import USER_PREFIX
from graphtroupe.errors import UsageError
from graphtroupe.events import Notice
from graphtroupe.format import ACTIVE, LOG, PARTS, QUESTION, TURN, WITHDRAWN, Entry
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.models.cost_cap import check_prices
from graphtroupe.nodes.answers import answer_entry
from graphtroupe.nodes.files import carry_files
from graphtroupe.nodes.history import is_answer
from graphtroupe.nodes.keys import key_updates, recall, remember, stored_keys
from graphtroupe.nodes.nested import forgotten, kept_entry, last_note, note_name
from graphtroupe.nodes.questions import is_mid_turn
from graphtroupe.nodes.recall import remember_last_turn
from graphtroupe.nodes.transfer import active_after
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.frame import frame_for, task_id
from graphtroupe.wiring import Wiring

MAX_MESSAGE_CHARS = 1_000_000


def start_turn(
    wiring: Wiring, state: Mapping[str, Any], given: Collection[str], config: RunnableConfig
) -> dict[str, Any]:
    """`given` names the inputs that came with this turn. Writing None unsets a key."""
    runtime = runtime_of(config)
    turn = task_id(runtime)
    frame = frame_for(runtime, (), turn=turn)
    check_prices(frame, wiring.models)
    inputs = {name: state.get(name) for name in given}
    state = {**state, **stored_keys(state, wiring.keys)}
    messages = state.get("messages", [])
    start, end = _new_from_user(messages, state.get(TURN, {}).get("last"))
    check_message(messages[start:end], optional=bool(given))

    update: dict[str, Any] = {
        name: None for name in wiring.keys if name in state and not wiring.outlasts_turn(name)
    }
    note = last_note(wiring, config, messages)
    if note and TURN not in state:  # Inside another graph, which starts this one afresh.
        update |= {name: value for name, value in note["keys"].items() if name in wiring.keep}
        state = {**state, **update}
    elif TURN not in state and note_name(wiring, config) and (text := forgotten(wiring, messages[:start])):
        frame.emit(Notice, text=text)
    if frame.run.receipts and frame.run.receipts.given_up and not note_name(wiring, config):
        update |= _carried_over(frame.run.receipts.given_up, state, runtime.store, frame.run.options.user)
        state = {**state, **update}
    for name, key in wiring.keys.items():
        if not wiring.outlasts_turn(name) or inputs.get(name) is not None:
            continue
        value = recall(runtime.store, frame.run.options.user, name) if name.startswith(USER_PREFIX) else None
        value = state.get(name) if value is None else value
        try:  # The key's type may have been edited since.
            if value is not None and not is_same(fitted := key.schema.refit(value), state.get(name)):
                update[name] = fitted
        except ValueError as error:
            problem = f"it is not {key.schema}: {explain(error)}"
            frame.emit(Notice, text=f'The stored "{name}" was not used: {problem}.')
            update[name] = None
    now = {**state, **update}
    update |= {name: copy.deepcopy(value) for name, value in wiring.initial.items() if now.get(name) is None}
    held = [name for name, value in {**state, **update}.items() if value is not None]
    update.update(clean_inputs(wiring, inputs, held, unseal=True))
    update = key_updates(state, update)
    steps = [kept_entry(*each) for each in note["steps"].items()] if note else []
    update[LOG] = Overwrite([*steps, *_answered_already(messages[end:])])
    if TURN not in state:
        active = (
            note["active"] if note and note_name(wiring, config) else active_after(wiring, messages[:start])
        )
        update |= {ACTIVE: active} if active else {}
    update |= remember_last_turn(wiring, state, frame)
    update |= carry_files(state, start)
    update[TURN] = {
        "id": turn,
        "today": today(),
        "start": start,
        "end": end,
        "last": messages[-1].id if messages else None,
        "blocks": [site.name for site in wiring.root.walk(tools=True)],
    }
    return update


def _carried_over(
    writes: Mapping[str, Any], state: Mapping[str, Any], store: BaseStore | None, user: str | None
) -> dict[str, Any]:
    """The writes of a turn that was given up, as far as its last checkpoint lacks them."""
    missing = {name: value for name, value in writes.items() if visible(value) != visible(state.get(name))}
    for name in (name for name in missing if name.startswith(USER_PREFIX)):
        if recall(store, user, name) in (None, state.get(name)):  # Otherwise it has been written since.
            remember(store, user, name, missing[name])
    return missing


def today() -> str:
    return current_effects().today()


def check_message(messages: Sequence[BaseMessage], *, optional: bool) -> None:
    size = sum(len(message.text) for message in messages)
    if size > MAX_MESSAGE_CHARS:
        raise UsageError(
            f"The message has {size:,} characters; the limit is {MAX_MESSAGE_CHARS:,}. Shorten it."
        )
    if not optional and not any(_has_content(message) for message in messages):
        raise UsageError("The message is empty. Write something to send.")


def clean_inputs(
    wiring: Wiring, inputs: Mapping[str, Any], held: Collection[str] = (), *, unseal: bool = False
) -> dict[str, Any]:
    """Declared inputs as they are stored. `held` names the keys that the conversation has already.

    What validating has changed is sealed, so that the turn's first node, with `unseal`, takes it as it is.
    """
    declared = f"It takes: {', '.join(wiring.inputs)}." if wiring.inputs else "It declares none."
    if unknown := [name for name in inputs if name not in wiring.inputs]:
        raise UsageError(f'The graph has no input "{unknown[0]}". {declared}')
    cleaned = {}
    for name, required in wiring.inputs.items():
        schema = wiring.keys[name].schema
        if unseal and "sealed" in (seal := contents(inputs.get(name)) or {}):
            cleaned[name] = seal["sealed"]
        elif inputs.get(name) is not None:
            try:
                stored = schema.clean(inputs[name])
                cleaned[name] = stored if unseal or is_same(inputs[name], stored) else sealed(stored)
            except ValueError as error:
                raise UsageError(f'The input "{name}" must be {schema}: {explain(error)}.') from None
        elif required and not (name in held and wiring.outlasts_turn(name)):
            raise UsageError(f'The input "{name}" ({schema}) is missing. Pass it with the message.')
    return cleaned


def _new_from_user(messages: Sequence[BaseMessage], last_seen: str | None) -> tuple[int, int]:
    """The slice of the user's new messages. One from a turn that was given up belongs to history."""
    found = []
    for index in reversed(range(len(messages))):
        if last_seen is not None and messages[index].id == last_seen:
            break
        if isinstance(messages[index], HumanMessage) and not is_mid_turn(messages[index]):
            found.append(index)
        elif found:
            break
    return (found[-1], found[0] + 1) if found else (len(messages), len(messages))


def _answered_already(messages: Sequence[BaseMessage]) -> list[Entry]:
    """When the graph is a node in another, earlier nodes may have answered the user's message."""
    return [
        answer_entry(message.name or "assistant", message.id or "", str(message.text))
        for message in messages
        if is_answer(message) and not message.response_metadata.keys() & {PARTS, QUESTION, WITHDRAWN}
    ]


def _has_content(message: BaseMessage) -> bool:
    blocks = message.content if isinstance(message.content, list) else []
    return bool(message.text.strip()) or any(isinstance(b, dict) and b.get("type") != "text" for b in blocks)
