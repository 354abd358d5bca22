"""The engine's host on a server: one attempt at a run. After a crash, another server makes the next.

Aegra's stream can drop events, so each carries what a client needs to notice that: `position`, the
number of the run's stored events before it, and for `Text`, its `offset` in the reply.
"""

import asyncio
import logging
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NoReturn

import psycopg
from langgraph.errors import GraphDrained
from langgraph.types import Command

from graphtroupe.client import wire
from graphtroupe.common.secrets import hiding, redacted
from graphtroupe.errors import GraphtroupeError, RunError, StorageError
from graphtroupe.events import Event, ModelStarted, Progress, Text, TurnEnded, TurnStarted
from graphtroupe.files.blocks import files_of
from graphtroupe.runtime.run import Run
from graphtroupe.runtime.threads import off_loop
from graphtroupe.server import policy
from graphtroupe.server.records import Hold, Records, lost_database
from graphtroupe.sessions.engine import Engine, Takeover
from graphtroupe.sessions.journal import Record, last_events
from graphtroupe.sessions.message_ids import Repeat
from graphtroupe.sessions.pauses import Answers
from graphtroupe.sessions.plan import Plan, Request
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.storage.text import escape

logger = logging.getLogger("graphtroupe")


@dataclass
class Attempt:
    stored: StoredThread
    records: Records
    graph_id: str
    config: dict[str, Any]
    options: dict[str, Any]
    """The keyword arguments of `astream`."""
    put: Callable[[Any], None]
    """Takes the parts of the stream, on the event loop."""
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    _hold: Hold = field(init=False)
    _superseded: bool = False
    """Whether another server has taken the run over."""
    _over: bool = False
    _position: int = 0
    _offsets: Counter[str] = field(default_factory=Counter)

    batches = False  # A client that misses an event on the stream reads it from the table.

    async def run(self, given: Any, context: Mapping[str, Any]) -> None:
        engine = Engine(self.stored, self, await off_loop(Run), self._loop)
        with hiding(engine.run.settings.secrets()):
            try:
                result = await self._turn(engine, given, context)
                if self._superseded:
                    # An error would end the run for its new holder too. Aegra's next heartbeat cancels us.
                    await asyncio.Event().wait()
                if result.status == "failed":
                    raise await off_loop(self._error, engine.run, result) from None
            finally:
                engine.run.stopping.set()
                self._over = True

    async def _turn(self, engine: Engine, given: Any, context: Mapping[str, Any]) -> Result:
        try:
            if repeat := await off_loop(self._begin, engine, given, context):
                return await off_loop(self._retell, repeat)
            config: Any = {**self.config, "metadata": {"run_id": self._hold.run}}
            with engine.running(config) as arguments:
                async for part in self.stored.graph.astream(**self.options | arguments):
                    self.put(part)
            result = await off_loop(engine.outcome)
        except (Exception, SystemExit) as error:
            result = await off_loop(_failure, engine, error)
        if engine.journal is None:  # Refused, so the thread's last turn stands as it was.
            self._stream(TurnEnded(status="failed", error=result.error).to_json())
            return result
        with suppress(GraphDrained):  # The run has passed to another server.
            result = await off_loop(engine.end, result)
            for event in last_events(result):
                self.publish(event)
        return result

    def _begin(self, engine: Engine, given: Any, context: Mapping[str, Any]) -> Repeat | None:
        stored, address, user = self.stored, self.config["configurable"], self.stored.user or ""
        engine.run.options = policy.run_options(stored.graph, context, user, engine.run.settings)
        answers = Answers()
        if isinstance(given, Command):
            policy.check_command(given)
            given, answers = None, Answers(command=given)
        elif given is not None:
            given = policy.clean_input(stored.graph, redacted(given), first_turn=not stored.turn_number(None))
        request = Request(given, policy.message_id(context, given), answers, address.get("checkpoint_id"))
        request = replace(request, new_turn=bool(context.get(wire.NEW_TURN_FIELD)))
        hold = self._hold = self.records.hold(stored.thread, address["run_id"], user, self.graph_id)
        if not hold.plan:
            repeat = engine.begin(request)
            self._drop_bytes(given)
            return repeat
        progress = self.records.progress(stored.thread, hold.run, user, 0)
        attempted = progress["events"] if progress else []
        self._position = len(attempted)
        checkpointed = (stored.snapshot().metadata or {}).get("run_id") == hold.run
        return engine.begin(request, Takeover(Plan(**hold.plan), attempted, checkpointed))

    def _drop_bytes(self, given: Any) -> None:
        """Leaves references in the run's stored input, now that its files are in our table."""
        if given and any(map(files_of, given.get("messages", ()))):
            messages = self.stored.with_references(given)["messages"]
            data = [
                {**message.model_dump(exclude_defaults=True), "type": message.type} for message in messages
            ]
            self.records.replace_messages(self._hold, data)

    def _retell(self, repeat: Repeat) -> Result:
        """Streams a turn's stored events and its state, so that this run ends as the turn stands."""
        for event in repeat.events:
            self._stream(event.to_json())
        if repeat.result.status != "failed":
            state = self.stored.values_after(repeat.turn)
            values = {name: state[name] for name in self.options.get("output_keys") or state if name in state}
            if repeat.result.status == "paused":
                waiting = {"__interrupt__": self.stored.snapshot().interrupts}
                self._stream(waiting, "updates")
                values |= waiting
            self._stream(values, "values")
        return repeat.result

    def _error(self, run: Run, result: Result) -> GraphtroupeError:
        """Aegra stores and logs the error that it is given, so it gets one that quotes no key."""
        cause = result.exception or RunError()
        if not isinstance(cause, GraphtroupeError):
            logger.error("%s", run.redact("".join(traceback.format_exception(cause))))
        kind = wire.error_kind(cause)
        with suppress(StorageError):
            self.records.keep_error_kind(self.config["configurable"]["run_id"], kind)
        return wire.error_of(kind, escape(result.error))  # It goes into a column that holds no NUL.

    def admit(self, request: Request, run: Run) -> Request:
        policy.check_checkpoint(self.stored.saver, self.config["configurable"])
        validated = request.input and policy.check_inputs(self.stored.graph, request.input, first_turn=False)
        return replace(request, validated=validated or {})

    def keep(self, plan: Plan, request: Request, started: TurnStarted) -> None:
        self.records.keep_plan(self._hold, asdict(plan))  # Aegra has kept the input.

    def kept_input(self, turn: int, started: TurnStarted) -> dict[str, Any]:
        given = self.records.first_input(self.stored.thread, turn) or {}
        return policy.clean_input(self.stored.graph, redacted(given), first_turn=False)

    def store(self, turn: int, records: Sequence[Record], status: str | None = None) -> None:
        if self._over:  # The run was cancelled, and its threads have yet to notice.
            return
        if not self.records.append(self._hold, turn, redacted(list(records))):
            self._give_way()

    def publish(self, event: Event) -> None:
        data = redacted(event.to_json()) | {"position": self._position}
        if isinstance(event, Text):
            data["offset"] = self._offsets[event.call]
            self._offsets[event.call] += len(data["text"])
        elif not isinstance(event, Progress):
            self._position += 1
        if isinstance(event, ModelStarted):
            self._offsets[event.call] = 0
        self._stream(data)

    async def require_lease(self) -> None:
        """Ends this attempt if another server has taken the run over."""
        if not await off_loop(self.records.is_leased, self._hold):
            self._give_way()

    def _give_way(self) -> NoReturn:
        self._superseded = True
        raise GraphDrained("superseded")

    def _stream(self, data: dict[str, Any], mode: str = "custom") -> None:
        """Puts data on one of the streams, in the shape that `astream` was asked for."""
        part: Any = ((), mode, data) if self.options.get("subgraphs") else (mode, data)
        if self.options.get("version") == "v2":
            part = {"type": mode, "ns": (), "data": data}
        if mode in (self.options.get("stream_mode") or ()):
            self._loop.call_soon_threadsafe(self.put, part)


def _failure(engine: Engine, error: Exception | SystemExit) -> Result:
    """Aegra's checkpointer raises the driver's own errors, also while the failed turn's state is read."""
    try:
        return engine.failure(lost_database() if isinstance(error, psycopg.OperationalError) else error)
    except psycopg.OperationalError:
        return Result(status="failed", error=str(lost_database()), exception=lost_database())
