"""Runs in progress. They belong to the process, so no click, reload or closed tab can end one."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphtroupe.errors import BusyError
from graphtroupe.events import Event
from graphtroupe.sessions.protocol import SessionProtocol

Action = Callable[..., Any]
"""`send` or `resume`, with everything but `on_event`."""

logger = logging.getLogger("graphtroupe")


@dataclass
class LiveRun:
    stop: Callable[[], object]
    events: list[Event]
    """The turn so far, with the streamed text that the store does not keep."""
    accepted: threading.Event = field(default_factory=threading.Event)
    refusal: Exception | None = None


_runs: dict[str, LiveRun] = {}


def find(thread: str) -> LiveRun | None:
    run = _runs.get(thread)
    return run if run and run.accepted.is_set() else None


def start(session: SessionProtocol, action: Action, earlier: Sequence[Event] = ()) -> None:
    """Return once the turn is stored and under way. Raises what the session refused it with."""
    run = LiveRun(session.stop, list(earlier))
    if _runs.setdefault(session.thread, run) is not run:
        raise BusyError("This conversation is still working. Wait for it, or stop it.")

    def take(event: Event) -> None:
        run.events.append(event)
        run.accepted.set()

    def work() -> None:
        try:
            action(on_event=take)
        except Exception as error:
            if run.accepted.is_set():
                logger.exception("A run ended without a result.")
            else:
                run.refusal = error
        finally:
            del _runs[session.thread]
            run.accepted.set()

    threading.Thread(target=work, name="graphtroupe-console", daemon=True).start()
    run.accepted.wait()
    if run.refusal:
        raise run.refusal
