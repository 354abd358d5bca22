"""A `ForEach` over a list that is longer than one batch."""

import asyncio
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from graphtroupe import Agent, Ask, Context, File, ForEach, Session, Step, Tool, build
from graphtroupe.testing import ScriptedModel, call


def over(body, concurrency=2, **options):
    each = ForEach("each", body, over="todo", output_key="done", max_items=100, concurrency=concurrency)
    return build(each, inputs={"todo": list[int]}, **options)


def run(graph, count, way="Session"):
    inputs = {"todo": list(range(count))}
    if way == "Session":
        return Session(graph).send("Go", inputs=inputs).state["done"]
    given = {"messages": [("user", "Go")], **inputs}
    return (graph.invoke(given) if way == "invoke" else asyncio.run(graph.ainvoke(given)))["done"]


@pytest.mark.parametrize("way", ["Session", "invoke", "ainvoke"])
def test_threads_follow_the_concurrency_and_not_the_list(way):
    before, threads, running, at_once = threading.active_count(), [], set(), []
    pair = threading.Barrier(2, timeout=30)

    def work(item: int) -> int:
        running.add(item)
        pair.wait()
        threads.append(threading.active_count() - before)
        at_once.append(len(running))
        pair.wait()
        running.remove(item)
        return item

    assert run(over(Step("work", work)), 70, way) == list(range(70))
    assert max(at_once) == 2 and max(threads) < 50


def test_a_slow_item_holds_up_no_other_of_its_batch():
    last_ran = threading.Event()

    def work(item: int) -> bool:
        if item == 19:
            last_ran.set()
        return item > 0 or last_ran.wait(30)

    assert run(over(Step("work", work)), 20, "invoke") == [True] * 20


def test_items_that_meet_in_groups_are_not_split_between_batches():
    group = threading.Barrier(3, timeout=30)
    assert run(over(Step("meet", lambda: group.wait() >= 0), concurrency=3), 24, "invoke") == [True] * 24


def test_answers_keep_their_order_whatever_order_a_checkpointer_gives():
    class ByTaskId(InMemorySaver):
        def put_writes(self, config, writes, task_id, task_path=""):
            super().put_writes(config, writes, task_id)

    failures = [OSError("Not now.")]

    def work(item: int) -> int:
        if item == 21 and failures:
            raise failures.pop()
        return item

    session = Session(over(Step("work", work), checkpointer=ByTaskId()))
    assert session.send("Go", inputs={"todo": list(range(22))}).status == "failed"
    assert session.resume().state["done"] == list(range(22))


def test_a_resume_and_a_fork_repeat_no_item():
    ran = []

    def work(item: int) -> int:
        ran.append(item)
        if item == 21 and ran.count(21) == 1:
            raise OSError("Not now.")
        return item

    session = Session(over(Step("work", work)))
    assert session.send("Go", inputs={"todo": list(range(42))}).status == "failed"
    assert session.resume().state["done"] == list(range(42))
    assert session.fork({}, at="each").resume().state["done"] == list(range(42))
    assert sorted(ran) == sorted([*range(42), 21])


@pytest.mark.parametrize("in_a_graph", [False, True])
def test_all_approvals_come_at_once(in_a_graph):
    def pay() -> str:
        """Pay."""
        return "Paid."

    model = ScriptedModel({"a": lambda asked: "Done." if asked.messages[-1].type == "tool" else call("pay")})
    payer = Agent("a", "Pay.", tools=[Tool(pay, approval=True)])
    session = Session(over(Step("inner", build(payer)) if in_a_graph else payer), model=model)
    assert len(session.send("Go", inputs={"todo": list(range(22))}).approvals) == 22
    assert session.resume(approve=True).state["done"] == ["Done."] * 22


def test_questions_keep_their_order_from_batch_to_batch(monkeypatch):
    monkeypatch.setattr("graphtroupe.nodes.workflows._SMALLEST_BATCH", 2)
    monkeypatch.setattr("graphtroupe.nodes.workflows._BATCH_FACTOR", 1)
    session = Session(over(Ask("ask", "And {item}?", output_key="said")))
    result = session.send("Go", inputs={"todo": list(range(5))})
    for number in range(5):
        assert result.question == f"And {number}?"
        result = session.send(f"Answer {number}")
    assert result.state["done"] == [f"Answer {number}" for number in range(5)]


def test_an_item_finds_the_files_of_the_items_before_it():
    seen = []

    def work(item: int, context: Context) -> File:
        seen.append(sorted(context.files))
        return File(f"{item}.txt", b"x")

    run(over(Step("work", work), concurrency=1), 3)
    assert seen == [[], ["0.txt"], ["0.txt", "1.txt"]]
