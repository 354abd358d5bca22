"""Tools, steps and instructions in the forms that people write."""

import functools
import json
import sqlite3
import typing
from dataclasses import dataclass
from typing import Annotated

import pytest
from langchain_core.tools import tool

from graphtroupe import Agent, Sequential, Session, Step, Tool, build
from graphtroupe.errors import WiringWarning
from graphtroupe.events import ModelStarted, Notice
from graphtroupe.testing import ScriptedModel, call
from tests.support.teams import problem, run, said

if typing.TYPE_CHECKING:
    import graphtroupe
    from graphtroupe import Context


def use(given, **args):
    """The text that the model got back, the tool as it was offered, and the notices."""
    script = [lambda request: call(request.tools[0], **args), "Done."]
    model, events = ScriptedModel({"a": script}), []
    Session(build(Agent("a", "", tools=[given])), model=model).send("Go", on_event=events.append)
    offered = next(event.tools[0] for event in events if isinstance(event, ModelStarted))
    return model.requests[1].messages[-1].text, offered, [e.text for e in events if isinstance(e, Notice)]


def add(a, b):
    return a + b


def test_a_parameter_with_no_type_gets_what_the_model_gave():
    assert [use(add, a=a, b=b)[0] for a, b in [(2, 3), ("2", "3"), ([1], [2])]] == ["5", "23", "[1, 2]"]
    kinds = [option["type"] for option in use(add)[1]["parameters"]["properties"]["a"]["anyOf"]]
    assert kinds == ["string", "number", "boolean", "object", "array"]


def test_a_default_or_the_docstring_may_give_the_type():
    def pad(count, code="0"):
        """Pad.

        Args:
            count (int): How often.
        """
        return code * count

    assert use(pad, count="2", code=7)[0] == "77"


class Town(typing.TypedDict):
    name: str
    near: typing.NotRequired[list["Town"]]


@dataclass
class Parcel:
    to: Town


def ship(parcels: list[Parcel]):
    return parcels[0].to["near"][0]["name"]


def search(words: str, *args, **extra):
    return [words, args, extra]


def total(start: int, /, step: int = 1, *numbers: int, unit: str = ""):
    return f"{start + step * sum(numbers)}{unit}"


def locate(**town: typing.Unpack[Town]):
    return town


def whoami(context: "Context", other: "graphtroupe.Context | None" = None):
    return context.agent + other.agent


async def scale(database: sqlite3.Connection, factor: int, value: int, unit: "Unknown"):  # noqa: F821
    """Scale."""
    return f"{factor * value} {unit}"


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@dataclass
class Shop:
    stock: int

    @logged
    def left(self, sold: "int"):
        return self.stock - sold

    async def __call__(self, sold: int):
        """Sell."""
        return self.left(sold)


@tool
def launch(args: str):
    """Launch."""
    return args


double = lambda n: n * 2  # noqa: E731
nested = functools.partial(functools.update_wrapper(functools.partial(scale, None), scale), 2, unit="m")


@pytest.mark.parametrize(
    ("given", "name", "args", "wanted"),
    [
        (ship, "ship", {"parcels": [{"to": {"name": "Ely", "near": [{"name": "Soham"}]}}]}, "Soham"),
        (search, "search", {"words": "tea"}, '["tea", [], {}]'),
        (total, "total", {"start": 1, "step": 2, "numbers": [3, "4"], "unit": "g"}, "15g"),
        (locate, "locate", {"name": "Ely", "near": []}, '{"name": "Ely", "near": []}'),
        (whoami, "whoami", {}, "aa"),
        (nested, "scale", {"value": 4}, "8 m"),
        (Shop(5), "Shop", {"sold": 1}, "4"),
        (Shop(5).left, "left", {"sold": "2"}, "3"),
        (functools.cache(add), "add", {"a": 1, "b": 2}, "3"),
        (double, "double", {"n": 4}, "8"),
        (launch, "launch", {"args": "-v"}, "-v"),
    ],
)
def test_a_tool_is_offered_its_own_parameters_and_runs(given, name, args, wanted):
    result, offered, _ = use(given, **args)
    assert (result, offered["name"], list(offered["parameters"]["properties"])) == (wanted, name, list(args))


def test_a_partial_and_an_object_are_described():
    assert [use(given)[1]["description"] for given in (nested, Shop(1))] == ["Scale.", "Sell."]
    named = functools.partial(add, 1)
    named.__name__, named.__doc__ = "next_one", "Add one."
    offered = use(named)[1]
    assert (offered["name"], offered["description"]) == ("next_one", "Add one.")


def test_the_model_cannot_change_what_a_partial_gives():
    assert "Extra inputs" in use(functools.partial(search, user="bo"), words="a", user="eve")[0]


def test_a_function_that_hides_its_name_or_parameters_is_refused():
    assert "a lambda has no name" in problem(Agent("a", "", tools=[lambda n: n]))

    def wrapper(*args, **kwargs): ...

    assert "functools.wraps" in problem(Agent("a", "", tools=[wrapper]))
    assert '"*keys"' in problem(Step("s", lambda *keys: 1))


def test_steps_and_instructions_take_the_same_forms():
    def instruct(town: Town, /, context: "Context", *, greeting, **rest):
        return f"{greeting} {town['name']} {context.agent} {rest['n']}"

    def renamed(town: Town, database: sqlite3.Connection) -> Town:
        return {"name": town["name"].upper()}

    blocks = [
        Agent("a", "", output_schema=Town, output_key="town"),
        Step("n", functools.partial(add, 1, b=2), output_key="n"),
        Step("rename", functools.partial(renamed, database=None), output_key="town"),
        Agent("c", functools.partial(instruct, greeting="Hello")),
    ]
    state, _ = run(Sequential("s", blocks), {"a": [{"name": "Ely"}], "c": lambda request: request.system})
    assert said(state)[-1][1].endswith("Hello ELY c 3")


def test_an_approval_rule_may_take_all_the_arguments():
    graph = build(Agent("a", "", tools=[Tool(add, approval=lambda **args: args.get("a", 0) > 1)]))
    model = ScriptedModel({"a": [call("add", a=1, b=1), call("add", a=2, b=1)]})
    assert [asked.args["a"] for asked in Session(graph, model=model).send("Go").approvals] == [2]


GOOGLE = """Find a book.

Args:
    title (str): Its title,
        or part of it.
    year: When it came out.

Note:
    Slow at night.
"""
NUMPY = """Find a book.

Parameters
----------
title : str
    Its title,
    or part of it.
year : int, optional
    When it came out.

Notes
-----
Slow at night.
"""
SPHINX = """Find a book.

:param str title: Its title,
    or part of it.
:param year: When it came out.
:type year: int

Slow at night.
"""


@pytest.mark.parametrize(
    ("docstring", "rest"),
    [
        (GOOGLE, "Note:\n    Slow at night."),
        (NUMPY, "Notes\n-----\nSlow at night."),
        (SPHINX, "Slow at night."),
    ],
)
def test_a_parameter_s_description_moves_to_its_schema(docstring, rest):
    def find(title: str, year: int = 0): ...

    find.__doc__ = docstring
    offered = use(find)[1]
    assert offered["description"] == f"Find a book.\n\n{rest}"
    assert offered["parameters"]["properties"] == {
        "title": {"type": "string", "description": "Its title, or part of it."},
        "year": {"type": "integer", "description": "When it came out."},
    }


@pytest.mark.parametrize(
    "docstring", [GOOGLE, NUMPY, SPHINX, GOOGLE.replace("year:", "year -"), "Args:\ntitle"]
)
def test_no_word_of_a_docstring_is_lost_or_sent_twice(docstring):
    def find(title: Annotated[str, "Exactly."], year: int = 0): ...

    find.__doc__ = docstring
    sent = json.dumps(use(find)[1])
    for words in ("Its title", "When it came out.", "Slow at night."):
        assert sent.count(words) == docstring.count(words)
    assert "Exactly." in sent


def test_return_direct_is_warned_about():
    direct = tool(return_direct=True, description="Add.")(add)
    with pytest.warns(WiringWarning, match="return_direct"):
        notices = use(direct, a=1, b=2)[2]
    assert ["return_direct" in notice for notice in notices] == [True]


def filtered(words: str, **filters: str):
    return words


def unwrapped(**kwargs):
    return kwargs


@pytest.mark.parametrize(
    ("given", "text"),
    [(add, "no type for a, b.*`a: str`"), (filtered, "cannot fill in"), (unwrapped, "functools.wraps")],
)
def test_build_warns_of_what_a_signature_leaves_open(given, text):
    with pytest.warns(WiringWarning, match=text):
        assert use(given)[2] == []


@pytest.mark.filterwarnings("error")
def test_a_signature_that_leaves_nothing_open_gets_no_warning():
    build(Agent("a", "", tools=[search, total, locate, nested, whoami]))


def named(name):
    function = functools.partial(total, 1)
    function.__name__ = name
    return function


def test_a_partial_keeps_its_functions_name_if_providers_would_refuse_its_own():
    assert [use(named(name))[1]["name"] for name in ("from_one", "From one")] == ["from_one", "total"]


def test_a_call_that_waits_under_the_name_of_a_partials_function_resumes():
    model = ScriptedModel({"a": [call("total", numbers=[2]), "Done."]})
    old, new = (build(Agent("a", "", tools=[Tool(named(n), approval=True)])) for n in ("total", "from_one"))
    thread = Session(old, model=model).send("Go").thread
    assert Session(new, thread, model=model).resume(approve=True).status == "done"
    assert model.requests[1].messages[-1].text == "3"
