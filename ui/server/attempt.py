"""One server's attempt at a run. After a crash, Aegra gives the same request to another server."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import psycopg
from langgraph.types import Command, StateSnapshot

from graphtroupe.attachments import attachments_of
from graphtroupe.conversations import pauses
from graphtroupe.conversations.journal import read, usage_of
from graphtroupe.conversations.result import reply_in
from graphtroupe.conversations.stored import Stored
from graphtroupe.errors import BusyError, GraphtroupeError, RunError, StorageError, UsageError
from graphtroupe.events import Event, Notice, TurnEnded, TurnStarted
from graphtroupe.nodes.user_code import describe
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.run import Run
from graphtroupe.runtime.workers import submit
from ui.server import policy
from ui.server.journal import RunJournal
from ui.server.records import Hold, Records, lost_database

T = TypeVar("T")

logger = logging.getLogger("graphtroupe")


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    return await asyncio.wrap_future(submit(function, *args))


@dataclass
class Attempt:
    stored: Stored
    records: Records
    graph_id: str
    config: dict[str, Any]
    options: dict[str, Any]
    """The keyword arguments of `astream`."""
    put: Callable[[Any], None]
    """Takes the parts of the stream, on the event loop."""
    _journal: RunJournal | None = None

    async def run(self, given: Any, context: Mapping[str, Any]) -> None:
        frame = Frame(await off_loop(Run), loop=asyncio.get_running_loop())
        try:
            given, config = await off_loop(self._begin, frame, given, context)
            with entered(frame):
                options: Any = {**self.options, "durability": "sync"}
                async for part in self.stored.graph.astream(given, config, **options):
                    self.put(part)
            await off_loop(self._finish)
        except Exception as error:
            raise await self._fail(frame, error) from None
        finally:
            frame.run.stopping.set()

    def _begin(self, frame: Frame, given: Any, context: Mapping[str, Any]) -> tuple[Any, Any]:
        """The graph's input and config."""
        stored, run, address = self.stored, frame.run, dict(self.config["configurable"])
        user = stored.user or ""
        run.options = policy.run_options(stored.graph, context, user, run.settings)
        hold = self.records.hold(stored.thread, address["run_id"], user, self.graph_id)
        row = stored.row()
        last = row.turns if row else 0
        if isinstance(given, Command):
            policy.check_command(given)
        elif given is not None:
            given = policy.clean_input(stored.graph, given, first_turn=not last)
        plan = hold.plan or self._plan(hold, given, last)

        earlier = read(stored.store, stored.thread, plan["turn"]) if plan["turn"] <= last else []
        progress = hold.plan and self.records.progress(stored.thread, hold.run, user, 0)
        position = len(progress["events"]) if progress else 0
        journal = RunJournal(self.records, hold, plan["turn"], position, run.stopping, self._publisher(frame))
        self._journal, run.listener, run.spent = journal, journal.record, usage_of(earlier)["model_calls"]
        if position:
            journal.record(Notice(text="The turn was cut off, and goes on from its last finished step."))
        else:
            journal.record(_started(given, earlier))
            if isinstance(given, dict) and last and not _is_done(stored.events(last)):
                journal.record(
                    Notice(text="The turn before this one was not finished, and has been given up.")
                )

        if plan.get("input_lost"):
            kept = self.records.first_input(stored.thread, last) or {}
            given = policy.clean_input(stored.graph, kept, first_turn=False)
        if hold.plan and _metadata(stored.snapshot()).get("run_id") == hold.run:
            given = None  # The first attempt got past its start, which must not be taken twice.
            address.pop("checkpoint_id", None)
        if "answers" in plan:
            given = Command(resume=plan["answers"])
        metadata = {"run_id": hold.run, "turn": plan["turn"]}
        return given, {**self.config, "configurable": address, "metadata": metadata}

    def _plan(self, hold: Hold, given: Any, last: int) -> dict[str, Any]:
        """Which turn this is and which pauses it answers, settled once for all attempts."""
        plan: dict[str, Any] = {"turn": last + 1}
        if not isinstance(given, dict):
            address = self.config["configurable"]
            snapshot = self.stored.graph.get_state({"configurable": address})
            plan["turn"] = _metadata(snapshot).get("turn") or last
            if not last or ("checkpoint_id" in address and snapshot.created_at is None):
                raise UsageError("There is nothing to resume there. Send a message.")
            if given is not None:
                plan["answers"] = _by_interrupt(given.resume, snapshot)
            elif "checkpoint_id" not in address and not self.stored.has_begun(last, snapshot):
                plan = {"turn": last, "input_lost": True}  # It was stopped before its first checkpoint.
        self.records.keep_plan(hold, plan)
        return plan

    def _finish(self) -> None:
        assert self._journal is not None
        snapshot = self.stored.snapshot()
        ending = TurnEnded(status="done", reply=reply_in(snapshot.values))
        if snapshot.interrupts or snapshot.next:
            ending = TurnEnded(status="paused" if snapshot.interrupts else "stopped")
        for event in (*map(pauses.as_event, snapshot.interrupts), ending):
            self._journal.record(event)

    async def _fail(self, frame: Frame, error: Exception) -> Exception:
        """Aegra stores and logs the error that it is given, so it gets one that quotes no key."""
        if isinstance(error, psycopg.OperationalError):
            error = lost_database()
        ending = TurnEnded(status="failed", error=describe(frame, error))
        if self._journal is None:  # Refused, so the thread's last turn stands as it was.
            self._publisher(frame)(ending.to_json())
        else:
            try:
                await off_loop(self._journal.record, ending)
            except Exception:
                logger.warning("The end of a failed turn could not be stored.")
            if self._journal.superseded:
                # An error would end the run for its new holder too. Aegra's next heartbeat cancels us.
                await asyncio.Event().wait()
        if not isinstance(error, GraphtroupeError):
            logger.error("%s", frame.run.redact("".join(traceback.format_exception(error))))
        kind = type(error) if isinstance(error, BusyError | UsageError | StorageError) else RunError
        return kind(ending.error)

    def _publisher(self, frame: Frame) -> Callable[[dict[str, Any]], None]:
        """Puts an event on the `custom` stream, in the shape that `astream` was asked for."""

        def publish(data: dict[str, Any]) -> None:
            part: Any = ((), "custom", data) if self.options.get("subgraphs") else ("custom", data)
            if self.options.get("version") == "v2":
                part = {"type": "custom", "ns": (), "data": data}
            if frame.loop and "custom" in (self.options.get("stream_mode") or ()):
                frame.loop.call_soon_threadsafe(self.put, part)

        return publish


def _metadata(snapshot: StateSnapshot) -> dict[str, Any]:
    return dict(snapshot.metadata or {})


def _is_done(turn: list[Event]) -> bool:
    return isinstance(turn[-1], TurnEnded) and turn[-1].status == "done"


def _by_interrupt(answer: Any, snapshot: StateSnapshot) -> dict[str, Any]:
    """Sent again after a crash, a bare answer would also approve whatever the run came to next."""
    calls = {interrupt.id: pauses.as_event(interrupt).call for interrupt in snapshot.interrupts}
    if not (isinstance(answer, dict) and answer and answer.keys() <= calls.keys()):
        if len(calls) != 1:
            raise UsageError(
                f"{len(calls)} calls are waiting. Resume with a map from interrupt id to answer."
            )
        answer = dict.fromkeys(calls, answer)
    by_call = {calls[interrupt]: value for interrupt, value in answer.items()}
    return pauses.resume_values(snapshot.interrupts, None, None, None, by_call)


def _started(given: Any, earlier: list[Event]) -> TurnStarted:
    if isinstance(given, dict):
        asked = [message for message in given.get("messages", ()) if message.type == "human"]
        names = [image.name for message in asked for image in attachments_of(message)]
        return TurnStarted(message="\n\n".join(message.text for message in asked), attachments=names)
    began = next(event for event in earlier if isinstance(event, TurnStarted))
    return TurnStarted(message=began.message, attachments=began.attachments, resumed=True)
