"""Calls into the user's hooks and functions, so that a failure says whose it was."""

import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from langgraph.errors import GraphBubbleUp, is_invalid_resume

from graphtroupe.declare.context import Context
from graphtroupe.declare.functions import KeyFunction
from graphtroupe.declare.options import HookName, Hooks
from graphtroupe.declare.schemas import explain
from graphtroupe.declare.template import Template
from graphtroupe.errors import GraphtroupeError, HookError, RunError, StepError, StorageError
from graphtroupe.events import AgentFailed
from graphtroupe.nodes.context import NodeContext
from graphtroupe.nodes.writes import Changes
from graphtroupe.runtime.frame import Frame
from graphtroupe.tracing.spans import agent_span


def is_run_error(error: BaseException) -> bool:
    """Whether an error belongs to the run, and not to the user's code that it came through."""
    return isinstance(error, GraphBubbleUp | RunError | StorageError) or is_invalid_resume(error)


def describe(frame: Frame, error: Exception | SystemExit) -> str:
    if isinstance(error, SystemExit):
        return frame.run.redact(f"sys.exit({error.code!r}) was called. Return or raise instead.")
    plain = isinstance(error, GraphtroupeError) or type(error).__name__ == "ToolException"
    text = explain(error) if plain else f"{type(error).__name__}: {explain(error)}".removesuffix(": ")
    if frame.deps is None and _came_from_deps(error):
        text += ". context.deps is None: give Session(..., deps=...), or build(..., deps=...) for every run."
    return frame.run.redact(text)


def _came_from_deps(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_about_none = isinstance(error, AttributeError | TypeError) and "'NoneType' object" in explain(error)
    return is_about_none and any("deps" in frame.f_code.co_names for frame in frames[-1:])


@contextmanager
def attribute_errors(frame: Frame, what: str, kind: type[RunError] = StepError) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_run_error(error):
            raise
        raise kind(f"{what} failed: {describe(frame, error)}") from error


@contextmanager
def report_failure(frame: Frame) -> Iterator[None]:
    """Traces the work, and emits `AgentFailed` if it fails. An interrupt or a stop is no failure."""
    try:
        with agent_span(frame):
            yield
    except Exception as error:
        if isinstance(error, RunError) or not (isinstance(error, GraphBubbleUp) or is_invalid_resume(error)):
            frame.emit(AgentFailed, error=describe(frame, error))
        raise


def evaluate(
    node: NodeContext,
    reader: Template | KeyFunction,
    what: str,
    keys: Mapping[str, Any],
    context: Callable[[], Context] | None = None,
) -> Any:
    """The text of a template, or the result of a function of keys."""
    with attribute_errors(node.frame, what):
        if isinstance(reader, Template):
            try:
                return reader.render(keys)
            except LookupError as error:
                raise StepError(f"{what} failed: {error}") from error
        return node.frame.call(reader.function, **reader.arguments(keys, context or node.context))


class HookChain:
    """The graph's hooks go around the agent's own: they are first before, and last after."""

    def __init__(
        self,
        frame: Frame,
        hooks: Iterable[Hooks | None],
        context: Callable[[], Context],
        changes: Changes | None = None,
    ) -> None:
        """A hand-written node has no `changes`, since nothing declares its keys."""
        self._frame, self.changes = frame, changes
        self._hooks = [each for each in hooks if each is not None]
        self.context = context

    @property
    def exits(self) -> bool:
        return self.changes is not None and self.changes.writes.exits

    def has(self, name: HookName) -> bool:
        return any(getattr(hooks, name) for hooks in self._hooks)

    def before(self, name: HookName, *arguments: Any) -> Any:
        """The first value that a hook returns, or None."""
        for hooks in self._hooks:
            if (value := self._call(hooks, name, *arguments)) is not None:
                return value
        return None

    def after(
        self, name: HookName, *arguments: Any, result: Any, clean: Callable[[Any], Any] | None = None
    ) -> Any:
        for hooks in reversed(self._hooks):
            if (value := self._call(hooks, name, *arguments, result)) is not None:
                result = self.checked(name, clean, value) if clean else value
        return result

    def checked(self, name: str, clean: Callable[[Any], Any], value: Any) -> Any:
        try:
            return clean(value)
        except ValueError as error:
            message = f'The {name} hook of "{self.context().agent}" returned a value that does not fit'
            raise HookError(f"{message}: {self._frame.run.redact(explain(error))}.") from error

    def _call(self, hooks: Hooks, name: HookName, *arguments: Any) -> Any:
        if (hook := getattr(hooks, name)) is None:
            return None
        context = self.context()
        who = f'The {name} hook of "{context.agent}"'
        with (
            attribute_errors(self._frame, who, HookError),
            allowing(self.changes, context, self._frame, who, hooks.writes or (), "Hooks") as context,
        ):
            return self._frame.call(hook, context, *arguments)


def allowing(
    changes: Changes | None, context: Context, frame: Frame, who: str, declared: Collection[str], option: str
) -> AbstractContextManager[Context]:
    return changes.allowing(context, frame, who, declared, option) if changes else nullcontext(context)


def hooks_of(node: NodeContext, call_id: str | None = None) -> HookChain:
    return HookChain(node.frame, node.site.hooks, lambda: node.context(call_id), node.changes)
