"""The groups of options that agents and tools take."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from langchain_core.messages import AIMessage
from pydantic import BaseModel

from graphtroupe.declare.context import Context
from graphtroupe.errors import UsageError
from graphtroupe.models.request import ModelRequest

HookName = Literal["before_agent", "after_agent", "before_model", "after_model", "before_tool", "after_tool"]

_Reply = str | AIMessage | BaseModel | Mapping[str, Any] | Sequence[Any] | None
"""A reply, its text, or data that stands for its text as JSON."""


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How an agent's model writes. Unset fields keep the provider's defaults."""

    temperature: float | None = None
    max_output_tokens: int | None = None
    thinking: Literal["off", "low", "medium", "high"] | None = None
    """How much the model thinks before it writes. It is mapped to each provider's own setting."""


@dataclass(frozen=True)
class History:
    """What an agent sees of earlier turns."""

    turns: int | None = None
    """How many of the latest turns. By default, all."""
    tools: bool = True
    """Whether it sees its own tool calls and their results. Older results are shortened."""
    summarize: bool = False
    """Whether old turns give way to a summary, which costs a model call now and then."""


def history_of(given: bool | int | History) -> History:
    """`Agent.history` in its long form."""
    return given if isinstance(given, History) else History(None if given is True else int(given))


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Functions, sync or async, around an agent's work. Each returns None to change nothing.

    A value from a before-hook is used in place of the work. A value from an after-hook replaces
    the result. A workflow takes `before_agent` and `after_agent`.
    """

    before_agent: Callable[[Context], object] | None = None
    """`(context)`; may return an answer."""
    after_agent: Callable[[Context, Any], object] | None = None
    """`(context, answer)`; may return an answer. Not called when the agent gave none."""
    before_model: Callable[[Context, ModelRequest], _Reply | Awaitable[_Reply]] | None = None
    """`(context, request)`; may edit the request, or return text or an `AIMessage`."""
    after_model: Callable[[Context, AIMessage], _Reply | Awaitable[_Reply]] | None = None
    """`(context, reply)`; may return text or an `AIMessage`."""
    before_tool: Callable[[Context, str, dict[str, Any]], object] | None = None
    """`(context, name, args)`; may edit `args`, or return a result."""
    after_tool: Callable[[Context, str, dict[str, Any], Any], object] | None = None
    """`(context, name, args, result)`; may return a result."""
    writes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The keys that these hooks may write with `context.set`, and their types."""


@dataclass(frozen=True)
class Tool:
    """A function, LangChain tool, toolset or block, with rules for calling it."""

    tool: Any
    _: KW_ONLY
    approval: bool | Callable[..., Any] = False
    """Whether a person must approve a call, or a test whose parameters name the call's arguments."""
    timeout: float | None = None
    """Seconds. By default, GRAPHTROUPE_TOOL_TIMEOUT. Blocks have none: their own calls do."""
    writes: Mapping[str, Any] | Sequence[str] = field(default=(), hash=False)
    """For a function, the keys that it may write with `context.set`, and their types.

    For a block, the names of its own keys that it hands up to its caller.
    """
    reads: Sequence[str] = field(default=(), hash=False)
    """For a block, the names of its caller's keys that it may read."""


def key_names(given: Any) -> tuple[str, ...]:
    """The names in a `reads` or `writes` option. One name stands for a list of one."""
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(map(str, given if many else [given] if given else ()))


def ask_user(question: str) -> str:
    """Ask the user a question and wait for the answer. Use it only for what you cannot find out."""
    raise UsageError("ask_user works only in an Agent's tools. Elsewhere, use an Ask block.")


def exit_loop() -> None:
    """End the loop. Call this when no further round is needed."""
