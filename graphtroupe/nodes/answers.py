"""An agent's answer: read from a reply, held to its schema, and recorded in the log and its key."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage

from graphtroupe.declare.exact import fields_of, visible
from graphtroupe.declare.schemas import Schema, explain, schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tools import REQUEST, argument_types
from graphtroupe.errors import OutputError, StepError
from graphtroupe.events import AgentFinished, Notice
from graphtroupe.format import DONE, EXITED, AnswerEntry, CollectedEntry, Spoken
from graphtroupe.models.json_text import json_candidates, strip_thoughts
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.hooks import attribute_errors, hooks_of
from graphtroupe.wiring import ATTEMPTS, fallback_key


class SchemaMismatch(ValueError):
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


class Answering:
    """How one agent's answer is read, replaced by a hook or a fallback, and recorded."""

    def __init__(self, node: NodeContext) -> None:
        assert node.site.schema is not None
        self._node, self._frame, self._site = node, node.frame, node.site
        self._agent, self._schema, self._hooks = node.site.agent, node.site.schema, hooks_of(node)

    def from_reply(self, reply: AIMessage) -> Answer:
        """Raises `SchemaMismatch`."""
        value = parse(reply_text(reply), self._schema)
        blocks = [block for block in reply.content if isinstance(block, dict) and block.get("type") == "text"]
        extras = next((block["extras"] for block in reversed(blocks) if block.get("extras")), None)
        return Answer(value, extras if as_text(value) == reply.text else None, reply.id)

    def from_hook(self, hook: str, value: Any) -> Answer:
        return Answer(self._hooks.checked(hook, self._clean, value))

    def fallback(self, mismatch: SchemaMismatch) -> Answer:
        name, fallback = self._site.name, self._agent.fallback
        error = OutputError(
            f'Agent "{name}" broke its output schema {ATTEMPTS} times: {mismatch}.', mismatch.value
        )
        if fallback is None:
            raise error
        with attribute_errors(self._frame, f'The fallback of "{name}"'):
            value = self._clean(self._frame.call(fallback, error) if callable(fallback) else fallback)
        self._frame.emit(Notice, text=f"{error} Its fallback is used.")
        return Answer(value, fell_back=True)

    def finish(self, answer: Answer | None, *, exits: bool = False) -> Outcome:
        """Passes the answer through the `after_agent` hooks, and records it."""
        if answer is not None and self._hooks.has("after_agent"):
            value = self._after_agent(answer.value)
            answer = answer if value == answer.value else Answer(value, fell_back=answer.fell_back)
        return self.record(answer, exits=exits)

    def _after_agent(self, stored: Any) -> Any:
        current = self._schema.restore(stored)

        def clean(returned: Any) -> Any:
            nonlocal current
            if returned is not current:  # What a hook hands back as it got it has been validated.
                current = self._schema.restore(self._clean(returned))
            return current

        first, before = current, self._schema.dump(current)
        self._hooks.after("after_agent", result=current, clean=clean)
        if current is first and self._hooks.checked("after_agent", self._schema.dump, current) == before:
            return stored
        return self._hooks.checked("after_agent", self._schema.dump_changed, current)

    def record(self, answer: Answer | None, *, exits: bool = False) -> Outcome:
        """With no answer, the agent's earlier ones are withdrawn."""
        name, key = self._site.name, self._agent.output_key
        exits = exits or self._hooks.exits
        outcome = Outcome(route=EXITED if exits else DONE)
        if answer is None:
            outcome.entries.append({"kind": "withdraw", "agent": name})
        else:
            outcome.entries.append(
                answer_entry(name, self._message_id(answer), answer.value, key, answer.extras)
            )
            if key is not None and answer.value is not None:
                outcome.keys[key] = answer.value
            if key is not None and self._agent.fallback is not None:
                outcome.keys[fallback_key(key)] = answer.fell_back
        if exits:
            outcome.entries.append({"kind": "exit"})
        text = None if answer is None else as_text(answer.value)
        self._frame.emit(AgentFinished, answer=text, keys=visible(outcome.keys), exited_loop=exits)
        return outcome

    def leave(self) -> Outcome:
        """A hook ended the loop before there was an answer. The agent's earlier ones stand."""
        self._frame.emit(AgentFinished, exited_loop=True)
        return Outcome([{"kind": "exit"}], route=EXITED)

    def _message_id(self, answer: Answer) -> str:
        """The id that the tokens were streamed under, so that Studio does not show the answer twice."""
        streamed, run = answer.streamed_as or "", self._frame.run
        usable = run.listener is None and streamed.startswith("lc_run") and run.first_time(streamed)
        return (
            streamed
            if usable and all(m.id != streamed for m in self._node.scope.earlier)
            else self._frame.task
        )

    def _clean(self, value: Any) -> Any:
        return given_by_code(value, self._schema)


def arguments_of(node: NodeContext) -> dict[str, Any]:
    """The fields of the user's message, for an agent with an `input_schema` that is not a tool."""
    annotation = node.site.agent.input_schema
    if annotation is None or node.site.role == "tool":
        return {}
    try:
        value = parse(node.scope.message, schema_of(annotation))
    except SchemaMismatch as mismatch:
        problem = str(mismatch).replace("the answer", "it")
        raise StepError(
            f'The message does not fit the input_schema of "{node.site.name}": {problem}.'
        ) from None
    return {REQUEST: value} if argument_types(annotation) == {REQUEST: annotation} else fields_of(value)


def reply_text(reply: AIMessage) -> str:
    return strip_thoughts(str(reply.text))


def parse(text: str, schema: Schema) -> Any:
    """The stored form of an answer in text. Raises `SchemaMismatch`."""
    if not text.strip():
        raise SchemaMismatch("the answer is empty")
    if schema.annotation is str:
        return text
    first: SchemaMismatch | None = None
    for candidate in json_candidates(text):
        try:
            return schema.dump(schema.load(candidate))
        except ValueError as error:
            first = first or SchemaMismatch(explain(error), candidate)
    try:
        return schema.dump(schema.load(text.strip()))  # A bare word, for a Literal or an enum.
    except ValueError as error:
        wants_text = "string" in (schema.kinds() or ())
        raise first or SchemaMismatch(
            explain(error) if wants_text else "the answer holds no valid JSON"
        ) from None


def given_by_code(value: Any, schema: Schema) -> Any:
    """A hook's or fallback's value, checked as a model's would be. Raises `ValueError`."""
    if isinstance(value, AIMessage):
        value = reply_text(value)
    return parse(value, schema) if isinstance(value, str) else schema.clean(value)


def answer_entry(
    agent: str, message_id: str, value: Any, key: str | None = None, extras: Any = None
) -> AnswerEntry:
    entry: AnswerEntry = {"kind": "answer", "agent": agent, "id": message_id, "text": as_text(value)}
    if not isinstance(value, str):
        entry["value"] = value
    if key:
        entry["key"] = key
    if extras:
        entry["extras"] = extras
    return entry


def value_of(entry: Spoken | CollectedEntry) -> Any:
    return entry["value"] if entry["kind"] == "collected" else entry.get("value", entry["text"])
