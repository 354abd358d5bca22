"""A conversation written out, as JSON for programs or as Markdown for people."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from graphtroupe import events
from graphtroupe.common.money import dollars
from graphtroupe.events import Event
from graphtroupe.files.results import describe
from graphtroupe.files.stored import Read, file_from, keep
from graphtroupe.sessions.timeline import Timeline, fold
from graphtroupe.storage.store import Conversation

Turns = Sequence[Sequence[Event]]


def as_json(row: Conversation, turns: Turns, read: Read) -> str:
    listed = [{**_summary(fold(turn), read), "events": [event.to_json() for event in turn]} for turn in turns]
    return json.dumps({"format": 1, **vars(row), "turns": listed}, ensure_ascii=False, indent=2) + "\n"


def as_markdown(row: Conversation, turns: Turns) -> str:
    parts = [
        f"# {_inline(row.title or row.thread)}",
        f"Graph {_code(row.graph)}, thread {_code(row.thread)}.",
    ]
    for number, turn in enumerate(turns, 1):
        parts += [f"## Turn {number}", *_turn(fold(turn))]
    return "\n\n".join(parts) + "\n"


def _summary(turn: Timeline, read: Read) -> dict[str, Any]:
    names = ("message", "attachments", "status", "reply", "error", "usage")
    files = [keep(file_from(file, read), None) for file in turn.files()]
    return (
        {name: getattr(turn, name) for name in names}
        | ({"files": files} if files else {})
        | {"cost": turn.spending.cost, "costs": turn.costs()}
    )


def _from_user(text: str, attachments: Sequence[str]) -> Iterator[str]:
    yield from ("**User**", _block(text))
    if attachments:
        yield f"Attached: {', '.join(map(_code, attachments))}"


def _turn(turn: Timeline) -> Iterator[str]:
    yield from _from_user(turn.message, turn.attachments)
    last_answer = None
    for event in turn.distinct_events():
        who = f"**{_inline(event.agent)}**"
        match event:
            case events.AgentFinished(answer=str(answer)):
                last_answer = answer
                yield from (who, _block(answer))
            case events.ToolFinished():
                yield f"{who} called {_call(event.name, turn.last_tool_attempt[event.call].started.args)}"
                yield _block(event.result)
                yield from _writes(who, event.keys)
            case events.KeysWritten():
                yield from _writes(who, event.keys)
            case events.ApprovalNeeded():
                yield f"{who if event.agent else 'The graph'} asked about {_call(event.name, event.args)}"
            case events.QuestionAsked():
                yield from (f"{who} asked", _block(event.text))
            case events.QuestionAnswered():
                yield from _from_user(event.text, event.attachments)
            case events.Transferred(kept=False):
                yield f"{who} handed over to **{_inline(event.to)}**."
            case events.CaseChosen():
                chosen = f"**{_inline(event.to)}**" if event.to else "nothing"
                yield f"{who} chose {chosen} for {_code(json.dumps(event.value, ensure_ascii=False))}."
            case events.BranchSkipped():
                yield f"The turn went on without {who}: {_inline(event.error)}"
            case events.Notice():
                yield f"Note: {_inline(event.text)}"
    if turn.reply is not None and turn.reply != last_answer:
        yield from ("**Reply**", _block(turn.reply))
    if files := turn.files():
        yield f"Files: {', '.join(_code(describe(file_from(file))) for file in files)}"
    if turn.spending.model_calls:
        yield "\n".join(_cost_table(turn))
    if turn.status != "done":
        yield f"This turn ended as {turn.status}. {_inline(turn.error or '')}".strip()


def _writes(who: str, keys: dict[str, Any]) -> Iterator[str]:
    for name, value in keys.items():
        yield f"{who} set {_code(name)} to {_code(json.dumps(value, ensure_ascii=False))}"


def _cost_table(turn: Timeline) -> Iterator[str]:
    yield "| Agent | Model calls | Tokens | Cost |\n|---|--:|---|--:|"
    agents = [(_inline(name), spent) for name, spent in turn.spending_by_agent.items()]
    for name, spent in (*agents, ("**Turn**", turn.spending)):
        yield f"| {name} | {spent.model_calls} | {spent.tokens_text} | {_inline(dollars(spent.cost))} |"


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
