"""Our tables beside Aegra's: which run holds each thread, the events of its turns, and why a run failed.

They refer to Aegra's private `runs` and `thread` tables, so pyproject.toml pins its version. A row
holds a thread, and not an advisory lock, so that the hold outlasts a crash and a Postgres restart.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool

from graphtroupe.errors import BusyError, StorageError, UsageError
from graphtroupe.storage.text import escape, unescape

_TABLES = """
CREATE TABLE IF NOT EXISTS graphtroupe_holds (
    thread_id TEXT PRIMARY KEY REFERENCES thread ON DELETE CASCADE,
    graph TEXT NOT NULL, run_id TEXT, plan TEXT);
CREATE TABLE IF NOT EXISTS graphtroupe_events (
    id BIGSERIAL, thread_id TEXT REFERENCES thread ON DELETE CASCADE, turn INTEGER,
    run_id TEXT, event TEXT NOT NULL, PRIMARY KEY (thread_id, turn, id));
CREATE TABLE IF NOT EXISTS graphtroupe_errors (
    run_id TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE, kind TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS graphtroupe_files (sha256 TEXT PRIMARY KEY, data BYTEA NOT NULL);
CREATE TABLE IF NOT EXISTS graphtroupe_thread_files (
    thread_id TEXT REFERENCES thread ON DELETE CASCADE, sha256 TEXT, PRIMARY KEY (sha256, thread_id));
CREATE INDEX IF NOT EXISTS graphtroupe_files_by_thread ON graphtroupe_thread_files (thread_id);
-- Aegra deletes a thread by itself, so only the database can tell when a file's last holder has gone.
CREATE OR REPLACE FUNCTION graphtroupe_release_file() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM 1 FROM graphtroupe_files WHERE sha256 = OLD.sha256 FOR UPDATE;
    DELETE FROM graphtroupe_files WHERE sha256 = OLD.sha256
        AND NOT EXISTS (SELECT 1 FROM graphtroupe_thread_files WHERE sha256 = OLD.sha256);
    RETURN NULL;
END $$;
DROP TRIGGER IF EXISTS release_file ON graphtroupe_thread_files;
CREATE TRIGGER release_file AFTER DELETE ON graphtroupe_thread_files
    FOR EACH ROW EXECUTE FUNCTION graphtroupe_release_file()"""

_UNFINISHED = "status IN ('pending', 'running')"
_MAX_CONNECTIONS = 5


@dataclass(frozen=True)
class Hold:
    thread: str
    run: str
    worker: str
    """Who has the run's lease. Another takes over when it lapses."""
    plan: dict[str, Any] | None
    """What an earlier attempt at the same run had settled."""


class Records:
    """Its methods block, and raise `StorageError`."""

    def __init__(self, url: str) -> None:
        self._pool = ConnectionPool(
            url,
            min_size=1,
            max_size=_MAX_CONNECTIONS,
            open=False,
            kwargs={"autocommit": True, "prepare_threshold": None},
            check=ConnectionPool.check_connection,
        )

    def open(self) -> None:
        self._pool.open()
        with self._connection() as connection:
            connection.execute(_TABLES)

    def close(self) -> None:
        self._pool.close()

    def drop_dead_connections(self) -> None:
        self._pool.check()

    def hold(self, thread: str, run: str, user: str, graph: str) -> Hold:
        """Take the thread, or raise `BusyError` if another unfinished run has it."""
        with self._connection() as connection, connection.transaction():
            mine = connection.execute(
                "SELECT claimed_by FROM thread JOIN runs USING (thread_id) "
                "WHERE run_id = %s AND thread.user_id = %s FOR NO KEY UPDATE OF thread",
                (run, user),
            ).fetchone()
            own_graph, holder, plan = connection.execute(
                "SELECT graph, runs.run_id, plan FROM graphtroupe_holds AS hold LEFT JOIN runs "
                f"ON runs.run_id = hold.run_id AND {_UNFINISHED} WHERE hold.thread_id = %s",
                (thread,),
            ).fetchone() or (graph, None, None)
            if mine is None or holder not in (None, run):
                raise busy(thread)
            if own_graph != graph:
                raise UsageError(
                    f'The thread "{thread}" belongs to the graph "{own_graph}". Use another thread.'
                )
            if holder is None:
                connection.execute(
                    "INSERT INTO graphtroupe_holds VALUES (%s, %s, %s) "
                    "ON CONFLICT (thread_id) DO UPDATE SET run_id = excluded.run_id, plan = NULL",
                    (thread, graph, run),
                )
        return Hold(thread, run, mine[0], json.loads(plan) if holder and plan else None)

    def keep_plan(self, hold: Hold, plan: dict[str, Any]) -> None:
        self.rows(
            "UPDATE graphtroupe_holds SET plan = %s WHERE thread_id = %s AND run_id = %s RETURNING 1",
            *(json.dumps(plan), hold.thread, hold.run),
        )

    def replace_messages(self, hold: Hold, messages: list[Any]) -> None:
        """Aegra keeps a run's input, twice."""
        self.rows(
            "UPDATE runs SET input = jsonb_set(input, '{messages}', %s::jsonb), execution_params = "
            "jsonb_set(execution_params, '{execution,input_data,messages}', %s::jsonb) "
            "WHERE run_id = %s AND claimed_by = %s RETURNING 1",
            *[json.dumps(escape(messages))] * 2,
            *(hold.run, hold.worker),
        )

    def append(self, hold: Hold, turn: int, events: Sequence[dict[str, Any]]) -> bool:
        """False, with nothing stored, if the run has passed to another worker."""
        return bool(
            self.rows(
                "INSERT INTO graphtroupe_events (thread_id, turn, run_id, event) "
                "SELECT thread_id, %s, run_id, unnest(%s::text[]) FROM runs "
                "WHERE run_id = %s AND claimed_by = %s RETURNING 1",
                *(turn, [json.dumps(event, default=str) for event in events], hold.run, hold.worker),
            )
        )

    def keep_error_kind(self, run: str, kind: str) -> None:
        """Aegra keeps only the text of an error."""
        self.rows(
            "INSERT INTO graphtroupe_errors SELECT run_id, %s FROM runs WHERE run_id = %s "
            "ON CONFLICT (run_id) DO UPDATE SET kind = excluded.kind RETURNING 1",
            *(kind, run),
        )

    def is_leased(self, hold: Hold) -> bool:
        """False if the run has passed to another worker."""
        query = "SELECT 1 FROM runs WHERE run_id = %s AND claimed_by = %s"
        return bool(self.rows(query, hold.run, hold.worker))

    def bind(self, thread: str, graph: str) -> None:
        """Keep other graphs off a thread that gets state without a run."""
        self.rows(
            "INSERT INTO graphtroupe_holds VALUES (%s, %s) ON CONFLICT DO NOTHING RETURNING 1", thread, graph
        )

    def graph_of(self, thread: str) -> str | None:
        found = self.rows("SELECT graph FROM graphtroupe_holds WHERE thread_id = %s", thread)
        return found[0][0] if found else None

    def progress(self, thread: str, run: str, user: str, skip: int) -> dict[str, Any] | None:
        """How a run stands, and then its events, so that a finished run's are complete."""
        query = (
            "SELECT status, error_message, kind FROM runs LEFT JOIN graphtroupe_errors USING (run_id) "
            "WHERE run_id = %s AND thread_id = %s AND user_id = %s"
        )
        for status, error, kind in self.rows(query, run, thread, user):
            query = "SELECT event FROM graphtroupe_events WHERE thread_id = %s AND run_id = %s ORDER BY id"
            events = [json.loads(event) for (event,) in self.rows(f"{query} OFFSET %s", thread, run, skip)]
            return {"status": status, "error": error, "error_kind": kind, "events": events}
        return None

    def first_input(self, thread: str, turn: int) -> dict[str, Any] | None:
        query = (
            "SELECT input FROM graphtroupe_events AS events JOIN runs USING (run_id) "
            "WHERE events.thread_id = %s AND turn = %s ORDER BY id LIMIT 1"
        )
        return next((unescape(given) for (given,) in self.rows(query, thread, turn)), None)

    def is_busy(self, thread: str, user: str) -> bool:
        query = f"SELECT 1 FROM runs WHERE thread_id = %s AND user_id = %s AND {_UNFINISHED} LIMIT 1"
        return bool(self.rows(query, thread, user))

    def mark_paused(self, thread: str, user: str) -> None:
        query = "UPDATE thread SET status = 'interrupted' WHERE thread_id = %s AND user_id = %s RETURNING 1"
        self.rows(query, thread, user)

    def rows(self, query: str, *values: Any) -> list[Any]:
        with self._connection() as connection:
            return connection.execute(query, values).fetchall()

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        try:
            with self._pool.connection() as connection:
                yield connection
        except psycopg.OperationalError as error:
            raise lost_database() from error


def busy(thread: str) -> BusyError:
    return BusyError(
        f'The thread "{thread}" is busy with another run. Wait for it or stop it, then try again.'
    )


def lost_database() -> StorageError:
    return StorageError("The server lost its database. What was stored is kept, so the turn can be resumed.")
