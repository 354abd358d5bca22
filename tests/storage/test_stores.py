"""What every store does, on SQLite and on Postgres."""

import asyncio
import math
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from graphtroupe.errors import BusyError
from tests.storage.pipeline import (
    ask,
    conversation,
    current_store,
    on,
    pipeline,
    stored_turn,
    texts,
    transcript,
)
from tests.storage.processes import Child

NAMES = ["t", "T", "t ", "../up", "a/b\\c", "'; DROP TABLE journal; --", "%s?", "北京🙂", "x" * 9000]
NAMES += ["x" * 9001, "nul\0", "nul", "half\ud83d", "\ufdd00000", "\0"]


@pytest.fixture
def store(store_backend):
    return current_store()


def test_a_location_has_one_store(store, monkeypatch, tmp_path):
    assert current_store() is store
    monkeypatch.delenv("GRAPHTROUPE_DATABASE_URL", raising=False)
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(tmp_path / "elsewhere"))
    assert current_store() is not store


def test_conversations_are_listed_newest_first(store):
    rows = [
        conversation("a", updated=1.5),
        conversation("b", updated=3, user="you"),
        conversation("c", updated=2),
    ]
    for row in rows:
        store.save(row)
    assert store.conversations() == [rows[1], rows[2], rows[0]]
    store.save(renewed := conversation("a", updated=4, turns=2))
    assert store.conversations("me") == [renewed, rows[2]]
    assert (store.find("a"), store.find("z")) == (renewed, None)


def test_the_journal_keeps_order_within_each_turn(store):
    store.save(conversation(turns=1), [{"n": 1}])
    store.save(conversation(turns=2), [{"n": 2}])
    store.append("t", 1, [{"n": 3}, {"text": "\0 \ud83d 北京"}])
    assert store.events("t", 1) == [{"n": 1}, {"n": 3}, {"text": "\0 \ud83d 北京"}]
    assert (store.events("t", 2), store.events("t", 3)) == ([{"n": 2}], [])


def test_a_row_is_not_saved_without_its_events(store):
    with pytest.raises(TypeError):
        store.save(conversation(), [{"not json": object()}])
    assert store.find("t") is None


def test_any_string_is_a_thread_and_a_user(store):
    graph = pipeline(store)
    for number, name in enumerate(NAMES):
        with store.lock(name):
            assert [other for other in NAMES if store.is_locked(other)] == [name]
            store.save(conversation(name, user=name), [{"n": number}])
            ask(graph, str(number), on(name))
            store.memory.put(("users",), name[:50] + str(number), {name: name})
    for number, name in enumerate(NAMES):
        assert [row.thread for row in store.conversations(name)] == [name]
        assert store.events(name, 1) == [{"n": number}]
        state = graph.get_state(on(name))
        assert (texts(state.values), state.config["configurable"]["thread_id"]) == (
            transcript(str(number)),
            name,
        )
        assert store.memory.get(("users",), name[:50] + str(number)).value == {name: name}


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    "value", ["nul\0", 1e22, math.inf, 2**62, True, {"a": ["\0", None]}, Point(1)], ids=repr
)
def test_values_come_back_as_they_were(store, value):
    builder = StateGraph(TypedDict("State", {"value": type(value), "steps": int}))
    builder.add_node("step", lambda state: {"steps": 1}).set_entry_point("step")
    graph = builder.compile(checkpointer=store.checkpointer)
    graph.invoke({"value": value}, {"configurable": {"thread_id": "t", "user": "half\ud83d"}})
    assert repr(graph.get_state(on("t")).values["value"]) == repr(value)


def test_delete_removes_one_conversation_entirely(store):
    graph = pipeline(store)
    for thread in ("gone", "kept"):
        stored_turn(store, graph, thread, 1)
        stored_turn(store, graph, thread, 2)
    store.delete("gone")
    assert [row.thread for row in store.conversations()] == ["kept"]
    assert store.events("gone", 1) == list(graph.get_state_history(on("gone"))) == []
    assert texts(ask(graph, "anew", on("gone"))) == transcript("anew")
    assert len(store.events("kept", 1)) == 12
    assert texts(graph.get_state(on("kept")).values) == transcript("question 1", "question 2")


def test_sync_and_async_callers_share_a_thread(store):
    graph = pipeline(store)

    async def turn(question):
        await store.memory.aput(("me",), question, {"asked": True})
        await graph.ainvoke({"messages": [("user", question)]}, on("t"), durability="sync")
        return [state async for state in graph.aget_state_history(on("t"), limit=2)]

    asyncio.run(turn("one"))
    ask(graph, "two", on("t"))
    latest, _ = asyncio.run(turn("three"))
    assert texts(latest.values) == transcript("one", "two", "three")
    assert {item.key for item in store.memory.search(("me",))} == {"one", "three"}
    assert store.memory.list_namespaces(prefix=("me",)) == [("me",)]


def test_conversations_run_side_by_side(store):
    together = threading.Barrier(8, timeout=30)
    graph = pipeline(store, before=lambda agent: together.wait())
    with ThreadPoolExecutor(8) as pool:
        ends = pool.map(lambda n: [stored_turn(store, graph, f"t{n}", turn) for turn in (n, 9)][1], range(8))
    assert [texts(end) for end in ends] == [transcript(f"question {n}", "question 9") for n in range(8)]


def test_a_pause_in_a_branch_repeats_no_finished_step(store):
    class State(TypedDict):
        done: Annotated[list, operator.add]

    calls = []

    def step(name):
        return name, lambda state: calls.append(name) or {"done": [name]}

    inner = StateGraph(State).add_sequence([step("first"), ("ask", lambda state: {"done": [interrupt("?")]})])
    outer = (
        StateGraph(State)
        .add_node("branch", inner.set_entry_point("first").compile())
        .add_node(*step("other"))
    )
    graph = outer.set_entry_point("branch").set_entry_point("other").compile(checkpointer=store.checkpointer)
    assert graph.invoke({"done": []}, on("t"), durability="sync")["__interrupt__"]
    assert graph.invoke(Command(resume="yes"), on("t"), durability="sync") == {
        "done": ["first", "yes", "other"]
    }
    assert sorted(calls) == ["first", "other"]


def test_a_held_thread_is_busy_until_its_run_ends(store):
    with pytest.raises(ZeroDivisionError), store.lock("t"), ThreadPoolExecutor() as pool:
        with pytest.raises(BusyError, match="'t' is busy"):
            pool.submit(store.lock("t").__enter__).result()
        with store.lock("other"):
            assert store.is_locked("t")
        raise ZeroDivisionError
    assert not store.is_locked("t")
    with store.lock("t"):
        assert store.is_locked("t")


def test_another_process_is_refused_and_a_killed_one_leaves_its_turn_but_no_lock(store):
    calls = []
    graph = pipeline(store, before=calls.append)
    with Child() as child:
        with store.lock("t"):
            with store.lock("other"):  # Letting one go must not let all go.
                pass
            assert child.do("turn", "t", 1) == "busy"
        assert child.do("turn", "t", 1) == "done"
        assert child.do("hang", "t", 2) == "hanging"
        assert store.is_locked("t")
        with pytest.raises(BusyError), store.lock("t"):
            pass
    while store.is_locked("t"):  # Postgres needs a moment to see the socket close.
        assert child.dead_for() < 30
    with store.lock("t"):
        assert texts(graph.invoke(None, on("t"))) == transcript("question 1", "question 2")
    assert calls == ["translator"]


def test_processes_create_one_store_together_and_see_each_others_turns(store_backend):
    with Child() as one, Child() as two:
        one.send("turn", "a", 1)
        two.send("turn", "b", 1)
        assert (one.answer(), two.answer()) == ("done", "done")
        store = current_store()
        for turn in (2, 4):
            stored_turn(store, pipeline(store), "a", turn)
            assert two.do("turn", "a", turn + 1) == "done"
    assert texts(pipeline(store).get_state(on("a")).values) == transcript(
        *(f"question {n}" for n in range(1, 6))
    )
