"""Turns whatever goes wrong in a command into one message and an exit code."""

import traceback

from graphtroupe.errors import GraphtroupeError, UsageError, WiringError
from ui.cli.output import RED, one_line, print_json, tell


def report(error: BaseException, thread: str | None, *, as_json: bool, debug: bool) -> int:
    if debug:
        traceback.print_exception(error)
    stopped, message = isinstance(error, KeyboardInterrupt), _describe(error)
    tell(message if stopped else f"Error: {message}", RED)
    if as_json:
        # Written out, since importing `Result` would make a slip of the keyboard wait for LangGraph.
        usage = {"model_calls": 0, "input_tokens": 0, "output_tokens": 0}
        nothing = {"reply": None, "state": {}, "thread": thread, "usage": usage}
        print_json({"status": "stopped" if stopped else "failed", **nothing, "error": message})
    return 2 if isinstance(error, UsageError | WiringError) else 1


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "Stopped."
    if isinstance(error, GraphtroupeError):
        return str(error)
    return f"{type(error).__name__}: {one_line(str(error))} (--debug shows the traceback)"
