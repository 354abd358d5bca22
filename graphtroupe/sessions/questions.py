"""Which question a turn has put to the user, and how the next message answers it.

Several tasks may each wait at a question. The journal says which one the user was shown, and only that
one is answered. It also keeps the answer, which LangGraph stores only when the task that took it ends.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.types import Interrupt
from pydantic_core import to_jsonable_python

from graphtroupe.common.secrets import redacted
from graphtroupe.declare.exact import visible
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.open_keys import public_keys
from graphtroupe.declare.template import as_text
from graphtroupe.errors import UsageError
from graphtroupe.events import Event, QuestionAnswered, QuestionAsked
from graphtroupe.files.blocks import files_of
from graphtroupe.format import CONTENT, is_question
from graphtroupe.nodes.questions import answer_message, question_message
from graphtroupe.nodes.turn import check_message
from graphtroupe.wiring import Site, wiring_of

GIVE_UP = "To give the turn up, send the message with new_turn=True (--new-turn on the command line)."
_FILES_LOST = "The run ended before the files of your answer were stored. Send it again."


def next_question(
    graph: Graph, interrupts: Iterable[Interrupt], turn: Sequence[Event]
) -> QuestionAsked | None:
    """The one to show: the one that was shown last until it has its answer, or else the first declared."""
    shown = [_stem(event.call) for event in turn if isinstance(event, QuestionAsked)][-1:]
    values = [each.value for each in interrupts if is_question(each.value)]
    value = min(values, key=lambda v: (_stem(v["call"]) not in shown, _order(graph, v)), default=None)
    if value is None:
        return None
    asked = _asked(value)
    if any(
        isinstance(each, QuestionAnswered) and each.call == asked.call and each.attachments for each in turn
    ):
        return replace(asked, text=f"{_FILES_LOST}\n{asked.text}", problem=_FILES_LOST)
    return asked


def answer_in(graph: Graph, given: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """A message as the answer to a question. Raises `UsageError` for an input that would be lost."""
    wiring, state = wiring_of(graph), public_keys(state)
    for name, value in given.items():
        if name == "messages" or value is None or (name in state and value == state[name]):
            continue
        try:
            same = wiring and visible(wiring.keys[name].schema.clean(value)) == state[name]
        except (ValueError, KeyError):
            same = False
        if not same:
            raise UsageError(
                f'This message answers a question, so it cannot set the input "{name}": the turn has begun. '
                f"Send it without that input. {GIVE_UP}"
            )
    said = [message for message in given.get("messages", ()) if message.type == "human"]
    if len(said) != 1 or len(given["messages"]) != 1:
        raise UsageError(f"A question is waiting. Answer it with one message from the user. {GIVE_UP}")
    check_message(said, optional=False)
    return {CONTENT: said[0].content}


def answer_from(value: Any) -> dict[str, Any]:
    """The value of an SDK's command as an answer."""
    text = redacted(as_text(to_jsonable_python(value, fallback=str)))
    check_message([HumanMessage(text)], optional=True)
    return {CONTENT: text}


def deliver(
    interrupts: Iterable[Interrupt],
    answers: Mapping[str, dict[str, Any]],
    turn: Sequence[Event],
    *,
    again: bool,
) -> tuple[dict[str, Any], list[Event]]:
    """The answers by interrupt id, and the events that record them. `answers` are by call.

    With `again`, so is an answer that an earlier run was given and that no checkpoint holds.
    """
    waiting = {each.value["call"]: each for each in interrupts if is_question(each.value)}
    if answers.keys() - waiting.keys():
        raise UsageError(f"The turn no longer waits at that question. Resume it first. {GIVE_UP}")
    latest = {event.call: event for event in turn if isinstance(event, QuestionAsked | QuestionAnswered)}
    values: dict[str, Any] = {}
    events: list[Event] = []
    for call, interrupt in waiting.items():
        asked, last = _asked(interrupt.value), latest.get(call)
        if call in answers:
            values[interrupt.id] = answers[call]
            message = HumanMessage(answers[call][CONTENT])
            names = [each.name for each in files_of(message)]
            place: dict[str, Any] = {"path": asked.path, "span": asked.span, "call": call}
            events += [] if last else [asked]  # An SDK sees every question at once.
            events.append(QuestionAnswered(**place, text=str(message.text), attachments=names))
        elif again and isinstance(last, QuestionAnswered) and not last.attachments:
            values[interrupt.id] = {CONTENT: last.text}
    return values, events


def missing_from(messages: Iterable[BaseMessage], turn: Iterable[Event]) -> list[BaseMessage]:
    """An unfinished turn's questions and answers that its `messages` do not hold yet."""
    found = {}
    for event in turn:
        if isinstance(event, QuestionAsked):
            message: BaseMessage = question_message(event.agent, event.call, event.text)
        elif isinstance(event, QuestionAnswered):
            note = f"\n[Attached: {', '.join(event.attachments)}]" if event.attachments else ""
            message = answer_message(event.call, event.text + note)
        else:
            continue
        found[message.id] = message
    held = {getattr(message, "id", None) for message in messages} if found else set()
    return [message for id, message in found.items() if id not in held]


def _asked(value: Mapping[str, Any]) -> QuestionAsked:
    text, problem = redacted(value["question"]), redacted(value.get("problem"))
    return QuestionAsked(
        path=tuple(value["path"]), span=value["span"], call=value["call"], text=text, problem=problem
    )


def _stem(call: str) -> str:
    """The same for every try at one question."""
    return call.rpartition("-q")[0]


def _order(graph: Graph, value: Mapping[str, Any]) -> tuple[list[int], list[str]]:
    """Where a question would come if nothing ran side by side: by block, item and tool call."""
    wiring, places, order = wiring_of(graph), iter(value["place"]), []
    inside: list[Site] = [wiring.root] if wiring else []
    for name in value["path"]:
        if (site := next((each for each in inside if each.name == name), None)) is None:
            break  # A hand-written graph declares no order.
        order.append(next(places, 0) if site.role in ("body", "tool") else inside.index(site))
        built = wiring_of(site.graph)
        inside = [built.root] if built else [*site.children, *site.tool_blocks]
    return [*order, *places], value["path"]
