"""`graphtroupe adopt`."""

from argparse import ArgumentParser, Namespace

from graphtroupe.errors import UsageError
from ui.cli.options import add_server_options, backend_of
from ui.cli.output import tell


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help="the graph, under its new name")
    parser.add_argument(
        "--thread",
        metavar="ID",
        action="append",
        help="a conversation to carry over (repeatable); by default, all that last ran from TARGET",
    )
    add_server_options(parser)


def run(args: Namespace) -> int:
    backend = backend_of(args)
    if backend.server:
        raise UsageError(
            "On a server, a conversation belongs to the id that its graph is served under, whatever the "
            "graph's name. Serve the graph under its old id."
        )
    target = backend.load(args.target)
    name = target.graph.name
    if args.thread:
        rows = [backend.find(thread) for thread in dict.fromkeys(args.thread)]
    else:  # By file, because other projects may have had the same name.
        rows = [row for row in backend.conversations() if row.target == target.spec and row.graph != name]
    if not rows:
        tell(
            f"No conversation ran from {args.target} under another name. "
            "Name one that ran from code or from another file with --thread ID."
        )
    for row in rows:
        backend.adopt(target, row.thread)
        tell(f'Carried {row.thread} over from "{row.graph}" to "{name}".')
    return 0
