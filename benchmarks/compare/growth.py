"""How costs grow with the size of the work. Each figure is a ratio within one process, with no rival."""

import asyncio
import base64
import gc
import multiprocessing
import os
import random
import sqlite3
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest import mock

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from benchmarks.compare.report import ratios, spread, table
from graphtroupe import Agent, ForEach, History, Loop, Parallel, Sequential, Session, Step, build

_CHANCE = random.Random(0)


def text(length: int = 400) -> str:
    """It hardly compresses."""
    return base64.b64encode(_CHANCE.randbytes(length * 3 // 4)).decode()


class Model(BaseChatModel):
    """Answers at once. Unlike the scripted model, it keeps no requests, which would grow."""

    tool_calls: int = 0
    watch: Callable[[list[BaseMessage]], object] = lambda _: None

    @property
    def _llm_type(self) -> str:
        return "growth"

    def bind_tools(self, *_: Any, **__: Any) -> "Model":
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        self.watch(messages)
        count = self.tool_calls if messages[-1].type == "human" else 0
        calls = [{"name": "look_up", "args": {"number": n}, "id": f"call{n}"} for n in range(count)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text(), tool_calls=calls))])


@contextmanager
def new_store() -> Iterator[Callable[[], float]]:
    """Gives a function for its size in MB, without the write-ahead log."""

    def size() -> float:
        if not (path := Path(home) / "conversations.db").exists():
            return 0
        connection = sqlite3.connect(path)
        (pages,) = connection.execute("PRAGMA page_count").fetchone()
        connection.close()
        return float(pages * 4096 / 1e6)

    kept = {name: value for name, value in os.environ.items() if not name.startswith("GRAPHTROUPE_")}
    limits = {"GRAPHTROUPE_MAX_MODEL_CALLS": "100000"}
    with (
        tempfile.TemporaryDirectory() as home,
        mock.patch.dict(os.environ, kept | limits | {"GRAPHTROUPE_HOME": home}, clear=True),
    ):
        yield size


def cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def send(session: Session, **options: Any) -> None:
    result = session.send(text(), **options)
    assert result.status == "done", result.error


def for_each(size: int, concurrency: int) -> Any:
    def items() -> list[str]:
        return [text() for _ in range(size)]

    body = Agent("worker", "Do {item}")
    each = ForEach("each", body, over="todo", output_key="done", max_items=size, concurrency=concurrency)
    return Sequential("team", [Step("items", items, output_key="todo"), each])


def look_up(number: int) -> str:
    """Find a record."""
    return text()


_SHAPES: dict[str, tuple[Callable[[int], Any], str]] = {
    "`ForEach`": (lambda size: for_each(size, 1), "Session"),
    "`ForEach`, `concurrency=4`": (lambda size: for_each(size, 4), "Session"),
    "The same under `invoke`": (lambda size: for_each(size, 4), "invoke"),
    "The same under `ainvoke`": (lambda size: for_each(size, 4), "ainvoke"),
    "Rounds of a `Loop`": (lambda size: Loop("again", [Agent("a", "Go.")], max_iterations=size), "Session"),
    "Branches of a `Parallel`": (
        lambda size: Parallel("all", [Agent(f"a{n}", "Go.") for n in range(size)]),
        "Session",
    ),
    "Tool calls in one reply": (lambda _: Agent("a", "Go.", tools=[look_up]), "Session"),
}


def one_turn(title: str, size: int) -> tuple[float, float, int]:
    """CPU in seconds, MB stored, and the most threads in the process."""
    shape, way = _SHAPES[title]
    graph, counts = build(shape(size)), [0]
    model = Model(tool_calls=size if title.startswith("Tool") else 0)
    model.watch = lambda _: counts.append(threading.active_count())
    given, context = {"messages": [("user", "Go")]}, {"model": model}
    ways = {
        "Session": lambda: send(Session(graph, model=model)),
        "invoke": lambda: graph.invoke(given, context=context),
        "ainvoke": lambda: asyncio.run(graph.ainvoke(given, context=context)),
    }
    with new_store() as stored:
        gc.collect()
        return cpu(ways[way]), stored(), max(counts)


def wide_turn(title: str, small: int) -> list[object]:
    one_turn(title, 2)
    first, large, last = (one_turn(title, size) for size in (small, 10 * small, small))
    seconds = (first[0] + last[0]) / 2  # One on each side, so that a change in the machine's load cancels.
    disk = f"{first[1]:.1f}, {large[1]:.1f} ({large[1] / first[1]:.1f})" if first[1] else "–"
    times = f"{seconds:.2f}, {large[0]:.2f} ({large[0] / seconds:.1f})"
    return [title, times, disk, large[2]]


def kept_key(instruction: str) -> float:
    with new_store() as stored:
        session = Session(build(Agent("a", instruction), inputs={"doc": str}, keep=["doc"]), model=Model())
        send(session, inputs={"doc": text(1_000_000)})
        for _ in range(10):
            send(session)
        return stored()


@cache
def _chat_graph(history: Any) -> Any:
    return build(Agent("a", "Help.", history=history))


def _chat(history: Any, thread: str) -> Session:
    return Session(_chat_graph(history), thread, model=Model())


def _cold_turn(history: Any, thread: str) -> float:
    """In a new process, after a turn of another conversation has paid for the imports."""
    send(_chat(history, f"warm-up-{thread}"))
    session = _chat(history, thread)
    return cpu(lambda: send(session))


def late_turns(turns: int) -> list[list[object]]:
    rows: list[list[object]] = []
    with new_store():
        session = _chat(False, "long")
        for _ in range(turns - 1):
            send(session)
        for history in (False, 3):
            late, first = [], []
            session = _chat(history, "long")
            for number in range(31):
                new = _chat(history, f"{history}-{number}")
                first.append(cpu(lambda: send(new)))  # noqa: B023
                late.append(cpu(lambda: send(session)))  # noqa: B023
            cold = [in_new_process(_cold_turn, history, thread) for thread in (f"cold-{history}", "long")]
            figures = (spread(first, 1000), spread(late, 1000), spread(ratios(late, first)))
            rows.append([f"`history={history}`", *figures, f"{cold[1] * 1000:.0f} ({cold[1] / cold[0]:.1f})"])
    return rows


def summarised(turns: int) -> list[object]:
    requests: list[list[str]] = []
    model = Model(watch=lambda messages: requests.append([str(each.text) for each in messages]))
    with new_store():
        session = Session(build(Agent("a", "Help.", history=History(summarize=True))), model=model)
        for _ in range(turns):
            send(session)
    own = [request for request in requests if '"a.summary"' not in request[0]]
    sizes = [sum(map(len, request)) / 1000 for request in own]
    changes = sum(after[: len(before)] != before for before, after in pairwise(own))
    return [
        f"{sizes[-1]:.0f}",
        f"{statistics.mean(sizes):.0f}",
        f"{max(sizes):.0f}",
        len(requests) - turns,
        changes,
    ]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(_bench: object, _rounds: int, size: float = 1) -> None:
    """`size` scales the work, for a quick trial."""
    small, late, long = (max(2, round(number * size)) for number in (100, 2000, 500))
    table(
        f"One turn with {small:,} and with {10 * small:,} parts, and the ratio",
        ["Parts", "CPU, s", "Stored, MB", "Threads"],
        [in_new_process(wide_turn, title, small) for title in _SHAPES],
    )
    table(
        "Stored after 11 turns with one kept key of 1 MB",
        ["The instruction", "MB"],
        [["Does not quote it", f"{kept_key('Help.'):.1f}"], ["Quotes it", f"{kept_key('Read {doc}'):.1f}"]],
    )
    table(
        f"CPU of turn {late:,} and of a first turn, in ms",
        ["Agent", "First", "Late", "Ratio", "Late, in a new process (ratio)"],
        in_new_process(late_turns, late),
    )
    table(
        f"Requests of {long:,} turns with `summarize=True`",
        ["Last, KB", "Mean, KB", "Largest, KB", "Summaries", "Times that the prefix changed"],
        [summarised(long)],
    )
