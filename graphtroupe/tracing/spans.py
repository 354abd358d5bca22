"""The spans of one run. With no tracer, each function here costs one look at a context variable.

A model or tool call is one stretch of code, and so is its span. An agent or a workflow is spread over
several LangGraph tasks, so its span is kept by a key, and ends at the time that its last task did.
"""

import threading
import time
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from langgraph.errors import GraphBubbleUp, GraphInterrupt

from graphtroupe import events
from graphtroupe.common.money import total
from graphtroupe.common.secrets import redact
from graphtroupe.errors import RunError
from graphtroupe.settings import Settings
from graphtroupe.tracing import attributes
from graphtroupe.tracing.attributes import Attributes, Named
from graphtroupe.tracing.provider import captures_content, find_tracer

if TYPE_CHECKING:
    from opentelemetry import trace as otel

    from graphtroupe.models.base import Model
    from graphtroupe.models.request import ModelRequest
    from graphtroupe.runtime.frame import Frame

Kind = Literal["workflow", "agent", "chat", "tool"]

_UNTRACED = nullcontext()
_END = object()


class Workflow(NamedTuple):
    path: tuple[str, ...]
    rounds: dict[str, int]
    """Of the loops around it."""
    items: dict[str, int]


@dataclass(eq=False)
class Span:
    trace: "Trace"
    otel: "otel.Span"
    kind: Kind
    parent: "Span | None"
    path: tuple[str, ...]
    key: Hashable = None
    last_active: int | None = None
    finished: bool = False
    answers: list[events.ModelFinished] = field(default_factory=list)

    def fail(self, kind: str, text: str) -> None:
        from opentelemetry.trace import StatusCode

        # An error's text may quote the user, a model or a tool.
        self.otel.set_status(StatusCode.ERROR, self.trace.redact(text) if self.trace.content else kind)
        self.otel.set_attribute(attributes.ERROR_TYPE, kind)

    def leave_by(self, error: BaseException) -> None:
        """A pause or a stop is no failure."""
        if isinstance(error, RunError | SystemExit) or (
            isinstance(error, Exception) and not isinstance(error, GraphBubbleUp)
        ):
            self.fail(type(error).__name__, str(error))
            return
        status = "paused" if isinstance(error, GraphInterrupt) else "stopped"
        for span in self.lineage():
            if span.otel.is_recording():
                span.otel.set_attribute(attributes.STATUS, status)

    def lineage(self) -> Iterator["Span"]:
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def add_content(self, content: Callable[[], Mapping[str, str]]) -> None:
        if self.trace.content and self.otel.is_recording():
            self.otel.set_attributes({name: self.trace.redact(text) for name, text in content().items()})

    def end(self) -> None:
        if self.otel.is_recording():
            self.otel.end(self.last_active)


_current: ContextVar[Span | None] = ContextVar("graphtroupe_span", default=None)


class Trace:
    """One run's root span, under whatever span is current, and the spans that stay open between tasks."""

    def __init__(self, tracer: "otel.Tracer", settings: Settings, root: Named, thread: object) -> None:
        self.content = captures_content(settings)
        self.redact: Callable[[str], str] = lambda text: redact(text, settings.secrets())
        self._tracer = tracer
        self._common = {attributes.CONVERSATION: str(thread)} if thread else {}
        self._kept: dict[Hashable, Span] = {}
        self._lock = threading.Lock()
        self.root = self.start("workflow", root, None, ())

    def start(self, kind: Kind, named: Named, parent: Span | None, path: tuple[str, ...]) -> Span:
        from opentelemetry.trace import SpanKind

        span = self._tracer.start_span(
            named[0],
            kind=SpanKind.CLIENT if kind == "chat" else SpanKind.INTERNAL,
            attributes={**self._common, **named[1]},
        )
        return Span(self, span, kind, parent, path)

    def kept(self, key: Hashable, kind: Kind, named: Named, parent: Span, path: tuple[str, ...]) -> Span:
        with self._lock:
            if key not in self._kept or self._kept[key].finished:
                self._kept[key] = self.start(kind, named, parent, path)
                self._kept[key].key = key
            return self._kept[key]

    @contextmanager
    def whole(self) -> Iterator[None]:
        try:
            with _entered(self.root):
                yield
        finally:
            self.end()

    def around(self, parts: Any) -> Iterator[Any]:
        """A run's stream. Its span is current only while it works, and not in the loop that reads it."""
        try:
            while True:
                with _entered(self.root):
                    part = next(parts, _END)
                if part is _END:
                    return
                yield part
        finally:
            parts.close()
            self.end()

    async def around_async(self, parts: Any) -> AsyncIterator[Any]:
        try:
            while True:
                with _entered(self.root):
                    part = await anext(parts, _END)
                if part is _END:
                    return
                yield part
        finally:
            await parts.aclose()
            self.end()

    def end(self) -> None:
        with self._lock:
            spans = list(self._kept.values())
        for span in (*reversed(spans), self.root):
            span.end()


def start_trace(name: str, settings: Settings, thread: object, *, resumed: bool = False) -> Trace | None:
    tracer = find_tracer(settings)
    if tracer is None:
        return None
    title, about = attributes.workflow(name)
    return Trace(tracer, settings, (title, {**about, attributes.RESUMED: resumed}), thread)


def run_span(
    name: str, settings: Settings, thread: object, *, resumed: bool = False
) -> AbstractContextManager[None]:
    trace = start_trace(name, settings, thread, resumed=resumed)
    return trace.whole() if trace else _UNTRACED


def own_trace(frame: "Frame") -> AbstractContextManager[None]:
    """For a hand-written node's call, if no run of ours is around it. Its agent's span is the root."""
    if _current.get() or not (tracer := find_tracer(frame.run.settings)):
        return _UNTRACED
    trace = Trace(tracer, frame.run.settings, attributes.agent(frame.agent), None)
    trace.root.key = frame.span
    return trace.whole()


def workflow_spans(workflows: Callable[[], Iterable[Workflow]]) -> AbstractContextManager[None]:
    """Around a task, for the blocks that it is in. A subgraph is in some of them already."""
    return _UNTRACED if _current.get() is None else _workflow_spans(workflows())


@contextmanager
def _workflow_spans(workflows: Iterable[Workflow]) -> Iterator[None]:
    with ExitStack() as stack:
        for path, rounds, items in workflows:
            if (outer := _current.get()) and len(path) > len(outer.path):
                title, about = attributes.workflow(path[-1])
                key = (outer, path, *rounds.items(), *items.items())
                named = title, about | attributes.position(rounds, items)
                stack.enter_context(_entered(outer.trace.kept(key, "workflow", named, outer, path)))
        yield


def agent_span(frame: "Frame") -> AbstractContextManager[None]:
    """Around each stretch of an agent's or a step's work."""
    outer = _current.get()
    if outer is None or any(span.key == frame.span for span in outer.lineage()):
        return _UNTRACED
    outer.trace.redact = frame.run.redact
    return _entered(outer.trace.kept(frame.span, "agent", attributes.agent(frame.agent), outer, frame.path))


def refused_call(frame: "Frame", call: Mapping[str, Any], problem: str) -> None:
    """A call that the model got wrong, and that never runs."""
    with tool_span(frame, call):
        mark_failed("invalid_call", problem)


def model_span(
    frame: "Frame", model: "Model", name: str, request: "ModelRequest"
) -> AbstractContextManager[None]:
    """Around a call and its retries, as the conventions ask. `name` is the provider's name for the model."""
    if (outer := _current.get()) is None:
        return _UNTRACED
    sellers = (model.provider, model.name.partition(":")[0].partition("(")[0])
    named = attributes.chat(name or model.name, sellers, request)
    span = outer.trace.start("chat", named, outer, frame.path)
    span.add_content(lambda: attributes.request_content(request))
    return _entered(span)


def tool_span(frame: "Frame", call: Mapping[str, Any]) -> AbstractContextManager[None]:
    return _UNTRACED if _current.get() is None else _tool_span(frame, call)


@contextmanager
def _tool_span(frame: "Frame", call: Mapping[str, Any]) -> Iterator[None]:
    with agent_span(frame):
        outer = _current.get()
        assert outer is not None
        named = attributes.tool(call["name"], call.get("wire_id") or call["id"], frame.agent)
        with _entered(outer.trace.start("tool", named, outer, frame.path)):
            yield


def mark_failed(kind: str, text: str) -> None:
    """For a failure of the current span that is returned, and not raised."""
    if span := _current.get():
        span.fail(kind, text)


def annotate(event: events.Event) -> None:
    """Put what an event says on the span that it was emitted in."""
    if (span := _current.get()) is None or not span.otel.is_recording():
        return
    if span.kind == "agent" and event.span != span.key:
        return
    match span.kind, event:
        case "chat", events.ModelFinished() as reply:
            _note_reply(span, reply)
        case "tool", events.ToolStarted(args=args):
            span.add_content(lambda: {attributes.TOOL_ARGUMENTS: attributes.as_json(args)})
        case "tool", events.ToolFinished(result=result, error=error):
            span.add_content(lambda: {attributes.TOOL_RESULT: result})
            if error:
                span.fail("tool_error", error)
        case "agent", events.AgentStarted(rounds=rounds, items=items):
            span.otel.set_attributes(attributes.position(rounds, items))
        case "agent", events.Transferred(to=target):
            span.otel.set_attribute(attributes.TRANSFER, target)
        case "agent", events.AgentFinished(answer=answer):
            span.add_content(lambda: attributes.reply_content(answer) if answer else {})
            span.finished = True


def _note_reply(span: Span, reply: events.ModelFinished) -> None:
    if reply.answered:
        span.answers.append(reply)
        span.otel.set_attributes(attributes.usage(span.answers, total(each.cost for each in span.answers)))
    if not reply.error:
        span.add_content(lambda: attributes.reply_content(reply.text, reply.tool_calls))
    elif not reply.stopped:
        why: Attributes = {attributes.MESSAGE: span.trace.redact(reply.error)} if span.trace.content else {}
        span.otel.add_event(attributes.FAILED_ATTEMPT, why)


@contextmanager
def _entered(span: Span) -> Iterator[None]:
    """It is OpenTelemetry's current span too, so that the spans of a tool or an HTTP client go under it."""
    from opentelemetry import context, trace

    ours, theirs = _current.set(span), context.attach(trace.set_span_in_context(span.otel))
    try:
        yield
    except BaseException as error:
        if span.otel.is_recording():
            span.leave_by(error)
        raise
    finally:
        context.detach(theirs)
        _current.reset(ours)
        span.last_active = time.time_ns()
        if span.finished or span.kind in ("chat", "tool"):
            span.end()
