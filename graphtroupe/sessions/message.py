"""What `send` is given, checked and made into a graph's input."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import HumanMessage

from graphtroupe.attachments import load_file
from graphtroupe.common.secrets import redacted
from graphtroupe.declare.blocks import as_tuple
from graphtroupe.declare.graphs import Graph, input_names
from graphtroupe.declare.open_keys import by_channel, open_channel
from graphtroupe.errors import UsageError
from graphtroupe.files.file import File
from graphtroupe.nodes.turn import check_message, clean_inputs
from graphtroupe.sessions import message_ids
from graphtroupe.storage.text import well_formed
from graphtroupe.wiring import wiring_of

MAX_ATTACHMENTS = 16


@dataclass(frozen=True)
class Message:
    """What `send` was given, checked as far as it can be without the graph."""

    text: str
    files: Sequence[File]
    inputs: Mapping[str, Any]
    id: message_ids.MessageId | None = None

    @property
    def content(self) -> Any:
        blocks = [file.block() for file in self.files]
        return [{"type": "text", "text": self.text}, *blocks] if blocks else self.text

    @property
    def input(self) -> dict[str, Any]:
        return {**self.inputs, "messages": [HumanMessage(self.content)]}


def read_message(text: Any, attachments: Any, inputs: Any, id: Any = None) -> Message:
    if not isinstance(text, str):
        raise UsageError(f"A message is text, not {type(text).__name__}.")
    if not isinstance(inputs, Mapping | None):
        raise UsageError(f"Inputs are a dict of keys and values, not {type(inputs).__name__}.")
    if inputs and "messages" in inputs:  # Not refused, because release 0.1.0 took it.
        warnings.warn('The input "messages" is ignored: the message is its own argument.', stacklevel=1)
    text, sources = well_formed(redacted(text)), _sources(attachments)
    check_message([HumanMessage(text)], optional=bool(sources or inputs))
    message = Message(text, read_attachments(sources), dict(inputs or {}))
    if id is None:
        return message
    content = message_ids.content_digest([HumanMessage(message.content)], message.inputs)
    return replace(message, id=message_ids.MessageId(id, content))


def read_attachments(sources: Sequence[Any]) -> list[File]:
    """One message's attachments, whether they came to `send` or to the server."""
    if len(sources) > MAX_ATTACHMENTS:
        raise UsageError(f"The message has {len(sources)} attachments; the limit is {MAX_ATTACHMENTS}.")
    return [load_file(source) for source in sources]


def checked_input(graph: Graph, given: Mapping[str, Any], first_turn: bool) -> dict[str, Any]:
    """A `Message.input`, with its keys checked against the graph's."""
    keys = redacted({name: value for name, value in given.items() if name != "messages"})
    if wiring := wiring_of(graph):
        keys = clean_inputs(wiring, keys, held=() if first_turn else wiring.keys)
    elif open_channel(graph):
        keys = by_channel(graph, keys)
    elif unknown := sorted(keys.keys() - input_names(graph)):  # LangGraph would drop them silently.
        raise UsageError(f'The graph has no input "{unknown[0]}". It takes: {", ".join(input_names(graph))}.')
    return {**keys, "messages": given["messages"]}


def _sources(attachments: Any) -> Sequence[Any]:
    match attachments:
        case bytes() | (str(), bytes()):
            return [attachments]
    return as_tuple(attachments)
