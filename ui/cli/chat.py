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
from ui.cli.turns import Turns
from ui.cli.values import piped_lines

_LEAVE = ("exit", "quit", "/exit", "/quit")
_RESUME = "/resume"


def send(
    turns: Turns, message: str, attachments: Sequence[str], inputs: Mapping[str, Any], id: str | None = None
) -> Result:
    return turns.take(partial(turns.session.send, message, attachments=attachments, inputs=inputs, id=id))


def chat(turns: Turns, name: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    """The attachments go with the first message, and the inputs with each. Returns the exit code."""
    if sys.stdin.isatty():
        return _typed(turns, name, attachments, inputs)
    return _piped(turns, attachments, inputs)


def _typed(turns: Turns, name: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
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
                code = turns.report(turns.take(turns.session.resume))
            elif message or attachments:
                code = turns.report(send(turns, message, attachments, inputs))
                attachments = ()
        except (UsageError, BusyError) as error:
            if not turns.session.events():  # A wrong option would refuse every message.
                raise
            tell(f"Error: {error}", RED)


def _piped(turns: Turns, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    sent = 0
    for message in filter(None, map(str.strip, piped_lines())):
        if message.lower() in _LEAVE:
            return 0
        if sent == 1:
            tell("Each line is a message. To send all the input as one, give - as the message.", DIM)
        # The next line would give up a turn that is not done.
        if code := turns.report(send(turns, message, () if sent else attachments, inputs)):
            return code
        sent += 1
    return 0 if sent else turns.report(send(turns, "", attachments, inputs))
