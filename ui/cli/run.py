"""`graphtroupe run`."""

import hashlib
import sys
from argparse import ArgumentParser, Namespace

from graphtroupe.errors import UsageError
from ui.cli.commands import TARGET_HELP
from ui.cli.options import add_turn_options, backend_of, recorded
from ui.cli.values import key_values, piped_lines


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help=TARGET_HELP)
    parser.add_argument(
        "message", metavar="MESSAGE", nargs="?", help="leave it out to chat; - sends all of standard input"
    )
    parser.add_argument("--thread", metavar="ID", help="the conversation to start or to go on with")
    parser.add_argument("--id", help="names the message, so that sending it again starts nothing")
    parser.add_argument(
        "--new-turn", action="store_true", help="give up a turn whose question the message would answer"
    )
    parser.add_argument(
        "--attach", metavar="FILE", action="append", default=[], help="a file to send (repeatable)"
    )
    parser.add_argument(
        "--input", metavar="KEY=VALUE", action="append", default=[], help="a declared input (repeatable)"
    )
    parser.add_argument("--user", metavar="NAME", help="whose `user:` keys to use")
    add_turn_options(parser)


def run(args: Namespace) -> int:
    message = _message(args)
    if args.id is not None and message is None:
        raise UsageError(
            "--id names one message, so it cannot chat. Give a message, or - for standard input."
        )
    if args.new_turn and message is None:
        raise UsageError("--new-turn goes with one message. In a chat, type /new MESSAGE.")
    backend = backend_of(args)
    target = backend.load(args.target)

    from ui.cli.chat import chat, send
    from ui.cli.runner import TurnRunner

    inputs = key_values(args.input, "--input", target.graph)
    runner = TurnRunner(
        backend.open(target, _thread(args, target.graph.name), model=args.model, user=args.user), args
    )
    with recorded(args):
        if message is None:
            return chat(runner, target.name, args.attach, inputs)
        result = send(runner, message, args.attach, inputs, args.id, new_turn=args.new_turn)
    return runner.report(result)


def _thread(args: Namespace, graph: str | None) -> str | None:
    """An id counts within a thread, so with none named, the same command must come to the same one."""
    if args.thread is None and args.id is not None:
        return hashlib.sha256(ascii((graph, args.user or "", args.id)).encode()).hexdigest()[:12]
    return None if args.thread is None else str(args.thread)


def _message(args: Namespace) -> str | None:
    """The one message to send, or None for a chat."""
    if args.message is None and args.json and sys.stdin.isatty():
        if not (args.attach or args.input):
            raise UsageError("--json prints one result, so it cannot chat. Give a message.")
        return ""
    if args.message == "-" or (args.message is None and args.json):
        return "".join(piped_lines(as_one_message=True)).rstrip()
    return None if args.message is None else str(args.message)
