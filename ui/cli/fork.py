"""`graphtroupe fork`."""

import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from graphtroupe.errors import UsageError
from ui.cli.options import add_stored_options, add_turn_options, backend_of, recorded, reopen
from ui.cli.output import one_line, print_json
from ui.cli.values import key_values

if TYPE_CHECKING:
    from graphtroupe.sessions.steps import ForkPoint

_KEYS_CHARS = 80


def configure(parser: ArgumentParser) -> None:
    add_stored_options(parser)
    parser.add_argument(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="a key's new value (repeatable)"
    )
    parser.add_argument(
        "--at", metavar="STEP", help="the name or id of the last step to keep (default: the key's writer)"
    )
    parser.add_argument("--to", metavar="ID", help="the new thread's id")
    parser.add_argument("--steps", action="store_true", help="only list the steps that --at takes")
    add_turn_options(parser)


def run(args: Namespace) -> int:
    if not (args.set or args.at or args.steps):
        raise UsageError("Say what to change with --set KEY=VALUE, or where to go on from with --at STEP.")
    from ui.cli.runner import TurnRunner

    session, target = reopen(args)
    if args.steps:
        last = backend_of(args).find(session.thread).turns
        _list([step for turn in range(1, last + 1) for step in session.steps(turn)], args.json)
        return 0
    edits = key_values(args.set, "--set", target.graph)
    with recorded(args):
        fork = session.fork(edits, at=args.at, thread=args.to)
        runner, untouched = TurnRunner(fork, args), fork.events()
        try:
            result = runner.take(fork.resume)
        except UsageError:  # Refused before any work, as for a wrong --model. The same command may follow.
            if fork.events() == untouched:
                fork.delete()
            raise
    return runner.report(result)


def _list(steps: "list[ForkPoint]", as_json: bool) -> None:
    if as_json:
        print_json({"steps": [vars(step) for step in steps]})
        return
    width = max((len(step.name) for step in steps), default=0)
    for step in steps:
        keys = one_line(json.dumps(step.keys, ensure_ascii=False, default=str), _KEYS_CHARS)
        name = f"{one_line(step.name):<{width}}  {keys}" if step.keys else one_line(step.name)
        print(f"{step.id}  turn {step.turn}  {name}")
