"""Calls that the journal shows as finished are not made again.

A node's checkpoint comes only at its end, and LangGraph runs an unfinished node from its start. So
the journal keeps each usable reply and each tool's result, and the rerun is handed those.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from pydantic_core import to_jsonable_python

from graphtroupe.events import Event, ModelFinished, ToolFinished, ToolStarted
from graphtroupe.format import APPROVED, message_data, stored_reply

_Journal = Sequence[Mapping[str, Any]]

_LED_BY = "led_by"


@dataclass
class Writes:
    """What code did through its `Context`. The fields' names are stored."""

    keys: dict[str, Any] = field(default_factory=dict)
    """In stored form."""
    exits: bool = False
    """Whether it ended the loop."""
    files: list[dict[str, Any]] = field(default_factory=list)
    """References to the files in its result."""


@dataclass(frozen=True)
class ToolResult:
    """All that a tool call gives. Its receipt must hold every field, or a resume would lose it."""

    text: str
    """What the model is given."""
    error: str | None = None
    writes: Writes = field(default_factory=Writes)


@dataclass(frozen=True)
class ToolReceipt:
    name: str
    args: dict[str, Any]
    result: ToolResult
    interrupted: bool
    """Whether the tool may have called `interrupt` itself."""


@dataclass(frozen=True)
class ReplyReceipt:
    call: str
    """The id of the model call that gave it."""
    reply: AIMessage


class Receipts:
    """What a turn's journal knows of its calls. Plain `invoke` has no journal, and so no receipts."""

    def __init__(self, journal: _Journal = (), reusable: _Journal = ()) -> None:
        """`reusable` is the part of the `journal` whose calls are not to be made again."""
        self.tools = finished_tools(reusable)
        """By call id."""
        self.given_up: dict[str, Any] = {}
        """What tools wrote in the turn before, if it was given up."""
        self.given_up_calls: dict[str, tuple[tuple[str, ...], ToolReceipt]] = {}
        """That turn's finished calls by id, each with its agent's path."""
        self.asked: dict[str, str] = {}
        """The tool of each call that a person was asked about."""
        self.unsettled: set[str] = set()
        """The calls that an earlier run was allowed to make, and that nobody has been shown since."""
        for record in journal:
            self.unsettled.update(record.get(APPROVED, ()))
            if record["event"] == "ApprovalNeeded":
                self.asked[record["call"]] = record["name"]
                self.unsettled.discard(record["call"])
        self._replies: defaultdict[str, deque[Mapping[str, Any]]] = defaultdict(deque)
        for record in reusable[_since_failure(reusable) :]:  # The replies may be what failed the turn.
            if record["event"] == "ModelFinished" and "receipt" in record:
                self._replies[record["receipt"]["request"]].append(record)
        self.final = _final_replies(reusable)
        """By task, the record of each reply that `make_final` was told of."""
        self._unstored: dict[str, dict[str, Any]] = {}
        self._led_by: dict[str, list[str]] = {}

    def take_reply(self, task: str, digest: str) -> ReplyReceipt | None:
        kept = self._replies.get(digest)
        if (record := self.final.get(task) or (kept.popleft() if kept else None)) is None:
            return None
        return ReplyReceipt(record["call"], AIMessage(**record["receipt"]["reply"]))

    def make_final(self, call: str, tasks: list[str]) -> None:
        """For a node that both asks a model and runs its tools. Call it before `ToolStarted` is emitted.

        Other replies would lead to other calls, and so run a tool twice. So the one reply of each of
        `tasks` stands, even if the turn fails or the request changes. So does any result of `call`.
        """
        self._led_by[call] = tasks

    def keep_reply(self, call: str, digest: str, reply: AIMessage) -> None:
        """Call it before the `ModelFinished` of `call` is emitted."""
        data = to_jsonable_python(stored_reply(reply), fallback=str, bytes_mode="base64")
        self._unstored[call] = {"request": digest, "reply": data}

    def keep_writes(self, call: str, writes: Writes) -> None:
        """Call it before the `ToolFinished` of `call` is emitted, so that both are stored or neither."""
        if writes != Writes():
            self._unstored[call] = dict(vars(writes))

    def beside(self, event: Event) -> dict[str, Any]:
        """What the journal stores in the same record as the event."""
        if isinstance(event, ToolStarted) and event.call in self._led_by:
            return {_LED_BY: self._led_by.pop(event.call)}
        ends_call = isinstance(event, ModelFinished | ToolFinished)
        receipt = self._unstored.pop(getattr(event, "call", ""), None) if ends_call else None
        return {"receipt": receipt} if receipt else {}


def request_digest(
    task: str, path: tuple[str, ...], messages: Sequence[BaseMessage], tools: list[str]
) -> str:
    """Tells a task's requests apart. Their middle is the history, which a rerun finds as it was."""
    ends = [message_data(message) for message in (messages[0], *messages[-2:])]
    return hashlib.sha256(ascii((task, path, len(messages), ends, tools)).encode()).hexdigest()[:16]


def finished_tools(journal: _Journal) -> dict[str, ToolReceipt]:
    """A call that went wrong before the turn failed gets another try."""
    fresh = _since_failure(journal)
    started: dict[str, Mapping[str, Any]] = {}
    interrupted: set[str] = set()
    finished = {}
    for index, record in enumerate(journal):
        call = record.get("call", "")
        if record["event"] == "ToolStarted":
            started.setdefault(call, record)
        elif record["event"] == "ApprovalNeeded" and record["name"] == "interrupt":
            interrupted.update(started)  # It may have come from any call that was under way.
        elif record["event"] == "ToolFinished" and call in started:
            writes = Writes(**record.get("receipt", {}))
            start, result = started.pop(call), ToolResult(record["result"], record["error"], writes)
            if index >= fresh or not result.error or (_LED_BY in start and "receipt" in record):
                finished[call] = ToolReceipt(record["name"], start["args"], result, call in interrupted)
    return finished


def _final_replies(journal: _Journal) -> dict[str, Mapping[str, Any]]:
    latest: dict[str, Mapping[str, Any]] = {}
    final: dict[str, Mapping[str, Any]] = {}
    for record in journal:
        if record["event"] == "ModelFinished" and "receipt" in record:
            latest[record["call"].rpartition("-m")[0]] = record
        final |= {task: latest[task] for task in record.get(_LED_BY, ()) if task in latest}
    return final


def _since_failure(journal: _Journal) -> int:
    failed = (index + 1 for index, record in enumerate(journal) if record.get("status") == "failed")
    return max(failed, default=0)
