"""Lets a node that you wrote yourself use the run's model and tools, with the budget, retries and events."""

import itertools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, convert_to_messages
from langgraph.config import get_config

from graphtroupe.declare.context import Context
from graphtroupe.declare.options import Generation
from graphtroupe.declare.tools import ToolDefinition, define_tool, offered
from graphtroupe.errors import UsageError
from graphtroupe.events import AgentFinished, AgentStarted
from graphtroupe.files.stored import Reference, file_from
from graphtroupe.format import FILES, Call
from graphtroupe.langgraph_internals import runtime_of
from graphtroupe.models.request import ModelRequest
from graphtroupe.nodes.context import enclosing_scope
from graphtroupe.nodes.history import greeting
from graphtroupe.nodes.hooks import HookChain, report_failure
from graphtroupe.nodes.prompt import ask_through_hooks, event_messages, stored_among
from graphtroupe.nodes.tool_call import run_tool_call
from graphtroupe.nodes.writes import NoWriter, ReadOnlyKeys
from graphtroupe.runtime.frame import Frame, current_frame, frame_for
from graphtroupe.runtime.run import Run
from graphtroupe.tracing.spans import own_trace


def ask_model(
    agent: str,
    instruction: str,
    messages: str | Sequence[Any],
    *,
    model: Any = None,
    tools: Sequence[Any] = (),
    generation: Generation | None = None,
    stop: Sequence[str] = (),
) -> AIMessage:
    """The model's reply to `messages`, asked under an agent's name. It blocks.

    The instruction is plain text, not a template. Calls to `tools` are returned, not run.
    """
    frame, is_new = _frame(agent)
    given = convert_to_messages([messages] if isinstance(messages, str) else messages)
    settings = generation or Generation()
    request = ModelRequest(
        [SystemMessage(f"{greeting(agent)}\n{instruction}".rstrip()), *given],
        [offered(definition_of(tool)).spec for tool in tools],
        temperature=settings.temperature,
        max_output_tokens=settings.max_output_tokens,
        stop=stop,
        thinking=settings.thinking,
    )

    def show(sent: Sequence[BaseMessage]) -> list[dict[str, Any]]:
        return event_messages(sent, *stored_among(given))

    if is_new:
        frame.emit(AgentStarted)
    with own_trace(frame), report_failure(frame):
        reply, _ = ask_through_hooks(frame, _hooks(frame), model, request, show)
    if is_new:
        frame.emit(AgentFinished)
    if files := reply.additional_kwargs.get(FILES):
        _add_to_step(files)
        read = frame.run.files.read if frame.run.files else None
        said = [{"type": "text", "text": reply.content}] if isinstance(reply.content, str) else reply.content
        reply = reply.model_copy(
            update={"content": [*said, *(file_from(each, read).block() for each in files)]}
        )
    return reply.model_copy(update={"name": agent})


def call_tool(agent: str, tool: Any, args: Mapping[str, Any]) -> str:
    """What an agent's model would be told of this call. A failure is `{"error": ...}`. It blocks."""
    frame, _ = _frame(agent)
    definition = offered(definition_of(tool))
    if definition.writes:
        NoWriter(f'Under call_tool, "{definition.name}"').set(definition.writes[0], None)
    call = Call(id=f"{frame.task}-t{next(frame.counter)}", name=definition.name, args=dict(args))
    with own_trace(frame):
        result = run_tool_call(frame, call, definition, _hooks(frame, call["id"]))
    _add_to_step(result.writes.files)
    return result.text


def definition_of(tool: Any) -> ToolDefinition:
    try:
        definition = define_tool(tool)
    except TypeError as error:
        raise UsageError(f"{tool!r} cannot be used as a tool: {error}.") from None
    if definition.call is None:
        raise UsageError(f'The block "{definition.name}" can be a tool only of an Agent.')
    return definition


def _add_to_step(files: Sequence[Reference]) -> None:
    """The step that is running, if any, enters them in the conversation."""
    if (scope := enclosing_scope()) and scope.called_files is not None:
        scope.called_files.extend(files)


def _frame(agent: str) -> tuple[Frame, bool]:
    """The frame to work in, and whether the agent is new, and not the step that is running."""
    outer = current_frame()
    around = outer.path if outer else ()
    is_new = around[-1:] != (agent,)
    path = (*around, agent) if is_new else around
    try:
        frame = frame_for(runtime_of(get_config()), path)
    except (RuntimeError, KeyError):  # Outside any graph.
        frame = Frame(outer.run if outer else Run(), path, task=uuid.uuid4().hex[:14])
        frame = replace(frame, thread=outer.thread, graph_deps=outer.graph_deps) if outer else frame
    frame.check_stop()
    if outer and outer.task == frame.task:
        counter = outer.counter
    else:
        counter = frame.run.shared(("counter", frame.task), itertools.count)
    span = f"{frame.task}-{agent}" if is_new or outer is None else outer.span
    return replace(frame, span=span, counter=counter, from_code=True), is_new


def _hooks(frame: Frame, call_id: str | None = None) -> HookChain:
    """The hooks of the built graph whose step this is, if any."""
    scope = enclosing_scope()
    who = f'Code under ask_model or call_tool in "{frame.agent}"'
    context = Context(
        agent=frame.agent,
        message=scope.message if scope else "",
        user=frame.run.options.user,
        thread=frame.thread,
        deps=frame.deps,
        call_id=call_id,
        keys=ReadOnlyKeys({}, who),
        _files=lambda: scope.files(frame.run.files) if scope else {},
        _writer=NoWriter(who),
        _progress=frame.progress_of(call_id),
    )
    return HookChain(frame, [scope.wiring.hooks if scope else None], lambda: context)
