"""Chooses the command and runs it.

Imports are put off where `--help` and `list` would otherwise wait for them.
"""

import argparse
import importlib
import io
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from graphtroupe.errors import GraphtroupeError, UsageError, WiringError
from ui.cli.commands import COMMANDS, DEFAULT
from ui.cli.output import RED, one_line, print_json, stdout_reserved, tell


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        extra_words = message.startswith("unrecognized arguments: ") and " -" not in message
        hint = " Put text of several words in quotes." if extra_words else ""
        raise UsageError(f"{message[0].upper()}{message[1:]}.{hint} See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    options = words[: words.index("--")] if "--" in words else words
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    as_json = "--json" in options and not {"-h", "--help"} & set(options)
    try:
        with stdout_reserved(until_exit=argv is None) if as_json else nullcontext():
            code = _reporting_errors(words, as_json, "--debug" in options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return code


def _reporting_errors(words: list[str], as_json: bool, debug: bool) -> int:
    args = argparse.Namespace()
    try:
        command = _parse(words, args)
        _open_adk_projects(args)
        return int(importlib.import_module(COMMANDS[command].module).run(args))
    except SystemExit as ended:  # After --help.
        if ended.code is None or isinstance(ended.code, int):
            return ended.code or 0
        raise
    except BrokenPipeError:
        raise
    except (Exception, KeyboardInterrupt) as error:
        return _report(error, getattr(args, "thread", None), as_json=as_json, debug=debug)


def _parse(words: list[str], args: argparse.Namespace) -> str:
    """Fill `args`, and return the command's name."""
    first = next((word for word in words if word not in ("--debug", "--json")), "")
    if first in ("-h", "--help", "help"):
        print(_overview())
        raise SystemExit
    if first == "--version":
        from importlib.metadata import version

        print(f"graphtroupe {version('graphtroupe')}")
        raise SystemExit
    name, rest = DEFAULT, list(words)
    if first and not first.startswith("-"):
        name = first
        rest.remove(first)
    if name not in COMMANDS:
        raise UsageError(f"Unknown command {name!r}. {_guess(name)}")
    command = COMMANDS[name]
    parser = _Parser(
        prog=f"graphtroupe {name}",
        description=f"{command.help[0].upper()}{command.help[1:]}.",
        allow_abbrev=False,
        conflict_handler="resolve",
    )
    importlib.import_module(command.module).configure(parser)
    parser.add_argument("--debug", action="store_true", help="show tracebacks")
    # Plain parsing refuses `run TARGET --json MESSAGE`; intermixed parsing refuses subcommands.
    nested = any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in parser._actions)
    (parser.parse_args if nested or "--" in rest else parser.parse_intermixed_args)(rest, args)
    return name


def _open_adk_projects(args: argparse.Namespace) -> None:
    """Their `.env` may name the store or the server, which commands look up before they load a graph."""
    if specs := vars(args).get("targets") or list(filter(None, [vars(args).get("target")])):
        from ui.adk_projects import expanded, use_env_of

        if "targets" in args:
            specs = args.targets = list(expanded(specs))
        for spec in specs:
            use_env_of(spec)


def _overview() -> str:
    commands = "\n".join(f"  {name:<9}{command.help}" for name, command in COMMANDS.items())
    return (
        "usage: graphtroupe [COMMAND] ...\n\n"
        f"Run teams of agents on LangGraph.\n\ncommands:\n{commands}\n\n"
        "`graphtroupe COMMAND --help` shows a command's options, and --version the release.\n"
        'Try: graphtroupe run poet_and_translator "Write a poem about the sea."'
    )


def _guess(name: str) -> str:
    import difflib

    from graphs.catalogue import SCENARIOS

    if name in SCENARIOS or name.endswith((".py", ".yaml", "/")):
        return f"Did you mean `graphtroupe run {name}`?"
    if near := difflib.get_close_matches(name, COMMANDS, 1):
        return f"Did you mean `graphtroupe {near[0]}`?"
    return f"The commands are {', '.join(COMMANDS)}."


def _report(error: BaseException, thread: str | None, *, as_json: bool, debug: bool) -> int:
    """Turn whatever went wrong into one message and an exit code."""
    if debug:
        traceback.print_exception(error)
    stopped, message = isinstance(error, KeyboardInterrupt), _describe(error)
    tell(message if stopped else f"Error: {message}", RED)
    if as_json:
        # Written out, since importing `Result` would make a slip of the keyboard wait for LangGraph.
        usage = {"model_calls": 0, "input_tokens": 0, "output_tokens": 0}
        nothing = {"reply": None, "state": {}, "thread": thread, "usage": usage, "cost": None, "costs": None}
        print_json({"status": "stopped" if stopped else "failed", **nothing, "error": message})
    return 2 if isinstance(error, UsageError | WiringError) else 1


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Stopped."
    if isinstance(error, GraphtroupeError):
        return str(error)
    return f"{type(error).__name__}: {one_line(str(error))} (--debug shows the traceback)"
