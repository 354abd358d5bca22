"""The typed events of a turn. Every front end is drawn from these alone.

Events are stored and sent over the wire as JSON, so a field may be added, with a default, but
never renamed. Ids are stable: work that is redone after a retry or a crash starts again under
the id it had, and what came under that id before is void.
"""

import time
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Status = Literal["done", "paused", "stopped", "failed"]


@dataclass(frozen=True, kw_only=True)
class Event:
    """What every event has: where in the tree it happened, and when."""

    path: tuple[str, ...] = ()
    """Block names from the root down to the block that is working. Empty for the turn itself."""
    span: str = ""
    """Identifies one activation of that block, so that loop rounds and items stay apart."""
    time: float = field(default_factory=time.time)

    @property
    def agent(self) -> str:
        """The name of the block that is working, or "" for the turn itself."""
        return self.path[-1] if self.path else ""

    def to_json(self) -> dict[str, Any]:
        """The fields, with the class's name under "event". `from_json` reads it back."""
        return {"event": type(self).__name__, **vars(self)}


@dataclass(frozen=True, kw_only=True)
class TurnStarted(Event):
    """The first event of every run, whether it begins a turn or resumes one."""

    message: str
    attachments: list[str] = field(default_factory=list)
    resumed: bool = False
    id: str | None = None
    """What the sender called the message that began this run."""
    digest: str | None = None
    """Of the id and the content, by which a repeat is known."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """The inputs that came with the message, as they are shown. A run that resumes has none."""


@dataclass(frozen=True, kw_only=True)
class TurnEnded(Event):
    """The last event of every run."""

    status: Status
    reply: str | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class AgentStarted(Event):
    """An agent, a `Step` or a `Switch` began."""

    parent_call: str | None = None
    """The tool call that it works for, when it runs inside a block used as a tool."""
    rounds: dict[str, int] = field(default_factory=dict)
    """The round, from 1, of each enclosing loop."""
    items: dict[str, int] = field(default_factory=dict)
    """The item, from 0, of each enclosing `ForEach`."""


@dataclass(frozen=True, kw_only=True)
class AgentFinished(Event):
    """An agent or a `Step` ended without an error."""

    answer: str | None = None
    """None after a transfer, a bare `exit_loop` or a silent `Step`."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The keys that it wrote."""
    exited_loop: bool = False
    files: list[dict[str, Any]] = field(default_factory=list)
    """The `name`, `media_type`, `size` and `sha256` of each file that a `Step` returned."""


@dataclass(frozen=True, kw_only=True)
class AgentFailed(Event):
    """An agent or a `Step` ended with an error."""

    error: str


@dataclass(frozen=True, kw_only=True)
class ModelStarted(Event):
    """One attempt at a model call. `Session.request` gives its whole request."""

    call: str
    model: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    """The request, less what is stored elsewhere: earlier turns, tool results and image data."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """The output schema and generation settings, where set."""


@dataclass(frozen=True, kw_only=True)
class Text(Event):
    """A piece of a reply as it streams. Not stored."""

    call: str
    text: str
    from_code: bool = False
    """True if the call is `ask_model`'s, and so not an `Agent`'s own."""


@dataclass(frozen=True, kw_only=True)
class ModelFinished(Event):
    """An attempt at a model call ended, with a reply or with an `error`."""

    call: str
    text: str = ""
    """If the call was not `answered`, as much as had streamed."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    error: str | None = None
    """Why the attempt was thrown away. Text streamed under `call` is then void."""
    answered: bool = True
    """False when the provider gave no reply at all, which costs no budget."""
    stopped: bool = False
    """The run ended under the call. Nothing was wrong with the call itself."""
    model: str = ""
    """The model that served the call, as the provider names it. Empty if it did not say."""
    cached_tokens: int = 0
    """The part of `input_tokens` that was read from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of `input_tokens` that was written to it, where that has a price of its own."""
    reasoning_tokens: int = 0
    """The part of `output_tokens` that was spent on thinking."""
    cost: float | None = None
    """In US dollars, at the prices of the day. None if the price or the tokens were unknown."""
    thoughts: str = ""
    """The model's thinking, or the provider's summary of it."""
    sources: list[dict[str, str]] = field(default_factory=list)
    """The `title` and `url` of each page that the provider says the reply rests on."""
    provider_tools: list[dict[str, Any]] = field(default_factory=list)
    """The `name`, `args` and `result` of each tool that the provider ran itself, such as a search."""
    media: list[str] = field(default_factory=list)
    """The kind of each image, sound or file in the reply."""
    files: list[dict[str, Any]] = field(default_factory=list)
    """The `name`, `media_type`, `size` and `sha256` of each file in the reply."""


@dataclass(frozen=True, kw_only=True)
class ToolStarted(Event):
    """A tool call began. Its `ToolFinished` has the same `call`."""

    call: str
    name: str
    args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ToolFinished(Event):
    """A tool call ended, with a result or with an `error`."""

    call: str
    name: str
    result: str = ""
    """The text that the model was given."""
    error: str | None = None
    sources: list[dict[str, str]] = field(default_factory=list)
    """The `title` and `url` of each page named in the result."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The keys that the call and its hooks wrote."""
    files: list[dict[str, Any]] = field(default_factory=list)
    """The `name`, `media_type`, `size` and `sha256` of each file in the result."""


@dataclass(frozen=True, kw_only=True)
class KeysWritten(Event):
    """Hooks wrote keys, outside any tool call."""

    keys: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ApprovalNeeded(Event):
    """A tool call waits for a person. `call` is the id to answer."""

    call: str
    name: str
    """The tool, or "interrupt" for a hand-written one, whose value is in `args`."""
    args: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None
    """Why it is asked about again: an edit was refused, or an approved run of it left no result."""


@dataclass(frozen=True, kw_only=True)
class QuestionAsked(Event):
    """An `Ask` or a call of `ask_user` waits for the user's next message."""

    call: str
    """Identifies this try at the question."""
    text: str
    """What to show. It begins with the `problem`, if there is one."""
    problem: str | None = None
    """Why the last answer was not taken."""


@dataclass(frozen=True, kw_only=True)
class QuestionAnswered(Event):
    """A message came for the question `call`. If it does not fit, another `QuestionAsked` follows."""

    call: str
    text: str
    attachments: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Transferred(Event):
    """An agent handed the conversation to the block named in `to`."""

    to: str
    kept: bool = False
    """True when a supervisor handed straight to its active specialist, with no model call."""


@dataclass(frozen=True, kw_only=True)
class CaseChosen(Event):
    """A `Switch` decided."""

    value: Any
    to: str | None = None
    """The block that runs, or None if the case does nothing."""
    by_default: bool = False
    """True when no case names the value."""


@dataclass(frozen=True, kw_only=True)
class RoundEnded(Event):
    """A `Loop` finished a round. Rounds count from 1."""

    round: int
    outcome: Literal["exited", "exhausted"] | None = None
    """None when another round follows."""


@dataclass(frozen=True, kw_only=True)
class ItemsListed(Event):
    """A `ForEach` began."""

    items: list[Any]


@dataclass(frozen=True, kw_only=True)
class ItemFinished(Event):
    """A `ForEach` finished an item. Items count from 0."""

    index: int


@dataclass(frozen=True, kw_only=True)
class BranchSkipped(Event):
    """An optional branch failed, and the turn went on without it."""

    error: str


@dataclass(frozen=True, kw_only=True)
class Notice(Event):
    """Something that the user should know: a retry, a fallback, a trimmed history."""

    text: str


@dataclass(frozen=True, kw_only=True)
class Progress(Event):
    """A line from `context.progress`, or a long preparation, such as the first model download. Not stored."""

    label: str
    done: int
    total: int | None = None
    from_code: bool = False
    """True if a tool, step or hook gave the `label`, through `context.progress`."""
    call: str | None = None
    """The tool call that it is about, if any."""


_KINDS = {kind.__name__: (kind, {f.name for f in fields(kind)}) for kind in Event.__subclasses__()}


def from_json(data: Any) -> Event | None:
    """The event that `to_json` wrote, or None for other data, such as a newer release's events."""
    if not isinstance(data, dict) or str(data.get("event")) not in _KINDS:
        return None
    kind, names = _KINDS[data["event"]]
    known = {name: value for name, value in data.items() if name in names}
    return kind(**{**known, "path": tuple(data.get("path", ()))})
