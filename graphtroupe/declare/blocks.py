"""The blocks that a team is made of. They are immutable data; `build` checks them."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import EllipsisType
from typing import Any, Literal

from graphtroupe.declare.options import Generation, History, Hooks

Instruction = str | Callable[..., Any]
"""A template, or a function whose parameters name the keys that it reads."""


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """The base class of agents, workflows and steps. Every block takes these fields."""

    name: str
    """Unique in its tree. It may not contain a colon, a bar, a full stop or a double quote."""
    _: KW_ONLY
    description: str = ""
    """Tells a supervisor or a caller when to use this block."""
    input_schema: Any = None
    """The block's arguments when it is used as a tool. Their fields are its first keys."""
    source: str | None = field(default=None, init=False)
    """`file:line` of the declaration."""

    def __post_init__(self) -> None:
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__") == "dataclasses":
            frame = frame.f_back
        object.__setattr__(self, "source", f"{frame.f_code.co_filename}:{frame.f_lineno}")
        for name in ("blocks", "tools", "sub_agents", "transfer_to", "optional"):
            if hasattr(self, name):
                object.__setattr__(self, name, as_tuple(getattr(self, name)))
        if isinstance(cases := getattr(self, "cases", None), Mapping):
            object.__setattr__(self, "cases", dict(cases))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Agent(Block):
    """A model with an instruction. It may call tools, or hand the conversation to a sub-agent."""

    instruction: Instruction
    """A template in which `{key}` reads a key, or a function whose parameters name keys."""
    _: KW_ONLY
    model: Any = None
    """A spec such as "gemini:NAME", or a LangChain chat model. By default, the run's model."""
    tools: Sequence[Any] = ()
    """Typed functions, LangChain tools, toolsets, blocks and `exit_loop`."""
    sub_agents: Sequence[Block] = ()
    """Blocks to which it may transfer the conversation."""
    transfer_to: Sequence[Literal["parent", "peers"]] = ("parent", "peers")
    """Where it may transfer to when it is a sub-agent."""
    output_key: str | None = None
    """The key that its final answer is saved under."""
    output_schema: Any = None
    """The type of its answer: a Pydantic model, or a type such as `list[str]`."""
    fallback: Any = None
    """The answer to use when the model keeps breaking the schema, or a function of the `OutputError`."""
    history: bool | int | History = True
    """Whether it sees earlier turns, how many, or a `History` that says what of them."""
    max_tool_rounds: int | None = None
    """Its replies with tool calls before it must answer. By default, GRAPHTROUPE_MAX_TOOL_ROUNDS."""
    generation: Generation | None = None
    """Settings for its model, such as the temperature."""
    hooks: Hooks | None = None
    """Functions that run around this agent, and around its model and tool calls."""


@dataclass(frozen=True, eq=False, repr=False)
class Sequential(Block):
    """Runs its blocks one after another."""

    blocks: Sequence[Block]
    _: KW_ONLY
    hooks: Hooks | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Parallel(Block):
    """Runs its blocks at the same time, and waits for all of them."""

    blocks: Sequence[Block]
    _: KW_ONLY
    optional: Sequence[str] = ()
    """The names of branches that the turn may go on without, if they fail."""
    hooks: Hooks | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Loop(Block):
    """Repeats its blocks until `exit_loop` is called, `until` is true, or the rounds run out.

    Its name is a key, which holds `{"outcome": "exited" or "exhausted", "iterations": n}`.
    """

    blocks: Sequence[Block]
    _: KW_ONLY
    max_iterations: int
    """The most rounds that it may run."""
    until: Callable[..., Any] | None = None
    """Tested after each round. Its parameters name keys."""
    hooks: Hooks | None = None


@dataclass(frozen=True, eq=False, repr=False)
class ForEach(Block):
    """One block, run for each item of a list. Keys that the body writes are private to the item."""

    body: Block
    _: KW_ONLY
    over: str
    """The key that holds the list, or a field of one: "plan.steps"."""
    item: str = "item"
    """The key under which the body finds its item."""
    output_key: str | None = None
    """The key for the list of answers. When items run in order, the body may read those so far."""
    concurrency: int = 1
    """How many items run at the same time."""
    max_items: int = 20
    """A longer list fails the turn."""
    hooks: Hooks | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Switch(Block):
    """One of several blocks, chosen by code."""

    _: KW_ONLY
    on: str | Callable[..., Any]
    """A key, a field of one such as "ticket.kind", or a function whose parameters name keys."""
    cases: Mapping[Any, Block | None]
    """The block for each value, or None to do nothing. One block may serve several values."""
    default: Block | EllipsisType | None = ...
    """For every other value. Without it, a value that has no case fails the turn."""
    hooks: Hooks | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Step(Block):
    """Plain code, or a hand-written LangGraph graph, as a block."""

    run: Any
    """A function whose parameters name the keys that it reads, or a graph."""
    _: KW_ONLY
    output_key: str | None = None
    """The key for what it returns. Returning None writes nothing."""
    answer: bool | None = None
    """Whether what it returns is also an answer in `messages`. By default, only if it has no key."""


@dataclass(frozen=True, eq=False, repr=False)
class Ask(Block):
    """A question to the user. The turn pauses, and the next message answers it."""

    question: Instruction
    _: KW_ONLY
    output_key: str | None = None
    """The key that the answer is saved under."""
    output_schema: Any = None
    """The type of the answer, by default text. One that does not fit is asked for again."""


AnyBlock = Agent | Ask | Sequential | Parallel | Loop | ForEach | Switch | Step
"""Add a new block here, and the type checker lists the passes over the tree that must handle it."""


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A private copy of a list argument. One item stands for a list of one."""
    if value is None:
        return ()
    # Pydantic models, and so LangChain tools, can be iterated too.
    many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return tuple(value) if many and not hasattr(value, "model_dump") else (value,)
