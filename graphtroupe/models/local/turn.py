"""What a request does not say about the turn so far. A small model needs it, so as not to go in circles."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from graphtroupe.runtime.frame import current_frame

TRANSFER, EXIT = "transfer_to_agent", "exit_loop"


@dataclass
class _Notes:
    ruled_out: dict[str, set[str]] = field(default_factory=dict)
    """For an agent that was just handed the message, the agents that it was preferred to."""
    answered: set[str] = field(default_factory=set)
    """Spans that gave a typed answer."""


class Turn:
    """As the agent that is being asked sees it."""

    def __init__(self) -> None:
        frame = current_frame()
        self._notes: _Notes = frame.run.shared(_Notes, _Notes) if frame else _Notes()
        self.path, self._span = (frame.path, frame.span) if frame else ((), "")
        self._agent = self.path[-1] if self.path else ""

    @property
    def answered(self) -> bool:
        """Whether the agent gave a typed answer. If so, this request asks to correct it."""
        return self._span in self._notes.answered

    def note_answer(self) -> None:
        if self._span:
            self._notes.answered.add(self._span)

    def open_targets(self, targets: dict[str, str]) -> dict[str, str]:
        """An agent that was just handed the message does not pass it back or sideways."""
        ruled_out = self._notes.ruled_out.pop(self._agent, set())
        return {name: text for name, text in targets.items() if name not in ruled_out}

    def note_transfer(self, target: str, targets: Iterable[str]) -> None:
        # A parent may know better, and is free to hand the message on, or back.
        self._notes.ruled_out[target] = set() if target in self.path else {self._agent, *targets}


def targets_of(transfer: dict[str, Any]) -> dict[str, str]:
    """The agents that the transfer tool offers, with their descriptions."""
    described = dict(re.findall(r"^- ([^:\n]+): (.+)", transfer.get("description", ""), re.MULTILINE))
    names = transfer["parameters"]["properties"]["agent_name"]["enum"]
    return {name: described.get(name, name) for name in names}
