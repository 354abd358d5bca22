"""What the nodes of ADK's agents do.

ADK's agents call each other, and a graph's nodes cannot. So each branch of the turn keeps a stack of the
agents that are under way. A node pushes its agent, and when that has finished, pops until it finds an
agent with more to do. The `after_agent` callbacks of those in between run on the way.
"""

import copy
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from google.adk.agents import InvocationContext, LlmAgent, LoopAgent, ParallelAgent
from google.adk.events import Event

from graphtroupe.adk import internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.bridge import in_worker
from graphtroupe.adk.channels import BRANCHES
from graphtroupe.adk.flow import Part
from graphtroupe.adk.step import text_in
from graphtroupe.adk.tasks import open_task
from graphtroupe.adk.tree import Place
from graphtroupe.adk.workflow_internals import checked_output
from graphtroupe.declare.tools import TRANSFER
from graphtroupe.errors import UsageError
from graphtroupe.events import RoundEnded
from graphtroupe.format import after_name, before_name
from graphtroupe.runtime.frame import notify

Entry = dict[str, Any]
"""An agent on a stack. It has its `node` and `span`, and of these whichever apply:

`reply`, `responses`   its model's calls that are being answered (see `Part`)
`text`, `answer`       what its model has said, and the last of that which was final
`artifacts`            what its callbacks have saved, which is reported when it finishes
`final`, `transfer`    its last event was a final response, or asked for a transfer to this agent
`output`               what it has finished its task with
`transferred`          the agent above it on the stack is one that it transferred to
`ended`                it has no more to do, and its `after_agent` callbacks do not run
`skipped`              it did not run at all, and neither do its sub-agents
`members`              a workflow agent's class and sub-agents, by which an edit to them is noticed
`round`, `escalated`   a loop's position, and whether an agent inside has escalated
`paused`               a long-running tool was called inside, after which ADK starts no further agent
"""


class AgentNode:
    """One run of one of an agent's nodes."""

    def __init__(self, places: dict[str, Place], place: Place, end: str, activation: Activation) -> None:
        self._places, self._place, self._end = places, place, end
        self._activation, self._step = activation, activation.step
        self._branches: dict[str, Any] = self._step.values.get(BRANCHES, {})
        self._branch: dict[str, Any] = copy.deepcopy(self._branches.get(_branch_key(place), {"stack": []}))
        self._stack: list[Entry] = self._branch["stack"]
        self._step.writes[BRANCHES] = {_branch_key(place): self._branch}
        self._step.in_branch = place.head is not None
        self._step.on_event = self._note
        self._last: Event | None = None
        self._task = open_task(place.parent, self._step.session) if place.parent and place.is_task else None
        for change in self._changes():
            raise UsageError(
                f"The graph has changed since this turn began: {change}. "
                "Undo that edit to resume, or send a new message to give the turn up."
            )

    def _changes(self) -> Iterator[str]:
        """The edits to the project after which an agent would be skipped, or run twice."""
        entries = {entry["node"]: entry for branch in self._branches.values() for entry in branch["stack"]}
        yield from (f'it no longer has "{node}"' for node in entries if node not in self._places)
        place = self._place
        while parent := place.parent:
            if parent.is_workflow:
                now = _members(parent)
                count = None if parent.kind is ParallelAgent else now.index(place.node, 1) + 1
                if entries.get(parent.node, {}).get("members", [])[:count] != now[:count]:
                    yield f'"{place.node}" has another place, in "{parent.node}"'
            place = parent

    async def run(self) -> None:
        """The node that is named after the agent."""
        place, stack = self._place, self._stack
        if not stack and (task := open_task(place, self._step.session)):  # One reply gave several.
            self._step.routes = [task.place.node]
            return
        if self._task and (problem := self._task.problem()):
            self._step.routes = await self._return_task({"error": problem})
            return
        is_new = not (stack and stack[-1]["node"] == place.node and not stack[-1].get("transferred"))
        if is_new:
            is_paused = bool(
                stack and stack[-1].get("paused") and self._places[stack[-1]["node"]].is_workflow
            )
            stack.append({"node": place.node, "span": self._step.frame.span, "round": 1})
            if is_paused or self._is_cut_off():
                stack[-1] |= {"skipped": True, "ended": True}
        entry, context = self._resume()
        if is_new and place.kind and not entry.get("skipped"):
            await self._guarded(context, self._begin(entry, context))
        if place.is_workflow:
            self._step.routes = await self._enter_workflow(entry)
        elif place.kind is None and not entry.get("ended"):
            self._step.routes = await self._run_custom(entry, context)
        else:
            self._step.routes = await self._run_llm_agent(entry, context)
        await self._leave()

    async def run_tools(self) -> None:
        """It leaves it to the agent's own node to act on a transfer, or to finish."""
        entry, context = self._resume()
        if not entry.get("ended"):
            await self._run_part(entry, context)
        is_waiting = entry.get("reply") and not entry.get("ended")
        self._step.routes = [self._place.tools_node if is_waiting else self._place.node]
        await self._leave()

    async def join(self) -> None:
        """It runs whenever a branch ends, and goes on after the last."""
        branches = [self._branches[child.node] for child in self._place.children]
        if any(branch["stack"] or not branch.get("done") for branch in branches):
            self._step.routes, self._step.writes[BRANCHES] = [], {}
            return
        said = [each for branch in branches for each in branch.get("said", ())]
        for _, id in sorted(said, key=lambda each: each[0]):
            event = self._step.live.events[id]
            self._step.say(text_in(event), event.author, id)
        self._branch["events"] = max(branch.get("events", 0) for branch in branches)
        for mark in ("escalated", "paused"):
            if any(branch.get(mark) for branch in branches):
                self._mark(mark)
        self._resume()
        self._step.routes = await self._unwind()
        await self._leave()

    def _resume(self) -> tuple[Entry, InvocationContext]:
        entry, activation = self._stack[-1], self._activation
        if self._is_cut_off():
            entry["ended"] = True
        activation.frame = replace(activation.frame, span=entry["span"])
        activation.answer, activation.started = entry.get("answer"), bool(entry.get("started"))
        activation.artifacts += entry.pop("artifacts", ())
        activation.rounds = {
            place.agent.name: each["round"]
            for each in self._enclosing()
            if (place := self._places[each["node"]]).kind is LoopAgent
        }
        return entry, self._context(self._place, activation, entry)

    def _context(self, place: Place, activation: Activation, entry: Entry) -> InvocationContext:
        path = None if place.in_workflow else "/".join(f"{name}@1" for name in place.path)
        scope = self._task.context_fields() if self._task else {"branch": place.branch}
        context = self._step.context(
            agent=place.agent, node_path=path, end_invocation=bool(entry.get("ending")), **scope
        )
        internals.attach(context, activation)
        return context

    async def _begin(self, entry: Entry, context: InvocationContext) -> None:
        place, activation = self._place, self._activation
        if not place.is_workflow:
            entry["started"] = True
            await in_worker(activation.start)
        if event := await internals.before_agent(place.agent, context):
            await self._take(event, place, activation)
            if place.is_workflow:
                await self._report_callback(activation, before_name(place.agent.name))
        if context.end_invocation:
            entry["ended"] = True

    async def _enter_workflow(self, entry: Entry) -> list[str]:
        place = self._place
        has_no_rounds = isinstance(place.agent, LoopAgent) and place.agent.max_iterations == 0
        if not place.children or has_no_rounds or (entry.get("ended") and not entry.get("skipped")):
            return await self._unwind()
        if place.kind is not ParallelAgent:
            return [place.children[0].node]
        count = self._branch.get("events", 0)
        self._step.writes[BRANCHES] |= {
            child.node: {"stack": [], "events": count} for child in place.children
        }
        return [child.node for child in place.children]

    async def _run_llm_agent(self, entry: Entry, context: InvocationContext) -> list[str]:
        def has_more() -> bool:
            return not any(entry.get(mark) for mark in ("ended", "final", "transfer"))

        if has_more() and not open_task(self._place, self._step.session):
            await self._run_part(entry, context)
        if has_more() and entry["reply"] and not entry["responses"]:
            reply = self._step.live.events[entry["reply"]]
            names = {call.name for call in reply.get_function_calls()}
            names -= {child.agent.name for child in self._place.children if child.is_task}
            if self._place.has_tools and names - {TRANSFER}:
                return [self._place.tools_node]
            if names:
                await self._run_part(entry, context)  # A transfer, or a tool that the agent does not have.
        if task := open_task(self._place, self._step.session):
            await in_worker(self._activation.finish, task.place.agent.name)
            return self._jump(task.place)
        if "output" in entry and self._place.parent:
            await self._finish(self._place, entry, self._place.parent.agent.name)
            return await self._return_task(checked_output(self._place.agent, entry["output"]))
        if has_more():
            return [self._place.node]
        if self._is_cut_off() or not entry.get("transfer"):
            return await self._unwind()
        target = self._target(entry.pop("transfer"))
        entry |= {"started": False, "final": False, "transferred": True}
        await in_worker(self._activation.finish, target.agent.name)
        return [target.node] if self._place.in_workflow else self._jump(target)

    async def _return_task(self, output: Any) -> list[str]:
        """As in ADK, the agent that gave the task then starts anew, and finds the result in the session."""
        task, parent = self._task, self._place.parent
        assert task and parent
        self._task = None
        self._stack.clear()
        await self._step.add(task.response(output, self._step.live.context.invocation_id))
        return [parent.node]

    async def _run_part(self, entry: Entry, context: InvocationContext) -> None:
        """One model call of an `LlmAgent`, or the calls in its reply."""
        reply = self._step.live.events[entry["reply"]] if entry.get("reply") else None
        place, part, said = self._place, Part(reply, entry.get("responses", {})), entry.get("text", "")
        agent = place.agent
        assert isinstance(agent, LlmAgent)
        self._activation.part, self._last = part, None

        async def run() -> None:
            async with aclosing(internals.between_callbacks(agent, context)) as events:
                async for event in events:
                    delta, key = event.actions.state_delta, agent.output_key
                    if key in delta and key and not agent.output_schema and text_in(event):
                        # ADK's key holds all that the agent has said, also before its tool calls.
                        delta[key] = entry["text"] = said + delta[key]
                    output = internals.task_output(agent, reply, event) if self._task and reply else None
                    if output is not None:
                        entry["output"] = output
                        if key:
                            delta[key] = self._activation.keys[key] = output
                    await self._take(event, place, self._activation)
                    if self._branch.get("exited") or (entry.get("transfer") and not place.in_workflow):
                        return  # ADK drops the agent at such an event.

        await self._guarded(context, run())
        if reply and part.reply is None and reply.long_running_tool_ids and not entry.get("asked"):
            self._mark("paused")
        entry["asked"] = part.reply is not None and (entry.get("asked") or None in part.responses.values())
        entry |= {"reply": part.reply and part.reply.id, "responses": part.responses}
        entry["ending"] = context.end_invocation
        if part.reply is None:
            entry["final"] = self._last is None or self._last.is_final_response() or context.end_invocation

    async def _run_custom(self, entry: Entry, context: InvocationContext) -> list[str]:
        """The agent's own `run_async`, with its callbacks. It reports its own start and end."""
        agent, can_jump, target = self._place.agent, bool(self._place.targets()), None
        async with aclosing(agent.run_async(context)) as events:
            async for event in events:
                event = await self._step.add(event)
                if can_jump and event.author == agent.name:
                    target = event.actions.transfer_to_agent or target
                if self._branch.get("exited") or (target and isinstance(agent, LlmAgent)):
                    break
        entry["ended"] = True
        return self._jump(self._target(target)) if target else await self._unwind()

    def _jump(self, target: Place) -> list[str]:
        self._stack.pop()
        return [target.node]

    def _target(self, name: str) -> Place:
        place = self._place
        targets = [*place.targets(), *([place] if place.in_workflow else [])]
        if found := next((target for target in targets if target.agent.name == name), None):
            return found
        known = ", ".join(target.agent.name for target in place.targets()) or "none"
        raise ValueError(f"Transfer target agent '{name}' not found. The agents that it can reach: {known}.")

    async def _unwind(self) -> list[str]:
        """Finishes the agent on top of the stack, and each below it that has no more to do."""
        stack = self._stack
        while True:
            place = self._places[stack[-1]["node"]]
            await self._finish(place, stack[-1])
            stack.pop()
            if not stack:
                self._branch["done"] = True
                return list(place.exits(self._end))
            entry, outer = stack[-1], self._places[stack[-1]["node"]]
            is_cut_off = self._is_cut_off()
            entry["ended"] = entry.get("ended") or is_cut_off
            if outer.kind is LoopAgent:
                if node := await self._next_in_loop(outer, entry, place):
                    return [node]
            elif outer.is_workflow:
                if place.follower:
                    return [place.follower.node]
            elif not (is_cut_off or self._last_event_is_final()):
                entry["transferred"] = False  # As in ADK, the agent that transferred is asked again.
                return [outer.node]

    async def _next_in_loop(self, loop: Place, entry: Entry, finished: Place) -> str | None:
        assert isinstance(loop.agent, LoopAgent)
        exits = any(entry.get(mark) for mark in ("escalated", "paused", "ended"))
        if finished.follower and not exits:
            return finished.follower.node
        is_last = loop.agent.max_iterations is not None and entry["round"] >= loop.agent.max_iterations
        outcome = "exited" if exits else "exhausted" if is_last else None
        if not entry.get("skipped"):
            frame = self._activation_for(loop, entry).frame
            await in_worker(lambda: frame.emit(RoundEnded, round=entry["round"], outcome=outcome))
        entry["round"] += 1
        return None if outcome else loop.children[0].node

    async def _finish(self, place: Place, entry: Entry, next_agent: str | None = None) -> None:
        is_own = place is self._place and entry["span"] == self._activation.frame.span
        activation = self._activation if is_own else self._activation_for(place, entry)
        event = None
        if not (entry.get("ended") or entry.get("ending")):
            context = self._context(place, activation, entry)
            if event := await self._guarded(context, internals.after_agent(place.agent, context)):
                await self._take(event, place, activation)
        if entry.get("started"):
            activation.artifacts = self._activation.artifacts
            await in_worker(activation.finish, next_agent)
        elif event:
            await self._report_callback(activation, after_name(place.agent.name))

    def _activation_for(self, place: Place, entry: Entry) -> Activation:
        frame = self._activation.frame_for(f"{self._step.frame.task} {place.node}")
        outside = frame.path[: len(frame.path) - len(self._place.path)]
        frame = replace(frame, path=(*outside, *place.path), span=entry["span"])
        return Activation(self._step, frame, rounds=self._activation.rounds)

    async def _report_callback(self, activation: Activation, name: str) -> None:
        """As one of our workflows' hooks is reported, since its agent is not at work itself."""
        frame = activation.frame
        frame = replace(frame, path=(*frame.path, name), span=f"{frame.span}-{name}")
        shown = replace(activation, frame=frame, artifacts=self._activation.artifacts)
        activation.keys, activation.answer = {}, None
        await in_worker(shown.start)
        await in_worker(shown.finish)

    async def _guarded(self, context: InvocationContext, work: Any) -> Any:
        try:
            return await work
        except Exception as error:
            await internals.on_agent_error(self._place.agent, context, error)
            raise

    async def _take(self, event: Event, place: Place, activation: Activation) -> None:
        event = await self._step.add(event)
        activation.note(event)
        if not (target := event.actions.transfer_to_agent):
            return
        if (
            place is self._place
            and place.kind is LlmAgent
            and (event.get_function_responses() or not place.in_workflow)
        ):
            self._stack[-1]["transfer"] = target
        else:
            notify(
                f'A callback of "{place.agent.name}" asked for a transfer to "{target}", which was not made.'
            )

    def _note(self, event: Event) -> None:
        self._last = event
        if self._task and event.isolation_scope is None:
            event.isolation_scope = self._task.call.id
        self._branch["events"] = self._branch.get("events", 0) + 1
        if event.actions.escalate:
            self._mark("escalated")
            if (head := self._place.head) and event.author == head.agent.name:
                self._branch["exited"] = True  # ADK ends the `ParallelAgent` around it at once.
                self._stack[-1]["ended"] = True

    def _mark(self, mark: str) -> None:
        for each in (self._branch, *self._stack):
            each[mark] = True

    def _is_cut_off(self) -> bool:
        """Whether a branch has ended a `ParallelAgent` around it, or an agent around it was skipped."""
        head = self._place.head
        while head and head.parent:
            if any(self._branches[each.node].get("exited") for each in head.parent.children):
                return True
            head = head.parent.head
        return bool(self._branch.get("exited")) or any(each.get("skipped") for each in self._enclosing())

    def _enclosing(self) -> list[Entry]:
        entries, head = list(self._stack), self._place.head
        while head and head.parent:
            entries, head = [*self._branches[_branch_key(head.parent)]["stack"], *entries], head.parent.head
        return entries

    def _last_event_is_final(self) -> bool:
        branch = self._place.branch or ""
        own = (each for each in reversed(self._step.session.events) if (each.branch or "").startswith(branch))
        return (self._last or next(own)).is_final_response()

    async def _leave(self) -> None:
        step, branch = self._step, self._branch
        if self._stack and self._stack[-1]["span"] == self._activation.frame.span:
            self._stack[-1] |= {"answer": self._activation.answer, "artifacts": self._activation.artifacts}
        for entry in self._stack:
            if (place := self._places[entry["node"]]).is_workflow:
                entry["members"] = _members(place)
        await in_worker(self._activation.report_keys)
        if step.in_branch:  # The join publishes them, in the order that equally fast branches would give.
            held = [[branch["events"], each.id] for each in step.said]
            branch["said"], step.said = [*branch.get("said", ()), *held], []


def _members(place: Place) -> list[str]:
    return [getattr(place.kind, "__name__", ""), *(child.node for child in place.children)]


def _branch_key(place: Place) -> str:
    return place.head.node if place.head else ""
