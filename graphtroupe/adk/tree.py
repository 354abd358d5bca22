"""Each agent's place in the graph: its nodes, and where the turn can go from there."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent

from graphtroupe.adk import internals

_WORKFLOWS = (SequentialAgent, ParallelAgent, LoopAgent)


@dataclass(eq=False)
class Place:
    agent: BaseAgent
    node: str
    """The agent's name, with a number if an earlier agent has the same."""
    parent: "Place | None"
    kind: type[BaseAgent] | None
    """None for a custom agent, which runs whole in its node."""
    children: list["Place"] = field(default_factory=list)

    @property
    def tools_node(self) -> str:
        return f"{self.node}.tools"

    @property
    def has_tools(self) -> bool:
        return bool(getattr(self.agent, "tools", None))

    @property
    def join_node(self) -> str:
        return f"{self.node}.join"

    @property
    def is_workflow(self) -> bool:
        return self.kind in _WORKFLOWS

    @property
    def is_task(self) -> bool:
        return getattr(self.agent, "mode", None) == "task"

    @property
    def in_workflow(self) -> bool:
        """There a transfer is a call, which returns to the agent that made it. Elsewhere it is a jump."""
        return self.parent is not None and (self.parent.is_workflow or self.parent.in_workflow)

    @property
    def path(self) -> tuple[str, ...]:
        return (*(self.parent.path if self.parent else ()), self.agent.name)

    @property
    def head(self) -> "Place | None":
        """The first agent of the nearest parallel branch around it."""
        return self.parent and (self if self.parent.kind is ParallelAgent else self.parent.head)

    @property
    def branch(self) -> str | None:
        """ADK's name for that branch, by which it keeps branches from seeing each other's events."""
        if (head := self.head) is None or head.parent is None:
            return None
        return ".".join(filter(None, [head.parent.branch, head.parent.agent.name, head.agent.name]))

    @property
    def follower(self) -> "Place | None":
        siblings = self.parent.children if self.parent else [self]
        return next(iter(siblings[siblings.index(self) + 1 :]), None)

    def walk(self) -> Iterator["Place"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def targets(self) -> list["Place"]:
        """The agents to which its node may hand the turn."""
        if self.is_workflow or (self.kind is None and (self.in_workflow or not self._has_llm_root())):
            return []
        near = [*self.children, *([self.parent, *self.parent.children] if self.parent else [])]
        if isinstance(self.agent, LlmAgent):
            allowed = internals.transfer_targets(self.agent)
            return [place for place in near if any(place.agent is agent for agent in allowed)]
        under_llm = self.parent and isinstance(self.parent.agent, LlmAgent)
        return [place for place in near if place is not self] if under_llm else self.children

    def exits(self, end: str) -> dict[str, str]:
        """The nodes that may come next when the agent has finished, each with its edge's label."""
        if (parent := self.parent) is None or not self.in_workflow:
            return {end: "done"}
        if parent.kind is ParallelAgent:
            return {parent.join_node: "done"}
        onward = {self.follower.node: "done"} if parent.is_workflow and self.follower else {}
        if parent.kind is LoopAgent:
            return dict.fromkeys(parent.exits(end), "exit") | (onward or {parent.children[0].node: "again"})
        return onward or parent.exits(end)

    def _has_llm_root(self) -> bool:
        return self.parent._has_llm_root() if self.parent else isinstance(self.agent, LlmAgent)


def place_tree(agent: BaseAgent, parent: Place | None = None, names: Counter[str] | None = None) -> Place:
    names = Counter() if names is None else names
    names[agent.name] += 1
    node = agent.name if names[agent.name] == 1 else f"{agent.name}.{names[agent.name]}"
    place = Place(agent, node, parent, internals.stock_class(agent))
    # A custom agent runs its sub-agents itself. They need nodes only where it can transfer to them.
    if place.kind or (place._has_llm_root() and not place.in_workflow):
        chat = (
            each
            for each in agent.sub_agents
            if place.is_workflow or getattr(each, "mode", None) != "single_turn"
        )
        place.children = [place_tree(each, place, names) for each in chat]
    return place
