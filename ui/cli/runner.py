"""Runs a session's turns in a terminal: shows them, stops them on Ctrl-C, and says how they ended."""

import os
import shlex
import signal
import threading
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.events import Event, ModelFinished, ModelStarted
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.timeline import Spending, Timeline
from ui.cli import approvals, files
from ui.cli.output import DIM, RED, print_json, tell
from ui.cli.printer import EventPrinter
from ui.formatting import spending_line

Start = Callable[..., Result]
"""A session's `send` or `resume`, lacking only `on_event`."""

_EXIT_CODES = {"done": 0, "failed": 1, "stopped": 1, "paused": 3}


class TurnRunner:
    def __init__(self, session: SessionProtocol, args: Namespace) -> None:
        self.session, self._args = session, args
        self._folder = files.made_folder(args.save_files)
        self._told: set[str] = set()
        self._signals = 0
        self._replies: list[Event] = []
        self.chatting = False
        """Whether the caller reads more messages, of which the next answers a question."""
        self.question: str | None = None
        """What the last run left open."""

    def take(self, start: Start) -> Result:
        """Run until the turn ends, or until it waits for an answer that nobody gives now."""
        result = self._watch(start)
        left_for_later = False
        while result.status == "paused" and not self._args.json and approvals.can_ask():
            if result.approvals and not left_for_later:
                answers = approvals.ask(result.approvals)
                left_for_later = len(answers) < len(result.approvals)
                if answers:
                    result = self._watch(partial(self.session.resume, answers=answers))
            elif result.question and not self.chatting and (answer := approvals.read_answer()):
                result = self._watch(partial(self.session.send, answer))
            else:
                break
        self.question = result.question
        return result

    def report(self, result: Result) -> int:
        """Say how the turn ended and what can be done next, and return the exit code."""
        if self.chatting and result.status == "paused" and not result.approvals:
            return _EXIT_CODES["paused"]
        turn = self._calls_of(result)
        listed = files.save(result.files.values(), self._folder)
        if self._args.json:
            print_json(
                {**result.to_json(), "costs": turn and turn.costs()} | ({"files": listed} if listed else {})
            )
        else:
            files.show(listed, self.session.thread, self._args.server)
        if not self._args.json and (result.status == "done" or result.usage["model_calls"]):
            spent = turn.spending if turn else Spending(**result.usage, cost=result.cost)
            lines = [f"\nThread {self.session.thread}: {spending_line(spent)}."]
            if turn and len(turn.spending_by_agent) > 1:
                lines += [f"  {name}: {spending_line(own)}" for name, own in turn.spending_by_agent.items()]
            tell("\n".join(lines), DIM)
        if result.status == "failed":
            if self._args.debug and result.exception:
                traceback.print_exception(result.exception)
            tell(f"Error: {result.error}", RED)
        if result.status != "done":
            tell(self._next_step(result))
        elif any("error" in entry for entry in listed):
            return _EXIT_CODES["failed"]
        # A hand-written graph meets a wrong setting only when it first calls the model.
        return 2 if isinstance(result.exception, UsageError) else _EXIT_CODES[result.status]

    def _calls_of(self, result: Result) -> Timeline | None:
        """The turn's model calls. Those from before a resume have to be read."""
        if result.cost is None and not result.usage["model_calls"]:
            return None
        turn = Timeline(self._replies)
        if turn.usage != result.usage:
            with suppress(GraphtroupeError):
                turn = Timeline(self.session.events())
        return turn if turn.usage == result.usage else None

    def _next_step(self, result: Result) -> str:
        resume = f"graphtroupe resume --thread {shlex.quote(self.session.thread)}"
        if self._args.server:
            resume += f" --server {shlex.quote(self._args.server)}"
        if result.status == "failed":
            return f"What finished is kept. To try the rest again: {resume}"
        if result.status == "stopped":
            return f"Stopped. What finished is kept. To go on: {resume}"
        asked = [f'To answer the question: {resume} --answer "TEXT"'] if result.question else []
        asked += ["To give the turn up, send a message with --new-turn."] if asked else []
        if not result.approvals:
            return "\n".join(["\nPaused.", *asked])
        several = len(result.approvals) > 1
        lines = [
            f"  {f'{waiting.call}: ' if several else ''}{approvals.describe(waiting)}"
            for waiting in result.approvals
        ]
        if all(map(approvals.is_interrupt, result.approvals)):
            how = "--answer VALUE"
        else:
            how = "--approve [ID] (or --reject [ID])" if several else "--approve (or --reject)"
        return "\n".join(["\nPaused.", *lines, f"To answer: {resume} {how}", *asked])

    def _watch(self, start: Start) -> Result:
        printer = EventPrinter(self._told, quiet=self._args.json, verbose=self._args.verbose)
        self._signals, self._replies = 0, []
        unwritable: list[OSError] = []

        def on_event(event: Event) -> None:
            if isinstance(event, ModelStarted | ModelFinished):
                self._replies.append(event)
            try:
                printer.show(event)
            except OSError as error:  # Nobody reads any more, so nothing more should be paid for.
                unwritable.append(error)
            if self._signals or unwritable:
                self.session.stop()

        with _on_signals(self._interrupted):
            result = start(on_event=on_event)
        if unwritable:
            if result.status != "done":
                tell(self._next_step(result))
            raise unwritable[0]
        printer.finish(result.reply)
        return result

    def _interrupted(self) -> None:
        """A signal handler, which the next signal may interrupt: hence the unbuffered write."""
        self._signals += 1
        if (count := self._signals) == 1:
            self.session.stop()
            with suppress(OSError):
                os.write(2, b"\nStopping. Press Ctrl-C again to leave at once.\n")
        elif count == 2:
            try:
                self.report(Result(status="stopped", thread=self.session.thread, cost=None))
            finally:
                # A step that never returns would hold up a normal exit. The store is safe against a kill.
                os._exit(_EXIT_CODES["stopped"])


@contextmanager
def _on_signals(handle: Callable[[], None]) -> Iterator[None]:
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, lambda *_: handle()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
