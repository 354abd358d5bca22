"""Walks the tree, and checks each block's name, members and options."""

import inspect
from typing import Any, assert_never

from graphtroupe.check.report import Report, suggestion
from graphtroupe.declare.blocks import Agent, AnyBlock, Ask, ForEach, Loop, Parallel, Sequential, Step, Switch
from graphtroupe.declare.exact import as_json
from graphtroupe.declare.functions import KeyFunction
from graphtroupe.declare.options import Generation, History, Hooks, exit_loop
from graphtroupe.declare.tools import EXIT, TRANSFER, define_tool, is_toolset, unwrapped
from graphtroupe.wiring import Case, Role, Site, Space, same_value

# LangGraph keeps : and | for itself, and we keep . for the nodes that we add.
_FORBIDDEN = ':|."'
_HOOK_ARGUMENTS = {
    "before_agent": ("context",),
    "after_agent": ("context", "answer"),
    "before_model": ("context", "request"),
    "after_model": ("context", "reply"),
    "before_tool": ("context", "name", "args"),
    "after_tool": ("context", "name", "args", "result"),
}


class ShapeChecker:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._named: dict[str, Site] = {}

    def visit(self, block: AnyBlock, role: Role = "root", parent: Site | None = None) -> Site:
        space = parent.space if parent and role != "tool" else Space()
        site = Site(block, role, parent, (*(parent.path if parent else ()), str(block.name)), space)
        self._check_name(site)
        if role in ("sub-agent", "tool") and not str(block.description or "").strip():
            self._report.add(
                site,
                f"This {role} has no description.",
                "Add description=..., so a model knows when to use it.",
            )
        if block.input_schema is not None and role != "tool" and not isinstance(block, Agent):
            self._report.add(
                site,
                "input_schema has no effect here.",
                "Use the block as a tool, or declare build(inputs=...).",
            )
        self.check_hooks(site, getattr(block, "hooks", None))
        match block:
            case Agent():
                self._agent(site, block)
            case Sequential():
                self._members(site, block.blocks, "step")
            case Parallel():
                self._members(site, block.blocks, "branch")
                self._check_optional(site, block)
            case Loop():
                self._members(site, block.blocks, "step")
                self._check_count(site, "max_iterations", block.max_iterations)
            case ForEach():
                self._members(site, [block.body], "body")
                self._check_count(site, "concurrency", block.concurrency)
                self._check_count(site, "max_items", block.max_items)
            case Ask():
                if isinstance(block.question, str) and not block.question.strip():
                    self._report.add(site, "The question is empty.", "Write what the user is to be asked.")
            case Switch():
                self._switch(site, block)
            case Step():
                pass
            case _:
                assert_never(block)
        return site

    def check_hooks(self, site: Site, hooks: Any) -> None:
        if hooks is None:
            return
        if not isinstance(hooks, Hooks):
            self._report.add(site, f"hooks is {_kind(hooks)}.", "Pass Hooks(before_model=..., ...).")
            return
        for name, arguments in _HOOK_ARGUMENTS.items():
            hook = getattr(hooks, name)
            try:
                if hook is not None:
                    inspect.signature(hook).bind(*arguments)
            except TypeError:
                fix = f"Give a function of ({', '.join(arguments)})."
                self._report.add(site, f"The {name} hook does not take the right arguments.", fix)
            except ValueError:
                continue  # Some built-in functions have no signature to check.

    def _check_name(self, site: Site) -> None:
        name = site.block.name
        if not isinstance(name, str) or not name.strip():
            self._report.add(site, "The name is empty or is not text.", "Give the block a name.")
        elif name == "user" or name.startswith("__"):  # LangGraph has __start__ and __end__.
            self._report.add(site, f'The name "{name}" is reserved.', "Choose another.")
        elif bad := [letter for letter in name if letter in _FORBIDDEN or not letter.isprintable()]:
            self._report.add(site, f"The name {name!r} holds {bad[0]!r}.", "Use letters, digits, - and _.")
        elif (first := self._named.setdefault(name, site)) is not site and not _shared_tool(first, site):
            message = f'The name "{name}" is a duplicate of {" > ".join(first.path)}.'
            self._report.add(site, message, "Give each block its own name.")

    def _members(self, site: Site, blocks: Any, role: Role) -> None:
        if not blocks and role != "sub-agent":
            self._report.add(site, "The block is empty.", "Put at least one block in it.")
        for block in blocks:
            if isinstance(block, AnyBlock):
                site.children.append(self.visit(block, role, site))
            else:
                fix = "Wrap a function or a graph in Step(name, ...), and a list in Sequential(name, ...)."
                self._report.add(site, f"It holds {_kind(block)}, which is not a block.", fix)

    def _switch(self, site: Site, switch: Switch) -> None:
        if not (isinstance(switch.cases, dict) and switch.cases):
            found = "empty" if switch.cases == {} else _kind(switch.cases)
            self._report.add(site, f"cases is {found}.", "Give a dict from each value to its block.")
            return
        by_block: dict[int, Case] = {}

        def case_for(block: Any) -> Case:
            if id(block) not in by_block:
                if block is not None:
                    self._members(site, [block], "case")
                by_block[id(block)] = Case(site.children[-1] if isinstance(block, AnyBlock) else None)
            return by_block[id(block)]

        seen: list[Any] = []
        for given, block in switch.cases.items():
            case = case_for(block)
            try:
                value = as_json(given)
            except ValueError:
                fix = "Use text, a number, a bool, a member of an Enum or None. Put any test in on=..."
                self._report.add(site, f"A case's value is {_kind(given)}.", fix)
                continue
            if any(same_value(value, other) for other in seen):
                self._report.add(site, f"It has two cases for {value!r}.", "Remove one.")
            seen.append(value)
            case.values.append(value)
        if switch.default is not ...:
            case_for(switch.default).is_default = True
        site.cases = list(by_block.values())

    def _check_count(self, site: Site, option: str, value: Any, least: int = 1) -> None:
        if not isinstance(value, int) or isinstance(value, bool) or value < least:
            self._report.add(site, f"{option} is {value!r}.", f"Give a whole number of at least {least}.")

    def _check_optional(self, site: Site, block: Parallel) -> None:
        branches = [str(child.name) for child in site.children]
        for name in block.optional:
            if name not in branches:
                fix = f"{suggestion(str(name), branches)}Give the names of its own branches."
                self._report.add(site, f"optional names {name!r}, which is not a branch.", fix)

    def _agent(self, site: Site, agent: Agent) -> None:
        self._members(site, agent.sub_agents, "sub-agent")
        if isinstance(agent.history, History):
            self._check_history(site, agent.history)
        elif not isinstance(agent.history, int):
            self._report.add(
                site, f"history is {agent.history!r}.", "Give True, False, a whole number or History(...)."
            )
        elif not isinstance(agent.history, bool):
            self._check_count(site, "history", agent.history, least=0)
        if agent.max_tool_rounds is not None:
            self._check_count(site, "max_tool_rounds", agent.max_tool_rounds)
        if not (agent.model is None or isinstance(agent.model, str) or hasattr(agent.model, "bind_tools")):
            self._report.add(
                site, f"model is {_kind(agent.model)}.", 'Give a spec like "gemini:NAME", or a chat model.'
            )
        if unknown := [word for word in agent.transfer_to if word not in ("parent", "peers")]:
            self._report.add(site, f"transfer_to holds {unknown[0]!r}.", 'Use "parent", "peers" or neither.')
        if agent.generation is not None:
            self._check_generation(site, agent.generation)
        for tool in agent.tools:
            self._tool(site, tool)

    def _check_history(self, site: Site, history: History) -> None:
        if history.turns is not None:
            self._check_count(site, "History's turns", history.turns, least=0)
        for name, value in vars(history).items():
            if name != "turns" and not isinstance(value, bool):
                self._report.add(site, f"History's {name} is {value!r}.", "Give True or False.")

    def _check_generation(self, site: Site, generation: Any) -> None:
        if not isinstance(generation, Generation):
            self._report.add(site, f"generation is {_kind(generation)}.", "Pass Generation(temperature=...).")
            return
        if generation.max_output_tokens is not None:
            self._check_count(site, "max_output_tokens", generation.max_output_tokens)
        temperature = generation.temperature
        if temperature is not None and not (isinstance(temperature, int | float) and 0 <= temperature <= 2):
            self._report.add(site, f"temperature is {temperature!r}.", "Give a number from 0 to 2.")
        if generation.thinking not in (None, "off", "low", "medium", "high"):
            self._report.add(
                site, f"thinking is {generation.thinking!r}.", 'Use "off", "low", "medium" or "high".'
            )

    def _tool(self, site: Site, declared: Any) -> None:
        rules = unwrapped(declared)
        tool = rules.tool
        if rules.timeout is not None and not (isinstance(rules.timeout, int | float) and rules.timeout > 0):
            self._report.add(site, f"A tool's timeout is {rules.timeout!r}.", "Give a number of seconds.")
        if tool is exit_loop:
            self._exit_loop(site, wrapped=declared is not exit_loop)
            return
        if is_toolset(tool):
            site.toolsets.append(rules)
            return
        if isinstance(tool, AnyBlock):
            site.tool_blocks.append(self.visit(tool, "tool", site))
            if rules.timeout is not None:
                self._report.add(site, f'The block "{tool.name}" has a timeout.', "Set it on its own tools.")
        name = getattr(tool, "name", None) or getattr(tool, "__name__", None) or repr(tool)[:40]
        fix = "Give a named function with typed parameters, a LangChain tool, a toolset or a block."
        if isinstance(tool, dict):
            fix = "A provider's own tool goes on the model: model=chat_model.bind_tools([...])."
        definition = self._report.attempt(site, f'The tool "{name}"', fix, lambda: define_tool(declared))
        if definition is None:
            return
        for warning in filter(None, (definition.warning, *definition.doubts)):
            self._report.add(site, *warning, warning=True)
        if definition.name in (TRANSFER, EXIT):
            self._report.add(site, f'The tool name "{definition.name}" is reserved.', "Rename the tool.")
        elif site.tools.setdefault(definition.name, definition) is not definition:
            self._report.add(
                site, f'The tool name "{definition.name}" is a duplicate.', "Rename or remove one."
            )
        if isinstance(definition.approval, KeyFunction):
            arguments = definition.spec["parameters"].get("properties", {})
            for read in (read for read in definition.approval.reads if read.key not in arguments):
                fix = f"{suggestion(read.key, arguments)}Name only its arguments: {', '.join(arguments)}."
                self._report.add(site, f'The approval rule of "{definition.name}" reads "{read.key}".', fix)

    def _exit_loop(self, site: Site, *, wrapped: bool) -> None:
        if wrapped:
            self._report.add(site, "exit_loop takes no approval or timeout.", "List it without Tool(...).")
        if site.exits:
            self._report.add(site, f'The tool name "{EXIT}" is a duplicate.', "Remove one.")
        site.exits = True
        if not any(isinstance(outer.block, Loop) for outer in site.enclosing()):
            fix = "Put the agent in a Loop, or remove the tool. It never crosses a block used as a tool."
            self._report.add(site, "exit_loop has no loop to end.", fix)


def _shared_tool(first: Site, second: Site) -> bool:
    """Whether both are the same part of one block that two agents use as a tool."""
    while (
        first.block is second.block and first.parent and second.parent and first.parent is not second.parent
    ):
        if first.role == second.role == "tool":
            return True
        first, second = first.parent, second.parent
    return False


def _kind(value: Any) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
