"""Puts a question to the user, for an `Ask` or a call of `ask_user`. It is a LangGraph interrupt.

As with an approval, an answer is taken out of the task's queue and stored in it again beside its
question. So it is judged once, and the history holds the words that the person was really shown.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypedDict

from langchain_core.messages import HumanMessage
from pydantic_core import to_jsonable_python

from graphtroupe.declare.blocks import Ask
from graphtroupe.declare.exact import visible
from graphtroupe.declare.schemas import Schema, explain, schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.errors import StepError, UsageError
from graphtroupe.events import AgentFinished
from graphtroupe.files.blocks import block_of, files_of
from graphtroupe.format import CONTENT, Entry, QuestionEntry, is_question
from graphtroupe.nodes.context import NodeContext, Outcome
from graphtroupe.nodes.hooks import evaluate, report_failure
from graphtroupe.nodes.interrupts import TaskInterrupts
from graphtroupe.nodes.turn import check_message
from graphtroupe.runtime.frame import Frame

_FORMS = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "yes or no",
    "string": "text",
    "null": "null",
    "array": "a JSON list",
    "object": "a JSON object",
}


class _Record(TypedDict):
    """Stored in checkpoints, so a field may be added but never renamed."""

    asked: dict[str, Any]
    """The interrupt's value."""
    answer: str
    attachments: list[dict[str, Any]]


def run_ask(node: NodeContext) -> Outcome:
    site, block = node.site, node.site.block
    assert isinstance(block, Ask) and site.schema is not None

    def question() -> str:
        assert site.reader is not None
        what = f'The question of "{site.name}"'
        text = evaluate(node, site.reader, what, node.scope.readable)
        if not (isinstance(text, str) and text.strip()):
            raise StepError(f"{what} is {text!r:.80}. It must be text that is not blank.")
        return text

    node.announce()
    with report_failure(node.frame):
        asked, value = ask(node.frame, node.frame.task, question, site.schema, block.output_key)
    asked[-1]["value"] = value
    outcome = Outcome([*asked])
    if block.output_key is not None and value is not None:
        asked[-1]["key"] = block.output_key
        outcome.keys[block.output_key] = value
    node.frame.emit(AgentFinished, keys=visible(outcome.keys))
    return outcome


def call_ask_user(node: NodeContext, entries: list[Entry], arguments: dict[str, Any]) -> Any:
    """The result of a call of `ask_user`. Adds the question and its answer to `entries`."""
    if not arguments["question"].strip():
        return {"error": "The question is empty."}
    call = node.packet["call"]
    asked, answer = ask(node.frame, call, lambda: arguments["question"], schema_of(str), None)
    for entry in asked:
        entry["call"] = call
    entries += asked
    return answer


def ask(
    frame: Frame, id: str, question: Callable[[], str], schema: Schema, key: str | None
) -> tuple[list[QuestionEntry], Any]:
    """Pauses until an answer fits. Gives an entry for each try, and the value in stored form."""
    task = TaskInterrupts.current()
    if task is None or not task.can_pause:
        raise UsageError(
            f'"{frame.agent}" asks the user a question, and the graph has no checkpointer to wait with. '
            "Run it in a Session, or give it one: build(..., checkpointer=InMemorySaver())."
        )

    def is_mine(answer: Any) -> bool:  # A task may put several questions, one after another.
        return _is_record(answer) and answer["asked"]["call"].startswith(f"{id}-q")

    def interrupt_value(problem: str | None) -> dict[str, Any]:
        text = "\n".join(filter(None, [problem, question()]))
        return {
            "type": "question",
            "question": frame.run.redact(text),
            "call": f"{id}-q{sum(map(is_mine, task.answers))}",
            "path": list(frame.path),
            "span": frame.span,
            "place": list(frame.place),
        } | ({"problem": frame.run.redact(problem)} if problem else {})

    problem, answered = None, True
    if (waiting := task.waiting()) and is_mine({"asked": waiting.value}):
        task.answers[waiting.position :] = filter(_is_record, task.answers[waiting.position :])
        if len(task.answers) == waiting.position:
            given, problem = task.answer_to(waiting.id), waiting.value.get("problem")
            if answered := given is not None:
                task.answers.append(_record(frame, waiting.value, given))
    elif (given := task.unasked_answer()) is not None:  # `update_state` drops a thread's interrupts.
        task.answers.append(_record(frame, interrupt_value(None), given))

    records: list[_Record] = list(filter(is_mine, task.answers))
    if not (records and answered):
        task.pause(interrupt_value(problem), schema.json)
    try:
        value = _value(records[-1], schema)
    except ValueError as error:
        fit = f'"{key or frame.agent}": {explain(error).rstrip(".")}'
        problem = f"That answer does not fit {fit}. Answer with {_form(schema)}."
        task.pause(interrupt_value(problem), schema.json)
    return [_entry(frame.agent, record) for record in records], value


def _record(frame: Frame, asked: dict[str, Any], given: Any) -> _Record:
    """`given` is text, data or, from a `Session`, a message's content."""
    if isinstance(given, dict) and given.keys() == {CONTENT}:
        message = HumanMessage(given[CONTENT])
    else:
        message = HumanMessage(as_text(to_jsonable_python(given, fallback=str)))
    check_message([message], optional=True)
    attachments = [block_of(each) for each in files_of(message)]
    return _Record(asked=asked, answer=frame.run.redact(str(message.text)), attachments=attachments)


def _is_record(answer: Any) -> bool:
    return isinstance(answer, dict) and is_question(answer.get("asked"))


def _entry(agent: str, record: _Record) -> QuestionEntry:
    asked = record["asked"]
    entry = QuestionEntry(
        kind="question", agent=agent, id=asked["call"], text=asked["question"], answer=record["answer"]
    )
    if record["attachments"]:
        entry["attachments"] = record["attachments"]
    return entry


def _value(record: _Record, schema: Schema) -> Any:
    """Raises `ValueError`. Unlike a model's reply, a person's sentence is not searched for a value."""
    text = record["answer"].strip()
    if not (text or record["attachments"]):
        raise ValueError("it is empty")
    if schema.annotation is str:
        return text
    errors = []
    bare = text.rstrip(".!").removeprefix("#")  # As in "Yes!" and "#1042".
    for reading in (*_readings(text, schema), *_readings(bare or text, schema)):
        try:
            value = schema.dump(schema.load(reading))
        except ValueError as error:
            errors.append(error)
            continue
        try:  # "nan" would pass every test of an amount's size.
            json.dumps(visible(value), allow_nan=False)
        except ValueError:
            raise ValueError("it is not a finite number") from None
        return value
    raise errors[0]


def _readings(text: str, schema: Schema) -> list[Any]:
    choices = list(_choices(schema.shapes()))
    same = [each for each in choices if as_text(each) == text]
    if named := same or [each for each in choices if as_text(each).casefold() == text.casefold()]:
        return named[:1]
    if schema.kinds() != {"string"}:
        with suppress(ValueError, RecursionError):
            return [json.loads(text), text]
    return [text]


def _choices(shapes: Iterable[dict[str, Any]]) -> Iterator[Any]:
    for shape in shapes:
        yield from [shape["const"]] if "const" in shape else shape.get("enum", ())


def _form(schema: Schema) -> str:
    """What fits, in words for the person who answers."""
    forms: list[str] = []
    for shape in schema.shapes():
        if choices := list(_choices([shape])):
            forms += map(as_text, choices)
        elif fields := shape.get("properties"):
            forms.append(f"a JSON object with {', '.join(fields)}")
        elif shape.get("format") == "date":
            forms.append("a date as YYYY-MM-DD")
        else:
            forms.append(_FORMS.get(str(shape.get("type")), "text"))
    return " or ".join(dict.fromkeys(forms))
