"""`user:` keys in LangGraph's store. Without a store they last for one conversation."""

from typing import Any
from urllib.parse import quote

from langgraph.store.base import BaseStore

from graphtroupe.declare.exact import has_envelope, visible
from graphtroupe.storage.text import key as key_for


def remember(store: BaseStore | None, user: str | None, key: str, value: Any) -> None:
    if store is not None:
        exact = {"exact": value} if has_envelope(value) else {}
        store.put(_namespace(user), key, {"value": visible(value), **exact}, index=False)


def recall(store: BaseStore | None, user: str | None, key: str) -> Any:
    """The value, or None."""
    item = store.get(_namespace(user), key) if store is not None else None
    if item is None:
        return None
    exact = item.value.get("exact")
    return exact if visible(exact) == item.value["value"] else item.value["value"]


def _namespace(user: str | None) -> tuple[str, ...]:
    # The store forbids full stops, and user names are often e-mail addresses.
    name = quote(key_for(user), safe="").replace(".", "%2E") if user else "(nobody)"
    return ("graphtroupe", "users", name)
