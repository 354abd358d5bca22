"""The options that commands share, and what they select."""

from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from graphtroupe.errors import UsageError

if TYPE_CHECKING:
    from graphtroupe.sessions.protocol import SessionProtocol
    from ui.backend import Backend
    from ui.targets import Target


def add_turn_options(parser: ArgumentParser) -> None:
    parser.add_argument("--model", metavar="SPEC", help="gemini:NAME, openai:NAME, anthropic:NAME or local")
    parser.add_argument("--json", action="store_true", help="print one JSON object, also on failure")
    add_save_option(parser)
    add_verbose_option(parser)
    tape = parser.add_mutually_exclusive_group()
    tape.add_argument("--record", metavar="FILE", help="save the replies of models and tools in a file")
    tape.add_argument("--replay", metavar="FILE", help="answer from such a file, calling neither")
    add_server_options(parser)


def add_save_option(parser: ArgumentParser) -> None:
    about = "save the files that were produced in this folder; nothing is overwritten"
    parser.add_argument("--save-files", metavar="FOLDER", help=about)


def add_verbose_option(parser: ArgumentParser) -> None:
    about = "also show each model call's tokens, cost, thoughts, sources and the provider's own tools"
    parser.add_argument("--verbose", action="store_true", help=about)


def add_server_options(parser: ArgumentParser) -> None:
    parser.add_argument("--server", metavar="URL", help="work on this server (or GRAPHTROUPE_SERVER_URL)")
    parser.add_argument("--token", help="your token for it (or GRAPHTROUPE_TOKEN)")


def backend_of(args: Namespace) -> "Backend":
    from ui.backend import open_backend

    backend = open_backend(args.server, args.token)
    if backend.server and (vars(args).get("record") or vars(args).get("replay")):
        raise UsageError("--record and --replay only work without a server. Leave them out, or the server.")
    return backend


def recorded(args: Namespace) -> AbstractContextManager[object]:
    """The context that `--record` or `--replay` asks for."""
    if args.record is None and args.replay is None:
        return nullcontext()
    from graphtroupe.testing import recording, replaying

    return recording(args.record) if args.replay is None else replaying(args.replay)


def add_stored_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--thread", metavar="ID", required=True, help="the conversation; `graphtroupe history` lists them"
    )
    parser.add_argument("--target", help="its graph, if that has moved or was run from code")


def reopen(args: Namespace) -> "tuple[SessionProtocol, Target]":
    """The conversation that `--thread` names, with the graph that it ran on or that `--target` names."""
    backend = backend_of(args)
    row = backend.find(args.thread)
    spec = args.target or row.target
    if not spec:
        raise UsageError(
            f'The thread "{row.thread}" was started from code, so its file is not known. '
            f'Give the graph "{row.graph}" with --target file.py.'
        )
    try:
        target = backend.load(spec)
    except UsageError as error:
        if args.target or backend.server:
            raise
        raise UsageError(f"{error} If the graph has moved, give it with --target.") from error
    return backend.open(target, row.thread, model=args.model), target
