"""The one path on which a run gets model replies, tool results and the date.

A model call goes from `call_model` through `Effects.reply`, and is answered there by its receipt or
else by the model. A tool call is answered by its receipt, or else goes through hooks and approval to
`Effects.result`, and ends as a `ToolResult`. Recording and replay are subclasses of `Effects`, and
receipts belong to the run, so either works with the other.
"""

import datetime
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from langchain_core.messages import AIMessage

from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import ReplyReceipt, Writes

if TYPE_CHECKING:
    from graphtroupe.declare.options import Tool
    from graphtroupe.declare.tools import ToolDefinition
    from graphtroupe.models.base import Model
    from graphtroupe.models.request import ModelRequest

T = TypeVar("T")


@dataclass(frozen=True)
class ModelCall:
    """One request, with all its retries."""

    model: "Model"
    request: "ModelRequest"
    shown: list[dict[str, Any]]
    """Its messages as `ModelStarted` carries them."""
    digest: str | None = None
    """What its receipt is filed under. None if the run keeps no receipts."""
    receipt: ReplyReceipt | None = None
    """The reply that an earlier run of the turn got. With one, no model is asked."""
    on_reply: Callable[[AIMessage], None] = lambda reply: None
    """Told of each reply as it comes, also of those that are thrown away."""


Ask = Callable[[ModelCall], AIMessage]


class Effects:
    """The real ones. Each method is given the function that does the real work."""

    needs_model = True
    """False when no provider is called, so that keys and rate limits do not matter."""

    def today(self) -> str:
        return datetime.date.today().isoformat()

    def model(self, frame: Frame, connect: Callable[[], "Model"]) -> "Model":
        return connect()

    def reply(self, frame: Frame, call: ModelCall, ask: Ask) -> AIMessage:
        return ask(call)

    def result(
        self,
        frame: Frame,
        definition: "ToolDefinition",
        args: dict[str, Any],
        run: Callable[[], Any],
        *,
        typed: bool,
        writes: Writes,
    ) -> Any:
        """What the function returns. `typed` is true if a hook will see the value itself.

        `run` fills in `writes`, so whatever stands in for it must too.
        """
        return run()

    def toolset(
        self, frame: Frame, rules: "Tool", fetch: Callable[[], list["ToolDefinition"]]
    ) -> list["ToolDefinition"]:
        return fetch()

    def lookup(self, what: str, kind: type[T], fetch: Callable[[], T]) -> T:
        """A value that a hook or step fetches, such as a download. It may raise `ToolException`."""
        return fetch()


REAL = Effects()

_current: ContextVar[Effects] = ContextVar("graphtroupe_effects", default=REAL)


def current_effects() -> Effects:
    return _current.get()


@contextmanager
def using_effects(effects: Effects) -> Iterator[None]:
    token = _current.set(effects)
    try:
        yield
    finally:
        _current.reset(token)
