"""Functions and types as people write them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command
from pydantic import BaseModel, Field, field_validator

from graphtroupe import Agent, ForEach, Loop, Sequential, Step, ask_model
from graphtroupe.declare.tools import define_tool
from graphtroupe.errors import StepError
from graphtroupe.testing import call
from tests.support.teams import problem, run, said

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Point:
    x: int


class Place(BaseModel):
    point: Point | None = None


def result_of(given, **args):
    _, model = run(Agent("a", "", tools=[given]), {"a": [call(define_tool(given).name, **args), "Done."]})
    return model.requests[1].messages[-1].text


def test_a_class_may_be_local():
    class Verdict(BaseModel):
        ok: bool

    def flip(verdict: Verdict) -> Verdict:
        return Verdict(ok=not verdict.ok)

    judge = Agent("judge", "", output_schema=Verdict, output_key="verdict")
    state, _ = run(Sequential("s", [judge, Step("flip", flip, output_key="other")]), {"judge": {"ok": True}})
    assert state["other"] == {"ok": False}
    assert result_of(flip, verdict={"ok": False}) == '{"ok": true}'


def test_types_are_found_behind_wrappers_and_objects():
    def shift(point: Point, by: int) -> int:
        return point.x + by

    class Shifter:
        def __call__(self, point: Point) -> int:
            return point.x + 1

    for given in (functools.partial(shift, by=1), Shifter(), Shifter().__call__):
        assert result_of(given, point={"x": 1}) == "2"


def test_only_a_step_needs_its_return_type():
    def price() -> Decimal:
        return 3

    assert result_of(price) == "3"
    assert "'Decimal' is not defined" in problem(Step("price", price, output_key="price"))


def test_a_default_types_its_parameter_and_text_describes_it():
    def find(word: Annotated[str, "What to find."], limit=3, exact=False, site: str = None):  # noqa: RUF013
        return [limit, exact, site]

    assert result_of(find, word="a", limit="4", exact=True, site=None) == "[4, true, null]"
    assert define_tool(find).spec["parameters"]["properties"]["word"]["description"] == "What to find."


def test_a_langchain_tool_s_list_stays_a_list():
    @tool
    def prices(call_id: Annotated[str, InjectedToolCallId]) -> list[str]:
        """List prices."""
        return ["1", "20"]

    assert result_of(prices) == '["1", "20"]'


def test_a_langchain_tool_class_may_be_async_only():
    class Fetch(BaseTool):
        name: str = "fetch"
        description: str = "Fetch."

        def _run(self):
            raise NotImplementedError

        async def _arun(self):
            return "Fetched."

    assert result_of(Fetch()) == "Fetched."


def wants_state(given: Annotated[dict, InjectedState]):
    """Read the state."""


def wants_runtime(given: ToolRuntime):
    """Read the runtime."""


def wants_config(given: RunnableConfig):
    """Read the config."""


@pytest.mark.parametrize("given", [tool(wants_state), tool(wants_runtime), wants_config])
def test_a_tool_that_could_never_be_called_is_refused(given):
    text = problem(Agent("a", "", tools=[given]))
    assert '"given"' in text and "Context" in text


def test_a_command_is_not_dropped_in_silence():
    def jump():
        return Command(update={"key": 1})

    assert "Command, which is not applied" in result_of(jump)
    with pytest.raises(StepError, match="returned a Command"):
        run(Step("jump", jump), {})


def test_a_step_may_return_a_model_s_reply():
    def ask() -> AIMessage:
        return ask_model("a", "", "Hi")

    assert said(run(Step("a", ask), {"a": ["Hello."]})[0]) == [("a", "Hello.")]


def test_an_untyped_step_is_held_to_the_type_of_its_key():
    root = Sequential(
        "s", [Agent("a", "", output_schema=int, output_key="n"), Step("b", lambda: "many", output_key="n")]
    )
    with pytest.raises(StepError, match='"b" must return int'):
        run(root, {"a": ["1"]})


def test_the_items_of_one_for_each_do_not_type_those_of_the_next():
    def double(item: int) -> int:
        return item * 2

    blocks = [
        Agent("a", "", output_schema=list[str], output_key="words"),
        Step("count", lambda: [1], output_key="numbers"),
        ForEach("first", Step("echo", lambda item: item), over="words"),
        ForEach("second", Step("double", double), over="numbers", output_key="doubled"),
    ]
    assert run(Sequential("s", blocks), {"a": ['["x"]']})[0]["doubled"] == [2]


def test_a_schema_may_have_an_alias_and_a_validator_that_trips():
    class Name(BaseModel):
        first: str = Field(validation_alias="firstName")

        @field_validator("first", mode="before")
        @classmethod
        def trim(cls, value):
            return value.strip()

    def greet(name: Name) -> str:
        return name.first

    root = Sequential("s", [Agent("a", "", output_schema=Name, output_key="name"), Step("greet", greet)])
    state, model = run(root, {"a": [{"firstName": 1}, {"firstName": " Ada"}]})
    assert "AttributeError" in model.requests[1].text
    assert said(state)[-1] == ("greet", "Ada")


def after_a_place(block):
    return Sequential("s", [Agent("a", "", output_schema=Place, output_key="place"), block])


ROWS = Step("table", lambda: [[1]], output_key="rows")
NESTED = ForEach("outer", ForEach("inner", Agent("a", ""), over="item"), over="rows")


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        (after_a_place(Agent("b", "{place.point.x}")), '"point" may be None. Write {place.point.x?}'),
        (Agent("a", "", tools=[Agent("b", "{x.y}", description="B.", input_schema=Point)]), 'no field "y"'),
        (Agent("a", "", output_schema={"type": "object"}), "it is a dict, not a type"),
        (Step("s", lambda messages: 1), "a parameter of type Context"),
        (Loop("my loop", [Agent("a", "")], max_iterations=1), "writes its outcome under its name"),
        (Sequential("s", [ROWS, NESTED]), "another name with item="),
    ],
)
def test_a_slip_is_named_before_the_run(root, reason):
    assert reason in problem(root)
