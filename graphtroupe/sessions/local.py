"""The engine's host in this process: the store holds the lock, and events go to `on_event`."""

import asyncio
import base64
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import RunControl

from graphtroupe.common.secrets import hiding
from graphtroupe.declare.exact import visible
from graphtroupe.errors import GraphtroupeError
from graphtroupe.events import Event, TurnStarted
from graphtroupe.files.file import File
from graphtroupe.format import FILES
from graphtroupe.langgraph_internals import needs_event_loop
from graphtroupe.resuming.guard import is_as_built
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run
from graphtroupe.sessions import message_ids, pauses
from graphtroupe.sessions.admission import admit, check_graph
from graphtroupe.sessions.engine import Engine
from graphtroupe.sessions.journal import Listener, OnEvent, Record, last_events
from graphtroupe.sessions.message import checked_input
from graphtroupe.sessions.message_ids import Repeat
from graphtroupe.sessions.plan import Plan, Request
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.storage.chunks import LARGE
from graphtroupe.storage.history_cache import READ_ONLY
from graphtroupe.storage.packing import packing, unpacking

logger = logging.getLogger("graphtroupe")

_TITLE_CHARS = 80


class LocalHost:
    batches = True

    def __init__(
        self,
        stored: StoredThread,
        run: Run,
        *,
        model: Any,
        context: Any,
        config: RunnableConfig,
        target: str | None,
        on_event: OnEvent | None,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._stored, self._model, self._context, self._target = stored, model, context, target
        self._loop, self._listener, self._is_heard = loop, Listener(on_event), on_event is not None
        self._run, self._control = run, RunControl()
        self._config = config
        self.over = False

    def stop(self) -> None:
        self._run.stopping.set()
        self._control.request_drain("stopped")

    def execute(self, read_request: Callable[[], Request]) -> Result:
        """Blocks, so it belongs on a worker thread, in a context of its own."""
        var_child_runnable_config.set(None)  # A session inside a tool is not a subgraph of its caller.
        with hiding([*self._run.settings.secrets(), self._run.api_key or ""]):
            try:
                request = read_request()
                # First without the lock, so that a repeat neither waits for another turn nor holds one up.
                result, events = _retold(message_ids.find(self._stored, request.message_id)) or self._turn(
                    request
                )
            finally:
                self.over = True
            for event in events:  # After the lock is free, so that a listener may start a run.
                self.publish(event)
        return result

    def _turn(self, request: Request) -> tuple[Result, Sequence[Event]]:
        """The result, and the events that have yet to be passed on."""
        engine = Engine(self._stored, self, self._run, self._loop)
        with self._stored.store.lock(self._stored.thread):
            if request.input is None and (finished := self._finished(request)):
                return finished, []
            if retold := _retold(engine.begin(request)):
                return retold
            try:
                result = engine.outcome(self._invoke(engine))
            except (Exception, SystemExit) as error:
                result = engine.failure(error)
            result = engine.end(result)
            with suppress(
                GraphtroupeError
            ):  # Read now, since the conversation may be deleted before they are.
                files = {name: File(name, file.data, file.media_type) for name, file in result.files.items()}
                result = replace(result, files=files)
        if result.status == "failed" and not self._is_heard:
            logger.warning("The turn failed: %s", result.error)
        return result, last_events(result)

    def _finished(self, request: Request) -> Result | None:
        """The last turn's result, if there is nothing left to resume."""
        row = self._stored.row()
        if row is None or row.status != "done":
            return None
        check_graph(self._stored, row)
        pauses.resume_values([], request.answers, [])
        return self._stored.result()

    def _invoke(self, engine: Engine) -> Any:
        graph: Any = self._stored.graph
        config = self._config | self._stored.config()
        if is_as_built(graph):  # Our nodes never change these in place, and a result holds none of them.
            config["configurable"][READ_ONLY] = {name: graph.channels[name] for name in ("messages", FILES)}
        with engine.running(config) as arguments:
            arguments |= {"context": self._context, "control": self._control, "version": "v2"}
            if needs_event_loop(graph):
                return Frame(self._run, loop=self._loop).wait_for(graph.ainvoke(**arguments))
            return graph.invoke(**arguments)

    def admit(self, request: Request, run: Run) -> Request:
        row = admit(self._stored, run, self._model, resuming=request.input is None)
        self._row = replace(row, target=self._target or row.target)
        if request.input is None:
            return request
        return replace(request, input=checked_input(self._stored.graph, request.input, not row.turns))

    def keep(self, plan: Plan, request: Request, started: TurnStarted) -> None:
        if request.input is None:
            return
        keys = {name: value for name, value in request.input.items() if name != "messages"}
        if not self._row.title:
            title = started.message or ", ".join(started.attachments) or str(visible(keys))
            self._row = replace(self._row, title=" ".join(title.split())[:_TITLE_CHARS])
        if keys or started.attachments:
            # It goes under the turn's negative, so that reading the turn's events never loads images.
            kind, data = self._stored.store.checkpointer.serde.dumps_typed(
                packing(self._stored.files).values(request.input)
            )
            record = {"began": started.time, "type": kind}
            if len(data) < LARGE:
                record["data"] = base64.b64encode(data).decode()
            else:  # Its chunks serve the checkpoints too.
                record["value"] = self._stored.store.put_value(self._stored.thread, data).decode()
            self._stored.store.append(self._stored.thread, -plan.turn, [record])

    def kept_input(self, turn: int, started: TurnStarted) -> dict[str, Any]:
        for record in self._stored.store.events(self._stored.thread, -turn):
            if record["began"] == started.time:
                if "value" in record:
                    data = self._stored.store.read_value(self._stored.thread, record["value"].encode())
                else:
                    data = base64.b64decode(record["data"])
                given = self._stored.saver.serde.loads_typed((record["type"], data))
                given = unpacking(self._stored.files).values(given)
                # Release 0.1.0 also kept the results that the engine puts before the message.
                return {**given, "messages": given["messages"][-1:]}
        return {"messages": [HumanMessage(started.message)]}

    def store(self, turn: int, records: Sequence[Record], status: str | None = None) -> None:
        if status is None:
            self._stored.store.append(self._stored.thread, turn, records)
        else:
            self._stored.store.save(
                replace(self._row, status=status, turns=turn, updated=time.time()), records
            )

    def publish(self, event: Event) -> None:
        self._listener.tell(event)


def _retold(repeat: Repeat | None) -> tuple[Result, Sequence[Event]] | None:
    return (repeat.result, repeat.events) if repeat else None
