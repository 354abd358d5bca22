"""Makes a recording of stored turns, by running them again on their stored replies and tool results.

The store lacks parts of a request as a recording matches it, so the requests are built anew.
"""

import datetime
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from langchain_core.messages import AIMessage
from langgraph.store.memory import InMemoryStore

from graphtroupe.declare.blocks import Step
from graphtroupe.declare.graphs import Graph
from graphtroupe.declare.options import Tool
from graphtroupe.declare.schemas import schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tools import EXIT, TRANSFER, ToolDefinition
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import ApprovalNeeded, ModelFinished
from graphtroupe.files.stored import keep
from graphtroupe.format import message_data
from graphtroupe.models.base import Model
from graphtroupe.nodes.file_view import READ
from graphtroupe.runtime.effects import Ask, ModelCall, using_effects
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import Writes
from graphtroupe.sessions import timeline
from graphtroupe.sessions.origin import origin_in
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.sent import Sent, sent_until
from graphtroupe.sessions.session import Session
from graphtroupe.storage.opening import scratch_store
from graphtroupe.testing import tape
from graphtroupe.testing.record import Recorder
from graphtroupe.testing.replay import Playback, ReplayError, stand_in, with_files
from graphtroupe.testing.tape import Exchange, OfferedTool, Reply
from graphtroupe.wiring import wiring_of

_RECORD = "Record a new run with `graphtroupe run --record`."


@dataclass(frozen=True)
class SavedRecording:
    text: str
    sent: list[Sent]
    """What a replay must send."""
    notes: list[str]


def runs_own_code(graph: Graph) -> bool:
    """Whether `recording_of` would run steps, hooks or hand-written nodes, which may have side effects."""
    if (wiring := wiring_of(graph)) is None or wiring.hooks:
        return True
    blocks = [site.block for site in wiring.sites.values()]
    return any(isinstance(block, Step) or getattr(block, "hooks", None) for block in blocks)


def recording_of(session: SessionProtocol, graph: Graph, turn: int) -> SavedRecording:
    """Of the conversation up to the end of `turn`. No model or tool is called. Raises `UsageError`."""
    sent = sent_until(session, turn)
    for one in sent:
        if one.work.status == "stopped":
            raise UsageError(f"Turn {one.turn.number} was stopped, and a replay cannot stop there. {_RECORD}")
        if origin_in(one.turn.notices):
            raise UsageError("A replay cannot repeat a fork's edit. Save the original conversation's turn.")
    stored = _Stored(session, graph, sent[-1].turn)
    with scratch_store(), using_effects(stored):
        again = Session(graph.copy({"checkpointer": None, "store": InMemoryStore()}))
        for one in sent:
            stored.begin(one)
            result = _send(again, one)
            if stored.missing or (result.status, result.reply) != (one.work.status, one.work.reply):
                why = stored.missing or result.error or "It gave another reply."
                raise UsageError(f"Turn {one.turn.number} does not go as it went before. {why} {_RECORD}")
    notes = [
        f'"{agent}" is now sent something other than it was. The old reply was kept.'
        for agent in stored.changed
    ]
    return SavedRecording(json.dumps(stored.data(), ensure_ascii=False, indent=2) + "\n", sent, notes)


def check_recording(text: str, name: str) -> None:
    """Raises `UsageError` if a replay could not read it."""
    with tempfile.TemporaryDirectory(prefix="graphtroupe-") as folder:
        (path := Path(folder, name)).write_bytes(text.encode(errors="backslashreplace"))
        try:
            tape.read(path)
        except UsageError as error:
            raise UsageError(str(error).replace(str(path), name).removesuffix(" Record it again.")) from None


def _send(session: Session, sent: Sent) -> Result:
    result = session.send(sent.message, attachments=sent.files, inputs=sent.inputs, new_turn=sent.new_turn)
    left = list(sent.decisions)
    while True:
        answers = {}
        for waiting in result.approvals:
            if fits := [one for one in left if (one[0].name, one[0].args) == (waiting.name, waiting.args)]:
                left.remove(fits[0])
                answers[waiting.call] = fits[0][1]
        if not answers:
            return result
        result = session.resume(answers=answers)


class _Stored(Recorder):
    needs_model = False

    def __init__(self, session: SessionProtocol, graph: Graph, last: timeline.Timeline) -> None:
        super().__init__()
        if last.runs:
            self.tape.today = datetime.date.fromtimestamp(last.runs[0][0]).isoformat()
        self.changed: dict[str, None] = {}
        self.missing: str | None = None
        self._session, self._wiring, self._turn = session, wiring_of(graph), timeline.Timeline()
        self._first_toolset: dict[str, Any] = {}

    def begin(self, sent: Sent) -> None:
        if sent.turn is self._turn:
            return
        self._turn = turn = sent.turn
        self._files = self._session.files(turn.number)
        self._tools = [call for call in turn.tool_calls if call.finished and not call.redone]
        self._calls = {
            call: self._session.request(call.started.call, turn.number, call.attempt)
            for call in turn.model_calls
            if call.finished and not call.redone and (not call.error or call.activation.error)
        }

    def model(self, frame: Frame, connect: Callable[[], Model]) -> Model:
        names = (call.started.model for call in self._turn.model_calls if call.started.agent == frame.agent)
        return super().model(frame, lambda: Model(None, next(names, "the recording")))

    def reply(self, frame: Frame, call: ModelCall, ask: Ask) -> AIMessage:
        if call.receipt:
            return super().reply(frame, call, ask)
        request = _said([message_data(message) for message in call.request.messages])
        with self._lock:
            own = [each for each in self._calls if each.started.path == frame.path]
            same = [each for each in own if _said(self._calls[each]) == request]
            # Items and parallel calls share a path, so only their requests tell them apart.
            alike = [each for each in own if _said(self._calls[each])[1:] == request[1:]]
            if not own:
                self._lack(f'"{frame.agent}" makes a model call that is not stored.')
            found = min(same or alike or own, key=lambda each: bool(each.error))
            del self._calls[found]
            if not same:
                self.changed[frame.agent] = None

        def answer(asked: ModelCall) -> AIMessage:
            if found.error or not found.finished:
                raise ModelError(found.activation.error)
            given = Exchange(kind="model", agent="", request={}, replies=[self._reply(found.finished)])
            return ask(replace(asked, model=Playback(asked.model, given)))

        return super().reply(frame, call, answer)

    def result(
        self,
        frame: Frame,
        definition: ToolDefinition,
        args: dict[str, Any],
        run: Callable[[], Any],
        *,
        typed: bool,
        writes: Writes,
    ) -> Any:
        with self._lock:
            own = [
                c for c in self._tools if (c.started.path, c.started.name) == (frame.path, definition.name)
            ]
            if not own:
                self._lack(f'"{frame.agent}" makes a call of {definition.name} that is not stored.')
            found = next((each for each in own if each.started.args == args), own[0])  # A hook may edit them.
            self._tools.remove(found)

        def give() -> Any:
            assert found.finished
            writes.keys = {key: v for key, v in found.finished.keys.items() if key in definition.writes}
            writes.exits = _exits(found)
            data, files = _data(found.finished.result, definition), self._kept(found.finished.files)
            value = with_files(Exchange(kind="tool", agent="", request={}, result=data, files=files))
            if typed and not found.error:
                with suppress(ValueError, TypeError):
                    return schema_of(definition.returns).restore(value)
            return value

        return super().result(frame, definition, args, give, typed=typed, writes=writes)

    def toolset(
        self, frame: Frame, rules: Tool, fetch: Callable[[], list[ToolDefinition]]
    ) -> list[ToolDefinition]:
        """The store does not say which toolset offered a tool, so an agent's first one gets them all."""
        if self._wiring is None:
            self._lack(f'The toolsets of "{frame.agent}" are not stored.')
        own = {*self._wiring.sites[frame.agent].tools, TRANSFER, EXIT, READ}
        calls = [call.started for call in self._turn.model_calls if call.started.agent == frame.agent]
        specs = {spec["name"]: spec for call in calls for spec in call.tools if spec["name"] not in own}
        asked = {event.name for event in self._turn.distinct_events() if isinstance(event, ApprovalNeeded)}
        is_first = self._first_toolset.setdefault(frame.agent, rules.tool) is rules.tool
        offered = [
            OfferedTool(spec=spec, approval=name in asked and ("rule" if callable(rules.approval) else True))
            for name, spec in specs.items()
            if is_first
        ]
        return super().toolset(frame, rules, lambda: [stand_in(tool, rules) for tool in offered])

    def _reply(self, made: ModelFinished) -> Reply:
        names = ("model", "cached_tokens", "reasoning_tokens", "thoughts", "sources", "provider_tools")
        return Reply(
            text=made.text,
            tool_calls=made.tool_calls,
            input_tokens=made.input_tokens,
            output_tokens=made.output_tokens,
            details={name: value for name in names if (value := getattr(made, name))},
            files=self._kept(made.files),
        )

    def _kept(self, files: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [keep(self._files[file["name"]], None) for file in files if file["name"] in self._files]

    def _lack(self, what: str) -> NoReturn:
        self.missing = self.missing or what
        raise ReplayError(what)


def _said(request: list[dict[str, Any]]) -> list[str]:
    """Without the messages that have files, whose form depends on the model."""
    return [part["text"] for part in request if not (part.get("files") or part.get("images"))]


def _data(text: str, definition: ToolDefinition) -> Any:
    """What a tool returned, from the text that the model was given."""
    with suppress(ValueError, RecursionError):
        data = json.loads(text)
        if as_text(data) == text and (definition.returns is not str or isinstance(data, dict)):
            if isinstance(data, dict):
                data.pop("arguments_changed_by_a_person", None)
            return data
    return text


def _exits(call: timeline.ToolCall) -> bool:
    """Only its agent's end says that a tool ended the loop."""
    work, asked = call.activation, call.activation.last_model_call
    by_model = asked and asked.finished and any(made["name"] == EXIT for made in asked.finished.tool_calls)
    tools = [each for each in work.calls if isinstance(each, timeline.ToolCall)]
    return bool(work.finished and work.finished.exited_loop and not by_model and call is tools[-1])
