"""An ADK `Workflow` as nodes and labelled edges. ADK runs each node, and LangGraph does the scheduling."""

import json
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from google.adk.agents import BaseAgent
from google.adk.agents.context import Context
from google.adk.events import Event
from google.adk.workflow import DEFAULT_ROUTE, START, BaseNode, Workflow
from google.genai import types

from graphtroupe.adk import workflow_internals as internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.bridge import in_worker, run_plain_function
from graphtroupe.adk.channels import SCHEDULE
from graphtroupe.adk.internals import use_sync_callable_runner
from graphtroupe.adk.node import Builder, add_node, connect
from graphtroupe.adk.node_calls import run_child
from graphtroupe.adk.node_requests import answered
from graphtroupe.adk.schedule import Run, Schedule, Site, site_tree
from graphtroupe.adk.step import EDITED, Project, Step, as_json, text_in
from graphtroupe.adk.turn import add_turn_start
from graphtroupe.common.secrets import redacted
from graphtroupe.declare.exact import decode, encode
from graphtroupe.errors import UsageError
from graphtroupe.events import AgentFailed
from graphtroupe.nodes.questions import last_said
from graphtroupe.runtime.frame import notify


def add_workflow(builder: Builder, project: Project, root: BaseNode, end: str) -> None:
    tree = site_tree(root)

    def start(step: Step) -> list[str]:
        step.writes[SCHEDULE] = dict.fromkeys(step.values.get(SCHEDULE, ()))  # Of a turn that was given up.
        return [tree.name]

    async def work(site: Site, method: Callable[[_Visit], Awaitable[list[str]]], at: Activation) -> None:
        visit = _Visit(tree, site, end, at)
        at.step.routes = await method(visit)
        at.step.writes[SCHEDULE] = visit.schedule.writes

    add_turn_start(builder, project, {tree.name: "start"}, start, end)
    for site in tree.walk():
        exits = _labels(site) if site.parent else {end: end}
        add_node(builder, project, site.name, site.path, partial(work, site, _Visit.run))
        if site.children:
            add_node(builder, project, site.end, site.path, partial(work, site, _Visit.end_branch))
            connect(builder, site.end, exits, once=True)
            exits = {first.name: first.name for first in _first_nodes(site)}
        connect(builder, site.name, exits, once=True)


def _first_nodes(workflow: Site) -> list[Site]:
    return [site for site in workflow.children.values() if START.name in site.sources]


def _labels(site: Site) -> dict[str, str]:
    assert site.parent is not None
    routes: defaultdict[str, list[Any]] = defaultdict(list)
    for edge in site.exits:
        name = site.parent.children[edge.to_node.name].name
        route = name if edge.route is None else "default" if edge.route == DEFAULT_ROUTE else edge.route
        routes[name] += route if isinstance(route, list) else [route]
    labels = {name: ", ".join(map(str, each)) for name, each in routes.items()}
    return labels or {site.parent.end: site.parent.end}


class _Visit:
    """One run of one of our nodes. Each method gives the nodes that come next."""

    def __init__(self, tree: Site, site: Site, end: str, activation: Activation) -> None:
        self._site, self._end, self._activation, self._step = site, end, activation, activation.step
        self._step.in_branch = True
        self._message = self._step.context().user_content
        self._objects: dict[str, Any] = self._step.frame.run.shared(("adk outputs", self._turn), dict)
        self.schedule = Schedule(tree, self._step.values.get(SCHEDULE, {}))
        for name in sorted(self.schedule.names() - {each.name for each in tree.walk()}):
            raise UsageError(
                f'The graph has changed since this turn began: it no longer has "{name}". '
                "Undo that edit to resume, or send a new message to give the turn up."
            )

    @property
    def _turn(self) -> str:
        return self._step.live.context.invocation_id

    async def run(self) -> list[str]:
        site = self._site
        if (run := self.schedule.take(site)) is None:
            return [(site.parent or site).end]
        triggers, parent = run["triggers"], self._context_of(site.parent)
        given: Any = self._message
        branch, forks = None, False
        if internals.is_join(site.node) and triggers:
            inputs = {trigger["source"]: self._value(trigger["value"]) for trigger in triggers}
            given = {source: inputs[source] for source in site.sources}
            branch = internals.common_branch([trigger["branch"] or "" for trigger in triggers])
        elif triggers:
            given, branch, forks = (
                self._value(triggers[0]["value"]),
                triggers[0]["branch"],
                triggers[0]["forks"],
            )
        if not site.children:
            return await self._run_node(run, parent, given, override_branch=branch, use_sub_branch=forks)
        branch = (
            ".".join(filter(None, [branch, f"{site.node.name}@{run['number']}" if forks else None])) or None
        )
        self.schedule.writes[site.name] = Run(number=run["number"], status="open", branch=branch)
        value = self._stored(internals.checked_input(site.node, given))
        self.schedule.send(START.name, run["number"], _first_nodes(site), value, branch)
        return self.schedule.following(site)

    async def end_branch(self) -> list[str]:
        site, schedule = self._site, self.schedule
        if not schedule.is_over(site):
            return [waiting.name] if (waiting := schedule.next_to_ask()) else []
        runs = [schedule.run_of(child) for child in site.children.values() if not child.exits]
        outputs = [self._value(run["output"]) for run in runs if "output" in run]
        if len(outputs) > 1:
            raise ValueError(
                f"Workflow {site.node.name}: multiple terminal nodes produced output ({len(outputs)}). "
                "A workflow must have at most one terminal output. Lead them into a JoinNode."
            )
        output = internals.checked_output(site.node, outputs[0]) if outputs else None
        schedule.clear(site)
        run = schedule.run_of(site)
        # The user is shown what the last node gave, as in ADK, and not what the schema makes of it.
        return self._finish(run, output if site.parent or not outputs else outputs[0], None, run["branch"])

    async def _run_node(self, run: Run, parent: Context, given: Any, **options: Any) -> list[str]:
        site, node, activation, step = self._site, self._site.node, self._activation, self._step
        path = "/".join(filter(None, [parent.node_path, f"{node.name}@{run['number']}"]))
        is_task = getattr(node, "mode", None) == "task"
        is_agent = isinstance(node, BaseAgent)  # An agent reports itself.

        def note(event: Event) -> None:
            if event.node_info.path != path:
                return
            if not is_agent:
                activation.note(event)
            elif activation.started and event.error_code and not event.content:  # A retry starts it anew.
                activation.started = False
                activation.frame.emit(AgentFailed, error=step.frame.run.redact(event.error_message or ""))

        step.on_event = note
        if not is_agent:
            await in_worker(activation.start)
        with await answered(activation, run, path):
            with use_sync_callable_runner(partial(run_plain_function, step.live.lock)):
                ran = await internals.run_node(
                    parent,
                    node,
                    given,
                    partial(run_child, activation, path),
                    run_id=str(run["number"]),
                    use_as_output=not site.exits and site.parent is not None,
                    override_isolation_scope=path if is_task else None,
                    **options,
                )
            if ran.error:
                raise ran.error
        if not is_agent:
            activation.answer = activation.answer or step.frame.run.redact(_text(ran.output)) or None
            await in_worker(activation.finish)

        if ran.interrupt_ids:
            run = run | {"status": "waiting", "calls": sorted(ran.interrupt_ids)}
        elif not node.wait_for_output or ran.output is not None or ran.route is not None:
            return self._finish(run, ran.output, ran.route, ran.branch)
        elif is_task:
            run = run | {"status": "talking", "branch": ran.branch}
            del step.said[-1:]  # It is put to the user as a question.
        else:
            run = Run(number=run["number"], status="idle")
        self.schedule.writes[site.name] = run
        if site.parent is None:
            return [self._end if run["status"] == "idle" else site.name]
        return self.schedule.following(site.parent)

    def _finish(self, run: Run, output: Any, route: Any, branch: str | None) -> list[str]:
        site, schedule = self._site, self.schedule
        if site.parent is None:
            schedule.writes[site.name] = None
            self._reply(output)
            return [self._end]
        workflow, value = site.parent.node, self._stored(output)
        assert isinstance(workflow, Workflow) and workflow.graph is not None
        if key := getattr(site.node, "output_key", None):  # A fork may edit it before the next node runs.
            value["answer"] = next(
                (it.id for it in reversed(self._step.added) if key in it.actions.state_delta), ""
            )
        names = workflow.graph.get_next_pending_nodes(site.node.name, route)
        if site.exits and not names and route is not None:
            notify(f'No edge from "{site.node.name}" has the route {route!r}, so that branch ended.')
        schedule.send(site.node.name, run["number"], [site.parent.children[n] for n in names], value, branch)
        done = schedule.writes[site.name] = Run(number=run["number"], status="done")
        if output is not None and not site.exits:
            done["output"] = value
        return schedule.following(site.parent)

    def _reply(self, output: Any) -> None:
        """The workflow's output is the turn's reply, unless an agent has just said it."""
        step, text = self._step, _text(output)
        last = last_said([*step.values["messages"], *step.said])
        if text and not (last.type == "ai" and str(last.text) == step.frame.run.redact(text)):
            step.say(text, self._site.node.name, f"{self._turn}-output")

    def _context_of(self, workflow: Site | None) -> Context:
        if workflow is None:
            return Context(self._step.context(agent=None))
        run = self.schedule.run_of(workflow)
        context = Context(
            self._step.context(agent=None, branch=run.get("branch")),
            parent_ctx=self._context_of(workflow.parent),
            node=workflow.node,
            run_id=str(run["number"]),
            use_as_output=workflow.parent is not None and not workflow.exits,
        )
        context.event_author = workflow.node.name
        return context

    def _stored(self, value: Any) -> dict[str, Any]:
        """Until the turn pauses, the next node gets the object itself."""
        if isinstance(value, types.Content) and value == self._message:
            return {"message": True}  # Its files stay out of checkpoints.
        id = self._activation.next_id("output")
        self._objects[id] = value
        with suppress(TypeError):
            return {"id": id, "exact": redacted(encode(value))}
        return {"id": id, "json": redacted(as_json(value))}

    def _value(self, stored: dict[str, Any]) -> Any:
        if "message" in stored:
            return self._message
        answer = self._step.live.events.get(stored.get("answer", ""))
        if answer and answer.custom_metadata and EDITED in answer.custom_metadata:
            return answer.custom_metadata[EDITED]
        if stored["id"] in self._objects:
            return self._objects[stored["id"]]
        if "exact" in stored:
            return decode(stored["exact"], {})
        notify(f'The input of "{self._site.node.name}" could not be stored as it was, so it is now JSON.')
        return stored["json"]


def _text(output: Any) -> str:
    if isinstance(output, types.Content):
        return text_in(Event(content=output))
    if output is None or isinstance(output, str):
        return output or ""
    return json.dumps(as_json(output), ensure_ascii=False)
