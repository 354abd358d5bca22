"""Keys in the root's state. Each channel holds plain JSON, and `_exact` holds what that leaves out."""

from collections.abc import Iterable, Mapping
from typing import Any

from graphtroupe.declare.exact import has_envelope, visible
from graphtroupe.format import EXACT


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
