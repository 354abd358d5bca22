"""A large value is stored once, comes back whole, and goes with its last conversation."""

import base64
import operator
import random
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import add_messages

from graphtroupe import Agent, ForEach, Session, Step, build
from graphtroupe.errors import StorageError
from graphtroupe.events import ModelStarted
from graphtroupe.storage import history_cache
from graphtroupe.storage.adapters import Checkpointer
from graphtroupe.storage.values import LargeValues
from graphtroupe.testing import ScriptedModel
from tests.release import teams
from tests.release.test_stored import opened, released  # noqa: F401
from tests.storage.pipeline import current_store

DOC = base64.b64encode(random.Random(0).randbytes(150_000)).decode()


def sql(statement):
    with current_store()._transaction("") as execute:
        rows = execute(statement, ())
        return next(iter(rows))[0] if statement.startswith("SELECT") else None


def stored_bytes():
    columns = [*current_store()._value_columns, ("journal", "events"), ("files", "data")]
    return sum(sql(f"SELECT sum(length({column})) FROM {table}") or 0 for table, column in columns)


def reader(instruction="Help.", name="doc", history=True):
    graph = build(
        Agent("a", instruction, history=history), inputs={name: str}, keep=["doc"] * (name == "doc")
    )
    return Session(graph, model=ScriptedModel({"a": lambda _: "Read."}))


@pytest.mark.parametrize(("instruction", "name"), [("Read {doc}", "doc"), ("Help.", "user:doc")])
def test_an_unchanged_value_is_stored_once(store_backend, instruction, name):
    session = reader(instruction, name)
    session.send("One", inputs={name: DOC})
    for _ in range(5):
        assert session.send("More").state[name] == DOC
    assert stored_bytes() < 2 * len(DOC)
    started = next(event for event in session.events() if isinstance(event, ModelStarted))
    assert (DOC in session.request(started.call)[0]["text"]) == ("{doc}" in instruction)


def test_a_hand_written_graph_stores_only_what_it_changes(store_backend):
    class State(TypedDict):
        messages: Annotated[list, add_messages]
        notes: Annotated[dict, operator.or_]

    def note(state):
        return {"messages": [AIMessage("Noted.")], "notes": {"doc": DOC, "count": len(state["messages"])}}

    session = Session(StateGraph(State).add_node(note).add_edge(START, "note").compile())
    for number in range(6):
        assert session.send("Go").state["notes"] == {"doc": DOC, "count": 2 * number + 1}
    assert stored_bytes() < 2 * len(DOC)


def test_a_change_in_place_is_still_stored_on_sqlite():
    class State(TypedDict):
        messages: Annotated[list, add_messages]
        notes: list

    def first(state):
        return {"notes": [DOC]}

    def second(state):
        state["notes"].append("more")

    session = Session(StateGraph(State).add_sequence([first, second]).add_edge(START, "first").compile())
    session.send("Go")
    assert session.result().state["notes"] == [DOC, "more"]


def test_a_list_is_not_stored_again_for_each_item():
    each = ForEach("each", Step("count", lambda item: len(item)), over="todo", max_items=40)
    items = [DOC[start : start + 5000] for start in range(0, len(DOC), 5000)]
    assert (
        Session(build(each, inputs={"todo": list[str]})).send("Go", inputs={"todo": items}).status == "done"
    )
    assert stored_bytes() < 3 * len(DOC)


def test_a_fork_outlives_its_original_and_the_last_deletion_frees_all(store_backend):
    session = reader("Read {doc}")
    session.send("One", inputs={"doc": DOC})
    session.send("Two")
    fork = session.fork({}, at="turn.start")
    assert stored_bytes() < 2 * len(DOC)
    session.delete()
    assert fork.resume().state["doc"] == DOC
    assert any(DOC in str(event.messages) for event in fork.events(1) if isinstance(event, ModelStarted))
    fork.delete()
    assert stored_bytes() == 0


def test_only_values_that_no_row_needs_are_freed(store_backend):
    session, store = reader("Read {doc}"), current_store()
    session.send("One", inputs={"doc": DOC})
    before = stored_bytes()
    unused = store.put_value(session.thread, DOC[::-1].encode() + DOC.encode())
    store.free_values(session.thread)
    assert stored_bytes() == before and not store.has_value(session.thread, unused)
    assert session.send("Two").state["doc"] == DOC


def test_a_large_input_survives_a_failure_before_the_first_checkpoint(monkeypatch):
    def full(*_):
        raise StorageError("The disk is full.")

    session = reader()
    with monkeypatch.context() as patch:
        patch.setattr(Checkpointer, "put", full)
        patch.setattr(Checkpointer, "put_writes", full)
        assert session.send("One", inputs={"doc": DOC}).status == "failed"
    current_store().free_values(session.thread)
    assert session.resume().state["doc"] == DOC


def test_a_damaged_chunk_is_reported():
    session = reader()
    session.send("One", inputs={"doc": DOC})
    sql("UPDATE files SET data = x'00' WHERE length(sha256) < 40")
    LargeValues._reset(current_store().checkpointer._values)
    with pytest.raises(StorageError, match="damaged"):
        session.history()


def test_the_releases_store_takes_large_values(released):  # noqa: F811
    old = opened(next(iter(teams.PAUSED)))
    before, new = old.history()[0], reader()
    new.send("One", inputs={"doc": DOC})
    assert (
        sql("SELECT " + ("version FROM format" if released == "postgres" else "* FROM pragma_user_version"))
        == 2
    )
    assert old.resume(approve=True).status == "done" and old.history()[0] == before
    assert new.send("Two").state["doc"] == DOC


def test_a_late_turn_copies_no_more_messages_than_an_early_one(monkeypatch):
    monkeypatch.setattr(history_cache, "_MOST_PARTS", 3)
    session, copies, counts, restore = reader(history=2), [], [], BaseMessage.__setstate__
    monkeypatch.setattr(BaseMessage, "__setstate__", lambda *args: copies.append(1) or restore(*args))
    for number in range(16):
        copies.clear()
        session.send(f"Turn {number}", inputs={"doc": ""})
        counts.append(len(copies))
        for message in session.history() if number % 5 == 0 else ():
            message.content = "Changed by the caller."
    assert counts[-1] <= counts[3]
    assert [message.text for message in session.history()[::2]] == [f"Turn {number}" for number in range(16)]
    started = next(event for event in session.events() if isinstance(event, ModelStarted))
    texts = [message["text"] for message in session.request(started.call)[1:]]
    assert texts == ["Turn 13", "Read.", "Turn 14", "Read.", "Turn 15"]


@pytest.mark.parametrize("where", ["in a step", "added to the builder"])
def test_a_node_that_edits_a_message_changes_no_later_turn(where):
    seen = []

    def edit(state):
        first = state["messages"][0]
        seen.append((first.text, {**first.additional_kwargs}, {**first.response_metadata}))
        first.content = first.additional_kwargs["note"] = first.response_metadata["note"] = "Edited."

    if where == "in a step":
        graph = build(Step("s", StateGraph(MessagesState).add_node(edit).add_edge(START, "edit").compile()))
    else:
        graph = build(Step("s", lambda: "Done.")).builder.add_node(edit).add_edge("s", "edit").compile()
    session = Session(graph)
    assert [session.send(text).status for text in "ABC"] == ["done"] * 3
    assert seen == [("A", {}, {})] * 3
