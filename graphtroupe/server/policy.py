"""What a client may ask of a served graph. The rest is refused before anything is stored."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command, StateSnapshot

from graphtroupe.client.wire import CONTENT_FIELD, ID_FIELD
from graphtroupe.common.money import dollars
from graphtroupe.common.strings import map_strings
from graphtroupe.declare.blocks import Step
from graphtroupe.declare.graphs import Graph, input_names
from graphtroupe.declare.open_keys import by_channel, open_channel
from graphtroupe.declare.schemas import explain
from graphtroupe.errors import UsageError
from graphtroupe.files.blocks import STORED, file_in, files_of
from graphtroupe.format import LOG, NOTES, TURN_START
from graphtroupe.nodes.turn import check_message, clean_inputs
from graphtroupe.runtime.run import RunOptions
from graphtroupe.sessions import state_updates
from graphtroupe.sessions.message import read_attachments
from graphtroupe.sessions.message_ids import MessageId, content_digest
from graphtroupe.settings import Settings
from graphtroupe.storage.text import well_formed
from graphtroupe.wiring import Site, wiring_of

_POINTERS = ("url", "uri", "path", "file_id")
"""How the names of a content block's fields end, when they say where its content is."""


def confine_config(config: dict[str, Any], user: Any, *, running: bool) -> None:
    """Keep only the address of a checkpoint. In place, because Aegra goes on with the same dict.

    The rest would let a client set LangGraph's limits and internals, or a chat model's fields.
    """
    given = config.get("configurable", {})
    names = ("thread_id", "checkpoint_id", "run_id" if running else "checkpoint_ns")
    address = {name: given[name] for name in names if given.get(name)}
    kept: dict[str, Any] = {}
    if running:
        kept = {name: config[name] for name in ("interrupt_before", "interrupt_after") if name in config}
        tracers = config["callbacks"] if isinstance(config.get("callbacks"), list) else []
        kept["callbacks"] = [tracer for tracer in tracers if isinstance(tracer, BaseCallbackHandler)]
        kept["run_id"] = address["run_id"]
    config.clear()
    config.update(kept, configurable={**address, "user_id": user.identity, "langgraph_auth_user": user})


def run_options(graph: Graph, context: Mapping[str, Any], user: str, settings: Settings) -> RunOptions:
    """A client may ask for streamed text and a smaller budget."""
    own = _own_context(graph)
    asked = {name: context[name] for name in RunOptions.model_fields if name in context and name not in own}
    try:
        options = RunOptions(**asked)
    except ValueError as error:
        raise UsageError(f"The run's context is wrong: {explain(error)}.") from None
    if options.model not in (None, "", settings.model):
        raise UsageError("The server chooses the model, by its own GRAPHTROUPE_MODEL. Do not name one.")
    if (options.max_model_calls or 0) > settings.max_model_calls:
        raise UsageError(f"This server allows a turn at most {settings.max_model_calls} model calls.")
    if settings.max_cost and (options.max_cost or 0) > settings.max_cost:
        raise UsageError(f"This server allows a turn to cost at most {dollars(settings.max_cost)}.")
    if options.user not in (None, "", user):
        raise UsageError(f'The token decides who the user is, and this one belongs to "{user}".')
    return options.model_copy(update={"model": None, "user": user, "deps": None})


def message_id(context: Mapping[str, Any], given: Any) -> MessageId | None:
    """The id that a client gave its message. `given` is from `clean_input`."""
    if (id := context.get(ID_FIELD)) is None:
        return None
    if not isinstance(given, dict):
        raise UsageError(f"`{ID_FIELD}` names a message, and this run has no input. Leave it out.")
    inputs = {name: value for name, value in given.items() if name != "messages"}
    return MessageId(id, str(context.get(CONTENT_FIELD) or content_digest(given.get("messages", ()), inputs)))


def check_checkpoint(saver: BaseCheckpointSaver[Any], address: Mapping[str, Any]) -> None:
    """LangGraph takes an unknown checkpoint for an empty one, and would start the thread again from it."""
    if (id := address.get("checkpoint_id")) is None:
        return
    if not (isinstance(id, str) and id.isprintable() and saver.get_tuple({"configurable": dict(address)})):
        raise UsageError(
            f'The thread "{address["thread_id"]}" has no checkpoint {id!r:.80}. '
            "Take an id from its history, or give none for the latest."
        )


def check_command(command: Command[Any]) -> None:
    # Either could skip a step that guards the graph, or write a tool call into the turn's log.
    if command.update or command.goto:
        raise UsageError("On this server a command can only `resume`. Send anything else as input.")


def check_edits(graph: Graph, names: Iterable[str], finished: Collection[str]) -> None:
    """Nothing that code wrote, or a `Step` may have checked. `finished` names what ran just before."""
    wiring = wiring_of(graph)
    for name in names:
        if wiring is None:
            if (name if name in graph.channels else open_channel(graph)) not in input_names(graph):
                raise UsageError(
                    f'On a server only the graph\'s input can be edited, and "{name}" is not in it.'
                )
            continue
        if (key := wiring.keys.get(name)) is None:
            raise UsageError(f'The graph has no key "{name}". It has: {", ".join(wiring.keys) or "none"}.')
        if _has_step(site for writer in key.writers for site in writer.walk()):
            raise UsageError(f'"{name}" is written by a Step, so on a server it cannot be edited.')
        is_constant = name in wiring.initial and not key.writers and name not in wiring.inputs
        if is_constant or any(name in writer.sets for writer in key.writers):
            raise UsageError(f'"{name}" is set by the graph\'s own code, so on a server it cannot be edited.')
        writers = {site.name for site in key.writers} | ({TURN_START} if name in wiring.inputs else set())
        if _has_step(key.readers) and writers.isdisjoint(finished):
            raise UsageError(
                f'A Step reads "{name}", so on a server it can be edited only where it is written.'
            )


def _has_step(sites: Iterable[Site]) -> bool:
    return any(isinstance(site.block, Step) for site in sites)


def clean_update(
    graph: Graph, values: Any, as_node: str | None, before: StateSnapshot, now: StateSnapshot
) -> dict[str, Any]:
    """The values for `update_state` at the checkpoint `now`."""
    finished = [task.name for task in before.tasks]
    if as_node and as_node not in finished:
        raise UsageError("On this server `as_node` can only name the node that had just finished.")
    keys = {name: value for name, value in (values or {}).items() if name != "messages"}
    check_edits(graph, keys, finished)
    update = by_channel(graph, state_updates.cleaned(graph, keys, now.values))
    if keys and wiring_of(graph):
        if LOG not in now.values:
            raise UsageError("No turn has begun at that checkpoint, so there is no key to edit yet.")
        update = state_updates.with_answers(now.values, update)
    if "messages" in (values or {}):
        update["messages"] = [*update.get("messages", ()), *clean_messages(graph, values["messages"])]
    return update


def clean_input(graph: Graph, given: Mapping[str, Any], *, first_turn: bool) -> dict[str, Any]:
    """The input of a new turn. A message that cannot be read would break every later read of the thread."""
    cleaned = by_channel(graph, given)
    wiring = wiring_of(graph)
    if "messages" in given or wiring:
        cleaned["messages"] = clean_messages(graph, given.get("messages", []))
    if wiring:
        if first_turn:  # A later message may turn out to be an answer, which needs no inputs.
            check_inputs(graph, given, first_turn=True)
        said = [each for each in cleaned["messages"] if each.type == "human"]
        check_message(said, optional=bool(given.keys() - {"messages"}))
    return cleaned


def check_inputs(graph: Graph, given: Mapping[str, Any], *, first_turn: bool) -> dict[str, Any]:
    """Gives the declared inputs in stored form."""
    if (wiring := wiring_of(graph)) is None:
        return {}
    inputs = {name: value for name, value in given.items() if name != "messages"}
    return clean_inputs(wiring, inputs, held=() if first_turn else wiring.keys)


def clean_messages(graph: Graph, given: Any) -> list[BaseMessage]:
    """A hand-written graph passes them on to a model's client, which would fetch what they point to."""
    try:
        messages = convert_to_messages(given if isinstance(given, list) else [given])
    except (ValueError, TypeError, KeyError, NotImplementedError):
        raise UsageError('`messages` should be a list of {"role": "user", "content": "..."}.') from None
    blocks = (block for each in messages if isinstance(each.content, list) for block in each.content)
    if any(map(_points_elsewhere, blocks)):
        raise UsageError("On a server an attachment cannot be a URL, a path or a file id. Send it as base64.")
    for message in messages:  # A note would set an inner graph's keys behind the checks on edits.
        message.response_metadata.pop(NOTES, None)
    return [_as_if_sent(message, is_built=wiring_of(graph) is not None) for message in messages]


def _as_if_sent(message: BaseMessage, *, is_built: bool) -> BaseMessage:
    """With the checks of `Session.send`. A hand-written graph may have a use for other kinds of block."""
    content = map_strings(message.content, well_formed)
    message = message.model_copy(update={"content": content})
    if message.type != "human":
        return message
    check_message([message], optional=True)
    blocks = content if isinstance(content, list) else []
    places = []
    for place, block in enumerate(blocks):
        kind = "text" if isinstance(block, str) else str(block.get("type"))
        if kind == "text" and not file_in(block):
            continue
        if (file := file_in(block)) and (is_built or file.media_type.startswith("image/")):
            places += [] if STORED in block else [place]  # It is looked up among the thread's own files.
        elif is_built or "image" in kind:
            raise UsageError(
                f'Cannot use part {place + 1} of the message, of type "{kind:.40}": '
                "it is not text or a file, or is damaged. Send a file as base64, with its `mime_type`."
            )
    given = files_of(HumanMessage([blocks[place] for place in places]))
    for place, sent, file in zip(places, given, read_attachments(given), strict=True):
        if file != sent:
            blocks[place] = file.block()
    return message


def _points_elsewhere(block: Any) -> bool:
    return isinstance(block, dict) and any(
        name.endswith(_POINTERS) and not value.startswith("data:")
        if isinstance(value, str)
        else name not in ("args", "input") and _points_elsewhere(value)  # Those are a tool call's.
        for name, value in block.items()
    )


def _own_context(graph: Graph) -> Mapping[str, Any]:
    """The fields of a hand-written graph's context. They are its business, whatever they are called."""
    if graph.context_schema in (None, RunOptions):
        return {}
    return dict((graph.get_context_jsonschema() or {}).get("properties", {}))
