"""What programs may rely on: names, parameters, flags, variables and routes.

    python tests/release/surface.py > tests/release/samples/surface.json

Run with a release's own Python, that command pins the release.
"""

import argparse
import dataclasses
import importlib.util
import inspect
import json

PUBLIC = ["graphtroupe", "graphtroupe.errors", "graphtroupe.events", "graphtroupe.testing"]
TOOLS = ["tools.images", "tools.search", "tools.stocks", "tools.weather"]

# Internal, but the release's scenarios import them, and people copy scenarios. Some are handed to users.
IMPORTED = {
    "graphtroupe.attachments": ["MAX_BYTES", "Attachment", "load_attachment"],
    "graphtroupe.compile.build": ["draw_offline"],
    "graphtroupe.conversations.result": ["Result", "Usage"],
    "graphtroupe.conversations.steps": ["ForkPoint"],
    "graphtroupe.declare.blocks": ["Block"],
    "graphtroupe.declare.tools": ["callee_of"],
    "graphtroupe.langgraph_internals": ["messages_channel"],
    "graphtroupe.mcp": ["McpServer"],
    "graphtroupe.models.choice": ["DEFAULT_GEMINI", "spec_of"],
    "graphtroupe.models.json_text": ["strip_thoughts"],
    "graphtroupe.models.request": ["ModelRequest"],
    "graphtroupe.runtime.frame": ["current_frame"],
    "graphtroupe.runtime.outside": ["outside"],
    "graphtroupe.runtime.run": ["RunOptions"],
    "graphtroupe.runtime.workers": ["submit"],
    "graphtroupe.settings": ["Settings", "load_settings"],
    "graphtroupe.storage.store": ["Conversation"],
}


def parameters(function):
    """Each parameter as [name, kind, default]. The default is None if there is none."""

    def default(value):
        if value is inspect.Parameter.empty:
            return None
        return repr(value) if isinstance(value, str | int | float | tuple | None) else "..."

    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, default(p.default)] for p in found if not p.name.startswith("_")]


def describe(value):
    if inspect.isfunction(value):
        return {"parameters": parameters(value)}
    if not inspect.isclass(value):
        return {}
    ours = [kind for kind in value.__mro__ if kind.__module__.partition(".")[0] in ("graphtroupe", "tools")]
    names = {name for kind in ours for name in (*vars(kind), *vars(kind).get("__annotations__", ()))}
    names = sorted(name for name in names if not name.startswith(("_", "model_", "settings_")))
    members = {name: describe(getattr(value, name, None)) for name in names}
    bases = [kind.__name__ for kind in value.__mro__ if issubclass(kind, BaseException)]
    builds = dataclasses.is_dataclass(value) or any("__init__" in vars(kind) for kind in ours)
    return {"members": members, "bases": bases, **({"parameters": parameters(value)} if builds else {})}


def defined_in(module):
    if hasattr(module, "__all__"):
        return module.__all__
    own = (
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    )
    return [name for name in own if not name.startswith("_")]


def flags(parser):
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            found |= {name: flags(inner) for name, inner in action.choices.items()}
            continue
        takes = {"nargs": action.nargs, "required": action.required, "choices": sorted(action.choices or ())}
        found |= dict.fromkeys(action.option_strings or [action.dest], takes)
    return found


def commands():
    from ui.cli.commands import COMMANDS

    parsers = {name: argparse.ArgumentParser(conflict_handler="resolve") for name in COMMANDS}
    for name, parser in parsers.items():
        importlib.import_module(COMMANDS[name].module).configure(parser)
    return {name: flags(parser) for name, parser in parsers.items()}


def routes():
    # Release 0.1.0 kept its server under `ui`.
    home = "graphtroupe" if importlib.util.find_spec("graphtroupe.server") else "ui"
    methods = vars(importlib.import_module(f"{home}.server.routes").Routes)
    return {name: describe(method) for name, method in methods.items() if not name.startswith("_")}


def scenarios():
    from graphs.catalogue import SCENARIOS

    graphs = {name: importlib.import_module(f"graphs.{name}").graph for name in SCENARIOS}
    return {
        name: {"name": graph.name, "nodes": sorted(graph.nodes), "keys": sorted(graph.output_channels)}
        for name, graph in graphs.items()
    }


def surface():
    from graphtroupe.settings import VARIABLES

    wanted = {name: defined_in(importlib.import_module(name)) for name in (*PUBLIC, *TOOLS)} | IMPORTED
    return {
        "modules": {
            module: {name: describe(getattr(importlib.import_module(module), name)) for name in names}
            for module, names in wanted.items()
        },
        "commands": commands(),
        "variables": sorted(VARIABLES),
        "routes": routes(),
        "scenarios": scenarios(),
    }


if __name__ == "__main__":
    print(json.dumps(surface(), sort_keys=True))
