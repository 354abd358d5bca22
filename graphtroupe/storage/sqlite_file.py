"""The SQLite file: how it is created, checked and shared, and what its faults mean."""

import errno
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from graphtroupe.errors import BusyError, StorageError
from graphtroupe.storage import file_locks, listing
from graphtroupe.storage.sql import FIRST_FORMAT, check_format

_APPLICATION_ID = int.from_bytes(b"GTRP")
_BUSY_SECONDS = 60
_LOG_BYTES = 2**20
_CHECKED_BYTES = 64 * 2**20
"""A larger file would take too long to check on every start."""

# `checkpoints` and `writes` are SqliteSaver's tables, made here so that one transaction makes all.
_TABLES = {
    "conversations": "thread_id TEXT PRIMARY KEY, user_id TEXT NOT NULL, updated REAL NOT NULL, "
    "record TEXT NOT NULL",
    "journal": "id INTEGER PRIMARY KEY, thread_id TEXT NOT NULL, turn INTEGER NOT NULL, events BLOB NOT NULL",
    "checkpoints": "thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL, checkpoint_id TEXT NOT NULL, "
    "parent_checkpoint_id TEXT, type TEXT, metadata BLOB, "
    "checkpoint BLOB, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id)",
    "writes": "thread_id TEXT NOT NULL, checkpoint_ns TEXT NOT NULL, checkpoint_id TEXT NOT NULL, "
    "task_id TEXT NOT NULL, task_path TEXT NOT NULL, idx INTEGER NOT NULL, channel TEXT NOT NULL, "
    "type TEXT, value BLOB, PRIMARY KEY (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)",
    "store_migrations": "v INTEGER PRIMARY KEY",
}
_WORDS = (
    "CREATE TABLE words (id INTEGER PRIMARY KEY, thread_id TEXT NOT NULL, text TEXT NOT NULL)",
    "CREATE INDEX words_by_thread ON words (thread_id)",
    "CREATE VIRTUAL TABLE words_index USING fts5"
    "(text, content=words, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)",
    "CREATE TRIGGER index_words AFTER INSERT ON words "
    "BEGIN INSERT INTO words_index (rowid, text) VALUES (new.id, new.text); END",
    "CREATE TRIGGER unindex_words AFTER DELETE ON words "
    "BEGIN INSERT INTO words_index (words_index, rowid, text) VALUES ('delete', old.id, old.text); END",
    "CREATE TRIGGER delete_words AFTER DELETE ON conversations "
    "BEGIN DELETE FROM words WHERE thread_id = old.thread_id; END",
)
_VACUUM_LOCK = "graphtroupe vacuum " * 11  # Longer than any thread's id.


class SqliteFile:
    """One connection, used by one thread at a time, and opened anew after a fault or a deletion."""

    def __init__(self, path: Path) -> None:
        self.path, self.locks = path, path.with_suffix(".lock")
        self.connection: sqlite3.Connection
        self._lock = threading.RLock()
        self._identity: tuple[int, int, int] | None = None
        self._close: Callable[[], object] = lambda: None
        self._inspected: tuple[int, int, int] | None = None
        with _files_lock:
            _files.add(self)

    @contextmanager
    def closed(self) -> Iterator[None]:
        """Waits for the transaction in progress, and admits no other until the block ends."""
        with self._lock:
            self._close()
            self._inspected, self._identity = self._identity or self._inspected, None
            yield

    @contextmanager
    def connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self.explaining():
            try:
                if self._identity is None or self._identity != self._identify():
                    self._open()
                yield self.connection
            except sqlite3.Error:
                self._identity = None
                raise

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Commits, or rolls back on an error."""
        with self.connected() as connection, connection:
            self._patiently(connection, "BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection

    def _patiently(self, connection: sqlite3.Connection, statement: str) -> None:
        """Waits for as long as another process vacuums, which can outlast the busy time-out."""
        while True:
            try:
                connection.execute(statement)
                return
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
                if not (is_busy and file_locks.is_locked(self.locks, _VACUUM_LOCK)):
                    raise

    def vacuum(self) -> None:
        with self.connected() as connection:
            try:
                release = file_locks.acquire(self.locks, _VACUUM_LOCK)
            except BusyError:
                raise BusyError("Another process is vacuuming the store. Prune again afterwards.") from None
            try:
                connection.execute("VACUUM")
                self.empty_log()  # Only this cuts the file short.
            finally:
                release()

    def empty_log(self) -> None:
        with self.connected() as connection:
            for _ in range(100):
                # While another process copies the log, SQLite does not wait, and gives a length of -1.
                ((is_busy, length, _),) = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                if not (is_busy and length < 0):
                    return
                time.sleep(0.05)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from error

    def _identify(self) -> tuple[int, int, int] | None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return os.getpid(), status.st_dev, status.st_ino

    def _open(self) -> None:
        self._identity = None
        self._close()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # SQLite gives its side files the same permissions.
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        identity = self._identify()
        if identity != self._inspected:
            self._inspect()
        self._inspected = None
        if not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        self.connection = connection = self._connect("rw")
        self._close = weakref.finalize(self, _close, connection, self._lock)
        _use_wal(connection)
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA wal_autocheckpoint = {_LOG_BYTES // 4096}")
        connection.execute(f"PRAGMA journal_size_limit = {2 * _LOG_BYTES}")
        if self._is_blank(connection) or not _has_words(connection):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if self._is_blank(connection):  # Another process may have been quicker.
                    _create(connection)
                for statement in () if _has_words(connection) else (*listing.MIGRATION, *_WORDS):
                    connection.execute(statement)
        self._identity = identity

    def _connect(self, mode: str) -> sqlite3.Connection:
        address = f"{self.path.as_uri()}?mode={mode}"
        return sqlite3.connect(
            address, timeout=_BUSY_SECONDS, uri=True, isolation_level=None, check_same_thread=False
        )

    def _inspect(self) -> None:
        """Refuse a file that is not ours, on a connection that cannot change it."""
        size = self.path.stat().st_size
        with closing(self._connect("ro")) as connection:
            try:
                blank = self._is_blank(connection)
            except sqlite3.Error as error:
                # A process that was killed while it created the file leaves a page to roll back.
                if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK and size <= 4096:
                    return
                raise
            if blank:
                if 0 < size < 512:  # SQLite takes a one-byte file for an empty one.
                    raise self._damaged()
                return
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            if not tables >= {*_TABLES, "store"}:
                raise self._damaged()
            if size <= _CHECKED_BYTES and connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise self._damaged()

    def _is_blank(self, connection: sqlite3.Connection) -> bool:
        application, version, objects = connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or objects):
            return True
        if application != _APPLICATION_ID:
            raise StorageError(
                f"{self.path} is another program's database and was left untouched. "
                "Move it away, or set GRAPHTROUPE_HOME to another folder."
            )
        check_format(version, str(self.path))
        return False

    def _damaged(self) -> StorageError:
        return StorageError(
            f"{self.path} is damaged and was left untouched. "
            "Restore it from a backup, or move it away to start with no conversations."
        )

    def _explain(self, error: Exception) -> StorageError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._damaged()
        if code == sqlite3.SQLITE_BUSY:
            return StorageError(
                f"Another program has kept {self.path} locked for {_BUSY_SECONDS} s. Close it and try again."
            )
        if code == sqlite3.SQLITE_FULL or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
            return StorageError(f"The disk that holds {self.path} is full. Free some space and try again.")
        return StorageError(
            f"Cannot write to {self.path} ({getattr(error, 'strerror', None) or error}). Check that the "
            "disk is not full and that the folder is writable, or set GRAPHTROUPE_HOME to another folder."
        )


_files: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
_files_lock = threading.RLock()
_forking = ExitStack()


def _before_fork() -> None:
    # SQLite counts its file locks per process. A child with an inherited connection would take the
    # parent's locks for its own, even on a new connection, and could lose writes.
    _files_lock.acquire()
    for file in list(_files):
        _forking.enter_context(file.closed())


def _after_fork() -> None:
    _forking.close()
    _files_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def _close(connection: sqlite3.Connection, lock: "threading.RLock") -> None:
    if lock.acquire(timeout=1):  # At exit, a daemon thread may still be writing.
        connection.close()
        lock.release()


def _use_wal(connection: sqlite3.Connection) -> None:
    # When processes race to change the journal mode, SQLite ignores the busy time-out.
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _has_words(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'words'").fetchall())


def _create(connection: sqlite3.Connection) -> None:
    from langgraph.store.sqlite import SqliteStore

    for name, columns in _TABLES.items():
        connection.execute(f"CREATE TABLE {name} ({columns})")
    connection.execute("CREATE INDEX journal_by_turn ON journal (thread_id, turn)")
    # SqliteStore.setup() commits step by step, so a kill or a second process would break it.
    for number, migration in enumerate(SqliteStore.MIGRATIONS):
        connection.execute(migration)
        connection.execute("INSERT INTO store_migrations VALUES (?)", (number,))
    connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {FIRST_FORMAT}")
