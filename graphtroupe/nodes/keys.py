"""Where keys are kept.

In the root's state, each channel holds plain JSON, and `_exact` holds what that leaves out. `user:` keys
are also in LangGraph's store. Without a store they last for one conversation.
"""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

from langgraph.store.base import BaseStore, PutOp, SearchItem

from graphtroupe.declare.exact import has_envelope, visible
from graphtroupe.format import EXACT
from graphtroupe.storage.text import key as key_for


def stored_keys(state: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """The keys that are set, in stored form."""
    keys = {name: state[name] for name in names if name in state}
    for name, stored in state.get(EXACT, {}).items():
        if name in keys and visible(stored) == keys[name]:  # `update_state` writes only the key's channel.
            keys[name] = stored
    return keys


def key_updates(state: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """The update that sets keys to these stored values."""
    exact = {name: None for name in keys if name in state.get(EXACT, ())}
    exact |= {name: stored for name, stored in keys.items() if has_envelope(stored)}
    return {name: visible(stored) for name, stored in keys.items()} | ({EXACT: exact} if exact else {})


def remember(store: BaseStore | None, user: str | None, key: str, value: Any) -> None:
    if store is not None:
        exact = {"exact": value} if has_envelope(value) else {}
        store.put(user_namespace(user), key, {"value": visible(value), **exact}, index=False)


def recall(store: BaseStore | None, user: str | None, key: str) -> Any:
    """The value, or None."""
    item = store.get(user_namespace(user), key) if store is not None else None
    if item is None:
        return None
    exact = item.value.get("exact")
    return exact if visible(exact) == item.value["value"] else item.value["value"]


def remembered(store: BaseStore, user: str) -> list[str]:
    """The names of the user's keys."""
    return sorted({item.key for item in _items_of(store, user)})


def forget(store: BaseStore, user: str) -> None:
    store.batch([PutOp(item.namespace, item.key, None) for item in _items_of(store, user)])


def _items_of(store: BaseStore, user: str) -> list[SearchItem]:
    """With those of imported ADK projects, which have namespaces below the user's."""
    own = user_namespace(user)  # A search also gives the users whose names begin so.
    return [item for item in store.search(own, limit=10**9) if item.namespace[: len(own)] == own]


def user_namespace(user: str | None) -> tuple[str, ...]:
    # The store forbids full stops, and user names are often e-mail addresses.
    name = quote(key_for(user), safe="").replace(".", "%2E") if user else "(nobody)"
    return ("graphtroupe", "users", name)
