"""Calls that the journal shows as finished are not made again.

A node's checkpoint comes only at its end, and LangGraph runs an unfinished node from its start. So
the journal keeps each usable reply intact, beside its `ModelFinished`, and hands it to the rerun.
"""

import hashlib
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage
from pydantic_core import to_jsonable_python

from graphtroupe.format import message_data, stored_reply
from graphtroupe.models.base import Model
from graphtroupe.models.request import ModelRequest
from graphtroupe.nodes.tool_call import Finished
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.outside import Ask, Outside

Record = dict[str, Any]
"""An event as it is stored."""


class Receipts(Outside):
    def __init__(self, journal: Sequence[Record]) -> None:
        self._now = threading.local()
        self._kept: defaultdict[str, deque[Record]] = defaultdict(deque)
        for record in journal[_since_failure(journal) :]:  # The replies may be what failed the turn.
            if "receipt" in record:
                self._kept[record["receipt"]["request"]].append(record)

    def reply(self, frame: Frame, model: Model, request: ModelRequest, ask: Ask) -> AIMessage:
        digest = _digest(frame, request)
        if kept := self._kept.get(digest):
            record = kept.popleft()
            while next(frame.counter) < int(record["call"].rpartition("-m")[2]):
                pass  # The node's later calls must get the ids that they had.
            return AIMessage(**record["receipt"]["reply"])
        self._now.request = digest
        return ask(model)

    def heard(self, reply: AIMessage) -> None:
        self._now.reply = reply

    def latest(self) -> Record:
        """What to store with the `ModelFinished` that this thread is emitting."""
        now = vars(self._now)
        if not {"request", "reply"} <= now.keys():
            return {}
        reply = to_jsonable_python(stored_reply(now.pop("reply")), fallback=str, bytes_mode="base64")
        return {"receipt": {"request": now.pop("request"), "reply": reply}}


def finished_tools(journal: Sequence[Record]) -> dict[str, Finished]:
    """By call id. A call that went wrong before the turn failed gets another try."""
    fresh = _since_failure(journal)
    started: dict[str, Record] = {}
    interrupted: set[str] = set()
    finished = {}
    for index, record in enumerate(journal):
        call = record.get("call", "")
        if record["event"] == "ToolStarted":
            started.setdefault(call, record)
        elif record["event"] == "ApprovalNeeded" and record["name"] == "interrupt":
            interrupted.update(started)  # It may have come from any call that was under way.
        elif record["event"] == "ToolFinished" and call in started:
            args, text, error = started.pop(call)["args"], record["result"], record["error"]
            if index >= fresh or not error:
                finished[call] = Finished(record["name"], args, text, error, call in interrupted)
    return finished


def _since_failure(journal: Sequence[Record]) -> int:
    failed = (index + 1 for index, record in enumerate(journal) if record.get("status") == "failed")
    return max(failed, default=0)


def _digest(frame: Frame, request: ModelRequest) -> str:
    """Tells a task's requests apart. Their middle is the history, which a rerun finds as it was."""
    ends = [message_data(message) for message in (request.messages[0], *request.messages[-2:])]
    parts = (frame.task, frame.path, len(request.messages), ends, [tool["name"] for tool in request.tools])
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
