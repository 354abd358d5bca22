"""The SQLite file: who may read it, and what happens when it or its disk is at fault."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from graphtroupe.errors import StorageError
from graphtroupe.storage.sql import FORMAT
from tests.storage.pipeline import (
    ask,
    conversation,
    current_store,
    on,
    pipeline,
    reply,
    stored_turn,
    texts,
    transcript,
)


@pytest.fixture
def home():
    return Path(os.environ["GRAPHTROUPE_HOME"])


@pytest.fixture
def stored(home, tmp_path, monkeypatch):
    """A file with three turns, which this process has not opened."""
    store = current_store()
    for turn in (1, 2, 3):
        stored_turn(store, pipeline(store), "t", turn)
    copy = tmp_path / "it's 100% a copy #1?" / "conversations.db"
    copy.parent.mkdir()
    with closing(sqlite3.connect(home / copy.name)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(copy.parent))
    return copy


def sql(statement):
    def run(file):
        with closing(sqlite3.connect(file, isolation_level=None)) as connection:
            connection.execute(statement)

    return run


def rewrite(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


def test_the_first_format_still_opens(home):
    """format_1.db holds two turns as the first release wrote them. Never write it anew."""
    home.mkdir()
    shutil.copyfile(Path(__file__).with_name("format_1.db"), home / "conversations.db")
    store = current_store()
    assert [(row.thread, row.turns, row.status) for row in store.conversations()] == [("t", 2, "done")]
    assert store.events("t", 2)[-1]["reply"] == reply("translator", "question 2")
    assert store.memory.get(("me",), "language").value == {"value": "Welsh"}
    state = stored_turn(store, pipeline(store), "t", 3)
    assert texts(state) == transcript("question 1", "question 2", "question 3")


def test_a_backup_goes_on_where_it_was(stored):
    assert len(ask(pipeline(current_store()), "more", on("t"))["messages"]) == 12


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (sql(f"PRAGMA user_version = {FORMAT + 1}"), "newer graphtroupe"),
        (sql("PRAGMA application_id = 0"), "another program's"),
        (sql("DROP TABLE writes"), "damaged"),
        (rewrite(lambda data: data[: len(data) // 2]), "damaged"),
        (rewrite(lambda data: data[:8192] + b"\xff" * (len(data) - 8192)), "damaged"),
        (rewrite(lambda data: b"Not a database.\n" * 100), "damaged"),
        (rewrite(lambda data: b"\n"), "damaged"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_untouched(stored, spoil, cause):
    spoil(stored)
    before = stored.read_bytes()
    for _ in range(2):
        with pytest.raises(StorageError, match=f"{cause}.*left untouched"):
            current_store()
    assert stored.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        "conversations SET record = '{'",
        "journal SET events = x'00'",
        "checkpoints SET checkpoint = x'c1'",
        "checkpoints SET metadata = x'ff'",
        "writes SET value = x'c1' WHERE channel = 'messages'",
    ],
)
def test_a_damaged_record_is_an_error_and_can_be_deleted(stored, damage):
    sql(f"UPDATE {damage}")(stored)
    store = current_store()
    with pytest.raises(StorageError, match="record is damaged"):
        store.find("t").readable(), store.events("t", 1), pipeline(store).get_state(on("t"))
    store.delete("t")
    assert store.conversations() == []


def test_a_full_disk_is_named_and_loses_nothing():
    store = current_store()
    graph = pipeline(store)
    ask(graph, "one", on("t"))
    store._file.connection.execute("PRAGMA max_page_count = 1")  # SQLite's own "disk is full".
    with pytest.raises(StorageError, match="is full"):
        ask(graph, "x" * 100_000, on("t"))
    assert texts(ask(graph, "two", on("t"))) == transcript("one", "two")


def test_a_home_that_is_a_file_is_named(home):
    home.write_text("")
    with pytest.raises(StorageError, match="set GRAPHTROUPE_HOME"):
        current_store()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes.")
def test_files_are_private(home):
    store = current_store()
    stored_turn(store, pipeline(store), "t", 1)
    assert {path.stat().st_mode & 0o077 for path in (home, *home.iterdir())} == {0}


def test_deleted_text_leaves_the_disk(home):
    def on_disk():
        return any(reply("poet", "a")[:40].encode() in file.read_bytes() for file in home.iterdir())

    store = current_store()
    ask(pipeline(store), "a", on("t"))
    with closing(sqlite3.connect(home / "conversations.db")) as connection:
        connection.execute("PRAGMA wal_checkpoint")
    assert on_disk()
    store.delete("t")
    assert not on_disk()


@pytest.mark.skipif(os.name == "nt", reason="Windows keeps open files from being removed.")
def test_a_removed_home_is_made_anew_and_not_written_past(home):
    store = current_store()
    store.save(conversation("old"))
    shutil.rmtree(home)
    stored_turn(store, pipeline(store), "new", 1)
    assert [row.thread for row in store.conversations()] == ["new"]
    assert (home / "conversations.db").exists()


def test_every_commit_is_flushed_to_the_disk():
    store = current_store()
    ask(pipeline(store), "One", on("t"))
    assert store._file.connection.execute("PRAGMA synchronous").fetchone() == (2,)  # FULL
