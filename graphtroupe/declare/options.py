"""The groups of options that agents and tools take."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

Hook = Callable[..., Any] | None


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How an agent's model writes. Unset fields keep the provider's defaults."""

    temperature: float | None = None
    max_output_tokens: int | None = None
    thinking: Literal["off", "low", "medium", "high"] | None = None
    """How much the model thinks before it writes. It is mapped to each provider's own setting."""


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Functions, sync or async, around an agent's work. Each returns None to change nothing.

    A value from a before-hook is used in place of the work. A value from an after-hook replaces
    the result.
    """

    before_agent: Hook = None
    """`(context)`; may return an answer."""
    after_agent: Hook = None
    """`(context, answer)`; may return an answer. Not called when the agent gave none."""
    before_model: Hook = None
    """`(context, request)`; may edit the request, or return text or an `AIMessage`."""
    after_model: Hook = None
    """`(context, reply)`; may return text or an `AIMessage`."""
    before_tool: Hook = None
    """`(context, name, args)`; may edit `args`, or return a result."""
    after_tool: Hook = None
    """`(context, name, args, result)`; may return a result."""


@dataclass(frozen=True)
class Tool:
    """A function, LangChain tool, toolset or block, with rules for calling it."""

    tool: Any
    _: KW_ONLY
    approval: bool | Callable[..., Any] = False
    """Whether a person must approve a call, or a test whose parameters name the call's arguments."""
    timeout: float | None = None
    """Seconds. By default, GRAPHTROUPE_TOOL_TIMEOUT. Blocks have none: their own calls do."""


def exit_loop() -> None:
    """End the loop. Call this when no further round is needed."""
