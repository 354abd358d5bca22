"""From ADK's own objects to a plain compiled `StateGraph`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent, LlmAgent, LoopAgent, ParallelAgent
from google.adk.apps import App
from google.adk.workflow import BaseNode
from langgraph.graph import END, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from graphtroupe.adk import internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.agents import AgentNode
from graphtroupe.adk.channels import TURN_END, Input, Output, State
from graphtroupe.adk.node import Builder, add_node, connect
from graphtroupe.adk.refusals import check_supported
from graphtroupe.adk.step import Project, Step
from graphtroupe.adk.tasks import open_task
from graphtroupe.adk.tree import Place, place_tree
from graphtroupe.adk.turn import add_turn_start, end_turn
from graphtroupe.adk.workflow import add_workflow
from graphtroupe.compile.build import MAX_TASKS, draw_offline
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import UsageError
from graphtroupe.runtime.run import RunOptions


def from_adk(
    root_agent: BaseNode | App,
    *,
    name: str | None = None,
    search: Callable[[str], Any] | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
) -> Graph:
    """A graph that does what an ADK project does. The project's objects are not changed.

    Raises `WiringError` with all that the project uses and we do not support.

    Args:
        root_agent: The project's root agent or `Workflow`, or its `App`.
        name: The name that conversations belong to. By default the app's, or else the root agent's.
        search: Stands in for `google_search` on models other than Gemini. It is given the query.
        checkpointer: As for `StateGraph.compile`. A `Session` brings its own.
        store: Holds the `user:` and `app:` keys. A `Session` brings its own.
    """
    if not isinstance(root_agent, BaseNode | App):
        raise UsageError(f"from_adk takes an ADK agent or App, not {type(root_agent).__name__}.")
    check_supported(root_agent)
    app = root_agent
    if not isinstance(app, App):  # An agent's name need not be one that `App` takes.
        app = App.model_construct(name=name or app.name, root_agent=app)
    project = Project(app, search)
    builder: Builder = StateGraph(State, RunOptions, input_schema=Input, output_schema=Output)
    end = TURN_END if app.plugins or app.events_compaction_config else END
    if end == TURN_END:
        add_node(builder, project, TURN_END, (), end_turn)
        builder.add_edge(TURN_END, END)
    assert app.root_agent is not None
    if isinstance(app.root_agent, BaseAgent):
        _add_agents(builder, project, app.root_agent, end)
    else:
        add_workflow(builder, project, app.root_agent, end)
    graph = builder.compile(checkpointer, store=store, name=name or app.name)
    graph.config = {**(graph.config or {}), "max_concurrency": MAX_TASKS}
    draw_offline(graph)
    return graph


def _add_agents(builder: Builder, project: Project, root: BaseAgent, end: str) -> None:
    places = {place.node: place for place in place_tree(root).walk()}
    # An agent that was transferred to takes the next turn too, if it could transfer back or has a task.
    keepers = [
        place
        for place in places.values()
        if place.is_task or (place.parent and internals.is_transferable_across_agent_tree(place.agent))
    ]

    def choose(step: Step) -> list[str]:
        for task in filter(None, (open_task(place, step.session) for place in places.values())):
            step.session.events[-1].isolation_scope = task.call.id  # The message is for the task alone.
            return [task.place.node]
        agent = internals.find_agent_to_run(step.session, root) if keepers else root
        return [next((place.node for place in keepers if place.agent is agent), root.name)]

    labels = {root.name: "start"} | {place.node: f"stay with {place.node}" for place in keepers}
    add_turn_start(builder, project, labels, choose, end)
    for place in places.values():
        _add_agent(builder, project, places, place, end)


def _add_agent(builder: Builder, project: Project, places: dict[str, Place], place: Place, end: str) -> None:
    def add(name: str, method: Callable[[AgentNode], Awaitable[None]], labels: dict[str, str]) -> None:
        add_node(builder, project, name, place.path, partial(work, method))
        connect(builder, name, labels)

    async def work(method: Callable[[AgentNode], Awaitable[None]], activation: Activation) -> None:
        await method(AgentNode(places, place, end, activation))

    agent, exits = place.agent, place.exits(end)
    transfers = {target.node: f"transfer to {target.node}" for target in place.targets()}
    transfers |= {child.node: f"task for {child.node}" for child in place.children if child.is_task}
    if place.is_task and place.parent:
        transfers[place.parent.node] = "task finished"
    if place.is_workflow:
        first = place.children if place.kind is ParallelAgent else place.children[:1]
        is_empty = not first or (isinstance(agent, LoopAgent) and agent.max_iterations == 0)
        may_skip = is_empty or agent.before_agent_callback or project.app.plugins
        skips = dict.fromkeys(exits, "skipped") if may_skip else {}
        add(place.node, AgentNode.run, skips | {child.node: child.node for child in first})
        if place.kind is ParallelAgent and first:
            add(place.join_node, AgentNode.join, exits)
    elif place.kind is LlmAgent:
        tools = {place.tools_node: place.tools_node} if place.has_tools else {}
        add(place.node, AgentNode.run, exits | transfers | tools)
        if tools:
            add(place.tools_node, AgentNode.run_tools, {place.node: place.node})
    else:
        add(place.node, AgentNode.run, exits | transfers)
