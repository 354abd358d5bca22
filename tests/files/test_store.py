"""Bytes are stored once, are not read by turns that do not need them, and go with their last holder."""

import os
import sqlite3
from contextlib import closing

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe import Agent, File, Session, Step, build
from graphtroupe.settings import load_settings
from graphtroupe.storage.sql import SqlStore
from graphtroupe.testing import ScriptedModel
from tests.release import teams
from tests.release.test_stored import opened, released  # noqa: F401

NOISE = File("noise.bin", b"\0" + os.urandom(500_000))
GRAPH = build(Agent("a", "Look.", history=False))


def session(thread):
    return Session(GRAPH, thread, model=ScriptedModel({"a": "Seen."}))


def value(query):
    if url := os.environ.get("GRAPHTROUPE_DATABASE_URL"):
        import psycopg

        with psycopg.connect(url, options="-c search_path=graphtroupe") as connection:
            return connection.execute(query).fetchone()[0]
    with closing(sqlite3.connect(load_settings().home / "conversations.db")) as connection:
        return connection.execute(query).fetchone()[0]


def test_bytes_go_with_the_last_conversation_that_holds_them(store_backend):
    for thread in "aab":
        session(thread).send("Look", attachments=[NOISE])
    assert value("SELECT count(*) FROM files") == 1
    session("a").delete()
    assert session("b").history()[0].content[1] == NOISE.block()
    session("b").delete()
    assert value("SELECT count(*) FROM files") == value("SELECT count(*) FROM thread_files") == 0


def size_on_disk():
    return value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def test_no_checkpoint_or_event_holds_the_bytes_and_a_text_turn_reads_none(monkeypatch):
    session("a").send("Look", attachments=[NOISE])
    Session(build(Step("make", lambda: NOISE))).send("Go")
    monkeypatch.setattr(SqlStore, "read_file", lambda *_: pytest.fail("A file was read."))
    assert session("a").send("Hello").status == "done"
    assert size_on_disk() < 1.5 * NOISE.size


def test_a_damaged_file_is_not_handed_out():
    made = Session(build(Step("make", lambda: NOISE)))
    made.send("Go")
    with closing(sqlite3.connect(load_settings().home / "conversations.db")) as connection, connection:
        connection.execute("UPDATE files SET data = x'00'")
    with pytest.raises(Exception, match="damaged"):
        made.files()["noise.bin"].text()


def test_the_releases_store_changes_its_format_with_its_first_file(released):  # noqa: F811
    version = "SELECT version FROM format" if released == "postgres" else "PRAGMA user_version"
    name = next(iter(teams.PAUSED))
    old = opened(name)
    before = old.history()[0]
    assert old.resume(approve=True).status == "done" and value(version) == 1
    assert old.send("Pay 30 now", attachments=[NOISE]).status == "done" and value(version) == 2
    assert old.history()[0] == before and NOISE.block() in [b for m in old.history() for b in m.content]
    old.delete()
    assert value("SELECT count(*) FROM files") == 0


def test_a_hand_written_graph_gets_the_bytes_that_its_checkpoints_leave_out():
    def look(state):
        assert state["messages"][0].content[1] == NOISE.block()
        return {"messages": [AIMessage("Seen.")]}

    own = StateGraph(MessagesState).add_node(look).add_edge(START, "look").compile()
    for graph in (own, build(Step("inner", own))):
        both = Session(graph)
        assert both.send("Look", attachments=[NOISE]).reply == both.send("Again").reply == "Seen."
    assert size_on_disk() < 1.5 * NOISE.size
