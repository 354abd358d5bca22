"""Finds what tools and hooks write, which keys blocks used as tools share, and which code may end a loop."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from types import CodeType
from typing import Any

from graphtroupe.check.keys import declare_key
from graphtroupe.check.report import Report, suggestion
from graphtroupe.declare.blocks import Agent, Block, Loop, Step
from graphtroupe.declare.functions import EMPTY, signature_of, unbound, wants_context
from graphtroupe.declare.options import Hooks, Tool, exit_loop, key_names
from graphtroupe.declare.schemas import explain, schema_of, without_none
from graphtroupe.declare.template import USER_PREFIX
from graphtroupe.declare.tools import EXIT, is_toolset, unwrapped
from graphtroupe.format import after_name, before_name
from graphtroupe.wiring import Site

_AROUND = ("before_agent", "after_agent")
_AFTER_ANSWER = ("after_agent", "after_model")
_HOOKS = [field.name for field in fields(Hooks) if field.name != "writes"]


def find_code_writes(report: Report, root: Site, graph_hooks: Any) -> None:
    """Declares the keys of functions and hooks. It comes before `find_writes`, which needs their types."""
    shared = [graph_hooks] if isinstance(graph_hooks, Hooks) else []
    shared_types = _types(report, root, graph_hooks.writes, "Hooks") if shared else {}
    for site in root.walk(tools=True):
        own = getattr(site.block, "hooks", None)
        site.hooks = [own] if isinstance(own, Hooks) else []
        declared = [_types(report, site, hooks.writes, "Hooks") for hooks in site.hooks]
        if isinstance(site.block, Agent):
            site.hooks[:0] = shared
            declared += [shared_types, *_tool_types(report, site, site.block, shared_types)]
        for name, annotation in (each for types in declared for each in types.items()):
            _declare(report, site, name, annotation)
        _find_exits(report, site)
        if site.hooks and not isinstance(site.block, Agent):
            _add_hook_sites(report, site, site.hooks[0])


def hand_up_keys(report: Report, root: Site) -> None:
    """Makes the keys that a block hands up its caller's. The innermost go first."""
    for tool in reversed([site for site in root.walk(tools=True) if site.role == "tool"]):
        assert tool.parent is not None
        written = tool.shared_writes()
        for name in tool.hands_up:
            if name in written:
                key = tool.space.keys[name]
                optional = any(name in writer.unsets for writer in key.writers)
                _declare(report, tool.parent, name, key.schema.annotation, optional=optional)
                tool.parent.space.keys[name].origins += key.origins
            elif name not in tool.space.keys or tool.space.keys[name].private_to is None:
                fix = f"{suggestion(name, written)}Give a block inside it this output_key, or drop the name."
                report.add(tool, f'writes names "{name}", which nothing in the block writes.', fix)
            else:
                _report_lost(report, tool, name, "handed to its caller")


def declare_initial(report: Report, root: Site, initial: Any, keep: Collection[str]) -> dict[str, Any]:
    """The initial values in stored form."""
    if not isinstance(initial, Mapping | None):
        report.add(root, f"initial is a {type(initial).__name__}.", 'Give a dict, such as {"cart": []}.')
        initial = None
    stored = {}
    lacking = [name for name in root.space.keys if name not in (initial or ())]
    for name, value in (initial or {}).items():
        if isinstance(name, str) and name not in root.space.keys and (near := suggestion(name, lacking)):
            message = f'initial names "{name}", which nothing writes.'
            report.add(root, message, f"{near}If not, the key is a constant.", warning=True)
        key = root.space.keys.get(name) or declare_key(report, root, name, Any)
        if key is not None:
            try:
                stored[name] = None if value is None else key.schema.clean(value)
            except ValueError as error:
                stored[name] = None
                wanted = "data that JSON can hold" if key.schema.annotation is Any else key.schema
                message = f'The initial value of "{name}" must be {wanted}: {explain(error)}.'
                report.add(root, message, "Correct the value, or the key's type.")
    for name, key in root.space.keys.items():
        if key.private_to and (name in keep or name in (initial or ())):
            _report_lost(report, root, name, "kept" if name in keep else "given an initial value")
    return stored


def pass_down_keys(report: Report, root: Site) -> None:
    """Gives a block the keys that it may read. The outermost go first."""
    for tool in (site for site in root.walk(tools=True) if site.role == "tool"):
        assert tool.parent is not None
        space, definition = tool.parent.space, tool.parent.tools.get(tool.name)
        for name in tool.passed_down:
            if name.startswith(USER_PREFIX) and space is root.space:  # Another graph may write it.
                space.add(name, schema_of(Any))
            if (outer := space.keys.get(name)) is None:
                fix = f"{suggestion(name, space.keys)}Name only keys of its caller."
                report.add(tool, f'reads names "{name}", which nobody writes.', fix)
            elif definition and name in definition.fields:
                report.add(tool, f'"{name}" is both in reads and one of its arguments.', "Rename one.")
            elif name not in tool.space.keys:
                tool.space.add(name, outer.schema).origins += outer.origins
            elif inner := declare_key(report, tool, name, outer.schema.annotation):
                inner.origins += outer.origins
                if name not in tool.hands_up:
                    message = f'It changes its own copy of "{name}", which is lost when the call ends.'
                    report.add(tool, message, f'To keep it, add writes=["{name}"].', warning=True)
        shared = {*tool.passed_down, *tool.hands_up}
        for name in (name for site in tool.walk() for name in site.sets if name not in shared):
            if name in space.keys:
                message = f'Its code writes its own "{name}", which is lost when the call ends.'
                fix = f'To share the key, use Tool(block, reads=["{name}"], writes=["{name}"]).'
                report.add(tool, message, fix, warning=True)


def may_skip(workflow: Site) -> bool:
    """Whether its before hook says that it may answer. As with a step, one with no type is trusted."""
    with suppress(TypeError):
        if workflow.before and (hook := workflow.hooks[0].before_agent):
            return signature_of(hook).return_annotation not in (EMPTY, None, type(None))
    return False


def _declare(report: Report, site: Site, name: Any, annotation: Any, *, optional: bool = False) -> None:
    annotation, nullable = without_none(annotation)
    inside = next((each.parent for each in (site, *site.enclosing()) if each.role == "body"), None)
    if key := declare_key(report, site, name, annotation, inside):
        if name not in site.sets:
            key.writers.append(site)
            site.sets.append(name)
        if nullable or optional:
            site.unsets.append(name)


def _report_lost(report: Report, top: Site, name: str, how: str) -> None:
    key = top.space.keys[name]
    assert key.private_to is not None
    message = f'"{name}" is {how}, but a write inside the ForEach "{key.private_to.name}" ends with its item.'
    fix = "Collect the items' answers with its output_key, and write the key after it."
    report.add(key.writers[0] if key.writers else key.private_to, message, fix)


def _types(report: Report, site: Site, writes: Any, option: str) -> Mapping[Any, Any]:
    if isinstance(writes, Mapping) or not writes:
        return writes or {}
    fix = 'Give each key with its type, as in writes={"cart": list[str]}.'
    report.add(site, f"{option}(writes=...) is {writes!r}.", fix)
    return {}


def _tool_types(
    report: Report, site: Site, agent: Agent, graph_keys: Collection[str]
) -> Iterator[Mapping[Any, Any]]:
    for rules in map(unwrapped, agent.tools):
        layers = [rules]
        while isinstance(layers[-1].tool, Tool):
            layers.append(layers[-1].tool)
        tool = layers[-1].tool
        if isinstance(tool, Block):
            for inner in (inner for inner in site.tool_blocks if inner.block is tool):
                # The graph's hooks run in there too, and their keys are the graph's.
                has_agent = any(isinstance(each.block, Agent) for each in inner.walk())
                always = key_names(graph_keys) if has_agent else ()
                inner.passed_down = tuple(dict.fromkeys([*key_names(rules.reads), *always]))
                inner.hands_up = tuple(dict.fromkeys([*key_names(rules.writes), *always]))
            continue
        name = getattr(tool, "name", None) or getattr(tool, "__name__", type(tool).__name__)
        for layer in layers:
            if layer.reads:
                fix = "Remove it: a function finds every key in context.keys."
                report.add(site, f'The tool "{name}" has reads, which is for a block.', fix)
            if layer.writes and not (is_toolset(tool) or _takes_context(tool)):
                fix = "Make it a function with a parameter of type Context, and call context.set."
                report.add(site, f'The tool "{name}" has writes, but no way to write.', fix, warning=True)
            yield _types(report, site, layer.writes, "Tool")


def _add_hook_sites(report: Report, site: Site, hooks: Hooks) -> None:
    for name in (name for name in _HOOKS if name not in _AROUND and getattr(hooks, name)):
        fix = "Put it on an agent, or in build(hooks=...). A workflow takes before_agent and after_agent."
        report.add(site, f"A workflow has no {name} hook.", fix)

    def beside(name: str, hook: Any) -> Site | None:
        if hook is None:
            return None
        made = Site(Step(name, hook), site.role, site.parent, (*site.path[:-1], name), site.space)
        made.sets, made.unsets, made.may_exit = site.sets, site.unsets, site.may_exit
        return made

    site.before = beside(before_name(site.name), hooks.before_agent)
    site.after = beside(after_name(site.name), hooks.after_agent)


def _find_exits(report: Report, site: Site) -> None:
    """Any code with a context gets a way out. Only code that names `exit_loop` counts in the flow of keys.

    Otherwise a hook that merely logs would leave every later key of its loop in doubt.
    """
    stops = isinstance(site.block, Step) and site.block.run is exit_loop
    if not any(isinstance(outer.block, Loop) for outer in site.enclosing()):
        if stops:
            fix = "Put the step in a Loop, or remove it. It never crosses a block used as a tool."
            report.add(site, "exit_loop has no loop to end.", fix)
        return
    early = [definition.source for definition in site.tools.values() if _takes_context(definition.source)]
    late = []
    for hooks in site.hooks:
        early += [hook for name in _HOOKS if name not in _AFTER_ANSWER and (hook := getattr(hooks, name))]
        late += [hook for name in _AFTER_ANSWER if (hook := getattr(hooks, name))]
    if isinstance(site.block, Step) and _takes_context(site.block.run):
        late.append(site.block.run)
    site.may_exit = bool(stops or early or late or site.toolsets)
    if stops:
        site.exit_point = "always"
    elif any(map(_names_exit, early)):
        site.exit_point = "before"
    elif any(map(_names_exit, late)):
        site.exit_point = "after"


def _takes_context(function: Any) -> bool:
    with suppress(TypeError):  # It is reported where the function is prepared.
        return callable(function) and any(map(wants_context, signature_of(function).parameters.values()))
    return False


def _names_exit(code: Any) -> bool:
    if not isinstance(code, CodeType):
        function = inspect.unwrap(unbound(code)[0])
        code = getattr(function if inspect.isroutine(function) else type(function).__call__, "__code__", None)
    inner = (each for each in code.co_consts if isinstance(each, CodeType)) if code else ()
    return bool(code) and (EXIT in code.co_names or any(map(_names_exit, inner)))
