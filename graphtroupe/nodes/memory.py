"""`user:` keys in LangGraph's store. Without a store they last for one conversation."""

from typing import Any
from urllib.parse import quote

from langgraph.store.base import BaseStore

from graphtroupe.storage.text import key as key_for


def remember(store: BaseStore | None, user: str | None, key: str, value: Any) -> None:
    if store is not None:
        store.put(_namespace(user), key, {"value": value}, index=False)


def recall(store: BaseStore | None, user: str | None, key: str) -> Any:
    """The value, or None."""
    item = store.get(_namespace(user), key) if store is not None else None
    return item.value["value"] if item else None


def _namespace(user: str | None) -> tuple[str, ...]:
    # The store forbids full stops, and user names are often e-mail addresses.
    name = quote(key_for(user), safe="").replace(".", "%2E") if user else "(nobody)"
    return ("graphtroupe", "users", name)
