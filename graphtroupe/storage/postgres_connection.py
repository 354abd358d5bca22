"""The Postgres connection: how it is set up and shared, its locks, and what its faults mean.

One connection carries both a process's locks and its writes. The server frees the locks when the
connection ends, and nothing more can be written on it, so a run never writes without its lock.
"""

import os
import re
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from graphtroupe.common.forking import reset_after_fork
from graphtroupe.errors import StorageError
from graphtroupe.storage import listing
from graphtroupe.storage.sql import FIRST_FORMAT, busy, check_format
from graphtroupe.storage.text import key, lock_number

_SET_UP_LOCK = int.from_bytes(b"GTRP") * 2
"""Even, while every conversation's number is odd."""

# Each end notices within about a minute that the other has gone without a word.
_DEFAULTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "tcp_user_timeout": 60_000,
}
# A plan that is made while the tables are small would go on scanning them when they are large.
_SESSION = """
SET search_path = graphtroupe; SET enable_seqscan = off; SET jit = off;
SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3"""

_TABLES = f"""
CREATE TABLE conversations (
    thread_id TEXT PRIMARY KEY, user_id TEXT NOT NULL, updated FLOAT8 NOT NULL, record TEXT NOT NULL);
CREATE TABLE journal (
    id BIGSERIAL PRIMARY KEY, thread_id TEXT NOT NULL, turn INTEGER NOT NULL, events BYTEA NOT NULL);
CREATE INDEX journal_by_turn ON journal (thread_id, turn);
CREATE TABLE format AS SELECT {FIRST_FORMAT} AS version"""

# Our own tokens, because what Postgres's parser makes of a text depends on the server's locale.
TOKENS = "array_to_tsvector(string_to_array(substr(replace(text, chr(10), ''), 2), ' '))"
_WORDS = (
    "CREATE TABLE words (thread_id TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE, "
    "text TEXT NOT NULL)",
    "CREATE INDEX words_by_thread ON words (thread_id)",
    f"CREATE INDEX words_index ON words USING gin ({TOKENS}) WITH (fastupdate = off)",
)

IS_LOCKED = """
SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
AND (classid::bigint << 32 | objid::bigint) = %s"""

Connection = psycopg.Connection[Any]


class PostgresConnection:
    """Used by one thread at a time, and opened anew when the server has dropped it."""

    def __init__(self, url: str) -> None:
        self._options = _parse(url)
        self._lock = threading.RLock()
        self._connection: Connection | None = None
        self._held: dict[int, Connection] = {}
        """The connection on which each running conversation's lock was taken."""
        reset_after_fork(self, PostgresConnection._disown)

    def _disown(self) -> None:
        """Let go of the parent's socket. A goodbye on it would end the parent's session and its locks."""
        if self._connection is not None and not self._connection.closed:
            with open(os.devnull, "r+b") as nowhere:
                os.dup2(nowhere.fileno(), self._connection.fileno(), inheritable=False)
        self._lock, self._connection, self._held = threading.RLock(), None, {}

    @contextmanager
    def transaction(self, writing_to: str | None = None) -> Iterator[Connection]:
        """Commits, or rolls back on an error. Refuses to write to a thread whose lock was lost."""
        with self._lock, _explaining(self._options):
            connection = self._begin()
            try:
                holder = writing_to is not None and self._held.get(lock_number(writing_to))
                if holder and holder is not connection:
                    raise StorageError(
                        "The connection to Postgres was lost during this run. "
                        "What was stored is kept, so the turn can be resumed."
                    )
                yield connection
                connection.commit()
            except BaseException:
                with suppress(psycopg.OperationalError):
                    connection.rollback()
                raise

    @contextmanager
    def lock(self, thread: str) -> Iterator[None]:
        number = lock_number(key(thread))
        with self.transaction() as connection:
            # The server grants a lock again to the connection that has it, so look here first.
            if number in self._held or not _value(connection, "SELECT pg_try_advisory_lock(%s)", number):
                raise busy(thread)
            self._held[number] = connection
        try:
            yield
        finally:
            with self._lock, suppress(psycopg.OperationalError):  # A lost connection holds nothing.
                if holder := self._held.pop(number, None):  # Nor does a forked child.
                    holder.execute("SELECT pg_advisory_unlock(%s)", (number,))

    def is_locked(self, thread: str) -> bool:
        number = lock_number(key(thread))
        with self.transaction() as connection:
            return number in self._held or bool(_value(connection, IS_LOCKED, number))

    def vacuum(self) -> None:
        with _explaining(self._options), self._connect() as connection:
            # Whoever comes after a rewrite waits with it, so it must not wait long itself, as for a backup.
            connection.execute("SET lock_timeout = '5s'; SET statement_timeout = 0")
            for table in map(sql.Identifier, sorted(_tables(connection))):
                try:
                    connection.execute(sql.SQL("VACUUM (FULL, ANALYZE) {}").format(table))
                except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                    connection.execute(sql.SQL("VACUUM (ANALYZE, SKIP_LOCKED) {}").format(table))

    def _begin(self) -> Connection:
        if self._connection is not None:
            with suppress(psycopg.OperationalError):  # Only using it shows that it was dropped.
                return self._connection.execute("BEGIN").connection
            self._connection.close()
        self._connection = connection = self._connect()
        weakref.finalize(self, connection.close).atexit = False  # A daemon thread may be writing.
        return connection.execute("BEGIN").connection

    def _connect(self) -> Connection:
        connection: Connection = psycopg.connect(autocommit=True, **self._options)
        try:
            connection.execute(_SESSION)
            with connection.transaction():
                connection.execute("SELECT pg_advisory_xact_lock(%s)", (_SET_UP_LOCK,))
                _check_or_create(connection)
                for statement in () if "words" in _tables(connection) else (*listing.MIGRATION, *_WORDS):
                    connection.execute(statement)
        except BaseException:
            connection.close()
            raise
        return connection


def connect(url: str) -> Connection:
    """A plain connection, or a `StorageError` that says why not."""
    options = _parse(url)
    with _explaining(options):
        return psycopg.connect(autocommit=True, **options)


@contextmanager
def _explaining(options: dict[str, Any]) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.DiskFull as error:
        raise StorageError("The Postgres server's disk is full. Free some space and try again.") from error
    except psycopg.errors.UndefinedTable as error:
        raise _damaged() from error
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0]
        if password := options.get("password"):
            reason = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", reason)
        raise StorageError(
            f"Cannot use Postgres ({reason}). Check the server and GRAPHTROUPE_DATABASE_URL."
        ) from None


def _parse(url: str) -> dict[str, Any]:
    # The driver's own complaints quote the URL, and a stray @ moves part of a password into the host.
    with suppress(psycopg.Error, UnicodeError):
        options = conninfo_to_dict(re.sub(r"^(postgres(?:ql)?)\+\w+:", r"\1:", url.strip()))
        if "@" not in f"{options.get('host')}{options.get('dbname')}":
            return {**_DEFAULTS, **options, "client_encoding": "UTF8"}
    raise StorageError(
        "GRAPHTROUPE_DATABASE_URL is not a Postgres URL. "
        "Write it as postgresql://USER:PASSWORD@HOST/DATABASE, and percent-encode the password."
    )


def _tables(connection: Connection) -> set[str]:
    listed = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'graphtroupe'")
    return {name for (name,) in listed}


def _check_or_create(connection: Connection) -> None:
    if tables := _tables(connection):
        if "format" not in tables or not (version := _value(connection, "SELECT version FROM format")):
            raise _damaged()
        check_format(version, "The Postgres schema 'graphtroupe'")
        return
    # An administrator may have made the schema for a user who is not allowed to.
    if not _value(connection, "SELECT 1 FROM pg_namespace WHERE nspname = 'graphtroupe'"):
        connection.execute("CREATE SCHEMA graphtroupe")
    connection.execute(_TABLES)
    # LangGraph's setup() commits step by step, so a kill or a second process would break it.
    connection.execute("CREATE TABLE store_migrations (v INTEGER PRIMARY KEY)")
    for name, steps in (("checkpoint", PostgresSaver.MIGRATIONS), ("store", PostgresStore.MIGRATIONS)):
        for number, step in enumerate(steps):
            if "_thread_id_idx" not in step:  # These repeat the primary keys, and mislead the planner.
                connection.execute(step.replace(" CONCURRENTLY", ""))
            connection.execute(f"INSERT INTO {name}_migrations VALUES (%s)", (number,))


def _value(connection: Connection, query: str, *values: Any) -> Any:
    row = connection.execute(query, values).fetchone()
    return row and row[0]


def _damaged() -> StorageError:
    return StorageError(
        "The Postgres schema 'graphtroupe' is damaged or another program's, and was left untouched. "
        "Restore it from a backup, or point GRAPHTROUPE_DATABASE_URL at another database."
    )
