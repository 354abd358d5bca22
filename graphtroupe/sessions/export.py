"""A conversation written out, as JSON for programs or as Markdown for people."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from graphtroupe import events
from graphtroupe.events import Event
from graphtroupe.sessions.journal import usage_of
from graphtroupe.storage.store import Conversation

Turns = Sequence[Sequence[Event]]


def as_json(row: Conversation, turns: Turns) -> str:
    listed = [
        {**_summary(turn), "usage": usage_of(turn), "events": [event.to_json() for event in turn]}
        for turn in turns
    ]
    return json.dumps({"format": 1, **vars(row), "turns": listed}, ensure_ascii=False, indent=2) + "\n"


def as_markdown(row: Conversation, turns: Turns) -> str:
    parts = [
        f"# {_inline(row.title or row.thread)}",
        f"Graph {_code(row.graph)}, thread {_code(row.thread)}.",
    ]
    for number, turn in enumerate(turns, 1):
        parts += [f"## Turn {number}", *_turn(turn)]
    return "\n\n".join(parts) + "\n"


def _summary(turn: Sequence[Event]) -> dict[str, Any]:
    began = next(event for event in turn if isinstance(event, events.TurnStarted))
    ended = turn[-1] if isinstance(turn[-1], events.TurnEnded) else events.TurnEnded(status="stopped")
    asked = {"message": began.message, "attachments": began.attachments}
    return {**asked, "status": ended.status, "reply": ended.reply, "error": ended.error}


def _turn(turn: Sequence[Event]) -> Iterator[str]:
    summary = _summary(turn)
    yield from ("**User**", _block(summary["message"]))
    if summary["attachments"]:
        yield f"Attached: {', '.join(map(_code, summary['attachments']))}"
    arguments = {event.call: event.args for event in turn if isinstance(event, events.ToolStarted)}
    last_answer = None
    for event in _without_repeats(turn):
        who = f"**{_inline(event.agent)}**"
        match event:
            case events.AgentFinished(answer=str(answer)):
                last_answer = answer
                yield from (who, _block(answer))
            case events.ToolFinished():
                yield f"{who} called {_call(event.name, arguments.get(event.call, {}))}"
                yield _block(event.result)
            case events.ApprovalNeeded():
                yield f"{who if event.agent else 'The graph'} asked about {_call(event.name, event.args)}"
            case events.Transferred(kept=False):
                yield f"{who} handed over to **{_inline(event.to)}**."
            case events.BranchSkipped():
                yield f"The turn went on without {who}: {_inline(event.error)}"
            case events.Notice():
                yield f"Note: {_inline(event.text)}"
    if summary["reply"] not in (None, last_answer):
        yield from ("**Reply**", _block(summary["reply"]))
    if summary["status"] != "done":
        yield f"This turn ended as {summary['status']}. {_inline(summary['error'] or '')}".strip()


def _without_repeats(turn: Sequence[Event]) -> list[Event]:
    """Work that was redone after a crash has the ids that it had. Its last telling counts."""
    latest: dict[Any, Event] = {}
    for event in turn:
        which = getattr(event, "call", None) or getattr(event, "text", None)
        latest[type(event), event.span, which] = event
    return list(latest.values())


def _call(name: str, args: dict[str, Any]) -> str:
    return _code(f"{name}({json.dumps(args, ensure_ascii=False)})")


def _ticks(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def _block(text: str) -> str:
    """Fenced, so that a viewer fetches no image and runs no HTML that a model or a web page wrote."""
    return f"{_ticks(text, 3)}text\n{text}\n{_ticks(text, 3)}"


def _code(text: str) -> str:
    pad = " " * ("`" in text)
    return f"{_ticks(text, 1)}{pad}{' '.join(text.split())}{pad}{_ticks(text, 1)}"


def _inline(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&$~|])", r"\\\1", " ".join(text.split()))
