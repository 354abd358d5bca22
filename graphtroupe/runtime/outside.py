"""Everything that a run takes from the world outside, so that a test can record it or stand in for it."""

import datetime
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from graphtroupe.runtime.frame import Frame

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

    from graphtroupe.declare.options import Tool
    from graphtroupe.declare.tools import ToolDefinition
    from graphtroupe.models.base import Model
    from graphtroupe.models.request import ModelRequest

T = TypeVar("T")

Ask = Callable[["Model"], "AIMessage"]
"""Asks a model, with retries."""


class Outside:
    """The real world. Each method is given the function that does the real work."""

    needs_model = True
    """False when no provider is called, so that keys and rate limits do not matter."""

    def today(self) -> str:
        return datetime.date.today().isoformat()

    def model(self, frame: Frame, connect: Callable[[], "Model"]) -> "Model":
        return connect()

    def reply(self, frame: Frame, model: "Model", request: "ModelRequest", ask: Ask) -> "AIMessage":
        return ask(model)

    def heard(self, reply: "AIMessage") -> None:
        """Told of each reply within `reply`, also of those that are thrown away."""

    def result(
        self,
        frame: Frame,
        definition: "ToolDefinition",
        args: dict[str, Any],
        run: Callable[[], Any],
        *,
        typed: bool,
    ) -> Any:
        """`typed` is true if a hook will see the result, and not only the model its text."""
        return run()

    def toolset(
        self, frame: Frame, rules: "Tool", fetch: Callable[[], list["ToolDefinition"]]
    ) -> list["ToolDefinition"]:
        return fetch()

    def lookup(self, what: str, kind: type[T], fetch: Callable[[], T]) -> T:
        """A value that a hook or step fetches, such as a download. It may raise `ToolException`."""
        return fetch()


REAL = Outside()

_current: ContextVar[Outside] = ContextVar("graphtroupe_outside", default=REAL)


def outside() -> Outside:
    return _current.get()


@contextmanager
def facing(world: Outside) -> Iterator[None]:
    token = _current.set(world)
    try:
        yield
    finally:
        _current.reset(token)
