"""Reads an answer from a reply, and holds it to the agent's schema."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage

from graphtroupe.declare.schemas import Schema, explain
from graphtroupe.declare.template import as_text
from graphtroupe.models.json_text import json_candidates, strip_thoughts
from graphtroupe.nodes.log import Entry
from graphtroupe.nodes.publish import EXTRAS


class Misfit(ValueError):
    """An answer breaks its schema. The text says where and how."""

    def __init__(self, problem: str, value: Any = None) -> None:
        super().__init__(problem)
        self.value = value


@dataclass(frozen=True)
class Answer:
    value: Any
    """In stored form."""
    extras: Any = None
    """The provider's signature on the text."""
    streamed_as: str | None = None
    fell_back: bool = False


def spoken(reply: AIMessage) -> str:
    return strip_thoughts(str(reply.text))


def answer_in(reply: AIMessage, schema: Schema) -> Answer:
    """Raises `Misfit`."""
    value = parse(spoken(reply), schema)
    blocks = [block for block in reply.content if isinstance(block, dict) and block.get("type") == "text"]
    extras = next((block["extras"] for block in reversed(blocks) if block.get("extras")), None)
    return Answer(value, extras if as_text(value) == reply.text else None, reply.id)


def parse(text: str, schema: Schema) -> Any:
    """The stored form of an answer in text. Raises `Misfit`."""
    if not text.strip():
        raise Misfit("the answer is empty")
    if schema.annotation is str:
        return text
    first: Misfit | None = None
    for candidate in json_candidates(text):
        try:
            return schema.dump(schema.load(candidate))
        except ValueError as error:
            first = first or Misfit(explain(error), candidate)
    try:
        return schema.dump(schema.load(text.strip()))  # A bare word, for a Literal or an enum.
    except ValueError as error:
        wants_text = "string" in (schema.kinds() or ())
        raise first or Misfit(explain(error) if wants_text else "the answer holds no valid JSON") from None


def given_by_code(value: Any, schema: Schema) -> Any:
    """A hook's or fallback's value, checked as a model's would be. Raises `ValueError`."""
    if isinstance(value, AIMessage):
        value = spoken(value)
    return parse(value, schema) if isinstance(value, str) else schema.clean(value)


def answer_entry(
    agent: str, message_id: str, value: Any, key: str | None = None, extras: Any = None
) -> Entry:
    entry: Entry = {"kind": "answer", "agent": agent, "id": message_id, "text": as_text(value)}
    if not isinstance(value, str):
        entry["value"] = value
    return entry | {name: part for name, part in (("key", key), (EXTRAS, extras)) if part}


def value_of(entry: Entry) -> Any:
    return entry["value"] if "value" in entry else entry["text"]
