"""The one place that calls a model: budget, retries, time-outs, limits, fallback and events."""

import dataclasses
import random
import threading
import time
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.errors import GraphBubbleUp

from graphtroupe.common.secrets import MASK, redact
from graphtroupe.errors import GraphtroupeError, ModelError, UsageError
from graphtroupe.events import ModelFinished, ModelStarted, Notice, Text
from graphtroupe.files.blocks import file_in, map_blocks
from graphtroupe.format import FILES
from graphtroupe.models.base import NOTES, THINKING_TIME, Model, Piece
from graphtroupe.models.cost_cap import within_cap
from graphtroupe.models.details import details
from graphtroupe.models.faults import TIMED_OUT, ContextOverflow, Fault, NoVision, check_reply, diagnose
from graphtroupe.models.files import as_sent, framed, text_of, without_media
from graphtroupe.models.limits import admitted
from graphtroupe.models.pricing import bare_name, cost_of
from graphtroupe.models.request import ModelRequest
from graphtroupe.models.resolve import resolve
from graphtroupe.runtime.effects import ModelCall, current_effects
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.receipts import request_digest
from graphtroupe.runtime.threads import submit
from graphtroupe.tracing.spans import mark_failed, model_span

FIRST_DELAY = 1.0  # Seconds before the first retry. It doubles each time.

_LONGEST_DETAIL = 300
_NUDGE = "Your last reply was empty. Go on from the tool results above."
_OPTIONS = ("schema", "temperature", "max_output_tokens", "stop", "thinking")
_IMAGE_TYPES = ("image", "image_url")
_IMAGE_LEFT_OUT = "[An image was attached here, but you cannot see images.]"


def call_model(frame: Frame, model: Model, request: ModelRequest, shown: list[dict[str, Any]]) -> AIMessage:
    """A usable reply, intact, or a `ModelError` that names the agent and the reason.

    `shown` is the request as the `ModelStarted` event should carry it.
    """
    call = ModelCall(model, request, shown)
    if receipts := frame.run.receipts:
        digest = request_digest(frame.task, frame.path, request.messages, [t["name"] for t in request.tools])
        call = dataclasses.replace(call, digest=digest, receipt=receipts.take_reply(frame.task, digest))
    return current_effects().reply(frame, call, partial(_ask, frame))


def _ask(frame: Frame, call: ModelCall) -> AIMessage:
    if call.receipt is None:
        return _with_fallback(frame, call)
    frame.skip_past(call.receipt.call)
    return call.receipt.reply


def _with_fallback(frame: Frame, call: ModelCall) -> AIMessage:
    model = call.model
    # After one outage the run stays on the fallback, so that each call does not wait through the retries.
    stand_ins: dict[str, Model] = frame.run.shared("fallbacks", dict)
    ask = _on_fallback if model.name in stand_ins else _with_retries
    model = stand_ins.get(model.name, model)
    outcome = ask(frame, model, call)
    if isinstance(outcome, AIMessage):
        return outcome
    failure = _sentence(frame, model, outcome)
    spec = frame.run.settings.fallback_model
    if outcome.outage and spec:
        try:
            fallback = resolve(spec, frame)
        except UsageError as error:
            failure += f" GRAPHTROUPE_FALLBACK_MODEL is of no use: {error}"
        else:
            if fallback.name != model.name:
                stand_ins[model.name] = fallback
                frame.emit(Notice, text=f"{failure} Using {fallback.name} for the rest of the turn.")
                model, outcome = fallback, _on_fallback(frame, fallback, call)
                if isinstance(outcome, AIMessage):
                    return outcome
                failure += f" The fallback {_sentence(frame, fallback, outcome)}"
    # A traceback prints the cause's text, so one that holds a key is left out.
    cause = None if MASK in _redact(frame, model, outcome.detail) else outcome.cause
    raise outcome.error(_blame(frame, f"{failure} {outcome.advice}".strip())) from cause


def _on_fallback(frame: Frame, model: Model, call: ModelCall) -> AIMessage | Fault:
    """The caller knows only its own model, so it cannot adapt to a fallback that refuses images."""
    outcome = _with_retries(frame, model, call)
    if isinstance(outcome, Fault) and outcome.error is NoVision:
        return _with_retries(frame, model, call)
    return outcome


def _with_retries(frame: Frame, model: Model, call: ModelCall) -> AIMessage | Fault:
    request = call.request
    if not model.vision and _has_images(request.messages):
        _tell_once(frame, f"{model.name} cannot see images, so they were left out of its requests.")
        request = dataclasses.replace(request, messages=[_without_images(m) for m in request.messages])
    request = dataclasses.replace(request, thinking=model.thinking(request, frame.run.settings.thinking))
    with model_span(frame, model, bare_name(model), request):
        # Inside the span, which must not hold a file's text.
        request = dataclasses.replace(request, messages=as_sent(request.messages, model.native))
        outcome = _keep_trying(frame, dataclasses.replace(call, model=model, request=request))
        if isinstance(outcome, Fault):
            mark_failed(outcome.error.__name__, _sentence(frame, model, outcome))
        return outcome


def _keep_trying(frame: Frame, call: ModelCall) -> AIMessage | Fault:
    model, request, shown = call.model, call.request, call.shown
    timed_out = False
    failures = {True: 0, False: 0}  # Outages and bad replies do not use up each other's tries.
    while True:
        with (
            within_cap(frame, model, request),
            admitted(frame, model.provider)
            if current_effects().needs_model and not model.patient
            else nullcontext(),
        ):
            attempt = dataclasses.replace(call, request=request, shown=shown)
            outcome = _try_once(frame, attempt, must_stream=timed_out)
        if isinstance(outcome, AIMessage):
            for note in outcome.response_metadata.pop(NOTES, ()):
                _tell_once(frame, f"{model.name} {note}")
            return outcome
        if failures[False] and outcome.error in (NoVision, ContextOverflow):
            # It has answered this very request, so sending less would only win it a new set of tries.
            return dataclasses.replace(outcome, error=ModelError)
        if outcome.error is NoVision:
            model.vision = False
        timed_out = timed_out or outcome is TIMED_OUT  # A stream shows whether it is slow or dead.
        if outcome.empty and request.messages[-1].type == "tool":  # The same request would get the same.
            request = dataclasses.replace(request, messages=[*request.messages, HumanMessage(_NUDGE)])
            shown = [*shown, {"role": "user", "text": _NUDGE}]
        failures[outcome.outage] += 1
        count = failures[outcome.outage]
        if count >= outcome.tries:
            tried = f"{outcome.reason} after {count} attempts"
            return dataclasses.replace(outcome, reason=tried) if count > 1 else outcome
        delay = outcome.delay
        if delay is None:  # The jitter keeps branches that failed together from returning together.
            delay = FIRST_DELAY * 2 ** (count - 1) * random.uniform(0.5, 1)
        when = f" in {delay:.0f} s" if delay >= 1 else ""
        frame.emit(Notice, text=f"{model.name} {outcome.reason}. Trying again{when}.")
        frame.sleep(delay)


def _try_once(frame: Frame, attempt: ModelCall, *, must_stream: bool) -> AIMessage | Fault:
    model, request, shown = attempt.model, attempt.request, attempt.shown
    frame.check_stop()
    frame.run.spend(frame.agent)
    call = frame.next_id()
    options = {name: value for name in _OPTIONS if (value := getattr(request, name)) not in (None, (), [])}
    frame.emit(
        ModelStarted, call=call, model=model.name, messages=shown, tools=list(request.tools), options=options
    )
    heard: list[str] = []
    try:
        reply = _await_reply(frame, model, request, call, must_stream, heard)
    except BaseException as error:
        frame.run.refund()
        unanswered = partial(frame.emit, ModelFinished, call=call, answered=False, **_so_far(model, heard))
        if not isinstance(error, Exception) or isinstance(error, GraphBubbleUp):
            unanswered(error="Stopped.", stopped=True)
            raise
        if isinstance(error, GraphtroupeError):  # One of our own models has said what is wrong.
            unanswered(error=str(error))
            if isinstance(error, ModelError):
                error.args = (_blame(frame, str(error)),)
            raise
        failed = diagnose(error, model, _has_images(request.messages))
        unanswered(error=_sentence(frame, model, failed))
        return failed
    attempt.on_reply(reply)
    found = details(reply)
    reply = without_media(reply, frame.run.files)
    fault = check_reply(reply, request, model)
    if frame.run.receipts and attempt.digest and not fault:
        frame.run.receipts.keep_reply(call, attempt.digest, reply)
    usage: Any = reply.usage_metadata or {}
    found |= {name: usage.get(name, 0) for name in ("input_tokens", "output_tokens")}
    cost = cost_of(model, frame.run.settings, found)
    frame.run.charge(frame.task, cost)
    frame.emit(
        ModelFinished,
        call=call,
        text=str(reply.text),
        tool_calls=[{"id": c["id"], "name": c["name"], "args": c["args"]} for c in reply.tool_calls],
        cost=cost,
        files=reply.additional_kwargs.get(FILES, []),
        error=fault and _sentence(frame, model, fault),
        **found,
    )
    if "media" in found and not (fault or FILES in reply.additional_kwargs):
        _tell_once(
            frame, f"{model.name} replied with a link to {found['media'][0]} data. It was not fetched."
        )
    return fault or reply


def _so_far(model: Model, heard: list[str]) -> dict[str, str]:
    """The text and thoughts of a stream that did not reach its end."""
    found = {"text": "".join(heard)}
    if chunks := [piece.chunk for piece in heard if isinstance(piece, Piece)]:
        with suppress(Exception):  # Half a reply may not add up, which must not hide why it broke.
            found["thoughts"] = details(model.joined(chunks)).get("thoughts", "")
    return found


class _Abandoned(BaseException):
    """Ends a stream that nobody waits for any more. No library catches it as an error of its own."""


def _await_reply(
    frame: Frame, model: Model, request: ModelRequest, call: str, must_stream: bool, heard: list[str]
) -> AIMessage:
    """Wait for a worker, since a blocked socket cannot be interrupted. The time-out counts silence."""
    lock = threading.Lock()  # No text may be emitted after the attempt was declared over.
    waiting, last_heard = True, time.monotonic()
    limit = frame.run.settings.model_timeout
    timeout = limit * THINKING_TIME if model.may_think(request) else limit

    def on_text(text: str) -> None:
        nonlocal last_heard, timeout
        with lock:
            if not waiting:
                raise _Abandoned
            last_heard, timeout = time.monotonic(), limit if text else timeout
            heard.append(text)
            if text and frame.run.options.stream:
                frame.emit(Text, call=call, text=str(text), from_code=frame.from_code)

    # Only a streaming model can be told to stop, and the embedded one would keep the processor busy.
    streams = must_stream or frame.run.options.stream or model.patient or _langgraph_listens()
    future = submit(model.attempt, request, on_text if streams else None)
    try:
        while not frame.finishes(
            future, None if model.patient else min(limit, last_heard + timeout - time.monotonic())
        ):
            if time.monotonic() - last_heard >= timeout:
                raise TimeoutError
        return future.result()
    finally:
        with lock:
            waiting = False


def _langgraph_listens() -> bool:
    """Whether the run has the `messages` stream mode, which takes tokens from the chat model's callbacks."""
    callbacks: Any = (var_child_runnable_config.get() or {}).get("callbacks") or ()
    return any(hasattr(handler, "tap_output_iter") for handler in getattr(callbacks, "handlers", callbacks))


def _blame(frame: Frame, text: str) -> str:
    return f'Agent "{frame.agent}" failed: {text}' if frame.agent else text


def _redact(frame: Frame, model: Model, text: str) -> str:
    return redact(text, [*model.secrets(), *frame.run.secrets()])


def _sentence(frame: Frame, model: Model, fault: Fault) -> str:
    detail = " ".join(_redact(frame, model, fault.detail).split())
    if len(detail) > _LONGEST_DETAIL:
        detail = detail[:_LONGEST_DETAIL] + "…"
    return f"{model.name} {fault.reason}" + (f': "{detail.rstrip(".")}".' if detail else ".")


def _tell_once(frame: Frame, text: str) -> None:
    if frame.run.first_time(text):
        frame.emit(Notice, text=text)


def _is_image(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _IMAGE_TYPES


def _has_images(messages: list[BaseMessage]) -> bool:
    return any(isinstance(m.content, list) and any(map(_is_image, m.content)) for m in messages)


def _without_images(message: BaseMessage) -> BaseMessage:
    return map_blocks(message, lambda block: _as_text(block) if _is_image(block) else block)


def _as_text(image: dict[str, Any]) -> dict[str, Any]:
    """With any writing in it that OCR can read."""
    with suppress(UsageError):
        if (file := file_in(image)) and (text := text_of(file).strip()):
            return {"type": "text", "text": f"{_IMAGE_LEFT_OUT} Its text:\n{framed(file, text)}"}
    return {"type": "text", "text": _IMAGE_LEFT_OUT}
