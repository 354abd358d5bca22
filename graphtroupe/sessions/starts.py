"""What a run begins with: a new message, or a turn to finish. Each refusal comes before any work."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage
from langgraph.types import Command

from graphtroupe.attachments import Attachment, load_attachment
from graphtroupe.declare.blocks import as_tuple
from graphtroupe.declare.exact import visible
from graphtroupe.declare.graphs import input_names
from graphtroupe.errors import UsageError
from graphtroupe.events import ApprovalNeeded, Event, Notice, TurnStarted
from graphtroupe.nodes.calls import error_text
from graphtroupe.nodes.turn import check_message, clean_inputs
from graphtroupe.sessions import pauses, repeats
from graphtroupe.sessions.admission import check_turn
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.stored import Stored
from graphtroupe.storage.secrets import redacted
from graphtroupe.storage.store import Conversation
from graphtroupe.storage.text import well_formed
from graphtroupe.wiring import wiring_of

MAX_ATTACHMENTS = 16
GIVEN_UP = "The turn before this one was not finished, and has been given up."

_TITLE_CHARS = 80


@dataclass(frozen=True)
class Start:
    conversation: Conversation
    given: Any
    """The graph's input."""
    events: Sequence[Event]
    resumed: bool = False
    approved: Sequence[str] = ()
    """The calls that a person has just let run."""


@dataclass(frozen=True)
class Message:
    """What `send` was given, checked as far as it can be without the graph."""

    text: str
    images: Sequence[Attachment]
    inputs: Mapping[str, Any]
    id: repeats.MessageId | None = None

    @property
    def content(self) -> Any:
        blocks = [image.block() for image in self.images]
        return [{"type": "text", "text": self.text}, *blocks] if blocks else self.text


def read_message(text: Any, attachments: Any, inputs: Any, id: Any = None) -> Message:
    if not isinstance(text, str):
        raise UsageError(f"A message is text, not {type(text).__name__}.")
    if not isinstance(inputs, Mapping | None):
        raise UsageError(f"Inputs are a dict of keys and values, not {type(inputs).__name__}.")
    text, sources = well_formed(redacted(text)), _sources(attachments)
    check_message([HumanMessage(text)], optional=bool(sources or inputs))
    message = Message(text, read_attachments(sources), dict(inputs or {}))
    if id is None:
        return message
    content = repeats.content_digest([HumanMessage(message.content)], message.inputs)
    return replace(message, id=repeats.MessageId(id, content))


def read_attachments(sources: Sequence[Any]) -> list[Attachment]:
    """One message's attachments, whether they came to `send` or to the server."""
    if len(sources) > MAX_ATTACHMENTS:
        raise UsageError(f"The message has {len(sources)} attachments; the limit is {MAX_ATTACHMENTS}.")
    return [load_attachment(source) for source in sources]


def new_turn(stored: Stored, row: Conversation, message: Message) -> Start:
    text, images, keys = message.text, message.images, redacted(message.inputs)
    if wiring := wiring_of(stored.graph):
        keys = clean_inputs(wiring, keys, held=wiring.keys if row.turns else ())
    elif unknown := sorted(keys.keys() - input_names(stored.graph)):  # LangGraph would drop them silently.
        raise UsageError(
            f'The graph has no input "{unknown[0]}". It takes: {", ".join(input_names(stored.graph))}.'
        )
    names = [image.name for image in images]
    title = row.title or " ".join((text or ", ".join(names) or str(visible(keys))).split())[:_TITLE_CHARS]
    began = repeats.with_id(TurnStarted(message=text, attachments=names), message.id)
    given = {**keys, "messages": [HumanMessage(message.content)]}
    events: list[Event] = [began]
    if row.turns and row.status != "done":
        events.append(Notice(text=GIVEN_UP))
        given["messages"][:0] = missing_results(stored.messages())
    if images or keys or len(given["messages"]) > 1:
        _keep_input(stored, row.turns + 1, began, given)
    repeats.index(stored, row.turns + 1, events)
    return Start(replace(row, title=title, turns=row.turns + 1), given, events)


def same_turn(stored: Stored, row: Conversation, *answers: Any) -> Start | Result:
    """`answers` are the arguments of `Session.resume`."""
    notices = [] if row.status == "done" else check_turn(stored)
    snapshot, events = stored.snapshot(), stored.events()
    # A run may fail or die while a call waits. "Approve" must not reach one that nobody was shown.
    shown = {event.call for event in events if isinstance(event, ApprovalNeeded)}
    waiting = [each for each in snapshot.interrupts if pauses.as_event(each).call in shown]
    values = pauses.resume_values(waiting, *answers)
    if row.status == "done" and (result := stored.result()):
        return result
    began = next(event for event in events if isinstance(event, TurnStarted))
    event = TurnStarted(message=began.message, attachments=began.attachments, resumed=True)
    if not stored.has_begun(row.turns, snapshot):
        return Start(row, _kept_input(stored, row.turns, began), [event], resumed=True)
    approved = pauses.approved_by(waiting, values)
    return Start(
        row, Command(resume=values) if values else None, [event, *notices], resumed=True, approved=approved
    )


def _keep_input(stored: Stored, turn: int, began: TurnStarted, given: dict[str, Any]) -> None:
    """For a process that dies after the turn is announced, and before LangGraph has stored its input.

    It goes under the turn's negative, so that reading the turn's events never loads images.
    """
    kind, data = stored.store.checkpointer.serde.dumps_typed(given)
    record = {"began": began.time, "type": kind, "data": base64.b64encode(data).decode()}
    stored.store.append(stored.thread, -turn, [record])


def _kept_input(stored: Stored, turn: int, began: TurnStarted) -> Any:
    for record in stored.store.events(stored.thread, -turn):
        if record["began"] == began.time:
            return stored.saver.serde.loads_typed((record["type"], base64.b64decode(record["data"])))
    return {"messages": [HumanMessage(began.message)]}


def missing_results(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A hand-written graph may have stopped between a call and its result, which providers refuse."""
    answered = set()
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            text = error_text("The turn was given up before this call had a result.")
            return [
                ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")
                for call in getattr(message, "tool_calls", ())
                if call["id"] not in answered
            ]
        answered.add(message.tool_call_id)
    return []


def _sources(attachments: Any) -> Sequence[Any]:
    match attachments:
        case bytes() | (str(), bytes()):
            return [attachments]
    return as_tuple(attachments)
