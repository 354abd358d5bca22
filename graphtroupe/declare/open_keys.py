"""One channel for the keys of a hand-written graph that cannot name them in advance."""

from collections.abc import Mapping, Sequence
from typing import Any

from langgraph.channels import LastValue

from graphtroupe.declare.graphs import Graph

ORDER = "__order__"
"""In a write: a number. Of the writes in one step, the highest is applied last."""
REPLACE = "__replace__"
"""In a write: true if it takes the place of all that the channel holds."""


class _Keys(dict[str, Any]):
    """The value of an `OpenKeys` channel, which can so be told from that of a key."""


class OpenKeys(LastValue[dict[str, Any]]):
    """A channel that takes dicts and merges them by key, as in `state: Annotated[dict, OpenKeys]`.

    A `Session` treats its entries as the graph's keys: in `inputs`, `result.state`, evals and forks.
    """

    __slots__ = ()

    def update(self, values: Sequence[dict[str, Any]]) -> bool:
        """Merge the writes of one step. LangGraph calls this."""
        if not values:
            return False
        merged = dict(self.value) if self.is_available() else {}
        for written in sorted(filter(None, values), key=lambda written: written.get(ORDER, 0)):
            merged = dict(written) if written.get(REPLACE) else merged | written
        return super().update(
            [{name: value for name, value in merged.items() if name not in (ORDER, REPLACE)}]
        )

    def get(self) -> dict[str, Any]:
        """All the keys, with their values."""
        return _Keys(super().get())


def open_channel(graph: Graph) -> str | None:
    """The name of the graph's channel for keys of any name, if it has one."""
    found = (name for name, channel in graph.channels.items() if isinstance(channel, OpenKeys))
    return next((name for name in found if not name.startswith("_")), None)


def public_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """The keys in a state."""
    keys: dict[str, Any] = {}
    for name, value in values.items():
        if name != "messages" and not name.startswith("_"):
            keys |= value if isinstance(value, _Keys) else {name: value}
    return keys


def by_channel(graph: Graph, keys: Mapping[str, Any]) -> dict[str, Any]:
    """The update or input that sets the keys. A dict under the open channel's own name is a set of keys."""
    if (channel := open_channel(graph)) is None:
        return dict(keys)
    own = {name for name in keys if name in graph.channels and name != channel and not name.startswith("_")}
    rest = {name: value for name, value in keys.items() if name not in own}
    if isinstance(rest.get(channel), Mapping):
        rest = {**rest.pop(channel), **rest}
    return {name: keys[name] for name in own} | ({channel: rest} if rest else {})
