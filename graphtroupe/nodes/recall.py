"""What an agent remembers of its own tool calls in earlier turns.

A turn's first node moves the last turn's calls and summaries from the log to the `_past` channel, and
keeps that within a budget. Nothing else writes it, so the state after a turn shows what it was sent.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.types import Overwrite

from graphtroupe.common.versioning import versioned
from graphtroupe.declare.blocks import Agent
from graphtroupe.declare.options import history_of
from graphtroupe.events import Notice
from graphtroupe.format import LOG, PAST, TURN, Entry, RecapEntry, ResultEntry, UsedEntry
from graphtroupe.nodes import log
from graphtroupe.nodes.questions import messages_of
from graphtroupe.runtime.frame import Frame
from graphtroupe.wiring import Wiring

# In characters, for each agent. What outgrows its budget is cut to half of it, so that cuts are rare
# and a provider's prompt cache holds between them.
WHOLE_CHARS = 50_000
SHORT_CHARS = 25_000

_LINE_CHARS = 200
_CALL_CHARS = 80  # What a provider's format adds to each call.
_NO_RESULT = json.dumps(
    {"error": "The turn was given up before this call had a result. It may not have run."}
)


def with_rounds(entries: Sequence[Entry], *, keep_calls: bool = False) -> Iterator[Entry]:
    """The entries, with each reply that called tools as one `UsedEntry`, also those of a `ForEach`."""
    results = {entry["call"]: entry["text"] for entry in log.only(entries, ResultEntry)}
    for entry in entries:
        if entry["kind"] == "item":
            yield from (inner for inner in entry["entries"] if inner["kind"] in ("used", "recap"))
        elif entry["kind"] != "call" or keep_calls:
            yield entry
        elif not all("problem" in call for call in entry["calls"]):
            yield UsedEntry(
                kind="used",
                agent=entry["agent"],
                call=entry["calls"][0]["id"],
                message=entry["message"],
                results=[results.get(call["id"], _NO_RESULT) for call in entry["calls"]],
            )


def remember_last_turn(wiring: Wiring, state: Mapping[str, Any], frame: Frame) -> dict[str, Any]:
    """The update to `_past` as a turn starts. A turn that was given up counts too."""
    past: list[Entry] = state.get(PAST) or []
    recaps = {recap["agent"]: recap for recap in log.only(past, RecapEntry)}
    logged = {recap["agent"]: recap for recap in log.only(with_rounds(state.get(LOG, ())), RecapEntry)}
    new_recaps = [recap for agent, recap in logged.items() if recap["text"] and recap != recaps.get(agent)]
    new = [used for used in _last_turn(wiring, state, frame) if _remembers(wiring, used["agent"])]
    by_agent = defaultdict(list)
    for used in (*log.only(past, UsedEntry), *new):
        by_agent[used["agent"]].append(used)
    cut = {}
    for agent, rounds in by_agent.items():
        if shorter := _within_budget(rounds, sum(used["agent"] == agent for used in new)):
            cut[agent] = shorter
            frame.emit(Notice, text=f'"{agent}" now sees its older tool results only in short form.')
    if cut or new_recaps:
        recaps |= {recap["agent"]: recap for recap in new_recaps}
        kept = (used for rounds in (by_agent | cut).values() for used in rounds)
        return {PAST: Overwrite([*recaps.values(), *kept])}
    return {PAST: new} if new else {}


@versioned
def recalled(past: Sequence[Entry], agent: str) -> list[UsedEntry]:
    return [used for used in log.only(past, UsedEntry) if used["agent"] == agent]


def tools_in(rounds: Sequence[UsedEntry]) -> set[str]:
    return {call["name"] for used in rounds for call in _calls(used)}


def as_messages(
    rounds: Sequence[UsedEntry], whole: int, gone: Collection[str], taken: Collection[str] = ()
) -> dict[str, list[BaseMessage]]:
    """The messages for the rounds, by the id of the conversation's message that they follow.

    Only the last `whole` rounds may stay whole. `gone` names the tools that the agent no longer has,
    and `taken` the call ids that the rest of the request uses.
    """
    placed: dict[str, list[BaseMessage]] = defaultdict(list)
    ids = set(taken)
    for age, used in enumerate(reversed(rounds)):
        placed[used["after"]][:0] = _messages(used if age < whole else _shortened(used), gone, ids)
    return placed


def _last_turn(wiring: Wiring, state: Mapping[str, Any], frame: Frame) -> Iterator[UsedEntry]:
    if TURN not in state:
        return
    turn = state[TURN]
    said = {message.id for message in state["messages"][turn["start"] :]}
    after = turn["last"]
    for entry in _with_given_up(list(with_rounds(state.get(LOG, ()))), wiring, frame):
        if entry["kind"] == "used" and after:
            yield {**entry, "after": after, "turn": turn["id"]}
        elif entry.get("id") in said:
            after = messages_of(entry)[1].id if entry["kind"] == "question" else entry.get("id")


def _with_given_up(entries: list[Entry], wiring: Wiring, frame: Frame) -> list[Entry]:
    """Adds the calls that finished in a step that did not. They are in the journal, but not in the log."""
    replies = {used["call"].rpartition(".")[0]: used for used in log.only(entries, UsedEntry)}
    for call, (path, receipt) in frame.run.receipts.given_up_calls.items() if frame.run.receipts else ():
        reply, _, index = call.rpartition(".")
        if used := replies.get(reply):
            if used["results"][int(index)] == _NO_RESULT:
                used["results"][int(index)] = receipt.result.text
        elif path and path[-1] in wiring.sites and wiring.sites[path[-1]].path == path:
            made: dict[str, Any] = {
                "content": "",
                "tool_calls": [{"name": receipt.name, "args": receipt.args}],
            }
            used = UsedEntry(
                kind="used", agent=path[-1], call=call, message=made, results=[receipt.result.text]
            )
            made["tool_calls"] = _renamed_calls(used)
            entries.append(used)
    return entries


def _remembers(wiring: Wiring, name: str) -> bool:
    block = wiring.sites[name].block if name in wiring.sites else None
    return (
        isinstance(block, Agent)
        and (history := history_of(block.history)).tools
        and (history.turns != 0 or history.summarize)
    )


def _within_budget(rounds: Sequence[UsedEntry], new: int) -> list[UsedEntry] | None:
    """None if nothing is cut. The last `new` rounds are the last turn's."""
    first = sum("short" in used for used in rounds)
    size = sum(map(_size, rounds[first:]))
    if size <= WHOLE_CHARS:
        return None
    end = first
    # The last turn gives up only what it must, and never its last round.
    while end < len(rounds) - bool(new) and size > WHOLE_CHARS // (2 if end < len(rounds) - new else 1):
        size -= _size(rounds[end])
        end += 1
    if end == first:
        return None
    short = [_shortened(used) for used in rounds[:end]]
    size, dropped, count = sum(map(_size, short)), 0, 0
    if size > SHORT_CHARS:
        while size > SHORT_CHARS // 2:
            size -= _size(short[dropped])
            count += short[dropped].get("dropped", len(short[dropped]["results"]))
            dropped += 1
        short[:dropped] = [{**short[dropped - 1], "message": {}, "results": [], "dropped": count}]
    return [*short, *rounds[end:]]


def _calls(used: UsedEntry) -> list[dict[str, Any]]:
    return [*used["message"].get("tool_calls", ()), *used["message"].get("invalid_tool_calls", ())]


def _size(used: UsedEntry) -> int:
    """Without ids and signatures, which differ between a run and its replay."""
    calls = sum(_CALL_CHARS + len(_arguments(call)) for call in _calls(used))
    return calls + len(_text(used)) + sum(map(len, used["results"]))


def _text(used: UsedEntry) -> str:
    content = used["message"].get("content", "")
    return content if isinstance(content, str) else str(AIMessage(content).text)


def _arguments(call: Mapping[str, Any]) -> str:
    return json.dumps(call["args"], ensure_ascii=False, default=str)


def _shortened(used: UsedEntry) -> UsedEntry:
    """A line for each call. What is no longer than that line, such as an id, stays as it is."""
    if "short" in used:
        return used
    calls = [
        call
        | {"args": {k: v if len(str(v)) <= _LINE_CHARS else "[left out]" for k, v in call["args"].items()}}
        for call in _renamed_calls(used)
    ]
    results = [
        text if len(text) <= _LINE_CHARS else f"[An older result of {len(text):,} characters was left out.]"
        for text in used["results"]
    ]
    return {**used, "message": {"content": "", "tool_calls": calls}, "results": results, "short": True}


def _renamed_calls(used: UsedEntry) -> list[dict[str, Any]]:
    """For a message without its signatures, by whose old ids a provider would miss them.

    Nine letters and digits are the one form of id that every service takes.
    """
    return [
        {
            "id": hashlib.sha256(f"{used['call']} {index}".encode()).hexdigest()[:9],
            "name": call["name"],
            "args": call["args"] if isinstance(call["args"], dict) else {},
        }
        for index, call in enumerate(_calls(used))
    ]


def _messages(used: UsedEntry, gone: Collection[str], ids: set[str]) -> list[BaseMessage]:
    """Adds the round's call ids to `ids`."""
    if "dropped" in used:
        return [HumanMessage(f"[Your tool calls up to here, {used['dropped']} in all, were left out.]")]
    calls, message = _calls(used), used["message"]
    if any(call["name"] in gone for call in calls):  # Some providers refuse a call of a tool not offered.
        return [
            HumanMessage(f"[You called {call['name']} with {_arguments(call)}, and it gave]\n{text}")
            for call, text in zip(calls, used["results"], strict=True)
        ]
    # Some services number each reply's calls from 0, and others refuse an id that comes twice.
    if any(call["id"] in ids for call in calls):
        calls = _renamed_calls(used)
        message = {"content": _text(used), "tool_calls": calls}
    ids.update(call["id"] for call in calls)
    results = (
        ToolMessage(text, tool_call_id=call["id"], name=call["name"])
        for call, text in zip(calls, used["results"], strict=True)
    )
    return [AIMessage(**message), *results]
