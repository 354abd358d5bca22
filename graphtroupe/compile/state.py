"""The state schema of each graph: a typed channel for each key, and our own few."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NotRequired

from langchain_core.messages import AnyMessage
from langgraph.channels import LastValue, Topic
from typing_extensions import TypedDict

from graphtroupe.format import ACTIVE, BRANCHES, EXACT, FILES, LOG, PAST, TURN
from graphtroupe.langgraph_internals import list_channel, messages_channel
from graphtroupe.wiring import Key, Wiring


class KeyChannel(LastValue[Any]):
    """Takes one write in a step. Writing None unsets it, which is how a turn starts afresh."""

    __slots__ = ()

    def update(self, values: Sequence[Any]) -> bool:
        changed = super().update(values)
        if changed and self.value is None:
            self.value = LastValue(Any).value
        return changed


class ExactChannel(LastValue[dict[str, Any]]):
    """Merges the writes of a step, by key. It stays empty while no key needs an exact form."""

    __slots__ = ()

    def update(self, values: Sequence[dict[str, Any]]) -> bool:
        if not values:
            return False
        merged = dict(self.value) if self.is_available() else {}
        for written in values:
            merged |= written
        return super().update([{name: stored for name, stored in merged.items() if stored is not None}])


def root_schemas(wiring: Wiring) -> tuple[Any, Any, Any]:
    """State, input and output."""
    messages = {"messages": Annotated[list[AnyMessage], messages_channel()]}
    keys = _key_fields(wiring.keys.values())
    private = {**_private_fields(), TURN: dict[str, Any], ACTIVE: dict[str, str]}
    private[PAST] = Annotated[list[dict[str, Any]], list_channel()]
    private[FILES] = Annotated[list[dict[str, Any]], list_channel()]
    private[EXACT] = Annotated[dict[str, Any], ExactChannel]
    inputs = {
        name: keys[name] if needed else NotRequired[keys[name]] for name, needed in wiring.inputs.items()
    }
    state = _typed_dict("State", {**messages, **keys, **private}, total=False)
    state.__wiring__ = wiring
    return (
        state,
        _typed_dict("Input", {**messages, **inputs}),
        _typed_dict("Output", {**messages, **keys}, total=False),
    )


def inner_schemas(keys: Iterable[Key]) -> tuple[Any, Any]:
    """State and output, for a subgraph. It has channels only for what it writes."""
    # Not a `KeyChannel`: a write of None must reach the graph around this one.
    fields, private = (
        {key.name: Annotated[key.schema.annotation, LastValue] for key in keys},
        _private_fields(),
    )
    output = {**fields, LOG: private[LOG]}
    return _typed_dict("State", {**fields, **private}, total=False), _typed_dict(
        "Output", output, total=False
    )


def _key_fields(keys: Iterable[Key]) -> dict[str, Any]:
    return {key.name: Annotated[key.schema.annotation, KeyChannel] for key in keys}


def _private_fields() -> dict[str, Any]:
    return {
        LOG: Annotated[list[dict[str, Any]], list_channel()],
        BRANCHES: Annotated[list[dict[str, Any]], Topic(dict)],
    }


def _typed_dict(name: str, fields: dict[str, Any], *, total: bool = True) -> Any:
    return TypedDict(name, fields, total=total)  # type: ignore[operator]
