"""A reader gets what validating once gave, on every path that a value can take."""

import datetime
import enum
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import (
    AfterValidator,
    AliasPath,
    Base64Str,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    PlainValidator,
    PrivateAttr,
    RootModel,
    SecretStr,
    TypeAdapter,
    WrapValidator,
    computed_field,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)
from typing_extensions import TypedDict

from graphtroupe import Agent, Context, ForEach, Hooks, Loop, Parallel, Sequential, Session, Step, Tool, build
from graphtroupe.testing import ScriptedModel, call, recording, replaying

Doubled = Annotated[int, AfterValidator(lambda number: number * 2)]


class Cents(BaseModel):
    price: float

    @field_validator("price")
    @classmethod
    def in_cents(cls, value):
        return value * 100


class Aliased(BaseModel):
    due: int = Field(0, serialization_alias="refundDue")
    first: str = Field("", validation_alias=AliasPath("names", 0))


class Lossy(BaseModel):
    model_config = ConfigDict(extra="forbid")
    code: SecretStr
    notes: str = Field(exclude=True)
    day: datetime.date

    @field_serializer("day")
    def british(self, value):
        return value.strftime("%d/%m/%Y")

    @computed_field
    @property
    def year(self) -> int:
        return self.day.year


class Taxed(BaseModel):
    net: int = Field(le=10)
    _steps: list[str] = PrivateAttr(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def raised(cls, data):
        return {"net": data["net"] + 1} if isinstance(data, dict) else data

    @model_validator(mode="after")
    def taxed(self):
        self.net *= 10
        self._steps.append("taxed")
        return self


class Flat(BaseModel):
    size: int

    @model_serializer
    def as_text(self):
        return f"size {self.size}"


@dataclass
class Parcel:
    grams: int

    def __post_init__(self):
        self.grams += 50


class Line(TypedDict):
    count: Doubled


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: Doubled
    y: int


class Mixed(BaseModel):
    model_config = ConfigDict(extra="allow")
    tags: set[int]
    point: Point
    by_day: dict[datetime.date, Decimal]
    raw: Annotated[bytes, AfterValidator(lambda data: data + b"\xff")]
    colour: Colour
    path: Annotated[str, AfterValidator(lambda text: Path(text))]
    inner: list[Cents | Parcel]


class Cat(BaseModel):
    kind: Literal["cat"] = Field(serialization_alias="Kind")
    lives: Doubled


class Dog(BaseModel):
    kind: Literal["dog"] = Field(serialization_alias="Kind")


LOSSY = {"code": "1234", "notes": "private", "day": "2030-01-02"}
MIXED = {"tags": [1], "point": [1, 2], "by_day": {"2030-01-02": "1.10"}, "raw": "a", "colour": "red"}
CASES = {
    "field validator": (Cents, {"price": 2}),
    "aliases": (Aliased, {"due": 40, "names": ["Ada"]}),
    "lossy dump": (Lossy, LOSSY),
    "model validators": (Taxed, {"net": 2}),
    "model serializer": (Flat, {"size": 2}),
    "dataclass": (Parcel, {"grams": 100}),
    "TypedDict": (Line, {"count": 2}),
    "after": (Doubled, 2),
    "before": (Annotated[int, BeforeValidator(lambda number: number + 1)], 2),
    "wrap": (Annotated[int, WrapValidator(lambda number, inner: inner(number) + 1)], 2),
    "plain": (Annotated[int, PlainValidator(lambda number: number + 1)], 2),
    "root model": (RootModel[list[Doubled]], [1, 2]),
    "tagged union": (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "cat", "lives": 2}),
    "list": (list[Taxed], [{"net": 1}, {"net": 2}]),
    "parsed text": (dict[str, tuple[Json[list[int]], Base64Str]], {"a": ["[1]", "aGk="]}),
    "mixed": (Mixed, {**MIXED, "path": "a/b", "inner": [{"price": 1}, {"grams": 1}], "other": 1}),
}


@pytest.fixture(params=CASES)
def case(request):
    kind, answer = CASES[request.param]
    return kind, answer, TypeAdapter(kind).validate_python(answer)


def reader(kind, got, name="read"):
    def read(value: kind) -> str:
        got.append(value)
        return "Read."

    return Step(name, read)


def writer(kind, **options):
    return Agent("clerk", "Fill it in.", **{"output_schema": kind, "output_key": "value", **options})


def send(graph, *answers, **options):
    script = {"clerk": [json.dumps(answer) for answer in answers]}
    result = Session(graph, model=ScriptedModel(script)).send("Go.", **options)
    assert result.status == "done", result.error
    return result


def test_an_answer_reaches_hooks_tests_instructions_and_steps(case):
    kind, answer, wanted = case
    got = []

    def until(value: kind) -> bool:
        got.append(value)
        return True

    def instruction(value: kind) -> str:
        got.append(value)
        return "Say so."

    hooks = Hooks(after_agent=lambda context, value: got.append(value) or value)
    loop = Loop("rounds", [writer(kind, hooks=hooks)], until=until, max_iterations=2)
    branches = Parallel("both", [loop, Step("idle", lambda: "Idle.")])
    team = Sequential("team", [branches, Agent("teller", instruction), reader(kind, got)])
    model = ScriptedModel({"clerk": [json.dumps(answer)], "teller": ["So."]})
    result = Session(build(team), model=model).send("Go.")
    assert got == [wanted] * 4, result.error


def test_a_step_a_fallback_and_a_hook_are_validated_once(case):
    kind, answer, wanted = case

    def make() -> kind:
        return answer

    for first in (
        Step("make", make, output_key="value"),
        writer(kind, fallback=lambda error: answer),
        writer(kind, hooks=Hooks(before_agent=lambda context: answer)),
        writer(
            kind,
            fallback=lambda error: answer,
            hooks=Hooks(after_agent=lambda context, value: json.dumps(answer)),
        ),
    ):
        got = []
        model = ScriptedModel({"clerk": ["No."] * 3})
        result = Session(build(Sequential("team", [first, reader(kind, got)])), model=model).send("Go.")
        assert got == [wanted], result.error


def test_an_input_is_validated_once(case):
    kind, answer, wanted = case
    got = []
    graph = build(reader(kind, got), inputs={"value": kind})
    send(graph, inputs={"value": answer})
    graph.invoke({"messages": "Go.", "value": answer})
    assert got == [wanted] * 2


def test_items_and_the_collected_list(case):
    kind, answer, wanted = case
    items, lists = [], []
    plan = writer(list[kind], output_key="plan")
    body = Sequential("body", [reader(kind, items), Agent("worker", "Do it.", output_schema=kind)])

    def read(results: list[kind]) -> str:
        lists.append(results)
        return "Read."

    each = ForEach("each", body, over="plan", item="value", output_key="results")
    model = ScriptedModel({"clerk": [json.dumps([answer] * 2)], "worker": [json.dumps(answer)] * 2})
    result = Session(build(Sequential("team", [plan, each, Step("sum", read)])), model=model).send("Go.")
    assert items == [wanted] * 2, result.error
    assert lists == [[wanted] * 2], result.error
    assert "__graphtroupe__" not in str(result.state) + str(model.requests)


@pytest.mark.parametrize("key", ["value", "user:value"])
def test_kept_and_user_keys_last_through_turns(case, key):
    kind, answer, wanted = case
    got = []

    def kept(value: kind = None) -> None:
        got.append(value)

    def remembered(user_value: kind = None) -> None:
        got.append(user_value)

    def write(context: Context) -> kind | None:
        return answer if context.message == "Write." else None

    blocks = [Step("read", kept if key == "value" else remembered), Step("write", write, output_key=key)]
    graph = build(Sequential("team", blocks), keep=[key])
    for text in ("Write.", "Again.", "Again."):
        Session(graph, "t1" if key == "value" else None, user="ada").send(text)
    assert got[1:] == [wanted] * 2


def test_a_block_used_as_a_tool_and_its_approval_rule(case):
    kind, answer, wanted = case
    got = []

    class Request(BaseModel):
        value: kind

    def rule(value: kind) -> bool:
        got.append(value)
        return False

    def plain(value: kind) -> str:
        got.append(value)
        return "Done."

    block = Sequential("block", [reader(kind, got)], description="Reads.", input_schema=Request)
    clerk = Agent("clerk", "Call.", tools=[Tool(block, approval=rule), Tool(plain, approval=rule)])
    model = ScriptedModel({"clerk": [call("block", value=answer), call("plain", value=answer), "Done."]})
    result = Session(build(clerk), model=model).send("Go.")
    assert got == [wanted] * 4, result.error


def test_a_fork_edit_is_validated_once(case):
    kind, answer, wanted = case
    got = []
    graph = build(
        Sequential("team", [Step("make", lambda: answer, output_key="value"), reader(kind, got)]),
        inputs={"value": kind | None},
    )
    session = Session(graph)
    session.send("Go.")
    result = session.fork({"value": json.dumps(answer)}).resume()
    assert got == [wanted] * 2, result.error


def test_people_and_models_see_the_ordinary_json():
    seen = []
    look = Step("look", lambda value: seen.append(value) or "Seen.")
    graph = build(
        Sequential("team", [writer(Lossy), look, Agent("teller", "{value} on {value.day} of {value.year}")])
    )
    shown = {"code": "**********", "day": "02/01/2030", "year": 2030}
    model = ScriptedModel({"clerk": [LOSSY] * 2, "teller": ["So."] * 2})
    session = Session(graph, model=model)
    assert session.send("Go.").state == {"value": shown}
    assert graph.invoke({"messages": "Go."}, context={"model": model})["value"] == shown
    assert seen == [shown] * 2
    assert f"{json.dumps(shown)} on 02/01/2030 of 2030" in model.requests[1].system
    assert "__graphtroupe__" not in str(session.events())


@pytest.mark.parametrize("annotation", [Taxed, Any, list[Taxed], dict[str, Taxed]])
def test_an_instance_was_validated_when_it_was_made(annotation):
    def wrapped():
        return {list[Taxed]: [Taxed(net=1)], dict[str, Taxed]: {"a": Taxed(net=1)}}.get(
            annotation, Taxed(net=1)
        )

    def make() -> annotation:
        return wrapped()

    got = []
    send(
        build(
            Sequential(
                "team",
                [
                    Step("make", make, output_key="value"),
                    reader(Taxed if annotation is Any else annotation, got),
                ],
            )
        )
    )
    assert got == [wrapped()]


@pytest.mark.parametrize(
    ("written", "answer", "read", "wanted"),
    [
        (dict, {"price": 2}, Cents, Cents(price=2)),
        (Cents, {"price": 2}, dict, {"price": 200}),
        (Cents, {"price": 2}, Cents | None, Cents(price=2)),
        (int, 2, Doubled, 4),
        (Doubled, 2, int, 4),
        (Doubled, 2, Annotated[int, AfterValidator(lambda number: number + 1)], 5),
    ],
)
def test_a_reader_of_another_type_runs_only_its_own_validators(written, answer, read, wanted):
    got = []
    send(build(Sequential("team", [writer(written), reader(read, got)])), answer)
    assert got == [wanted]


def test_defaults_and_private_attributes_are_made_once():
    made, got = iter(range(100)), []

    class Ticket(BaseModel):
        number: int = Field(default_factory=lambda: next(made), exclude=True)
        _serial: int = PrivateAttr(default_factory=lambda: next(made))
        _lock: Any = PrivateAttr(default_factory=threading.Lock)

    send(build(Sequential("team", [writer(Ticket), reader(Ticket, got), reader(Ticket, got, "again")])), {})
    assert [(t.number, t._serial, t.model_fields_set, t._lock.locked()) for t in got] == [
        (0, 1, set(), False)
    ] * 2


def test_a_reader_that_does_not_fit_names_the_key():
    graph = build(
        Sequential("team", [Step("make", lambda: {"cost": 1}, output_key="value"), reader(Cents, [])])
    )
    assert (
        'takes "value" as Cents, but the value does not fit: price: Field required'
        in Session(graph).send("Go.").error
    )


def test_the_stored_form_cannot_be_passed_as_an_input():
    graph = build(reader(Aliased, []), inputs={"value": Aliased})
    with pytest.raises(Exception, match=r'input "value".*reserved'):
        Session(graph).send(
            "Go.", inputs={"value": {"__graphtroupe__": {"visible": {}, "sealed": {"due": "x"}}}}
        )


class Order(BaseModel):
    secret: Lossy
    lines: list[Cents]
    due: int = Field(0, serialization_alias="refundDue")
    weight: Doubled
    total: float = 0

    @model_validator(mode="after")
    def summed(self):
        self.total = sum(line.price for line in self.lines)
        return self


def test_a_fork_that_edits_the_json_changes_only_what_was_edited():
    got, order = [], {"secret": LOSSY, "lines": [{"price": 1}, {"price": 2}], "due": 40, "weight": 3}
    session = Session(
        build(Sequential("team", [writer(Order), reader(Order, got)])),
        model=ScriptedModel({"clerk": [order]}),
    )
    shown = session.send("Go.").state["value"]
    session.fork(
        {"value": json.dumps({**shown, "refundDue": 50, "lines": [shown["lines"][1], {"price": 5}]})}
    ).resume()
    assert got[1] == Order(**{**order, "due": 50, "lines": [{"price": 2}, {"price": 5}]})
    assert got[1].total == 700


@pytest.mark.parametrize("name", ["field validator", "aliases", "after", "dataclass", "tagged union"])
def test_a_value_that_was_stored_as_its_json_alone_is_not_validated_again(name):
    kind, answer = CASES[name]
    adapter, got = TypeAdapter(kind), []
    graph = build(
        Sequential("team", [Step("wait", lambda: interrupt("Go on?")), reader(kind, got)]),
        inputs={"value": kind},
        checkpointer=InMemorySaver(),
    )
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"messages": "Go.", "value": answer}, config)
    dumped = adapter.dump_python(adapter.validate_python(answer), mode="json", by_alias=True)
    graph.invoke(Command(resume="Yes.", update={"_exact": {"value": None}}), config)
    assert [adapter.dump_python(value, mode="json", by_alias=True) for value in got] == [dumped]


def test_a_value_is_whole_after_a_restart(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        f"""
import sys
from graphtroupe import Session, Step, build
from {__name__} import CASES, TypeAdapter

for name, (kind, answer) in CASES.items():
    def read(value: kind) -> str:
        return str(value == TypeAdapter(kind).validate_python(answer))

    graph = build(Step("read", read), inputs={{"value": kind}}, keep=["value"])
    result = Session(graph, name).send("Go.", inputs={{"value": answer}} if sys.argv[1] == "write" else None)
    assert result.reply == "True", (name, result)
"""
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "GRAPHTROUPE_HOME": str(tmp_path)}
    for action in ("write", "read"):
        subprocess.run([sys.executable, program, action], env=environment, check=True)


def test_a_title_does_not_show_a_secret_input():
    session = Session(build(reader(Lossy, []), inputs={"value": Lossy}))
    session.send("", inputs={"value": LOSSY})
    assert "'code': '**********'" in session.export("json")
    assert "__graphtroupe__" not in session.export("json")


def test_a_replay_gives_a_hook_the_result_as_the_tool_made_it(tmp_path):
    got = []

    def quote() -> Cents:
        return Cents(price=2)

    hooks = Hooks(after_tool=lambda context, name, args, result: got.append(result))
    graph = build(Agent("clerk", "Quote.", tools=[quote], hooks=hooks))
    with recording(tmp_path / "run.json"):
        Session(graph, model=ScriptedModel({"clerk": [call("quote"), "Done."]})).send("Go.")
    with replaying(tmp_path / "run.json"):
        Session(graph, model="gemini:any").send("Go.")
    assert got == [Cents(price=2)] * 2


Capped = Annotated[int, Field(le=500), AfterValidator(lambda euros: euros * 100)]


class CappedPrice(BaseModel):
    amount: Capped


@pytest.mark.parametrize(("kind", "stored"), [(Capped, 20000), (CappedPrice, {"amount": 20000})])
def test_a_kept_value_with_no_exact_form_is_not_held_to_the_bounds_on_its_input(kind, stored):
    """The first release stored only what the validator gave."""
    seen = []

    def read(price: kind = None):
        seen.append(getattr(price, "amount", price))

    thread = Session(build(Step("s", lambda: stored, output_key="price"), keep=["price"])).send("Go").thread
    result = Session(build(Step("s", read), inputs={"price": kind | None}, keep=["price"]), thread).send("Go")
    assert (result.state, seen) == ({"price": stored}, [20000])
