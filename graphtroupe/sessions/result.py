"""How a run ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_jsonable_python

from graphtroupe.declare.exact import visible
from graphtroupe.events import ApprovalNeeded, Status
from graphtroupe.sessions.timeline import Usage as Usage
from graphtroupe.sessions.timeline import no_usage as no_usage


@dataclass(frozen=True, kw_only=True)
class Result:
    status: Status
    reply: str | None = None
    """The turn's last answer. None unless the turn is done."""
    state: dict[str, Any] = field(default_factory=dict)
    """The keys that are set."""
    thread: str | None = None
    usage: Usage = field(default_factory=no_usage)
    """For the whole turn, with the runs before a resume."""
    cost: float | None = 0.0
    """Of the same calls, in US dollars. None if the price of any is unknown."""
    error: str | None = None
    approvals: list[ApprovalNeeded] = field(default_factory=list)
    """What a paused turn waits for."""
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    """What failed the turn, with its traceback."""

    def _repr_html_(self) -> str:
        from graphtroupe.display.notebook import result_html

        return result_html(self)

    def to_json(self) -> dict[str, Any]:
        data = {
            name: getattr(self, name)
            for name in ("status", "reply", "state", "thread", "usage", "cost", "error")
        }
        if self.approvals:
            data["approvals"] = [
                {"id": waiting.call, "agent": waiting.agent, "name": waiting.name, "args": waiting.args}
                | ({"problem": waiting.problem} if waiting.problem else {})
                for waiting in self.approvals
            ]
        return data


def keys_in(values: Mapping[str, Any]) -> dict[str, Any]:
    public = {
        name: value for name, value in values.items() if name != "messages" and not name.startswith("_")
    }
    return dict(to_jsonable_python(visible(public), fallback=str, bytes_mode="base64"))


def reply_in(values: Mapping[str, Any]) -> str | None:
    last = (values.get("messages") or [None])[-1]
    return str(last.text) if last is not None and getattr(last, "type", None) == "ai" else None
