"""Starts a run on a server, and follows it to its end through crashes and restarts."""

import queue
import threading
import time
import uuid
from contextlib import closing, suppress
from typing import Any

from graphtroupe.client.connection import Connection, Unavailable
from graphtroupe.client.sequence import EventSequence
from graphtroupe.client.wire import error_of
from graphtroupe.errors import GraphtroupeError
from graphtroupe.events import ApprovalNeeded, Event, Notice, QuestionAsked, TurnEnded
from graphtroupe.runtime.threads import submit
from graphtroupe.sessions.journal import Listener, OnEvent
from graphtroupe.settings import load_settings

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.5, 5  # Slower in a long silence, to spare a busy server.
_END_POLL_SECONDS = 0.1
_REJOIN_SECONDS = 1
_CANCEL_AGAIN_SECONDS = 5  # The request travels through Redis, and may be lost.
_OUTAGE_SECONDS = 120


class Follower:
    def __init__(self, connection: Connection, thread: str, on_event: OnEvent | None) -> None:
        self._connection, self._thread, self._is_heard = connection, thread, on_event is not None
        self.tell = Listener(on_event).tell
        self._sequence = EventSequence(self._take)
        self._streamed: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        self._stopping = False
        self._cancelled_at = -float("inf")
        self._over = threading.Event()
        self._patience = _FIRST_POLL_SECONDS

    @property
    def began(self) -> bool:
        """False for a run that the server refused, or that was stopped in the queue."""
        return self._sequence.count > 0

    def stop(self) -> None:
        self._stopping, self._patience = True, _END_POLL_SECONDS
        self._streamed.put(None)

    def run(self, graph: str, request: dict[str, Any]) -> GraphtroupeError | None:
        """What failed the run, if anything did. The caller tells the events that end the turn."""
        run = self._create(graph, request)
        with closing(self._connection.twin()) as listening:
            submit(self._listen, listening, run)
            try:
                return self._follow(run)
            finally:
                self._over.set()

    def _create(self, graph: str, request: dict[str, Any]) -> str:
        mark = uuid.uuid4().hex
        context = {**request.get("context", {}), "stream": self._is_heard}
        if cap := load_settings().max_cost:  # A cap set here must not be lost on the way.
            context["max_cost"] = cap
        options: Any = {**request, "stream_mode": "custom", "context": context, "config": {"tags": [mark]}}
        try:
            with self._connection.sdk() as sdk:
                return sdk.runs.create(self._thread, graph, **options)["run_id"]
        except Unavailable:
            # With Redis down, Aegra answers with an error, and yet runs what it has stored.
            # The server then closes that connection, so ask on another.
            with suppress(Unavailable), closing(self._connection.twin()) as fresh, fresh.sdk() as sdk:
                runs: list[Any] = sdk.runs.list(self._thread, limit=5)
                for run in (run for run in runs if mark in run["config"].get("tags", ())):
                    return str(run["run_id"])
            raise

    def _follow(self, run: str) -> GraphtroupeError | None:
        lost_at: float | None = None
        while True:
            try:
                if self._stopping and time.monotonic() - self._cancelled_at > _CANCEL_AGAIN_SECONDS:
                    self._cancelled_at = time.monotonic()
                    with self._connection.sdk() as sdk:
                        sdk.runs.cancel(self._thread, run)
                if ending := self._step(run):
                    return self._error(ending)
                lost_at = None
            except Unavailable as error:
                if lost_at is None and self.began:
                    self.tell(Notice(text="The server does not answer. Waiting for it."))
                lost_at = lost_at or time.monotonic()
                if self._stopping or time.monotonic() - lost_at > _OUTAGE_SECONDS:
                    raise Unavailable(
                        f'{error} The turn may still finish, in the thread "{self._thread}".'
                    ) from None

    def _step(self, run: str) -> dict[str, Any] | None:
        """Take one streamed event. After silence or a gap, ask for what is stored. Gives an ended run."""
        data = None
        with suppress(queue.Empty):
            data = self._streamed.get(timeout=self._patience)
        self._patience = _FIRST_POLL_SECONDS if data else min(2 * self._patience, _LAST_POLL_SECONDS)
        if data is None or self._sequence.is_behind(data):
            now = self._connection.call("progress", thread=self._thread, run=run, skip=self._sequence.count)
            if now is None:
                return {"status": "error", "error": "The conversation was deleted."}
            self._sequence.take_stored(now["events"])
            if now["status"] not in ("pending", "running"):
                return dict(now)
        if data is not None:
            self._sequence.take_streamed(data)
        return None

    def _error(self, run: dict[str, Any]) -> GraphtroupeError | None:
        if run["status"] != "error":
            return None
        # There is no kind for an error of Aegra's own, or from a server of release 0.1.0.
        kind = run.get("error_kind") or ("RunError" if self.began else "UsageError")
        return error_of(kind, run["error"] or "The server gave no reason.")

    def _take(self, event: Event) -> None:
        # These wait until the thread is free, so that whoever hears them can start the next run.
        if isinstance(event, TurnEnded | ApprovalNeeded | QuestionAsked):
            self._patience = _END_POLL_SECONDS
        else:
            self.tell(event)

    def _listen(self, connection: Connection, run: str) -> None:
        while not self._over.is_set():
            with suppress(Exception), connection.sdk() as sdk:  # Polling finds, and reports, any real fault.
                for part in sdk.runs.join_stream(self._thread, run, last_event_id="0"):
                    if part.event == "custom" and isinstance(part.data, dict) and _is_ours(part.data):
                        self._streamed.put(part.data)
            self._streamed.put(None)
            self._over.wait(_REJOIN_SECONDS)


def _is_ours(data: dict[str, Any]) -> bool:
    """A hand-written graph may write to the same stream."""
    return data.keys() >= {"event", "span", "position"}
