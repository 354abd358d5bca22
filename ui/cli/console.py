"""`graphtroupe ui`: the console, in a browser."""

import argparse
import contextlib
import os
import socket
from pathlib import Path

from graphtroupe.errors import UsageError, WiringError
from ui.adk_projects import project_at
from ui.cli.commands import TARGET_HELP
from ui.cli.options import add_server_options, backend_of
from ui.targets import load_target, require_adk

_APP = Path(__file__).resolve().parent.parent / "app.py"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{TARGET_HELP} (default: all)")
    parser.add_argument("--port", type=int, metavar="N", help="default: 8501, or the next that is free")
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    for spec in args.targets:
        _check_target(spec)
    if args.server or args.token:
        backend_of(args).conversations(limit=1)  # A wrong address or token is refused here.
        given = {"GRAPHTROUPE_SERVER_URL": args.server, "GRAPHTROUPE_TOKEN": args.token}
        os.environ.update({name: value for name, value in given.items() if value})
    options = [f"--server.headless={args.no_browser}", "--server.address=127.0.0.1"]
    if args.port is not None:
        _check_port(args.port)
        options.append(f"--server.port={args.port}")
    if args.debug:
        options.append("--client.showErrorDetails=full")

    from streamlit.web.cli import main

    main(["run", str(_APP), *options, "--", *args.targets], prog_name="streamlit", standalone_mode=False)
    return 0


def _check_target(spec: str) -> None:
    """A wrong name is refused here. A mistake in a file is shown on the page, until it is mended."""
    files = (Path(name).expanduser() for name in (spec, spec.rpartition(":")[0]))
    is_file = any(file.suffix.lower() == ".py" and file.is_file() for file in files)
    if (project := project_at(spec)) and project.exists():
        require_adk(project.name)
    elif not is_file:
        with contextlib.suppress(WiringError):
            load_target(spec)


def _check_port(port: int) -> None:
    if not 0 < port < 2**16:
        raise UsageError(f"{port} is not a port. Give a number from 1 to 65535.")
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        raise UsageError(f"Port {port} is in use or not allowed. Give another with --port.") from None
