"""Sends messages: one, those typed at a terminal, or a line of piped input at a time."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from graphtroupe.errors import BusyError, UsageError
from graphtroupe.sessions.result import Result
from ui.cli.output import DIM, RED, tell
from ui.cli.runner import TurnRunner
from ui.cli.values import piped_lines

_LEAVE = ("exit", "quit", "/exit", "/quit")
_RESUME = "/resume"


def send(
    runner: TurnRunner,
    message: str,
    attachments: Sequence[str],
    inputs: Mapping[str, Any],
    id: str | None = None,
) -> Result:
    return runner.take(partial(runner.session.send, message, attachments=attachments, inputs=inputs, id=id))


def chat(runner: TurnRunner, name: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    """The attachments go with the first message, and the inputs with each. Returns the exit code."""
    if sys.stdin.isatty():
        return _typed(runner, name, attachments, inputs)
    return _piped(runner, attachments, inputs)


def _typed(runner: TurnRunner, name: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    with suppress(ImportError):
        importlib.import_module("readline")  # Gives `input` line editing and history.
    tell(f"Chatting with {name}. Type exit to leave, or {_RESUME} to finish a turn that broke off.", DIM)
    code = 0
    while True:
        try:
            message = input("\nyou> ").strip()
        except (EOFError, KeyboardInterrupt):
            tell("")
            return code
        if message.lower() in _LEAVE:
            return code
        try:
            if message == _RESUME:
                code = runner.report(runner.take(runner.session.resume))
            elif message or attachments:
                code = runner.report(send(runner, message, attachments, inputs))
                attachments = ()
        except (UsageError, BusyError) as error:
            if not runner.session.events():  # A wrong option would refuse every message.
                raise
            tell(f"Error: {error}", RED)


def _piped(runner: TurnRunner, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    sent = 0
    for message in filter(None, map(str.strip, piped_lines())):
        if message.lower() in _LEAVE:
            return 0
        if sent == 1:
            tell("Each line is a message. To send all the input as one, give - as the message.", DIM)
        # The next line would give up a turn that is not done.
        if code := runner.report(send(runner, message, () if sent else attachments, inputs)):
            return code
        sent += 1
    return 0 if sent else runner.report(send(runner, "", attachments, inputs))
