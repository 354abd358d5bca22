"""Looks for wiring mistakes in an ADK project, without running it.

A finding is proved when it follows from the declarations alone, for a conversation that starts with
no state. Once code that can reach the state may have run, the finding is a guess, whatever its source says.
"""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import combinations, product
from typing import Any

from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.apps import App
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.exit_loop_tool import exit_loop
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.google_search_tool import google_search
from google.adk.utils.instructions_utils import _TEMPLATE_VAR_PATTERN, _is_valid_state_name
from google.adk.workflow import DEFAULT_ROUTE, START, BaseNode, Edge, FunctionNode, JoinNode, Workflow

from graphtroupe.adk.places import Place, is_adks, tree_of
from graphtroupe.adk.source import ANY, Seen, read_code
from graphtroupe.errors import Problem

_PLAIN = (LlmAgent, SequentialAgent, ParallelAgent, LoopAgent, Workflow, JoinNode)


@dataclass(frozen=True)
class Finding:
    problem: Problem
    proved: bool


@dataclass(frozen=True, eq=False)
class _Actor:
    """Something that may write the state or end a loop: an `output_key`, a tool, a callback or other code."""

    name: str
    place: Place
    seen: Seen
    is_code: bool = True
    """It may do more than was seen."""
    is_early: bool = False
    """It may run before its agent's instruction is filled in."""

    def writes(self, key: str) -> bool:
        return any(fnmatchcase(key, own) for own in self.seen.keys if own.strip(ANY))


def lint(project: BaseNode | App) -> list[Finding]:
    """The proved findings, and then the guesses."""
    findings = dict.fromkeys(_Linter(project).findings())
    return sorted(findings, key=lambda finding: not finding.proved)


class _Linter:
    def __init__(self, project: BaseNode | App) -> None:
        self._root = root = tree_of(project)
        self._plugins = project.plugins if isinstance(project, App) else []
        self._own = {place: list(_actors(place)) for place in root.walk()}
        self._everywhere = [
            _Actor(f"the plugin {plugin.name}", root, read_code(plugin)) for plugin in self._plugins
        ]

    def findings(self) -> Iterator[Finding]:
        for place in self._root.walk():
            for key, is_optional in dict.fromkeys(self._reads(place.node)):
                yield from self._check_read(place, key, is_optional)
            for one, other in _side_by_side(place):
                yield from self._check_writers(place, one, other)
            if type(place.node) is LoopAgent and place.node.max_iterations is None and place.children:
                yield self._uncapped_loop(place)
            for cycle in _cycles(place):
                yield from self._check_cycle(place, cycle)

    def _inside(self, places: Iterable[Place]) -> list[_Actor]:
        return [actor for top in places for place in top.walk() for actor in self._own[place]]

    def _reads(self, node: BaseNode) -> Iterator[tuple[str, bool]]:
        """Each key that a node needs, and whether it can do without."""
        if isinstance(node, FunctionNode) and node.parameter_binding == "state":
            for name, it in inspect.signature(node._func).parameters.items():
                is_needed = it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
                if is_needed and name not in ("node_input", node._context_param_name):
                    yield name, False
        templates: list[Any] = []
        if isinstance(node, LlmAgent):
            templates = [node.instruction, None if node.parent_agent else node.global_instruction]
        if node is self._root.node:
            templates += [getattr(plugin, "global_instruction", None) for plugin in self._plugins]
        for template in (it for it in templates if isinstance(it, str)):
            for field in _TEMPLATE_VAR_PATTERN.findall(template):
                name = field.lstrip("{").rstrip("}").strip()
                if _is_valid_state_name(key := name.removesuffix("?")):
                    yield key, key != name

    def _before(self, place: Place, *, racing: bool = False) -> list[_Actor]:
        """What may have run when `place` first runs. With `racing`, also what runs at the same time."""
        actors = list(self._everywhere)
        for inner in place.upwards():
            actors += [actor for actor in self._own[inner] if actor.is_early]
            if (outer := inner.parent) is None:
                break
            others = [child for child in outer.children if child is not inner]
            if type(outer.node) in (SequentialAgent, LoopAgent):
                others = outer.children[: outer.children.index(inner)]
            elif type(outer.node) is ParallelAgent:
                others = others * racing
            elif type(outer.node) is Workflow:
                edges, name = _edges(outer), inner.node.name
                first = _reached([it for it in edges if it.from_node.name != name], START.name)
                others = [it for it in others if it.node.name in first]
                others = [it for it in others if racing or name in _reached(edges, it.node.name)]
            else:  # A model or the project's code chooses the order.
                actors += self._own[outer]
            actors += self._inside(others)
        return actors

    def _always_runs(self, place: Place, within: Place | None = None) -> bool:
        for inner in place.upwards():
            if inner is within or (outer := inner.parent) is None:
                break
            kind, earlier = type(outer.node), outer.children[: outer.children.index(inner)]
            if (
                kind not in (SequentialAgent, ParallelAgent, LoopAgent, Workflow)
                or getattr(outer.node, "before_agent_callback", None)
                or (
                    kind is LoopAgent and any(it.is_code or it.seen.escalates for it in self._inside(earlier))
                )
                or any(edge.route is not None for edge in _edges_to(outer, inner))
            ):
                return False
        return True

    def _check_read(self, place: Place, key: str, is_optional: bool) -> Iterator[Finding]:
        everything = self._everywhere + self._inside([self._root])
        writers = [actor for actor in everything if actor.writes(key)]
        if (writers and is_optional) or any(actor.writes(key) for actor in self._before(place)):
            return
        is_template = not isinstance(place.node, FunctionNode)
        reads = f"It reads {{{key}{'?' * is_optional}}}" if is_template else f'It takes the key "{key}"'
        fallback = f"write {{{key}?}} to allow it to be unset" if is_template else "give it a default"
        if writers:
            message = f"{reads}, which may not be set yet: only {_names(writers)} writes it."
            fix = f"Run that first, set a first value in a before_agent_callback, or {fallback}."
        else:
            message = f"{reads}, which nothing visibly writes."
            if computing := [
                actor for actor in everything if any(not it.strip(ANY) for it in actor.seen.keys)
            ]:
                message += f" It may be among the keys that {_names(computing[:1])} computes."
            near = get_close_matches(key, sorted({it for actor in everything for it in actor.seen.keys}), 1)
            fix = f'Did you mean "{near[0]}"?' if near else "Write it with an output_key or a callback."
            fix = fix if near or is_optional else f"{fix[:-1]}, or {fallback}."
        # An agent that need not run in the first turn may come after anything.
        possible = self._before(place, racing=True) if self._always_runs(place) else everything
        is_given = is_optional or key.startswith(("user:", "app:"))  # Another app may have set those.
        proved = not is_given and not any(actor.is_code or actor.writes(key) for actor in possible)
        yield Finding(Problem(place.path, message, fix), proved)

    def _check_writers(self, place: Place, one: Place, other: Place) -> Iterator[Finding]:
        for left, right in product(self._inside([one]), self._inside([other])):
            for key in (it for it in left.seen.keys if ANY not in it and it in right.seen.keys):
                message = (
                    f'{left.name} and {right.name} both write "{key}" in parallel, so the last one wins.'
                )
                problem = Problem(place.path, message, "Give each a key of its own.", left.seen.keys[key])
                certain = (not it.is_code and self._always_runs(it.place, place) for it in (left, right))
                yield Finding(problem, all(certain))

    def _uncapped_loop(self, place: Place) -> Finding:
        actors = self._everywhere + self._inside(place.children)
        if exits := [actor for actor in actors if actor.seen.escalates]:
            message = f"It has no cap, so it goes on until {_names(exits)} ends it, which may never happen."
            return Finding(Problem(place.path, message, "Set max_iterations."), proved=False)
        message = "It has no cap, and nothing in it visibly ends it, so the turn fails at one of its limits."
        problem = Problem(place.path, message, "Set max_iterations, or give an agent the tool exit_loop.")
        return Finding(problem, proved=not any(actor.is_code for actor in actors))

    def _check_cycle(self, place: Place, cycle: list[Place]) -> Iterator[Finding]:
        names = [it.node.name for it in cycle]
        edges = [edge for edge in _edges(place) if edge.from_node.name in names]
        title = f"The cycle through {', '.join(names)} has no"
        # A route that fits no edge ends a branch, and so does a node that waits for an output.
        is_closed = all(edge.to_node.name in names and edge.route in (None, DEFAULT_ROUTE) for edge in edges)
        if is_closed and not any(it.node.wait_for_output or isinstance(it.node, JoinNode) for it in cycle):
            yield Finding(Problem(place.path, f"{title} edge that leaves it.", "Add a route out."), True)
        elif not any(actor.seen.compares for actor in self._inside(cycle)):
            fix = "Count the rounds in the state, and leave the cycle after the last."
            yield Finding(Problem(place.path, f"{title} visible cap.", fix), proved=False)


def _actors(place: Place) -> Iterator[_Actor]:
    node, owner = place.node, f"{place.node.name}'s"
    if isinstance(node, FunctionNode):
        yield _Actor(node.name, place, read_code(node._func))
    if type(node) not in (*_PLAIN, FunctionNode):
        yield _Actor(node.name, place, read_code(node), is_early=True)
    for field, value in node:
        if field.endswith(("_callback", "instruction")) or field in ("planner", "code_executor", "tool"):
            is_early = field in ("before_agent_callback", "instruction", "global_instruction")
            for code in value if isinstance(value, list) else [value]:
                if code and not isinstance(code, str) and field != "static_instruction":
                    seen = read_code(getattr(code, "func", code) if field == "tool" else code)
                    yield _Actor(f"{owner} {field}", place, seen, is_early=is_early)
    if isinstance(node, LlmAgent):
        if node.output_key:
            yield _Actor(node.name, place, Seen({node.output_key: None}), is_code=False)
        yield from (actor for tool in node.tools for actor in _tool_actors(place, tool))


def _tool_actors(place: Place, tool: Any) -> Iterator[_Actor]:
    name = getattr(tool, "name", None) or getattr(tool, "__name__", None) or type(tool).__name__
    name = f"{place.node.name}'s tool {name}"
    if inspect.isroutine(tool):
        tool = FunctionTool(tool)
    if isinstance(tool, FunctionTool):
        if tool.func is exit_loop:
            yield _Actor(name, place, Seen(escalates=True), is_code=False)
        elif _takes_context(tool):
            yield _Actor(name, place, read_code(tool.func))
    is_known = type(tool) is FunctionTool or (isinstance(tool, AgentTool) and is_adks(type(tool)))
    if not is_known and tool is not google_search:
        yield _Actor(name, place, read_code(tool), is_early=True)


def _takes_context(tool: FunctionTool) -> bool:
    """A generator may yield events, and a rule for confirmation gets the context too."""
    yields = inspect.isgeneratorfunction(tool.func) or inspect.isasyncgenfunction(tool.func)
    takes = tool._context_param_name in inspect.signature(tool.func).parameters
    return yields or takes or bool(tool._require_confirmation)


def _names(actors: Iterable[_Actor]) -> str:
    return " or ".join(dict.fromkeys(actor.name for actor in actors))


def _edges(place: Place) -> list[Edge]:
    return place.node.graph.edges if isinstance(place.node, Workflow) and place.node.graph else []


def _edges_to(outer: Place, inner: Place) -> list[Edge]:
    """The edges of a `Workflow` that lie on some way to one of its nodes."""
    edges, name = _edges(outer), inner.node.name
    return [it for it in edges if it.to_node.name == name or name in _reached(edges, it.to_node.name)]


def _reached(edges: list[Edge], start: str) -> set[str]:
    found, last = set[str](), {start}
    while last:
        last = {edge.to_node.name for edge in edges if edge.from_node.name in last} - found
        found |= last
    return found


def _side_by_side(place: Place) -> Iterator[tuple[Place, Place]]:
    """The pairs of its members that may run at the same time."""
    if type(place.node) is ParallelAgent:
        yield from combinations(place.children, 2)
    elif edges := _edges(place):
        after = {it.node.name: {it.node.name} | _reached(edges, it.node.name) for it in place.children}
        forks = [
            (after[left.to_node.name], after[right.to_node.name])
            for left, right in product(edges, edges)
            if left is not right and left.from_node is right.from_node
            if left.route == right.route or None in (left.route, right.route)
        ]
        for one, other in combinations(place.children, 2):
            a, b = one.node.name, other.node.name
            is_forked = any(a in left - right and b in right - left for left, right in forks)
            if is_forked and a not in after[b] and b not in after[a]:
                yield one, other


def _cycles(place: Place) -> list[list[Place]]:
    edges = _edges(place)
    after = {child: _reached(edges, child.node.name) for child in place.children}
    cycles = (
        tuple(other for other in after if other.node.name in after[one] and one.node.name in after[other])
        for one in after
    )
    return [list(cycle) for cycle in dict.fromkeys(cycles) if cycle]
