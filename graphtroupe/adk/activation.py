"""One piece of work by one agent: where its events belong, and what its calls are named after."""

import hashlib
import itertools
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from google.adk.agents import InvocationContext
from google.adk.events import Event

from graphtroupe.adk import internals
from graphtroupe.adk.artifacts import Entry, files_of
from graphtroupe.adk.step import Step, answer_in, shown_keys
from graphtroupe.events import AgentFinished, AgentStarted, KeysWritten, Transferred
from graphtroupe.runtime.frame import Frame


@dataclass
class Activation:
    step: Step
    frame: Frame
    parent_call: str | None = None
    rounds: dict[str, int] = field(default_factory=dict)
    started: bool = False
    answer: str | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    """What it wrote outside tool calls, and has not yet reported."""
    artifacts: list[Entry] = field(default_factory=list)
    """The same for artifacts."""
    part: Any = None
    """Set when the node runs only a part of the agent's loop."""
    replies: tuple[list[str], ...] = field(default_factory=lambda: ([],))
    """The model calls that no tool call has followed yet: the node's, then those of each call around it."""
    _counts: Counter[str] = field(default_factory=Counter)

    def next_id(self, kind: str) -> str:
        """An id that is the same when the node runs again, however its concurrent work is timed."""
        self._counts[kind] += 1
        return f"{self.frame.task}-{kind}{self._counts[kind] - 1}"

    def frame_for(self, id: str) -> Frame:
        """A frame whose own ids follow from `id`."""
        task = hashlib.sha256(id.encode()).hexdigest()[:14]
        return replace(self.frame, task=task, counter=itertools.count())

    def child(self, agent: str) -> "Activation":
        """For an agent that this one's code runs. The node may be named after it."""
        if self.frame.agent == agent and not self.started:
            return self
        frame = self.frame_for(self.next_id(agent))
        frame = replace(frame, path=(*frame.path, agent), span=frame.task)
        return Activation(self.step, frame, self.parent_call, self.rounds, replies=self.replies)

    def inside(self, call: str, index: int) -> "Activation":
        """What the agents that a tool call runs are children of."""
        frame = replace(self.frame_for(call), place=(*self.frame.place, index))
        return Activation(self.step, frame, call, self.rounds, started=True, replies=(*self.replies, []))

    def commit_to(self, call: str) -> None:
        """Before a tool starts. If the node runs again, it is given the replies that led here."""
        if receipts := self.frame.run.receipts:
            tasks = [each.pop() for each in self.replies for _ in range(len(each))]
            receipts.make_final(call, tasks)

    def start(self) -> None:
        self.started = True
        self.frame.emit(AgentStarted, parent_call=self.parent_call, rounds=self.rounds)

    def note(self, event: Event) -> None:
        """Call it with each of the agent's own events."""
        if event.partial:
            return
        if not event.get_function_responses():
            self.keys |= shown_keys(event.actions.state_delta)
        self.answer = self.frame.run.redact(answer_in(event)) or self.answer

    def report_keys(self) -> None:
        if self.keys:
            self.frame.emit(KeysWritten, keys=self.keys)
            self.keys = {}

    def finish(self, transfer_to: str | None = None) -> None:
        if transfer_to:
            self.frame.emit(Transferred, to=transfer_to)
        self.frame.emit(AgentFinished, answer=self.answer, keys=self.keys, files=files_of(self.artifacts))
        self.keys, self.artifacts[:] = {}, []


current: ContextVar[Activation] = ContextVar("graphtroupe_adk_activation")
"""The node's, or inside a tool call that call's."""


def activation_of(context: InvocationContext) -> Activation:
    """A context that one of ADK's own runners made, as for an `AgentTool`, carries none."""
    found: Activation | None = internals.attached(context)
    return found or current.get()
