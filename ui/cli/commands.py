"""The command table.

A command's module has `configure(parser)` and `run(args) -> int`, and is imported only when it is
chosen. It raises our errors and lets `main` report them. If it adds a `--json` flag, everything
printed goes to stderr while that is set, and its one object goes through `ui.cli.output.print_json`.
"""

from typing import NamedTuple


class Command(NamedTuple):
    help: str
    module: str


DEFAULT = "ui"
TARGET_HELP = "a scenario, file.py, module:attribute, or an ADK agent's folder"

COMMANDS = {
    "ui": Command("open the console in a browser (the default)", "ui.cli.console"),
    "list": Command("list the scenarios", "ui.cli.scenarios"),
    "run": Command("send a message to a graph, or chat with it", "ui.cli.run"),
    "resume": Command("finish a turn that stopped, failed or waits for an answer", "ui.cli.resume"),
    "history": Command("list, search, show, export or delete conversations", "ui.cli.history"),
    "prune": Command("delete or compact many conversations, and give the space back", "ui.cli.prune"),
    "fork": Command("copy a conversation with an edited key, and rerun what follows", "ui.cli.fork"),
    "adopt": Command("carry conversations over to a graph that was renamed", "ui.cli.adopt"),
    "new": Command("start a project of your own", "ui.cli.new"),
    "check": Command("check a graph's wiring, with no model call", "ui.cli.check"),
    "draw": Command("draw a graph", "ui.cli.draw"),
    "eval": Command("run a graph's evaluation cases", "ui.cli.evaluate"),
    "doctor": Command("show the settings in force, and try the model and the services", "ui.cli.doctor"),
    "studio": Command("open graphs in LangGraph Studio", "ui.cli.studio"),
    "serve": Command("serve graphs over HTTP", "ui.cli.serve"),
}
