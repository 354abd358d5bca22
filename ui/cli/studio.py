"""`graphtroupe studio`: `langgraph dev` for any target, with no `langgraph.json` to write."""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from graphtroupe.errors import UsageError
from ui.cli.commands import TARGET_HELP
from ui.cli.serve import targets_by_name


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{TARGET_HELP} (default: all)")
    parser.add_argument("--port", type=int, default=2024, metavar="N", help="the port (%(default)s)")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")


def run(args: Namespace) -> int:
    if not (find_spec("langgraph_cli") and find_spec("langgraph_api")):
        raise UsageError('Studio needs LangGraph\'s own server: pip install "langgraph-cli[inmem]".')
    from langgraph_cli.cli import dev

    targets = targets_by_name(args.targets)
    with tempfile.TemporaryDirectory(prefix="graphtroupe-") as folder:
        # The server loads them again, in a process of its own.
        module, config = Path(folder, "studio_graphs.py"), Path(folder, "langgraph.json")
        lines = [f"graph_{n} = load_target({it.spec!a}).graph" for n, it in enumerate(targets.values())]
        module.write_text("\n".join(["from ui.targets import load_target", *lines, ""]))
        graphs = {name: f"{module}:graph_{n}" for n, name in enumerate(targets)}
        config.write_text(json.dumps({"dependencies": [folder], "graphs": graphs}))
        options = ["--config", str(config), "--port", str(args.port), *["--no-browser"] * args.no_browser]
        dev.main(options, prog_name="langgraph dev")
    return 0
