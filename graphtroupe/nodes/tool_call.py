"""One tool call from start to end: hooks, validation, approval, time-out, and the result as text."""

import copy
import inspect
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable
from langgraph.errors import GraphDrained
from pydantic_core import to_json

from graphtroupe.common.secrets import masked
from graphtroupe.declare.context import Context
from graphtroupe.declare.exact import visible
from graphtroupe.declare.options import ask_user
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.template import as_text
from graphtroupe.declare.tool_results import drained, result_data
from graphtroupe.declare.tools import ToolDefinition
from graphtroupe.errors import HookError
from graphtroupe.events import Notice, ToolFinished, ToolStarted
from graphtroupe.files.results import files_in
from graphtroupe.format import Call
from graphtroupe.nodes.approval import Approval, needs_approval
from graphtroupe.nodes.file_view import READ
from graphtroupe.nodes.files import produce
from graphtroupe.nodes.hooks import HookChain, allowing, describe, is_run_error
from graphtroupe.nodes.writes import Changes
from graphtroupe.runtime.effects import current_effects
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.loops import submit_user_code
from graphtroupe.runtime.receipts import ToolReceipt, ToolResult, Writes
from graphtroupe.runtime.threads import submit
from graphtroupe.tracing.callbacks import with_callbacks
from graphtroupe.tracing.spans import tool_span

MAX_RESULT_CHARS = 200_000

_GRACE_SECONDS = 2  # After a stop request. A tool that is left behind would run again on resume.
_MAX_SOURCES = 50

Execute = Callable[[dict[str, Any], Writes], Any]
"""Takes the arguments, and fills in the writes."""


def run_tool_call(
    frame: Frame,
    call: Call,
    definition: ToolDefinition | None,
    hooks: HookChain,
    execute: Execute | None = None,
) -> ToolResult:
    """The call's result, from its receipt if it has one. `execute` stands in for a plain call."""
    asks = definition is not None and definition.source is ask_user
    approval = Approval(frame, call, is_block=execute is not None and not asks)
    if not asks and (receipt := _receipt_for(frame, call)):  # A question must enter the log too.
        approval.skip()
        approval.keep(receipt.result)
        return receipt.result
    about = {"call": call["id"], "name": call["name"]}
    with tool_span(frame, call):
        frame.emit(ToolStarted, **about, args=call["args"])
        data = result_data(_attempt(frame, call, definition, hooks, execute, approval))
        is_reading = call["name"] == READ  # It shows a file again, and produces none.
        try:
            files = produce(frame, files_in(data))
        except ValueError as problem:
            files, data = [], {"error": f"The tool ran, but {problem}."}
            if hooks.changes:
                hooks.changes.drop_keys()
        text, error = _as_result(frame, call["name"], data)
        writes = hooks.changes.writes if hooks.changes else Writes()
        writes.files = files
        if frame.run.receipts:
            frame.run.receipts.keep_writes(call["id"], writes)
        keys = visible(dict(writes.keys))
        frame.emit(
            ToolFinished,
            **about,
            result=text,
            error=error,
            sources=sources_in(data, frame),
            keys=keys,
            files=[] if is_reading else files,
        )
    result = ToolResult(text, error, writes)
    approval.keep(result)
    return result


def _as_result(frame: Frame, name: str, data: Any) -> tuple[str, str | None]:
    text = frame.run.redact(as_text(data)).encode(errors="replace").decode() or "(no output)"
    if len(text) > MAX_RESULT_CHARS:
        cut = f"cut from {len(text):,} to {MAX_RESULT_CHARS:,} characters"
        frame.emit(Notice, text=f'The result of "{name}" was {cut}.')
        text = f"{text[:MAX_RESULT_CHARS]}\n[The result was {cut}.]"
    failure = _failure(data)
    return text, frame.run.redact(as_text(failure))[:2000] if failure else None


def _failure(data: Any) -> Any:
    return data.get("error") if isinstance(data, dict) else None


def execute_function(
    frame: Frame,
    definition: ToolDefinition,
    args: dict[str, Any],
    hooks: HookChain,
    changes: Changes | None,
    *,
    approved: bool,
) -> Any:
    """Every call of a function tool passes through here. A failure becomes `{"error": ...}`."""
    timeout = definition.timeout or frame.run.settings.tool_timeout
    deadline = time.monotonic() + timeout
    awaited: list[Future[Any]] = []

    def work() -> Any:
        assert definition.call is not None
        who = f'The tool "{definition.name}"'

        def context() -> Context:
            return stack.enter_context(
                allowing(changes, hooks.context(), frame, who, definition.writes, "Tool")
            )

        with ExitStack() as stack:
            with entered(frame):
                result = drained(definition.call(args, context), deadline)
                if not inspect.isawaitable(result):
                    return result
                awaited.append(submit_user_code(result, frame.loop))
            return awaited[0].result()

    if isinstance(definition.source, Runnable):  # It fires the callbacks itself.
        future = submit(work)
    else:
        future = submit(with_callbacks, definition.spec, lambda: hooks.context().call_id, args, work)
    try:
        try:
            finished = frame.finishes(future, timeout)
        except GraphDrained:
            if not (finished := bool(wait([future], timeout if approved else _GRACE_SECONDS).done)):
                raise
        if not finished:
            return {"error": f"The tool timed out after {timeout:g} s. It may or may not have taken effect."}
        return future.result()
    except SystemExit as error:
        return {"error": f"The tool tried to end the program (exit code {error.code})."}
    except Exception as error:
        if is_run_error(error):
            raise
        return {"error": describe(frame, error)}
    finally:
        for coroutine in awaited:
            coroutine.cancel()


def _receipt_for(frame: Frame, call: Call) -> ToolReceipt | None:
    receipt = frame.run.receipts.tools.get(call["id"]) if frame.run.receipts else None
    if receipt is None or "wire_id" in call:  # An agent's call has a task of its own.
        return receipt
    # LangGraph gives a node its answers by position, so skipping a question would shift the rest.
    if receipt.interrupted or (receipt.name, receipt.args) != (call["name"], result_data(call["args"])):
        return None
    return receipt


def _attempt(
    frame: Frame,
    call: Call,
    definition: ToolDefinition | None,
    hooks: HookChain,
    execute: Execute | None,
    approval: Approval,
) -> Any:
    args = copy.deepcopy(call["args"])
    if approval.shown is not None:
        args = _repeat_before_tool(frame, hooks, call["name"], args, approval.shown)
    elif definition is None:
        return {"error": call.get("problem") or f'The tool "{call["name"]}" is no longer available.'}
    elif (given := hooks.before("before_tool", definition.name, args)) is not None:
        return given
    else:
        try:
            valid = definition.validate(args)
        except (ValueError, TypeError) as error:
            return _not_run(hooks, f"Wrong arguments: {explain(error)}")
        if not (approval.in_doubt or needs_approval(frame, definition, valid, hooks.context)):
            return _execute(frame, definition, hooks, execute, args, valid, approved=False)
        approval.ask(args)

    # From here on only the question and its answer count, whatever the rule and the hooks now say.
    if approval.result is not None:
        return approval.result
    if rejection := approval.rejection(definition):
        return _not_run(hooks, rejection)
    assert definition is not None
    edits = approval.edits
    args = args | copy.deepcopy(edits)
    if edits:
        frame.emit(ToolStarted, call=call["id"], name=definition.name, args=args)
    with approval.running():
        result = _execute(frame, definition, hooks, execute, args, definition.validate(args), approved=True)
    if not edits:
        return result
    data = result_data(result)
    return {"arguments_changed_by_a_person": edits, **(data if isinstance(data, dict) else {"result": data})}


def _not_run(hooks: HookChain, reason: str) -> dict[str, str]:
    if hooks.changes:
        hooks.changes.drop_keys()
    return {"error": reason}


def _repeat_before_tool(
    frame: Frame, hooks: HookChain, name: str, args: dict[str, Any], shown: dict[str, Any]
) -> dict[str, Any]:
    """The arguments that a person saw. The hook may log, or prepare for `after_tool`, but not change them."""
    try:
        given = hooks.before("before_tool", name, args)
    except HookError as error:
        change = str(error)
    else:
        # The stored question has a mask where the hook put an API key.
        if given is None and masked(_as_json(args)) == masked(_as_json(shown)):
            return args
        change = f"The before_tool hook now {'changes the arguments' if given is None else 'gives a result'}"
    text = f'{change.rstrip(".")}. That is ignored, because a person was asked about this call of "{name}".'
    frame.emit(Notice, text=text)
    return copy.deepcopy(shown)


def _as_json(args: dict[str, Any]) -> bytes:
    return to_json(args, fallback=str, bytes_mode="base64")


def _execute(
    frame: Frame,
    definition: ToolDefinition,
    hooks: HookChain,
    execute: Execute | None,
    args: dict[str, Any],
    valid: dict[str, Any],
    *,
    approved: bool,
) -> Any:
    own = hooks.changes and hooks.changes.apart()
    writes = own.writes if own else Writes()
    if execute:
        result = execute(valid, writes)
    else:
        run = partial(execute_function, frame, definition, valid, hooks, own, approved=approved)
        result = current_effects().result(
            frame, definition, args, run, typed=hooks.has("after_tool"), writes=writes
        )
    if hooks.changes and (writes != Writes() or hooks.changes.writes.keys):
        if not _failure(result_data(result)):
            hooks.changes.apply(writes)
        else:
            if lost := ", ".join(f'"{name}"' for name in {**hooks.changes.writes.keys, **writes.keys}):
                frame.emit(
                    Notice, text=f'The call of "{definition.name}" failed, so it did not write {lost}.'
                )
            hooks.changes.drop_keys()
    return hooks.after("after_tool", definition.name, args, result=result)


def sources_in(data: Any, frame: Frame) -> list[dict[str, str]]:
    return list({source["url"]: source for source in _sources(data, frame)}.values())[:_MAX_SOURCES]


def _sources(data: Any, frame: Frame) -> Iterator[dict[str, str]]:
    if isinstance(data, dict):
        url = data.get("url")
        if isinstance(url, str) and url.startswith(("http://", "https://")):
            yield {"title": frame.run.redact(str(data.get("title") or url)), "url": frame.run.redact(url)}
        data = list(data.values())
    if isinstance(data, list):
        for part in data:
            yield from _sources(part, frame)
