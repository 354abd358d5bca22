"""Postgres: restarts, wrong addresses and shared databases."""

import sys

import pytest

from graphtroupe.errors import StorageError
from graphtroupe.storage.sql import FORMAT
from tests.storage.pipeline import conversation, current_store, on, pipeline, stored_turn, texts, transcript
from tests.support.network import free_port

psycopg = pytest.importorskip("psycopg", reason="The postgres extra is not installed.")
pytestmark = pytest.mark.slow


def sql(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def test_a_restart_between_turns_goes_unnoticed(postgres_url, postgres_server):
    store = current_store()
    stored_turn(store, pipeline(store), "t", 1)
    postgres_server.stop()
    postgres_server.start()
    assert texts(stored_turn(store, pipeline(store), "t", 2)) == transcript("question 1", "question 2")


def test_a_run_that_lost_its_lock_writes_no_more_and_can_be_resumed(postgres_url, postgres_server):
    def restart(agent):
        if agent == "translator":
            postgres_server.stop()
            postgres_server.start()
            with pytest.raises(StorageError, match="lost during this run"):
                store.save(conversation("t"))
            store.save(conversation("other"))

    store, calls = current_store(), []
    with pytest.raises(StorageError, match="lost during this run"):
        stored_turn(store, pipeline(store, before=restart), "t", 1)
    with store.lock("t"):
        assert texts(pipeline(store, before=calls.append).invoke(None, on("t"))) == transcript("question 1")
    assert calls == ["translator"]


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://tester:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql+asyncpg://tester:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://tester:hunter2@127.0.0.1:{closed}/postgres", "refused"),
        ("postgresql://tester:%hunter2@127.0.0.1:{port}/postgres", "not a Postgres URL"),
        ("mysql://tester:hunter2@127.0.0.1:{port}/postgres", "not a Postgres URL"),
    ],
)
def test_a_wrong_url_gets_one_line_without_the_password(postgres_server, monkeypatch, url, cause):
    monkeypatch.setenv("GRAPHTROUPE_DATABASE_URL", url.format(port=postgres_server.port, closed=free_port()))
    with pytest.raises(StorageError, match=cause) as caught:
        current_store()
    assert "hunter2" not in str(caught.value) and "\n" not in str(caught.value)
    assert caught.value.__cause__ is None


@pytest.mark.parametrize(
    ("table", "cause"),
    [(f"format AS SELECT {FORMAT + 1} AS version", "newer"), ("theirs (a int)", "damaged")],
)
def test_a_newer_or_foreign_schema_is_refused_untouched(postgres_url, table, cause):
    sql(postgres_url, f"CREATE SCHEMA graphtroupe; CREATE TABLE graphtroupe.{table}")
    with pytest.raises(StorageError, match=f"{cause}.*left untouched"):
        current_store()
    assert sql(postgres_url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'graphtroupe'") == [(1,)]


def test_other_programs_tables_are_left_alone(postgres_url, tmp_path):
    sql(postgres_url, "CREATE TABLE checkpoints AS SELECT 't' AS thread_id")
    store = current_store()
    stored_turn(store, pipeline(store), "t", 1)
    store.delete("t")
    assert sql(postgres_url, "SELECT * FROM checkpoints") == [("t",)]
    assert not (tmp_path / "home").exists()


def test_a_full_disk_is_named(postgres_url):
    store = current_store()
    sql(
        postgres_url,
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';"
        "CREATE TRIGGER fail BEFORE INSERT ON graphtroupe.checkpoints EXECUTE FUNCTION fail()",
    )
    with pytest.raises(StorageError, match="disk is full"):
        stored_turn(store, pipeline(store), "t", 1)
    assert not store.is_locked("t")


def test_a_missing_driver_names_the_extra(postgres_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "graphtroupe.storage.postgres", None)
    with pytest.raises(StorageError, match=r"\[postgres\]"):
        current_store()
