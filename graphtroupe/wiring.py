"""What the checker learns about a tree. The compiler and the front ends work from this."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from graphtroupe.declare.blocks import Agent, AnyBlock, Step
from graphtroupe.declare.functions import KeyFunction
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.options import Hooks, Tool
from graphtroupe.declare.schemas import Schema
from graphtroupe.declare.template import USER_PREFIX, Read, Template
from graphtroupe.declare.tools import ToolDefinition

ATTEMPTS = 3  # An agent's tries at an answer that fits its schema, or a call that exists.

Role = Literal["root", "step", "branch", "body", "case", "sub-agent", "tool"]


@dataclass(eq=False)
class Key:
    name: str
    schema: Schema
    bit: int
    """Stands for the key in the checker's sets."""
    writers: list["Site"] = field(default_factory=list)
    readers: list["Site"] = field(default_factory=list)
    private_to: "Site | None" = None
    """The `ForEach` whose items each have their own copy."""
    origins: list[Schema] = field(default_factory=list)
    """The types, beside `schema`, that may have validated its value: other writers', or a whole list's."""


@dataclass(eq=False)
class Space:
    """A set of keys: the graph's, or the private ones of a block used as a tool."""

    keys: dict[str, Key] = field(default_factory=dict)
    _by_parameter: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, schema: Schema) -> Key:
        self._by_parameter.setdefault(name.replace("-", "_").replace(":", "_"), name)
        return self.keys.setdefault(name, Key(name, schema, 1 << len(self.keys)))

    def spelling(self, parameter: str) -> str:
        """The key that a function's parameter names: `translated_poem` may mean `translated-poem`."""
        return parameter if parameter in self.keys else self._by_parameter.get(parameter, parameter)


@dataclass(eq=False)
class Case:
    """One way out of a `Switch`, with all the values that take it."""

    target: "Site | None"
    values: list[Any] = field(default_factory=list)
    """As JSON-shaped data, so a member of an `Enum` is its value."""
    is_default: bool = False

    def __str__(self) -> str:
        words = [value if isinstance(value, str) and value.strip() else repr(value) for value in self.values]
        return ", ".join(words + ["default"] * self.is_default)


@dataclass(eq=False)
class Site:
    """A block at its place in the tree."""

    block: AnyBlock
    role: Role
    parent: "Site | None"
    path: tuple[str, ...]
    space: Space
    children: list["Site"] = field(default_factory=list)
    """A workflow's blocks, or an agent's sub-agents."""
    cases: list[Case] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    reads: tuple[Read, ...] = ()
    never_reads: bool = False
    """Whether a `Step` of `exit_loop` always ends the loop before this block reads its keys."""
    schema: Schema | None = None
    """The type of the block's value, where it has one."""
    may_be_none: bool = False
    reader: Template | KeyFunction | None = None
    """An agent's instruction, a step's or a switch's function, or a loop's test."""
    graph: Graph | None = None
    """A step's hand-written graph."""
    tools: dict[str, ToolDefinition] = field(default_factory=dict)
    toolsets: list[Tool] = field(default_factory=list)
    tool_blocks: list["Site"] = field(default_factory=list)
    exits: bool = False
    """Whether it has the `exit_loop` tool."""
    may_exit: bool = False
    """Whether it is in a loop, and has code that could call `context.exit_loop`."""
    exit_point: Literal["before", "after", "always"] | None = None
    """Where its code is seen to call that: before it has written its keys, or after."""
    sets: list[str] = field(default_factory=list)
    """The keys that its tools and hooks may write."""
    unsets: list[str] = field(default_factory=list)
    """Those of them that may be given None."""
    hooks: list[Hooks] = field(default_factory=list)
    """The graph's, if it is an agent, and then its own."""
    before: "Site | None" = None
    after: "Site | None" = None
    """A workflow's hooks, as steps on either side of it. `walk` leaves them out."""
    passed_down: tuple[str, ...] = ()
    hands_up: tuple[str, ...] = ()
    """For a block used as a tool: the keys that it gets from its caller, and those that it gives back."""

    @property
    def name(self) -> str:
        return self.block.name

    @property
    def agent(self) -> Agent:
        assert isinstance(self.block, Agent)
        return self.block

    @property
    def has_tools_node(self) -> bool:
        return bool(self.toolsets) or len(self.tools) > len(self.tool_blocks)

    @property
    def is_in_call_or_item(self) -> bool:
        return any(site.role in ("tool", "body") for site in (self, *self.enclosing()))

    def tool_called(self, name: str) -> ToolDefinition | None:
        """The declared tool that a stored call is for."""
        former = [definition for definition in self.tools.values() if definition.former_name == name]
        return self.tools.get(name) or (former[0] if len(former) == 1 and not self.toolsets else None)

    def shared_writes(self) -> dict[str, "Site"]:
        """The keys written at or inside this block that can be seen from outside, with a writer."""
        found = dict.fromkeys([*self.writes, *self.sets], self)
        for child in (child for child in self.children if child.role != "body"):
            found.update(child.shared_writes())
        return found

    def walk(self, *, tools: bool = False) -> Iterator["Site"]:
        """This site and those inside it, in declared order."""
        yield self
        for child in (*self.children, *(self.tool_blocks if tools else ())):
            yield from child.walk(tools=tools)

    def enclosing(self) -> Iterator["Site"]:
        """The blocks around this one, innermost first, as far as the nearest block used as a tool."""
        site = self
        while site.parent and site.role != "tool":
            site = site.parent
            yield site

    @cached_property
    def branches(self) -> dict[str, str]:
        """For each `Parallel` around this block, the branch that holds it."""
        around = (self, *self.enclosing())
        return {site.parent.name: site.name for site in around if site.role == "branch" and site.parent}

    def is_beside(self, other: "Site") -> bool:
        """Whether the two are in sibling branches."""
        return any(other.branches.get(name, branch) != branch for name, branch in self.branches.items())

    def transfer_targets(self) -> list["Site"]:
        if not isinstance(self.block, Agent):
            return []
        targets = list(self.children)
        if self.role == "sub-agent" and self.parent:
            if "parent" in self.block.transfer_to:
                targets.append(self.parent)
            if "peers" in self.block.transfer_to:
                targets += [peer for peer in self.parent.children if peer is not self]
        return targets


@dataclass(eq=False)
class Wiring:
    root: Site
    inputs: dict[str, bool]
    """Each declared input, and whether it is required."""
    keep: frozenset[str]
    instruction: Template | KeyFunction | None
    hooks: Hooks | None
    initial: dict[str, Any]
    """In stored form."""
    deps: Any = field(default=None, repr=False)
    """For runs that bring none."""

    @cached_property
    def sites(self) -> dict[str, Site]:
        """Every block by its name."""
        return {site.name: site for site in self.root.walk(tools=True)}

    @cached_property
    def keys(self) -> dict[str, Key]:
        """The keys in the graph's state."""
        return {name: key for name, key in self.root.space.keys.items() if key.private_to is None}

    @cached_property
    def models(self) -> list[Any]:
        """Each agent's own model, or None where it uses the run's."""
        return [site.block.model for site in self.sites.values() if isinstance(site.block, Agent)]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """What an `initial` key reads as while its channel is empty, as it is after a write of None."""
        unset = {name for site in self.root.walk() for name in site.unsets}
        return {name: None if name in unset else value for name, value in self.initial.items()}

    def outlasts_turn(self, key: str) -> bool:
        return key in self.keep or key.startswith(USER_PREFIX)


def gives_answer(step: Step) -> bool:
    return step.output_key is None if step.answer is None else step.answer


def same_value(first: Any, second: Any) -> bool:
    """As in JSON, and unlike in Python, True is not 1."""
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def fallback_key(output_key: str) -> str:
    return f"{output_key}_fallback"


def wiring_of(graph: Any) -> Wiring | None:
    """The wiring of a graph from `build`, or of a copy of one. None for a hand-written graph."""
    schema = getattr(getattr(graph, "builder", None), "state_schema", None)
    return getattr(schema, "__wiring__", None)
