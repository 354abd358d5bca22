"""Every agent and node of an ADK project, each with its place, for the checks that read it whole."""

from collections.abc import Iterator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import START, BaseNode, Workflow


class Place:
    """One use of a node. An agent that serves as a tool for two others has two places."""

    def __init__(self, node: BaseNode, parent: "Place | None" = None) -> None:
        self.node, self.parent = node, parent
        self.path: tuple[str, ...] = (*(parent.path if parent else ()), node.name)
        above = {id(place.node) for place in self.upwards()}
        members = {id(it): it for it in _members(node) if id(it) not in above and it is not START}
        self.children = [Place(member, self) for member in members.values()]

    def upwards(self) -> Iterator["Place"]:
        yield self
        if self.parent:
            yield from self.parent.upwards()

    def walk(self) -> Iterator["Place"]:
        yield self
        for child in self.children:
            yield from child.walk()


def tree_of(project: BaseNode | App) -> Place:
    root = project.root_agent if isinstance(project, App) else project
    assert root is not None
    return Place(root)


def is_adks(kind: Any) -> bool:
    """Whether a class or a function is ADK's own, and not the project's."""
    return str(getattr(kind, "__module__", "")).startswith("google.adk.")


def _members(node: BaseNode) -> Iterator[BaseNode]:
    if isinstance(node, Workflow) and node.graph:
        yield from node.graph.nodes
    yield from node._iter_static_children()
    if isinstance(node, LlmAgent):
        yield from (tool.agent for tool in node.tools if isinstance(tool, AgentTool))
    if not is_adks(type(node)):  # A custom agent need not list the agents that it holds in `sub_agents`.
        for name, value in node:
            held = (
                value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            )
            yield from (it for it in held if isinstance(it, BaseNode) and name != "parent_agent")
