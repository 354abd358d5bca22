"""What a turn did, read from its result and its events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphtroupe.declare.tools import EXIT, TRANSFER
from graphtroupe.events import AgentFinished, AgentStarted, Event, ToolStarted, Transferred
from graphtroupe.nodes.transfer import ARGUMENT
from graphtroupe.sessions.result import Result


@dataclass(frozen=True)
class Made:
    """A call that an agent made."""

    name: str
    args: dict[str, Any]
    control: bool
    """True for a transfer and for `exit_loop`."""
    nested: bool
    """True inside a block used as a tool."""


@dataclass(frozen=True)
class Seen:
    result: Result
    speaker: str | None
    """Who gave the reply."""
    route: list[tuple[str, ...]]
    """The path of each agent and step, in the order in which they began."""
    calls: list[Made]

    @property
    def tools(self) -> list[Made]:
        return [call for call in self.calls if not call.control]

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: getattr(self.result, name) for name in ("status", "reply", "state", "error")},
            "route": [path[-1] for path in self.route],
            "tools": [{"name": call.name, "args": call.args} for call in self.tools],
        }


def observe(result: Result, speaker: str | None, events: Sequence[Event]) -> Seen:
    began = (e for e in events if isinstance(e, AgentStarted) or (isinstance(e, Transferred) and e.kept))
    route = {(event.span, event.path): event.path for event in began}  # A resume starts one again.
    return Seen(result, speaker, list(route.values()), _calls(events))


def _calls(events: Sequence[Event]) -> list[Made]:
    nested = {event.span for event in events if isinstance(event, AgentStarted) and event.parent_call}
    # The calls of one reply start at once, so they are put back in the reply's order.
    replies: dict[str, dict[int, Made]] = {}
    for number, event in enumerate(events):
        inside = event.span in nested
        if isinstance(event, ToolStarted):
            reply, dot, index = event.call.rpartition(".")
            made = Made(event.name, event.args, event.name in (TRANSFER, EXIT), inside)
            replies.setdefault(reply or event.call, {}).setdefault(int(index) if dot else 0, made)
        elif isinstance(event, Transferred) and not event.kept:
            replies[str(number)] = {0: Made(TRANSFER, {ARGUMENT: event.to}, True, inside)}
        elif isinstance(event, AgentFinished) and event.exited_loop:
            replies[str(number)] = {0: Made(EXIT, {}, True, inside)}
    return [calls[index] for calls in replies.values() for index in sorted(calls)]
