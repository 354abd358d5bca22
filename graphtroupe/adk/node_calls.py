"""Reports a tool node, or a function that another node runs, as a tool call.

So each has a receipt, and is not run again when the node around it is. A tool's result is also recorded.
"""

import asyncio
import hashlib
import json
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

from google.adk.agents.context import Context
from google.adk.events import Event
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import BaseNode, FunctionNode
from google.genai import types

from graphtroupe.adk import artifacts
from graphtroupe.adk import workflow_internals as internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.bridge import in_worker
from graphtroupe.adk.step import as_json, event_data, event_from, is_temporary, shown_keys, text_in
from graphtroupe.declare.exact import decode, encode
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.errors import StepError
from graphtroupe.events import ToolFinished, ToolStarted
from graphtroupe.files.stored import FileStore
from graphtroupe.nodes.hooks import describe
from graphtroupe.nodes.interrupts import TaskInterrupts
from graphtroupe.runtime.effects import REAL, current_effects
from graphtroupe.runtime.receipts import Writes
from graphtroupe.runtime.threads import submit_awaitable


async def run_child(
    activation: Activation, own_path: str, node: BaseNode, path: str, given: Any, run: internals.RunNode
) -> Context:
    """`own_path` is that of the node in our graph, whose checkpoint does what a receipt would."""
    is_leaf = isinstance(node, FunctionNode) and path != own_path
    if internals.tool_of(node) or is_leaf:
        return await _NodeCall(activation, node, path, given, run).make()
    ran = await run(node)
    # An agent's long-running call has its result already, if we asked the user for it.
    task = TaskInterrupts.current()
    asked = (
        each.get("asked", {}).get("call", "")
        for each in (task.answers if task else ())
        if isinstance(each, dict)
    )
    internals.stop_waiting(ran, {call.rpartition("-q")[0] for call in asked})
    return ran


class _StandIn(BaseNode):
    """Gives again the events that a node once gave."""

    events: list[Event]

    async def _run_impl(self, *, ctx: Context, node_input: Any) -> AsyncGenerator[Any, None]:
        for event in self.events:
            yield event


class _NodeCall:
    def __init__(
        self, activation: Activation, node: BaseNode, path: str, given: Any, run: internals.RunNode
    ) -> None:
        self._node, self._path, self._run = node, path, run
        self._activation, self._step, self._frame = activation, activation.step, activation.frame
        given = text_in(Event(content=given)) if isinstance(given, types.Content) else as_json(given)
        self._args = given if isinstance(given, dict) else {} if given is None else {"input": given}
        self._id = activation.next_id(f"n{hashlib.sha256(path.encode()).hexdigest()[:8]}-")
        self._start = len(self._step.session.events)
        self._before = self._temporary()
        self._saved: list[artifacts.Entry] = []
        self._ran: Context | None = None

    async def make(self) -> Context:
        run, tool = self._frame.run, internals.tool_of(self._node)
        receipt = run.receipts.tools.get(self._id) if run.receipts else None
        if receipt and receipt.args == self._args and receipt.result.writes.keys:
            return await self._repeat(receipt.result.writes.keys, run.files)
        self._activation.commit_to(self._id)
        await in_worker(lambda: self._emit(ToolStarted, args=self._args))
        effects = current_effects()
        # A function runs in a replay, as a `Step` does, and an agent's own calls are recorded one by one.
        if effects is REAL or tool is None or isinstance(tool, AgentTool):
            await self._perform()
        else:
            loop, definition = asyncio.get_running_loop(), ToolDefinition({"name": self._node.name}, dict)

            def perform() -> str:
                if error := submit_awaitable(self._perform(), loop).result().error:
                    raise StepError(describe(self._frame, error))
                return json.dumps(self._outcome(None), ensure_ascii=False)

            try:
                recorded = await in_worker(
                    lambda: effects.result(
                        self._frame, definition, self._args, perform, typed=False, writes=Writes()
                    )
                )
            except StepError:
                if self._ran is None:
                    raise
            self._ran = self._ran or await self._repeat(json.loads(recorded), None)
        assert self._ran is not None
        await in_worker(self._finish, self._ran)
        return self._ran

    async def _perform(self) -> Context:
        token = artifacts.saved.set(self._saved)
        try:
            self._ran = await self._run(self._node)
        finally:
            artifacts.saved.reset(token)
        return self._ran

    def _finish(self, ran: Context) -> None:
        run = self._frame.run
        if ran.error or ran.interrupt_ids:
            self._emit(ToolFinished, error=ran.error and describe(self._frame, ran.error))
            return
        events = self._events()
        if run.receipts and all(
            event.node_info.path == self._path for event in events
        ):  # Else they have theirs.
            run.receipts.keep_writes(self._id, Writes(keys=self._outcome(run.files)))
        deltas = (event.actions.state_delta for event in events if event.node_info.path == self._path)
        self._emit(
            ToolFinished,
            result=run.redact(as_text(as_json(ran.output))),
            keys=shown_keys({key: value for delta in deltas for key, value in delta.items()}),
            files=artifacts.files_of(self._saved),
        )

    def _events(self) -> list[Event]:
        """Its own, and those of the nodes that it ran."""
        added = self._step.session.events[self._start :]
        return [event for event in added if f"{event.node_info.path}/".startswith(f"{self._path}/")]

    def _temporary(self) -> dict[str, Any]:
        """The session's events do not keep what they wrote to `temp:` keys."""
        return {key: value for key, value in self._step.live.committed.items() if is_temporary(key)}

    def _outcome(self, store: FileStore | None) -> dict[str, Any]:
        """All that the node did, for a receipt or a recording."""
        assert self._ran is not None
        events: list[dict[str, Any]] = []
        for event in self._events():
            data = event_data(event, store)
            data.get("actions", {}).pop("route", None)
            events.append({name: data[name] for name in ("content", "actions", "branch") if name in data})
            if waiting := self._ran.interrupt_ids & set(event.long_running_tool_ids or ()):
                events[-1]["long_running_tool_ids"] = sorted(waiting)
        output = as_json(self._ran.output)
        exact = encode(output)
        with suppress(TypeError):
            exact = encode(self._ran.output)
        return {
            "events": events,
            "temporary": {
                key: value for key, value in self._temporary().items() if self._before.get(key) != value
            },
            "output": exact,
            "route": self._ran.route,
            "artifacts": [artifacts.moved(entry, self._frame.run.files, store) for entry in self._saved],
        }

    async def _repeat(self, outcome: dict[str, Any], store: FileStore | None) -> Context:
        """Has the effects of the node again, without running it."""
        files = self._frame.run.files
        entries = await in_worker(
            lambda: [artifacts.moved(each, store, files) for each in outcome["artifacts"]]
        )
        events = await in_worker(lambda: [event_from(data, store) for data in outcome["events"]])
        self._saved += entries
        self._step.artifacts.added += entries
        last = Event(output=decode(outcome["output"], {}))
        last.actions.route, last.actions.state_delta = outcome["route"], dict(outcome["temporary"])
        is_waiting = any(event.long_running_tool_ids for event in events)
        return await self._run(
            _StandIn(name=self._node.name, events=events if is_waiting else [*events, last])
        )

    def _emit(self, kind: type[ToolStarted | ToolFinished], **fields: Any) -> None:
        self._frame.emit(kind, call=self._id, name=self._node.name, **fields)
