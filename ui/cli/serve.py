"""`graphtroupe serve`"""

import argparse
from contextlib import suppress

from ui.cli.output import tell


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Needs GRAPHTROUPE_DATABASE_URL and GRAPHTROUPE_REDIS_URL, and GRAPHTROUPE_SERVER_TOKENS for any "
        "address but loopback. For more machines, run the same command on each."
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help="by default, all the scenarios")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    parser.add_argument("--port", type=int, default=2026, metavar="N", help="the port (%(default)s)")


def run(args: argparse.Namespace) -> int:
    from ui.server.launch import serve

    with suppress(KeyboardInterrupt):
        serve(args.targets, args.host, args.port, tell)
    return 0
