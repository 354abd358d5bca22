"""One server's attempt at a run. After a crash, Aegra gives the same request to another server."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import psycopg
from langgraph.types import Command

from graphtroupe.attachments import attachments_of
from graphtroupe.errors import BusyError, GraphtroupeError, RunError, StorageError, UsageError
from graphtroupe.events import Event, Notice, TurnEnded, TurnStarted
from graphtroupe.nodes.approval import Asked
from graphtroupe.nodes.tool_call import Finished
from graphtroupe.nodes.user_code import describe
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.outside import facing
from graphtroupe.runtime.run import Run
from graphtroupe.runtime.workers import submit
from graphtroupe.server import policy
from graphtroupe.server.journal import RunJournal, cut_off
from graphtroupe.server.plan import Plan, make_plan
from graphtroupe.server.records import Records, lost_database
from graphtroupe.sessions import pauses, repeats
from graphtroupe.sessions.admission import check_turn
from graphtroupe.sessions.journal import parsed, usage_of
from graphtroupe.sessions.receipts import Receipts, finished_tools
from graphtroupe.sessions.repeats import Repeat
from graphtroupe.sessions.result import reply_in
from graphtroupe.sessions.starts import GIVEN_UP, missing_results
from graphtroupe.sessions.stored import Stored
from graphtroupe.storage.secrets import hiding, redacted
from graphtroupe.storage.text import escape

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
    _approved_before: Collection[str] = ()

    async def run(self, given: Any, context: Mapping[str, Any]) -> None:
        frame = Frame(await off_loop(Run), loop=asyncio.get_running_loop())
        with hiding(frame.run.settings.secrets()):
            try:
                begun = await off_loop(self._begin, frame, given, context)
                if isinstance(begun, Repeat):
                    return await off_loop(self._retell, frame, begun)
                given, config, receipts = begun
                with entered(frame), facing(receipts):
                    options: Any = {**self.options, "durability": "sync"}
                    async for part in self.stored.graph.astream(given, config, **options):
                        self.put(part)
                await off_loop(self._finish)
            except Exception as error:
                raise await self._fail(frame, error) from None
            finally:
                frame.run.stopping.set()

    async def require_lease(self) -> None:
        """Ends this attempt if another server has taken the run over."""
        assert self._journal is not None
        await off_loop(self._journal.require_lease)

    def _begin(
        self, frame: Frame, given: Any, context: Mapping[str, Any]
    ) -> tuple[Any, Any, Receipts] | Repeat:
        """Refuses the run, or announces it. Gives the graph's input and config, and the kept replies."""
        stored, run, address = self.stored, frame.run, dict(self.config["configurable"])
        user = stored.user or ""
        run.options = policy.run_options(stored.graph, context, user, run.settings)
        last = stored.turn_number(None)
        if isinstance(given, Command):
            policy.check_command(given)
        elif given is not None:
            given = policy.clean_input(stored.graph, redacted(given), first_turn=not last)
        message_id = policy.message_id(context, given)
        hold = self.records.hold(stored.thread, address["run_id"], user, self.graph_id)
        if not hold.plan and (repeat := repeats.find(stored, message_id, locked=True)):
            return repeat
        # The server that takes a run over may have newer code than the one that began it.
        under_way = hold.plan and (stored.snapshot().metadata or {}).get("run_id") == hold.run
        resumes = under_way or not isinstance(given, dict)
        notices = check_turn(stored, None if under_way else address.get("checkpoint_id")) if resumes else []
        plan = Plan(**hold.plan) if hold.plan else make_plan(stored, address, given)
        if not hold.plan:
            self.records.keep_plan(hold, asdict(plan))

        earlier = stored.store.events(stored.thread, plan.turn)
        progress = hold.plan and self.records.progress(stored.thread, hold.run, user, 0)
        attempted = progress["events"] if progress else []
        # A run from an earlier checkpoint is meant to ask again.
        kept = attempted if "checkpoint_id" in address else earlier
        receipts = Receipts(kept)
        run.shared(Finished, lambda: finished_tools(kept))
        run.shared(Asked, lambda: pauses.asked_in(earlier))
        journal = self._journal = RunJournal(
            self.records,
            hold,
            plan.turn,
            len(attempted),
            run.stopping,
            receipts.latest,
            self._publisher(frame),
        )
        run.listener, run.spent = journal.record, usage_of(parsed(earlier))["model_calls"]
        self._approved_before = {call for record in earlier for call in record.get(pauses.APPROVED, ())}
        if attempted:
            for ending in cut_off(parsed(attempted)):
                journal.record(ending)
            journal.record(Notice(text="The turn was cut off, and goes on from its last finished step."))
        else:
            began = repeats.with_id(_started(given, parsed(earlier)), message_id)
            repeats.index(stored, plan.turn, [began])
            journal.record(began, **{pauses.APPROVED: plan.approved})
            if plan.gives_up:
                journal.record(Notice(text=GIVEN_UP))
        for notice in notices:
            journal.record(notice)

        if plan.input_lost:
            first = self.records.first_input(stored.thread, plan.turn) or {}
            given = policy.clean_input(stored.graph, redacted(first), first_turn=False)
        if plan.gives_up and "messages" in given:
            given["messages"][:0] = missing_results(stored.messages())
        if under_way:
            given = None  # The first attempt got past its start, which must not be taken twice.
            address.pop("checkpoint_id", None)
        if plan.answers:
            given = plan.command(attempted)
        metadata = {"run_id": hold.run, "turn": plan.turn}
        return given, {**self.config, "configurable": address, "metadata": metadata}, receipts

    def _retell(self, frame: Frame, repeat: Repeat) -> None:
        """Streams a turn's stored events and its state, so that this run ends as the turn stands."""
        *events, ending = repeat.events
        for event in events:
            self._publisher(frame)(event.to_json())
        if repeat.result.status == "failed":
            raise RunError(repeat.result.error)
        self._publisher(frame)(ending.to_json())
        state = self.stored.values_after(repeat.turn)
        values = {name: state[name] for name in self.options.get("output_keys") or state if name in state}
        if repeat.result.status == "paused":
            waiting = {"__interrupt__": self.stored.snapshot().interrupts}
            self._publisher(frame, "updates")(waiting)
            values |= waiting
        self._publisher(frame, "values")(values)

    def _finish(self) -> None:
        assert self._journal is not None
        snapshot = self.stored.snapshot()
        ending = TurnEnded(status="done", reply=reply_in(snapshot.values))
        if snapshot.interrupts or snapshot.next:
            ending = TurnEnded(status="paused" if snapshot.interrupts else "stopped")
        for interrupt in snapshot.interrupts:
            self._journal.record(pauses.to_show(pauses.as_event(interrupt), self._approved_before))
        self._journal.record(ending)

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
        return kind(escape(ending.error))  # It goes into a column that holds no NUL.

    def _publisher(self, frame: Frame, mode: str = "custom") -> Callable[[dict[str, Any]], None]:
        """Puts data on one of the streams, in the shape that `astream` was asked for."""

        def publish(data: dict[str, Any]) -> None:
            part: Any = ((), mode, data) if self.options.get("subgraphs") else (mode, data)
            if self.options.get("version") == "v2":
                part = {"type": mode, "ns": (), "data": data}
            if frame.loop and mode in (self.options.get("stream_mode") or ()):
                frame.loop.call_soon_threadsafe(self.put, part)

        return publish


def _started(given: Any, earlier: list[Event]) -> TurnStarted:
    if isinstance(given, dict):
        asked = [message for message in given.get("messages", ()) if message.type == "human"]
        names = [image.name for message in asked for image in attachments_of(message)]
        return TurnStarted(message="\n\n".join(message.text for message in asked), attachments=names)
    began = next(event for event in earlier if isinstance(event, TurnStarted))
    return TurnStarted(message=began.message, attachments=began.attachments, resumed=True)
