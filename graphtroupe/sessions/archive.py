"""Lists, reads, exports and deletes conversations. It needs no graph."""

import contextlib
from dataclasses import replace
from typing import Any, Literal

from graphtroupe.errors import UsageError
from graphtroupe.events import Event
from graphtroupe.sessions import journal
from graphtroupe.sessions.export import as_json, as_markdown
from graphtroupe.settings import load_settings
from graphtroupe.storage.files import ThreadFiles
from graphtroupe.storage.opening import open_store
from graphtroupe.storage.store import Conversation, DamageError, Store

Format = Literal["json", "markdown"]


def conversations(user: str | None = None, **which: Any) -> list[Conversation]:
    """Newest first, by the fields of a `Listing`. One whose process died in mid-run reads as "stopped"."""
    store = open_store(load_settings())
    return [_as_it_stands(store, row) for row in store.conversations(user, **which)]


def find(thread: str, store: Store | None = None) -> Conversation:
    """Raises `UsageError` if there is no such conversation, as do the functions below."""
    store = store or open_store(load_settings())
    row = store.find(thread)
    if row is None:
        raise UsageError(f'There is no conversation "{thread}". Check the thread id.')
    return _as_it_stands(store, row.readable())


def turns(thread: str, store: Store | None = None) -> list[list[Event]]:
    """The stored events of each turn."""
    store = store or open_store(load_settings())
    return [journal.read_to_show(store, thread, turn + 1) for turn in range(find(thread, store).turns)]


def export(thread: str, format: Format, store: Store | None = None) -> str:
    if format not in ("json", "markdown"):
        raise UsageError(f'A conversation is exported as "json" or "markdown", not {format!r}.')
    store = store or open_store(load_settings())
    row, events = find(thread, store), turns(thread, store)
    text = (
        as_json(row, events, ThreadFiles(store, thread).read)
        if format == "json"
        else as_markdown(row, events)
    )
    return text.encode(errors="replace").decode()  # Half a surrogate pair could not be written to a file.


def delete(thread: str) -> None:
    """Raises `BusyError` while it runs."""
    store = open_store(load_settings())
    with store.lock(thread):
        with contextlib.suppress(DamageError):
            find(thread, store)
        store.delete(thread)


def _as_it_stands(store: Store, row: Conversation) -> Conversation:
    if row.status != "running" or store.is_locked(row.thread):
        return row
    row = store.find(row.thread) or row  # It may have ended just now.
    return replace(row, status="stopped") if row.status == "running" else row
