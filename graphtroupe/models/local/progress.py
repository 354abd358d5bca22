"""Shows a run how far the download, conversion or loading of a model has come."""

from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from graphtroupe.events import Notice, Progress
from graphtroupe.runtime.frame import Frame

_POLL_SECONDS = 0.25


class Status:
    """Written by the thread that loads, read by the runs that wait."""

    def __init__(self) -> None:
        self.step: tuple[str, int, int | None] | None = None
        self.notices: deque[str] = deque()

    def report(self, label: str, done: int = 0, total: int | None = None) -> None:
        self.step = label, done, total


def follow(future: Future[Any], status: Status, frame: Frame) -> None:
    """Wait for `future`, passing on what `status` says. With no listener it goes to the terminal too."""
    if future.done() and not status.notices:
        return
    from rich import console, progress

    terminal = console.Console(stderr=True, quiet=frame.run.listener is not None)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=terminal,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=terminal.quiet or not (terminal.is_terminal or terminal.is_jupyter),
    )
    shown, finished = None, False
    bar.start()
    try:
        while not finished:
            finished = frame.finishes(future, _POLL_SECONDS)
            with suppress(IndexError):  # Another run may take the last one first.
                while text := status.notices.popleft():
                    frame.emit(Notice, text=text)
                    terminal.print(text, markup=False, highlight=False, soft_wrap=True)
            if (step := status.step) and step != shown:
                label, done, total = step
                frame.emit(Progress, label=label, done=done, total=total)
                if not shown or shown[0] != label:
                    for earlier in bar.task_ids:
                        bar.remove_task(earlier)
                    bar.add_task(label, total=total)
                bar.update(bar.task_ids[0], completed=done, total=total)
                shown = step
    finally:
        if not bar.disable:  # Stopping a disabled bar prints an empty line.
            bar.stop()
