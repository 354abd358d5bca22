"""Makes a LangGraph node of a coroutine that runs ADK's code, and draws the edges that leave it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, is_invalid_resume
from langgraph.graph import StateGraph
from langgraph.types import Send

from graphtroupe.adk import artifacts, internals
from graphtroupe.adk.activation import Activation, current
from graphtroupe.adk.bridge import Escape, unwrapped
from graphtroupe.adk.channels import ROUTES, TURN, UNSAVED
from graphtroupe.adk.flow import OVERRIDES
from graphtroupe.adk.step import Project, Step
from graphtroupe.errors import GraphtroupeError, RunError, StepError, UsageError
from graphtroupe.events import AgentFailed
from graphtroupe.format import TURN_START
from graphtroupe.langgraph_internals import read_channels, runtime_of, untraced
from graphtroupe.nodes.hooks import describe
from graphtroupe.nodes.node import sparing_siblings
from graphtroupe.runtime.frame import current_frame, entered, frame_for, task_id
from graphtroupe.runtime.threads import Signal, submit

Builder = StateGraph[Any, Any, Any, Any]
Work = Callable[[Activation], Awaitable[None]]
"""A node's work. It gives ADK's events to `activation.step`, which also takes its routes and other writes."""


def add_node(builder: Builder, project: Project, name: str, path: tuple[str, ...], work: Work) -> None:
    """`path` is where the node's events belong."""
    channels = list(builder.schemas[builder.state_schema])

    def run(
        given: Mapping[str, Any],
        config: RunnableConfig,
        loop: asyncio.AbstractEventLoop | None = None,
        cancelled: Signal | None = None,
    ) -> dict[str, Any]:
        values, runtime, around = read_channels(config, channels), runtime_of(config), current_frame()
        if name == TURN_START:
            values = {**values, TURN: {"id": task_id(runtime), "given": given.get("given", ())}, UNSAVED: {}}
        turn = values[TURN]
        whole_path = (*(around.path if around else ()), *path)
        frame = frame_for(runtime, whole_path, turn=turn["id"], loop=loop, cancelled=cancelled)
        frame.check_stop()
        frame.run.recount(turn["id"], *turn.get("spent", (0, 0.0)))
        with entered(frame):
            step = Step(project, frame, config, values, turn["id"])
            _perform(Activation(step, frame), work)
            if step.routes is not None:
                step.writes[ROUTES] = {name: step.routes}
            return step.update()

    async def arun(state: Mapping[str, Any], config: RunnableConfig) -> dict[str, Any]:
        cancelled = Signal()
        try:
            return await asyncio.wrap_future(
                submit(run, state, config, asyncio.get_running_loop(), cancelled)
            )
        finally:
            cancelled.set()

    builder.add_node(name, untraced(name, run, arun))


def _perform(activation: Activation, work: Work) -> None:
    step, failure = activation.step, list[BaseException]()

    async def on_loop() -> None:
        internals.overrides.set(OVERRIDES)
        current.set(activation)
        artifacts.saved.set(activation.artifacts)
        try:
            await work(activation)
        except (Exception, SystemExit, Escape, BaseExceptionGroup) as error:
            failure.append(unwrapped(error))
            if isinstance(error, Exception):
                with suppress(Exception):  # As in ADK, the first error is the one to report.
                    await step.project.plugins.run_on_run_error_callback(
                        invocation_context=step.context(), error=error
                    )

    step.wait_for(on_loop())
    if not failure:
        return
    error = step.blame.get(id(failure[0]), failure[0])
    if (isinstance(error, GraphBubbleUp) and not isinstance(error, RunError)) or is_invalid_resume(error):
        raise error
    assert isinstance(error, Exception | SystemExit)
    frame = activation.frame
    if not isinstance(error, GraphtroupeError):
        who = f'Agent "{frame.agent}"' if frame.agent else "A plugin"
        cause, error = error, StepError(f"{who} failed: {describe(frame, error)}")
        error.__cause__ = cause
    if activation.started:
        frame.emit(AgentFailed, error=describe(frame, error))
    if step.in_branch and isinstance(error, RunError):
        raise sparing_siblings(error, str(error)) from error.__cause__
    raise error


def connect(builder: Builder, source: str, labels: Mapping[str, str], *, once: bool = False) -> None:
    """Edges from a node that sets `step.routes`. `labels` has the label for each node that it may name.

    With `once`, a node that has no edge runs only once in a step, however many nodes name it.
    """
    shared = Counter(labels.values())
    unique = {node: label if shared[label] == 1 else f"{label} ({node})" for node, label in labels.items()}

    def choose(state: Mapping[str, Any]) -> list[str | Send]:
        if (routes := state.get(ROUTES, {}).get(source)) is None:
            raise UsageError(f'"{source}" has not run, so the state cannot be updated in its name.')
        # What is too rare to draw, such as a return from a transfer that gave no answer, has no edge.
        return [unique.get(node) or Send(node, {}) for node in routes if node in unique or not once]

    async def achoose(state: Mapping[str, Any]) -> list[str | Send]:
        return choose(state)

    path_map: dict[Hashable, str] = {label: node for node, label in unique.items()}
    builder.add_conditional_edges(source, untraced("route", choose, achoose), path_map)
    if once:
        builder.add_conditional_edges(
            source, untraced("rest", lambda state: [n for n in state[ROUTES][source] if n not in unique])
        )
