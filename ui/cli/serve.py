"""`graphtroupe serve`."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from graphtroupe.errors import UsageError
from ui.cli.output import tell

if TYPE_CHECKING:
    from graphtroupe.declare.graphs import Graph
    from ui.targets import Target


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Needs GRAPHTROUPE_DATABASE_URL and GRAPHTROUPE_REDIS_URL, and GRAPHTROUPE_SERVER_TOKENS for any "
        "address but loopback. For more machines, run the same command on each."
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all the scenarios")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    parser.add_argument("--port", type=int, default=2026, metavar="N", help="the port (%(default)s)")


def run(args: argparse.Namespace) -> int:
    from graphtroupe.server.launch import serve

    with suppress(KeyboardInterrupt):
        serve(lambda: _graphs(args.targets), args.host, args.port, tell)
    return 0


def _graphs(specs: Sequence[str]) -> dict[str, "Graph"]:
    return {name: target.graph for name, target in targets_by_name(specs).items()}


def targets_by_name(specs: Sequence[str]) -> dict[str, "Target"]:
    from graphs.catalogue import SCENARIOS
    from ui.targets import load_target

    targets: dict[str, Target] = {}
    for target in map(load_target, specs or SCENARIOS):
        if (other := targets.setdefault(target.name, target)).spec != target.spec:
            raise UsageError(f'{other.spec} and {target.spec} would both be "{target.name}". Rename one.')
    return targets
