"""The model gets all of a tool's result, or is told what was left out."""

import asyncio
import collections
import datetime
import io
import ipaddress
import itertools
import json
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from types import MappingProxyType, SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import httpx
import numpy as np
import pandas as pd
import pyarrow
import pytest
import sqlalchemy
from langchain_core.tools import BaseTool, tool
from PIL import Image
from pydantic import BaseModel

from graphtroupe import Agent, Hooks, Session, Step, Tool, build
from graphtroupe.declare import tool_results
from graphtroupe.errors import StepError
from graphtroupe.events import Notice
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.support.teams import PATIENCE, run

LONG = "Returns are free for thirty days after delivery, except on sale items"


class Plain:
    def __init__(self, **fields):
        vars(self).update(fields)


class Money(Plain):
    def __str__(self):
        return "5 EUR"


class User(Plain):
    def __repr__(self):
        return f"<User {self.name}>"


class Report(Plain):
    def __str__(self):
        return str(self.table)

    @property
    def size(self):
        return len(self.table)


class Word(str):
    pass


class Page(BaseModel):
    body: Any


@dataclass
class Box:
    held: Any


def query(sql, row_factory=None):
    database = sqlite3.connect(":memory:")
    database.row_factory = row_factory
    return database.execute(sql)


def alchemy(sql):
    return sqlalchemy.create_engine("sqlite://").connect().execute(sqlalchemy.text(sql))


def cycle():
    node = {"name": "a"}
    node["self"] = node
    return node


def seen(given, hooks=None, **options):
    agent = Agent("a", "", tools=[given], hooks=hooks)
    _, model = run(agent, {"a": [call("fetch"), "Done."]}, **options)
    return model.requests[1].messages[-1].text


def returning(make):
    def fetch():
        """Fetch."""
        return make()

    return fetch


DAYS = pd.to_datetime(["2030-01-02", None])
CASES = {
    "long cell": (lambda: pd.DataFrame({"p": [LONG]}), [{"p": LONG}]),
    "xml": (lambda: [ElementTree.fromstring("<a>b<c /></a>")], ["<a>b<c /></a>"]),
    "response": (lambda: httpx.Response(404, text=LONG), {"status": 404, "body": LONG}),
    "match": (lambda: re.match(r"(\w+).*", LONG), {"match": LONG, "groups": ["Returns"]}),
    "many rows": (lambda: pd.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
    "index": (lambda: pd.DataFrame({"n": [1]}, index=["tea"]), [{"index": "tea", "n": 1}]),
    "two levels": (
        lambda: pd.DataFrame({"a": ["x"], "b": [2], "n": [1.5]}).set_index(["a", "b"]),
        [{"a": "x", "b": 2, "n": 1.5}],
    ),
    "twin columns": (lambda: pd.DataFrame([[1, 2]], columns=["n", "n"]), [{"n": 1, "n (2)": 2}]),
    "no rows": (lambda: pd.DataFrame({"n": []}), {"columns": ["n"], "rows": []}),
    "missing": (
        lambda: pd.DataFrame({"d": DAYS, "n": pd.array([1, None]), "f": np.float32([0.1, np.nan])}),
        [{"d": "2030-01-02T00:00:00", "n": 1, "f": 0.1}, {"d": None, "n": None, "f": None}],
    ),
    "series": (lambda: pd.Series([1], index=["tea"], name="sold"), {"sold": {"tea": 1}}),
    "twin labels": (
        lambda: pd.Series([1, 2], index=["a", "a"]),
        [{"index": "a", "value": n} for n in (1, 2)],
    ),
    "array": (lambda: np.arange(2000).reshape(2, -1), [list(range(1000)), list(range(1000, 2000))]),
    "scalars": (lambda: [np.bool_(False), np.int64(3), np.float32(0.1), np.str_("a")], [False, 3, 0.1, "a"]),
    "numpy dates": (
        lambda: np.array(["2030-01-02", "NaT"], "datetime64[ns]"),
        ["2030-01-02T00:00:00.000000000", None],
    ),
    "records": (lambda: np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), [{"a": 1, "b": 2.5}]),
    "masked": (lambda: np.ma.array([1.0, 2.0], mask=[0, 1]), [1.0, None]),
    "arrow": (lambda: pyarrow.table({"n": range(50)}), [{"n": n} for n in range(50)]),
    "rows": (lambda: query("select 1 as id, 2 as id", sqlite3.Row).fetchall(), [{"id": 1, "id (2)": 2}]),
    "cursor": (lambda: {"found": query("select 'Tea' as item")}, {"found": [{"item": "Tea"}]}),
    "alchemy": (lambda: alchemy("select 1 as n"), [{"n": 1}]),
    "alchemy mappings": (lambda: alchemy("select 1 as n").mappings().all(), [{"n": 1}]),
    "mapping": (
        lambda: MappingProxyType({1: "a", "1": "b", (2, 3): "c"}),
        {"1": "a", "1 (2)": "b", "2,3": "c"},
    ),
    "collections": (
        lambda: [{1}, range(2), collections.deque([3]), {"a": 4}.values()],
        [[1], [0, 1], [3], [4]],
    ),
    "plain object": (lambda: Plain(n=np.int8(1), _key="x"), {"n": 1}),
    "shortened text": (lambda: Report(table=np.arange(2000)), {"table": list(range(2000)), "size": 2000}),
    "types": (lambda: pd.DataFrame({"n": [1]}).dtypes, {"n": "int64"}),
    "buffer": (lambda: [io.BytesIO(b"a\nb")], ["a\nb"]),
    "nested": (lambda: Box(Page(body=SimpleNamespace(n=np.arange(2)))), {"held": {"body": {"n": [0, 1]}}}),
    "text of its own": (
        lambda: [
            Money(cents=500),
            ipaddress.ip_network("10.0.0.0/8"),
            Decimal("0.10"),
            Word("a"),
            User(name="Bo"),
        ],
        ["5 EUR", "10.0.0.0/8", "0.10", "a", "<User Bo>"],
    ),
    "numbers": (lambda: [2**70, 10**5000, float("-inf")], [2**70, "1" + "0" * 5000, "-Infinity"]),
    "dates": (lambda: {datetime.date(2030, 1, 2): b"tea"}, {"2030-01-02": "tea"}),
    "lazy": (lambda: {"a": map(str, [1]), "b": Box(iter([2]))}, {"a": ["1"], "b": {"held": [2]}}),
    "lazy in a model": (lambda: Page(body=iter([1])), {"body": [1]}),
}


@pytest.mark.parametrize("name", CASES)
def test_all_the_data_arrives(name):
    make, wanted = CASES[name]
    assert json.loads(seen(returning(make))) == wanted


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Image.new("RGB", (0, 0)), "An image (Image) that could not be saved"),
        (lambda: b"\xff\xfe", "Binary data of 2 bytes"),
        (lambda: Page(body=b"\xff"), "Binary data"),
        (cycle, "circular reference"),
        (threading.Lock, "type lock"),
        (lambda: User(name="Bo", password="x1"), "More of this User (password)"),
        (lambda: Plain(ids=itertools.count()), "unread count"),
        (lambda: 1 << 1_000_000, "An integer"),
    ],
)
def test_what_is_left_out_is_named_and_the_rest_arrives(make, named):
    data = json.loads(seen(returning(lambda: {"odd": make(), "rest": 1})))
    assert named in str(data["odd"]) and "left out" in str(data["odd"]) and data["rest"] == 1


async def letters():
    for letter in "ab":
        await asyncio.sleep(0)
        yield letter


@pytest.mark.parametrize("asynchronous", [False, True])
def test_async_generators_run(asynchronous):
    async def fetch():
        return {"letters": letters()}

    assert seen(returning(letters), asynchronous=asynchronous) == '["a", "b"]'
    assert seen(fetch, asynchronous=asynchronous) == '{"letters": ["a", "b"]}'
    assert seen(tool(returning(letters)), asynchronous=asynchronous) == '["a", "b"]'


def test_a_generator_s_failure_goes_to_the_model():
    def fetch():
        yield 1
        raise ConnectionError("gone")

    assert seen(fetch) == '{"error": "ConnectionError: gone"}'


def test_a_result_that_cannot_be_read_is_not_taken_for_a_failed_call():
    class Broken:
        def __str__(self):
            raise KeyError("name")

    error = json.loads(seen(returning(Broken)))["error"]
    assert error.startswith("The tool ran") and "Broken" in error


@pytest.mark.parametrize("declare", [lambda function: function, tool(description="Fetch.")])
def test_a_generator_is_closed_after_its_time_out(declare):
    released, closed, went_on = threading.Event(), threading.Event(), []

    def fetch():
        try:
            yield released.wait(PATIENCE)
            went_on.append(True)
        finally:
            closed.set()

    assert "timed out" in seen(Tool(declare(fetch), timeout=0.2))
    released.set()
    assert closed.wait(PATIENCE) and not went_on


def test_an_endless_result_is_stopped(monkeypatch):
    async def forever():
        while True:
            yield 0

    monkeypatch.setattr(tool_results, "MAX_VALUES", 50)
    for make in (itertools.count, forever, lambda: range(10**12)):
        data = json.loads(seen(returning(make)))
        assert "left out" in json.dumps(data["note"]) and "0" in str(data["result"])
    with pytest.raises(StepError, match="more than 50 items"):
        run(Step("s", lambda: itertools.count()), {})


def test_a_hook_gets_the_object_or_what_was_yielded():
    hooks = Hooks(after_tool=lambda context, name, args, result: type(result).__name__)
    assert seen(returning(lambda: pd.DataFrame({"n": [1]})), hooks) == "DataFrame"
    assert seen(returning(letters), hooks) == "list"
    assert seen(tool(returning(lambda: {"n": 1})), hooks) == "str"


@pytest.mark.parametrize("name", ["missing", "cursor", "numbers", "lazy in a model"])
def test_a_replay_gives_the_same_text(name, tmp_path):
    with recording(tmp_path / "run.json"):
        assert json.loads(seen(returning(CASES[name][0]))) == CASES[name][1]
    with replaying(tmp_path / "run.json"):
        assert Session(build(Agent("a", "", tools=[returning(None)]))).send("Hello").status == "done"


def test_a_langchain_tool_s_table_arrives_whole_and_its_state_is_kept():
    class Fetch(BaseTool):
        name: str = "fetch"
        description: str = "Fetch."
        calls: int = 0

        def _run(self):
            self.calls += 1
            return pd.DataFrame({"p": [LONG]})

    own = Fetch()
    for given in (own, tool(returning(CASES["long cell"][0]))):
        assert json.loads(seen(given)) == [{"p": LONG}]
    assert own.calls == 1


def test_content_blocks_and_an_artifact_are_not_dropped_in_silence():
    @tool(response_format="content_and_artifact")
    def fetch():
        """Fetch."""
        return [{"type": "text", "text": "A chart."}, {"type": "image", "base64": "AA=="}], {"n": 1}

    model, events = ScriptedModel({"a": [call("fetch"), "Done."]}), []
    Session(build(Agent("a", "", tools=[fetch])), model=model).send("Go", on_event=events.append)
    assert model.requests[1].messages[-1].text == "A chart.\n[A block of type image was left out.]"
    assert ["artifact" in event.text for event in events if isinstance(event, Notice)] == [True]
    listing = [{"type": "text", "text": "Hi", "by": "Bo"}, {"type": "file", "name": "a.txt"}]
    assert json.loads(seen(tool(returning(lambda: listing)))) == listing


def test_a_step_s_result_is_stored_whole_or_refused():
    def numbers() -> Iterable[int]:
        yield 1

    def digits() -> Iterator[int]:
        yield "2"

    for function, wanted in [
        (letters, ["a", "b"]),
        (numbers, [1]),
        (digits, [2]),
        *map(CASES.get, ["index", "scalars", "rows"]),
    ]:
        assert run(Step("s", function, output_key="out"), {})[0]["out"] == wanted
    with pytest.raises(StepError, match="Image"):
        run(Step("s", lambda: [Image.new("RGB", (8, 8))]), {})
    with pytest.raises(StepError, match="ZeroDivisionError"):
        run(Step("s", lambda: (1 / n for n in [0])), {})
