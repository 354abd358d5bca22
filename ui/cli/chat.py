"""Sends messages: one, those typed at a terminal, or a line of piped input at a time."""

import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from graphtroupe.errors import BusyError, UsageError
from graphtroupe.sessions.result import Result
from ui.cli.output import DIM, RED, YELLOW, tell
from ui.cli.runner import TurnRunner
from ui.cli.values import piped_lines

_LEAVE = ("exit", "quit", "/exit", "/quit")
_RESUME, _NEW = "/resume", "/new"


def send(
    runner: TurnRunner,
    message: str,
    attachments: Sequence[str],
    inputs: Mapping[str, Any],
    id: str | None = None,
    *,
    new_turn: bool = False,
) -> Result:
    given: dict[str, Any] = {"attachments": attachments, "inputs": inputs, "id": id, "new_turn": new_turn}
    return runner.take(partial(runner.session.send, message, **given))


def _say(runner: TurnRunner, line: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> Result:
    """One line of a chat. An answer goes without the inputs, which its turn has already."""
    command, _, rest = line.partition(" ")
    if command == _NEW:
        return send(runner, rest.strip(), attachments, inputs, new_turn=True)
    return send(runner, line, attachments, {} if runner.question else inputs)


def chat(runner: TurnRunner, name: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    """The attachments go with the first message, and the inputs with each. Returns the exit code."""
    runner.chatting = True
    if sys.stdin.isatty():
        return _typed(runner, name, attachments, inputs)
    return _piped(runner, attachments, inputs)


def _typed(runner: TurnRunner, name: str, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    with suppress(ImportError):
        importlib.import_module("readline")  # Gives `input` line editing and history.
    tell(f"Chatting with {name}. Type exit to leave, or {_RESUME} to finish a turn that broke off.", DIM)
    code = 0
    if (last := runner.session.result()) and last.question:
        tell(f"A question is waiting: {last.question}", YELLOW)
        runner.question = last.question
    while True:
        if runner.question:
            tell(f"Your next message answers it. To give the turn up, type {_NEW} MESSAGE.", DIM)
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
                code = runner.report(_say(runner, message, attachments, inputs))
                attachments = ()
        except (UsageError, BusyError) as error:
            if not runner.session.events():  # A wrong option would refuse every message.
                raise
            tell(f"Error: {error}", RED)


def _piped(runner: TurnRunner, attachments: Sequence[str], inputs: Mapping[str, Any]) -> int:
    result = None
    for sent, message in enumerate(filter(None, map(str.strip, piped_lines()))):
        if message.lower() in _LEAVE:
            if result is None:
                return 0
            break
        if sent == 1:
            tell("Each line is a message. To send all the input as one, give - as the message.", DIM)
        result = _say(runner, message, () if sent else attachments, inputs)
        # The next line would give up a turn that is not done, unless it answers a question.
        if (code := runner.report(result)) and not (result.status == "paused" and result.question):
            return code
    runner.chatting = False
    if result is None:
        return runner.report(send(runner, "", attachments, inputs))
    return runner.report(result) if result.question and not result.approvals else code
