"""One call of an ADK tool. ADK runs it with its callbacks; we add events, receipts, recording and pauses."""

import asyncio
import copy
import inspect
import json
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, TypeVar

from google.adk.agents import InvocationContext
from google.adk.events import Event
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.genai import types

from graphtroupe.adk import artifacts, internals
from graphtroupe.adk.activation import Activation, current
from graphtroupe.adk.bridge import Escape, in_worker, run_plain_function
from graphtroupe.adk.contents import UNREADABLE, response_text
from graphtroupe.adk.live_state import tool_branch
from graphtroupe.adk.node_requests import as_response, open_requests, reply_to
from graphtroupe.adk.step import as_json, event_data, event_from, shown_keys
from graphtroupe.adk.workflow_internals import NodeInterruptedError
from graphtroupe.declare.schemas import schema_of
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tools import TRANSFER, ToolDefinition
from graphtroupe.errors import GraphtroupeError, StepError
from graphtroupe.events import ToolFinished, ToolStarted
from graphtroupe.files.stored import FileStore
from graphtroupe.format import Call
from graphtroupe.nodes.approval import Approval
from graphtroupe.nodes.ask import ask
from graphtroupe.nodes.hooks import describe
from graphtroupe.nodes.tool_call import sources_in
from graphtroupe.runtime.effects import REAL, current_effects
from graphtroupe.runtime.receipts import ToolResult, Writes
from graphtroupe.runtime.threads import submit_awaitable
from graphtroupe.tracing.spans import tool_span

T = TypeVar("T")

HINT, PAYLOAD = "confirmation_hint", "confirmation_payload"
"""Shown among a call's arguments, when the tool itself asked for confirmation."""

ORIGIN = "_adk_origin"
"""In a receipt: the fields that place the call's events in the session."""

_STOCK_HINT = "Please approve or reject the tool call"


class ToolCall:
    """Its response is an event of ADK's, or None from a long-running tool that leaves it to the user."""

    def __init__(
        self,
        made: types.FunctionCall,
        index: int,
        activation: Activation,
        context: InvocationContext,
        tools: dict[str, BaseTool],
    ) -> None:
        self.id, self._name, self._args = str(made.id), made.name or "", as_json(made.args or {})
        self._activation, self._context, self._tools = activation, context, tools
        self._index, self._step, self._frame = index, activation.step, activation.frame
        self._tool, self._loop = tools.get(self._name), asyncio.get_running_loop()
        self._call = Call(id=self.id, name=self._name, args=self._args)
        self._definition = ToolDefinition({"name": self._name}, dict)
        self._saved: list[artifacts.Entry] = []
        self.gives_task = isinstance(self._tool, internals.TaskTool)
        self.under_way = asyncio.Event()
        """Set when the reply's next call may start."""

    @classmethod
    def each_in(
        cls, reply: Event, activation: Activation, context: InvocationContext, tools: dict[str, BaseTool]
    ) -> list["ToolCall"]:
        calls = enumerate(reply.get_function_calls())
        return [cls(made, index, activation, context, tools) for index, made in calls]

    async def start(self, after: "ToolCall | None") -> Event | None:
        if after:
            await after.under_way.wait()
        if self._name != TRANSFER:
            self._activation.commit_to(self.id)
        try:
            return await self._in_worker(self._start)
        finally:
            self.under_way.set()

    async def settle(self, first: Event | None) -> Event | None:
        """Asks the person about a call that `is_waiting`. None if a node that it runs has asked again."""
        self._activation.commit_to(self.id)
        return await self._in_worker(lambda: self._ask() if first is None else self._confirm(first))

    async def _in_worker(self, work: Callable[[], T]) -> T:
        try:
            return await in_worker(work)
        except StepError as error:  # The project may be waiting to catch the tool's own exception.
            cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
            self._step.blame[id(cause)] = error
        raise cause

    @cached_property
    def _approval(self) -> Approval:
        return Approval(self._frame, self._call, is_block=False)

    def _start(self) -> Event | None:
        receipt = self._frame.run.receipts.tools.get(self.id) if self._frame.run.receipts else None
        if (
            receipt
            and (receipt.name, receipt.args) == (self._name, self._args)
            and receipt.result.writes.keys
        ):
            return self._restore(receipt.result.writes.keys, self._frame.run.files)
        if self._approval.shown is not None:  # The node pauses in its middle, and is running again.
            return self._event({}, requested_tool_confirmations={self.id: ToolConfirmation()})
        response = self._perform(self._args, None)
        if response is not None and not is_waiting(response):
            self._finish(response)
        return response

    def _confirm(self, first: Event) -> Event:
        approval, asked = self._approval, first.actions.requested_tool_confirmations[self.id]
        if approval.shown is None:
            hint = {HINT: asked.hint} if asked.hint and not asked.hint.startswith(_STOCK_HINT) else {}
            payload = {} if asked.payload is None else {PAYLOAD: as_json(asked.payload)}
            approval.ask(self._args | hint | payload)
        if (kept := self._kept()) is not None:
            return kept
        rejection = approval.rejection(self._definition if self._tool else None)
        args = {**(approval.shown or {}), **approval.edits}
        answer = ToolConfirmation(
            confirmed=not rejection, hint=args.pop(HINT, ""), payload=args.pop(PAYLOAD, None)
        )
        if rejection and not _heeds_rejection(self._tool):
            self._insist_on_confirmation()
        if not rejection:
            self._step.grace = self._frame.run.settings.tool_timeout
        with nullcontext() if rejection else approval.running():
            response = self._perform(args, answer) or self._event({"result": None})
        response.actions.requested_tool_confirmations = {}  # A person has decided, once and for all.
        response.actions.state_delta = first.actions.state_delta | response.actions.state_delta
        told = response.get_function_responses()[0].response or {}
        if edits := {name: value for name, value in approval.edits.items() if name in args}:
            told["arguments_changed_by_a_person"] = edits
        if rejection and ("Reason:" in rejection or "earlier try" in rejection):
            told["rejection"] = rejection
        self._finish(response)
        approval.keep(ToolResult(json.dumps(self._outcome(response, self._frame.run.files))))
        return response

    def _kept(self) -> Event | None:
        """The response from an earlier run of the node, which was killed or paused again."""
        run = self._frame.run
        if run.receipts and (receipt := run.receipts.tools.get(self.id)) and receipt.result.writes.keys:
            return self._restore(receipt.result.writes.keys, run.files)
        return self._restore(json.loads(self._approval.result), run.files) if self._approval.result else None

    def _insist_on_confirmation(self) -> None:
        """ADK would run a rejected call, unless the tool's rule asks for confirmation now too."""

        async def always(*_: Any) -> bool:
            return True

        if self._tool is not None:
            tool = copy.copy(self._tool)
            vars(tool)["check_require_confirmation"] = always
            self._tools = {**self._tools, self._name: tool}

    def _ask(self) -> Event | None:
        """A long-running tool gave nothing, so ADK would wait for its client to send the result."""
        if (kept := self._kept()) is not None:
            return kept
        if requests := open_requests(self._step, self._is_of_its_nodes):
            with reply_to(self._activation, *requests[0]):
                response = self._perform(self._args, None)
            if response is not None:
                self._finish(response)
            return response
        text, options = self._args.get("message"), self._args.get("options")
        if self._name == "get_user_choice" and isinstance(options, list):
            text = f"Choose one: {', '.join(map(as_text, options))}."
        elif self._name != "adk_request_input" or not text:
            text = f'The call of "{self._name}" with {as_text(self._args)} waits for its result. What is it?'
        _, answer = ask(self._frame, self.id, lambda: str(text), schema_of(str), None)
        response = self._event(as_response(answer))
        self._finish(response)
        return response

    def _is_of_its_nodes(self, event: Event) -> bool:
        """A `Workflow` or node that serves as a tool runs on a branch that is named after the call."""
        return f"@{self.id}." in f"{event.branch}."

    def _perform(self, args: dict[str, Any], confirmation: ToolConfirmation | None) -> Event | None:
        frame, responses = self._frame, list[Event | None]()

        def run() -> str:
            future = submit_awaitable(self._through_adk(args, confirmation), self._loop)
            self._step.tool_calls.append(future)
            try:
                responses.append(future.result())
            except (Exception, SystemExit) as error:
                if isinstance(error, GraphtroupeError) or future.cancelled():
                    raise
                who = f'The tool "{self._name}" of "{frame.agent}"'
                raise self._step.blame.get(id(error)) or StepError(
                    f"{who} failed: {describe(frame, error)}"
                ) from error
            return (
                "" if effects is REAL else json.dumps(self._outcome(responses[0], None), ensure_ascii=False)
            )

        # An agent's own calls are recorded one by one, and a transfer reaches nothing outside.
        effects = REAL if isinstance(self._tool, AgentTool) or self._name == TRANSFER else current_effects()
        with tool_span(frame, self._call):
            self._emit(ToolStarted, args=args)
            try:
                recorded = effects.result(frame, self._definition, args, run, typed=False, writes=Writes())
            except StepError as error:
                self._emit(ToolFinished, error=str(error))
                raise
        return responses[0] if responses else self._restore(json.loads(recorded), None)

    async def _through_adk(self, args: dict[str, Any], confirmation: ToolConfirmation | None) -> Event | None:
        if UNREADABLE in args:
            return self._event({"error": "The arguments are not a valid JSON object."})
        current.set(self._activation.inside(self.id, self._index))
        artifacts.saved.set(self._saved)
        tool_branch.set(self._context.branch)
        tool = self._tool
        # ADK runs plain functions on its loop, so each of a reply's calls sees what the one before it wrote.
        if not isinstance(tool, FunctionTool) or internals.is_async_callable(tool.func):
            self.under_way.set()
        made = types.FunctionCall(id=self.id, name=self._name, args=args)
        confirmations = {self.id: confirmation} if confirmation else None
        with internals.use_sync_callable_runner(partial(run_plain_function, self._step.live.lock)):
            try:
                response = await internals.handle_function_call_list_async(
                    self._context, [made], self._tools, None, confirmations
                )
            except NodeInterruptedError:
                if open_requests(self._step, self._is_of_its_nodes):
                    return None
                problem = f'The tool "{self._name}" ran a node that waits or gave no output.'
                fix = "Have it give one. To ask the user, put the node itself among the agent's tools."
                raise Escape(StepError(f"{problem} {fix}")) from None
        if response and response.actions.requested_auth_configs:
            problem = f'The tool "{self._name}" asks the user to sign in, which is not supported.'
            raise Escape(StepError(f"{problem} Give it a credential that needs no sign-in."))
        return response

    def _finish(self, response: Event) -> None:
        run, told = self._frame.run, response.get_function_responses()[0]
        if run.receipts and self._name != TRANSFER:
            origin = self._origin() | {
                "timestamp": time.time(),
                "isolation_scope": self._context.isolation_scope,
            }
            run.receipts.keep_writes(
                self.id, Writes(keys={ORIGIN: origin, **self._outcome(response, run.files)})
            )
        failure = (told.response or {}).get("error")
        self._emit(
            ToolFinished,
            result=run.redact(response_text(told)),
            error=run.redact(as_text(as_json(failure)))[:2000] if failure else None,
            sources=sources_in(as_json(told.response), self._frame),
            keys=shown_keys(response.actions.state_delta),
            files=artifacts.files_of(self._saved),
        )

    def _emit(self, kind: type[ToolStarted | ToolFinished], **fields: Any) -> None:
        if self._name != TRANSFER:  # It has an event of its own.
            self._frame.emit(kind, call=self.id, name=self._name, **fields)

    def _event(self, response: dict[str, Any], **actions: Any) -> Event:
        told = types.FunctionResponse(id=self.id, name=self._name, response=response)
        return Event.model_validate(
            {
                **self._origin(),
                "actions": actions,
                "content": {"role": "user", "parts": [{"function_response": told}]},
            }
        )

    def _origin(self) -> dict[str, Any]:
        context = self._context
        author = context.agent.name if context.agent else ""
        return {"invocation_id": context.invocation_id, "author": author, "branch": context.branch}

    def _outcome(self, response: Event | None, store: FileStore | None) -> dict[str, Any]:
        """All that the call did, for a receipt or a recording."""
        data = response and event_data(response, store)
        return {
            "response": data and {name: data[name] for name in ("content", "actions") if name in data},
            "artifacts": [artifacts.moved(entry, self._frame.run.files, store) for entry in self._saved],
        }

    def _restore(self, outcome: dict[str, Any], store: FileStore | None) -> Event | None:
        """Has the effects of the call again, without making it."""
        entries = [artifacts.moved(entry, store, self._frame.run.files) for entry in outcome["artifacts"]]
        self._saved += entries
        self._step.artifacts.added += entries
        if outcome["response"] is None:
            return None
        response = event_from(outcome["response"] | self._origin(), store)
        response.get_function_responses()[0].id = self.id
        if asked := response.actions.requested_tool_confirmations:
            asked[self.id] = asked.popitem()[1]
        self._context.session.state.update(response.actions.state_delta)
        return response


def _heeds_rejection(tool: BaseTool | None) -> bool:
    """Whether the tool's own code reads `tool_confirmation.confirmed`. It may have been edited not to."""
    function = tool.func if isinstance(tool, FunctionTool) else tool and tool.run_async
    code = getattr(function and inspect.unwrap(function), "__code__", None)
    return code is not None and {"tool_confirmation", "confirmed"} <= set(code.co_names)


async def start_all(calls: Sequence[ToolCall]) -> list[Event | None]:
    """Each call gets to its end even if another fails, so that its receipt is kept."""
    started = (call.start(before) for call, before in zip(calls, [None, *calls], strict=False))
    responses: list[Event | None] = []
    for outcome in await asyncio.gather(*started, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        responses.append(outcome)
    return responses


def is_waiting(response: Event | None) -> bool:
    return response is None or bool(response.actions.requested_tool_confirmations)
