"""What a turn did, read from its result and its timeline."""

from dataclasses import dataclass
from typing import Any

from graphtroupe.declare.tools import EXIT, TRANSFER
from graphtroupe.events import AgentFinished, AgentStarted, ToolStarted, Transferred
from graphtroupe.format import after_name, before_name
from graphtroupe.nodes.summary import summary_name
from graphtroupe.nodes.transfer import ARGUMENT
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.timeline import Timeline


@dataclass(frozen=True)
class ToolUse:
    """A call that an agent made."""

    name: str
    args: dict[str, Any]
    control: bool
    """True for a transfer and for `exit_loop`."""
    nested: bool
    """True inside a block used as a tool."""


@dataclass(frozen=True)
class Trajectory:
    result: Result
    speaker: str | None
    """Who gave the reply."""
    route: list[tuple[str, ...]]
    """The path of each agent and step, in the order in which they began."""
    calls: list[ToolUse]

    @property
    def tools(self) -> list[ToolUse]:
        return [call for call in self.calls if not call.control]

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self.result, name) for name in ("status", "reply", "state", "error")},
            **({"question": self.result.question} if self.result.asked else {}),
            "route": [path[-1] for path in self.route],
            "tools": [{"name": call.name, "args": call.args} for call in self.tools],
        }


def trajectory_of(result: Result, speaker: str | None, timeline: Timeline) -> Trajectory:
    route = []
    # The calls of one reply start at once, so they are put back in the reply's order.
    replies: dict[str, dict[int, ToolUse]] = {}
    for number, event in enumerate(timeline.distinct_events()):
        activation = timeline.activations.get(event.span)
        nested = bool(activation and activation.started.parent_call)
        match event:
            case AgentStarted() if event.agent.endswith((before_name(""), after_name(""))):
                pass  # A workflow's hook is no stop on the route.
            case AgentStarted(path=(*_, owner, name)) if name == summary_name(owner):
                pass  # Whether one is due says nothing of what the agents did.
            case AgentStarted() | Transferred(kept=True):
                route.append(event.path)
            case ToolStarted():
                reply, dot, index = event.call.rpartition(".")
                use = ToolUse(event.name, event.args, event.name in (TRANSFER, EXIT), nested)
                replies.setdefault(reply or event.call, {})[int(index) if dot else 0] = use
            case Transferred():
                replies[str(number)] = {0: ToolUse(TRANSFER, {ARGUMENT: event.to}, True, nested)}
            case AgentFinished(exited_loop=True):
                replies[str(number)] = {0: ToolUse(EXIT, {}, True, nested)}
    calls = [uses[index] for uses in replies.values() for index in sorted(uses)]
    return Trajectory(result, speaker, route, calls)
