"""How a run ended."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from graphtroupe.common.money import dollars
from graphtroupe.common.secrets import redacted
from graphtroupe.events import ApprovalNeeded, QuestionAsked, Status
from graphtroupe.files.file import File
from graphtroupe.files.stored import Read, Reference, file_from, reference
from graphtroupe.sessions.timeline import Timeline
from graphtroupe.sessions.timeline import Usage as Usage
from graphtroupe.sessions.timeline import no_usage as no_usage

_QUIET = "opacity:.7;font-size:.9em"
_CELL = "text-align:left;vertical-align:top"


@dataclass(frozen=True, kw_only=True)
class Result:
    """How a turn stands after a run: its status, reply, keys and cost."""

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
    sources: list[dict[str, str]] = field(default_factory=list)
    """The `title` and `url` of each page that the turn's tools or providers named, once each."""
    error: str | None = None
    """Why the turn failed, and what to do about it."""
    approvals: list[ApprovalNeeded] = field(default_factory=list)
    """The calls that a paused turn waits for."""
    asked: QuestionAsked | None = None
    """The question that the next message answers, with who asked it."""
    files: dict[str, File] = field(default_factory=dict)
    """What the turn's tools, steps and models produced, by name."""
    exception: BaseException | None = field(default=None, repr=False, compare=False)
    """What failed the turn, with its traceback."""

    @property
    def question(self) -> str | None:
        """The text of the question that the next message answers."""
        return self.asked.text if self.asked else None

    def _repr_html_(self) -> str:
        return _as_html(self)

    def to_json(self) -> dict[str, Any]:
        """The fields as JSON-shaped data, without `exception`."""
        data = {
            name: getattr(self, name)
            for name in ("status", "reply", "state", "thread", "usage", "cost", "error")
        }
        if self.files:
            data["files"] = [reference(file) for file in self.files.values()]
        if self.sources:
            data["sources"] = self.sources
        if self.asked:
            data["question"] = self.question
        if self.approvals:
            data["approvals"] = [
                {"id": waiting.call, "agent": waiting.agent, "name": waiting.name, "args": waiting.args}
                | ({"problem": waiting.problem} if waiting.problem else {})
                for waiting in self.approvals
            ]
        return data


def by_name(files: Iterable[Reference], read: Read) -> dict[str, File]:
    return {file["name"]: file_from(file, read) for file in files}


def with_totals(result: Result, turn: Timeline, read: Read) -> Result:
    sources = [{"title": title, "url": url} for url, title in turn.sources().items()]
    return replace(
        result,
        usage=turn.usage,
        cost=turn.spending.cost,
        sources=redacted(sources),
        files=by_name(turn.files(), read),
    )


def _as_html(result: Result) -> str:
    """For a notebook."""
    from graphtroupe.display.markup import data, prose, tag  # Its Markdown library is slow to import.

    usage = ", ".join(f"{name.replace('_', ' ')}: {number:,}" for name, number in result.usage.items())
    usage += f", cost: {dollars(result.cost)}"
    waiting = [
        (tag("p", f"{call.agent or 'The graph'} waits for an answer to {call.name}:"), data(call.args))
        for call in result.approvals
    ]
    rows = [
        tag("tr", tag("th", name, style=_CELL), tag("td", data(value), style=_CELL))
        for name, value in result.state.items()
    ]
    return str(
        tag(
            "div.tex2jax_ignore.mathjax_ignore",  # Or "$120 to $135" would be set as a formula.
            result.reply and prose(result.reply),
            result.error and tag("p", result.error, style="color:#e5484d"),
            waiting,
            result.files and tag("p", f"Files: {', '.join(result.files)}"),
            result.asked and (tag("p", f"{result.asked.agent} asks:"), prose(result.asked.text)),
            rows and tag("details", tag("summary", f"Keys: {', '.join(result.state)}"), tag("table", rows)),
            tag("p", tag("b", result.status), f" · {usage} · thread {result.thread}", style=_QUIET),
            style="border-left:3px solid #7c6cf0;padding-left:12px",
        )
    )
