"""Which store the settings mean."""

import os
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from graphtroupe.common.forking import after_fork
from graphtroupe.errors import StorageError
from graphtroupe.settings import Settings
from graphtroupe.storage.store import Store

_guard = threading.Lock()
_stores: weakref.WeakValueDictionary[tuple[int, str | Path], Store] = weakref.WeakValueDictionary()
_recent: deque[Store] = deque(maxlen=4)
"""Kept open between sessions. Any other store closes when its last user lets go."""
_scratch: ContextVar[Store | None] = ContextVar("graphtroupe_scratch_store", default=None)


@after_fork
def _reset() -> None:
    global _guard
    _guard = threading.Lock()


def open_store(settings: Settings) -> Store:
    """This process's one store for the location. Raises `StorageError` if it cannot be used."""
    if scratch := _scratch.get():
        return scratch
    url = settings.database_url
    location = url.get_secret_value() if url else Path(os.path.realpath(settings.home.expanduser()))
    with _guard:
        store = _stores.get((os.getpid(), location))
        if store is None:
            store = _stores[os.getpid(), location] = _create(location)
        if store in _recent:
            _recent.remove(store)
        _recent.append(store)
    store.check()
    return store


@contextmanager
def scratch_store() -> Iterator[None]:
    """Sessions made inside the block use a store that is deleted when it ends."""
    with (
        tempfile.TemporaryDirectory(prefix="graphtroupe-", ignore_cleanup_errors=True) as folder,
        using_store(store_in(Path(folder))),
    ):
        yield


@contextmanager
def using_store(store: Store) -> Iterator[None]:
    """Sessions made inside the block use it, in place of the one that the settings name."""
    token = _scratch.set(store)
    try:
        yield
    finally:
        _scratch.reset(token)


def store_in(folder: Path) -> Store:
    store = _create(folder)
    store.check()
    return store


def _create(location: str | Path) -> Store:
    if isinstance(location, Path):
        from graphtroupe.storage.sqlite import SqliteStore

        return SqliteStore(location)
    try:
        from graphtroupe.storage.postgres import PostgresStore
    except ImportError as error:
        raise StorageError(
            "GRAPHTROUPE_DATABASE_URL is set, but the Postgres driver is missing. "
            'In a clone of graphtroupe, run: pip install ".[postgres]"'
        ) from error
    return PostgresStore(location)
