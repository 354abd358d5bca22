"""What an agent is shown of the conversation, and how that is cut to fit a context window.

Nothing is sent twice, and nothing of other agents' tools.
"""

import copy
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from graphtroupe.common.versioning import versioned
from graphtroupe.declare.options import ask_user
from graphtroupe.declare.template import as_text
from graphtroupe.files.blocks import block_of, files_of
from graphtroupe.files.file import File, block_type
from graphtroupe.files.results import describe
from graphtroupe.files.stored import Reference, file_from
from graphtroupe.format import EXTRAS, PARTS, WITHDRAWN, AnswerEntry, Call, Entry, RecapEntry, ResultEntry
from graphtroupe.nodes.context import Scope, request_text
from graphtroupe.nodes.file_view import PRODUCED, READ, Group
from graphtroupe.nodes.questions import is_mid_turn, messages_of

GO_ON = "Go on."
_HIDDEN = "[You have read this part. It is now hidden, to make room.]"

_NO_COINCIDENCE = 30  # Characters. A shorter answer, such as "Yes", may be in an instruction by chance.


def greeting(agent: str) -> str:
    return f'You are the agent "{agent}".'


def earlier_turns(
    messages: Iterable[BaseMessage], agent: str, calls: Mapping[str, Group] | None = None
) -> list[Group]:
    """For each turn: the user's message, the agent's own tool calls and answers, and the reply.

    `calls` holds the tool calls with their results, by the id of the message that they follow.
    """
    turns: list[tuple[Group, list[BaseMessage | Group]]] = []
    for message in messages:
        if turns and is_mid_turn(message):
            _add_mid_turn(turns[-1][1], message, agent)
        elif message.type == "human":
            if not turns or turns[-1][1]:
                turns.append(([], []))
            turns[-1][0].append(_from_user(message))
        elif turns and is_answer(message):
            turns[-1][1].append(message)
        if calls and turns and message.id and message.id in calls:
            turns[-1][1].append(calls[message.id])
    return [joined([*asked, *_answers_seen(answers, agent)]) for asked, answers in turns]


def turn_starts(messages: Sequence[BaseMessage]) -> list[int]:
    """Where the user speaks first, and again after each answer."""
    starts, answered = [], True
    for index, message in enumerate(messages):
        opens = message.type == "human" and not is_mid_turn(message)
        if opens and answered:
            starts.append(index)
        answered = not opens and (answered or is_answer(message))
    return starts


def last_turns(messages: Sequence[BaseMessage], count: int | None) -> Sequence[BaseMessage]:
    """An end of `messages` that holds at least so many whole turns, found without reading the rest."""
    if count is None:
        return messages
    length = 4 * (count + 1)
    while length < len(messages):
        starts = turn_starts(end := messages[-length:])
        if len(starts) > count:  # The first may be the middle of a turn.
            return end[starts[1] :]
        length *= 4
    return messages


def since(recap: RecapEntry | None, messages: Sequence[BaseMessage]) -> tuple[str, Sequence[BaseMessage]]:
    """A summary's text, and the messages that it does not cover. It is void if its last one is gone."""
    if recap and recap["text"]:
        for index in reversed(range(len(messages))):
            if messages[index].id == recap["after"]:
                return recap["text"], messages[index + 1 :]
    return "", messages


def summary_messages(text: str) -> Group:
    return [HumanMessage(f"[A summary of the conversation before this point]\n{text}")] if text else []


def opening(scope: Scope, quoted: Collection[str]) -> Group:
    """The user's message, or a tool call's request."""
    if scope.arguments is None:
        asked = [_from_user(message) for message in scope.asked if message.content]
        return asked or [HumanMessage(GO_ON)]
    rest = {name: value for name, value in scope.arguments.items() if name not in quoted}
    text = (request_text(rest) if rest else "").strip() or GO_ON
    files = [file for message in scope.asked for file in attached(message)]
    return [_with_files(text, files) if files else HumanMessage(text)]


def this_turn(scope: Scope, agent: str, quoted: Collection[str], instruction: str = "") -> list[Group]:
    """Each agent's latest answer unless the instruction quotes it, and the agent's own tool calls."""
    latest: dict[str, Entry] = {}
    results: dict[str, ResultEntry] = {}
    for entry in scope.log:
        if entry["kind"] in ("answer", "withdraw"):
            latest[entry["agent"]] = entry
        elif entry["kind"] == "result":
            results[entry["call"]] = entry
    groups: list[Group] = []
    open_calls: set[str] = set()
    made = files_for(scope, agent)
    for entry in scope.log:
        if entry["kind"] == "answer":
            speaker = entry["agent"]
            if latest[speaker] is not entry or _is_quoted(entry, scope, quoted, instruction):
                continue
            if _in_sibling_branches(scope, agent, speaker):  # From a loop's earlier round.
                continue
            own = speaker == agent
            groups.append([_own(entry["text"], entry.get(EXTRAS)) if own else _said(speaker, entry["text"])])
        elif entry["kind"] == "question" and not _in_sibling_branches(scope, agent, entry["agent"]):
            answer = _from_user(messages_of(entry)[1])
            if entry["agent"] != agent or entry.get("call") not in results:
                # One from a block that it called goes before the call, or it would read as a new request.
                groups.insert(len(groups) - bool(open_calls), [_said(entry["agent"], entry["text"]), answer])
            elif "attachments" in entry:  # The call's result has only the text.
                groups.append([answer])
        elif entry["kind"] == "call" and entry["agent"] == agent:
            replies = (result_message(call, results[call["id"]]["text"]) for call in entry["calls"])
            groups.append([AIMessage(**entry["message"]), *replies])
            open_calls = {call["id"] for call in entry["calls"]}
            for call in (call for call in entry["calls"] if call["id"] in made):
                groups[-1] += _produced(call["name"], made[call["id"]], results[call["id"]]["text"])
        elif entry["kind"] == "files" and entry["call"] is None and entry["agent"] in made:
            if not _in_sibling_branches(scope, agent, entry["agent"]):
                groups.append(_produced(entry["agent"], made.pop(entry["agent"])))
        elif entry["kind"] == "result":
            open_calls.discard(entry["call"])
        elif entry["kind"] == "transfer" and entry["to"] == agent and entry["tell"]:
            groups.append([HumanMessage(f"[{entry['agent']} handed the conversation to you]")])
    return groups


def files_for(scope: Scope, agent: str) -> dict[str, list[Reference]]:
    """This turn's files that the agent may know of: by its own call's id, or by the block that gave them."""
    found: dict[str, dict[str, Reference]] = {}
    for entry in scope.log:
        if entry["kind"] == "files" and (entry["call"] is None or entry["agent"] == agent):
            named = found.setdefault(entry["call"] or entry["agent"], {})
            named.update({file["name"]: file for file in entry["files"]})
    return {source: list(named.values()) for source, named in found.items()}


def result_group(call: Call, text: str, files: Sequence[Reference]) -> Group:
    return [result_message(call, text), *_produced(call["name"], files, text)]


def _produced(source: str, references: Sequence[Reference], told: str = "") -> Group:
    """Images come as from the user, which is the one place where every provider takes them."""
    files = [file_from(each) for each in references]
    images = [block_of(file) | {PRODUCED: True} for file in files if block_type(file) == "image"]
    if not images and all(file.name in told for file in files):
        return []
    note = f"[{source} gave: {', '.join(map(describe, files))}]"
    return [HumanMessage([{"type": "text", "text": note}, *images] if images else note)]


def result_message(call: Call, text: str) -> ToolMessage:
    return ToolMessage(text, tool_call_id=call["wire_id"], name=call["name"], id=call["id"])


def joined(messages: Iterable[BaseMessage]) -> list[BaseMessage]:
    """With a line from the user wherever the agent would speak twice in a row."""
    result: list[BaseMessage] = []
    for message in messages:
        if message.type == "ai" and result and result[-1].type == "ai":
            result.append(HumanMessage(GO_ON))
        result.append(message)
    return result


def is_answer(message: BaseMessage) -> bool:
    # Tool calls are found only in a history that another graph wrote.
    return isinstance(message, AIMessage) and not message.tool_calls and bool(message.text)


def _add_mid_turn(said: list[BaseMessage | Group], message: BaseMessage, agent: str) -> None:
    """Every agent sees a question and its answer, but not twice if it has them in its own tool call."""
    if message.type == "ai":
        said.append([_said(message.name or "", str(message.text))])
        return
    groups = [each for each in said if isinstance(each, list)]
    results = (each for group in groups for each in group if isinstance(each, ToolMessage))
    is_own = bool(groups) and groups[-1][0].text.startswith(_said(agent, "").text)
    if is_own and any((each.name, each.content) == (ask_user.__name__, message.content) for each in results):
        said.pop()
    else:
        said.append([_from_user(message)])


def _answers_seen(said: Sequence[BaseMessage | Group], agent: str) -> Iterable[BaseMessage]:
    answers = [each for each in said if not isinstance(each, list)]
    inside_reply = answers[-1].response_metadata.get(PARTS, ()) if answers else ()
    for answer in said:
        if isinstance(answer, list):
            yield from answer
            continue
        if answer.response_metadata.get(WITHDRAWN) and answer is not answers[-1]:  # The user saw the last.
            continue
        text = answer.content if isinstance(answer.content, str) else str(answer.text)
        if answer.name in (agent, None):
            if answer.id not in inside_reply:
                yield _own(text, answer.response_metadata.get(EXTRAS))
        elif answer is answers[-1]:
            yield _said(answer.name or "", text)


def _is_quoted(entry: AnswerEntry, scope: Scope, quoted: Collection[str], instruction: str) -> bool:
    # A step may have carried it there. An item has no id, and is told even if the whole list is quoted.
    if entry["id"] and len(entry["text"]) >= _NO_COINCIDENCE and entry["text"] in instruction:
        return True
    key = entry.get("key")
    # A later writer may have replaced the key, and then this answer is not in the instruction.
    return entry.get("item_of") in quoted or (
        key in quoted and as_text(scope.keys.get(str(key))) == entry["text"]
    )


def _in_sibling_branches(scope: Scope, agent: str, speaker: str) -> bool:
    sites = scope.wiring.sites
    return speaker in sites and sites[agent].is_beside(sites[speaker])


def _own(text: str, extras: Any) -> AIMessage:
    return AIMessage([{"type": "text", "text": text, "extras": copy.deepcopy(extras)}] if extras else text)


def _said(speaker: str, text: str) -> HumanMessage:
    return HumanMessage(f"[{speaker} said]\n{text}")


def _from_user(message: BaseMessage) -> BaseMessage:
    """Only text and files. A provider's client would fetch a URL from our own machine."""
    if isinstance(message.content, str):
        # A copy, because later turns share the message, and a model's client or a step might change it.
        parts = {name: getattr(message, name) for name in ("additional_kwargs", "response_metadata")}
        own: dict[str, Any] = {name: copy.deepcopy(part) if part else {} for name, part in parts.items()}
        return message.model_copy(update=own) if message.content.strip() else HumanMessage(GO_ON)
    files = attached(message)
    others = sum(isinstance(block, dict) and block.get("type") != "text" for block in message.content)
    text = str(message.text)
    if others > len(files):
        text += "\n[An attachment was left out: only inline images can be read.]"
    return _with_files(text, files) if files else HumanMessage(text.strip() or GO_ON)


@versioned
def attached(message: BaseMessage) -> list[File]:
    return files_of(message)


def _with_files(text: str, files: Sequence[File]) -> HumanMessage:
    note = f"{text}\n[Attached: {', '.join(file.name for file in files)}]".lstrip()
    return HumanMessage([{"type": "text", "text": note}, *map(block_of, files)])


# No tokenizer is at hand for every provider. This errs high for English, and is near for Chinese.
_BYTES_PER_TOKEN = 3.3
_IMAGE_TOKENS = 1000
_MESSAGE_TOKENS = 5
_REPLY_TOKENS = 4096


@dataclass(frozen=True)
class Fitted:
    turns: list[Group]
    groups: list[Group]
    turns_left_out: int = 0
    calls_left_out: int = 0


def room_in(context_tokens: int, max_output_tokens: int | None) -> int:
    return context_tokens - min(max_output_tokens or _REPLY_TOKENS, context_tokens // 4)


def fit(turns: list[Group], groups: list[Group], room: int) -> Fitted:
    """Leaves out the oldest turns first, then this turn's oldest tool calls, but never its latest."""
    turn_sizes, group_sizes = (
        [count_tokens(turn) for turn in turns],
        [count_tokens(group) for group in groups],
    )
    excess = sum(turn_sizes) + sum(group_sizes) - room
    first = 0
    while excess > 0 and first < len(turns):
        excess -= turn_sizes[first]
        first += 1
    kept = []
    for group, size in zip(groups, group_sizes, strict=True):
        results = [message for message in group if message.type == "tool"]
        if excess <= 0 or not results or group is groups[-1]:
            kept.append(group)
        elif all(result.name == READ for result in results):  # The agent's notes on what it read must stay.
            kept.append([group[0], *(each.model_copy(update={"content": _HIDDEN}) for each in results)])
            excess -= size - count_tokens(kept[-1])
        else:
            excess -= size
    return Fitted(turns[first:], kept, first, len(groups) - len(kept))


def count_tokens(messages: Iterable[BaseMessage]) -> int:
    size = fixed = 0
    for message in messages:
        fixed += _MESSAGE_TOKENS
        if isinstance(message.content, str):
            size += _bytes(message.content)
        else:
            size += _bytes(message.text)
            for block in (block for block in message.content if isinstance(block, dict)):
                size += _bytes(block.get("text", "")) if block["type"] == "text-plain" else 0
                fixed += _IMAGE_TOKENS if block["type"] == "image" else 0
                fixed += block.get("extras", {}).get("tokens", 0) if block["type"] in ("file", "audio") else 0
        if message.type == "ai" and (calls := getattr(message, "tool_calls", None)):
            size += len(json.dumps(calls))
    return fixed + int(size / _BYTES_PER_TOKEN)


def cut_to(text: str, tokens: int) -> str:
    """Its start and its end, if the whole is longer."""
    half = int(len(text) * tokens * _BYTES_PER_TOKEN / max(1, _bytes(text))) // 2
    return (
        text
        if 2 * half >= len(text)
        else f"{text[:half]}\n[A part was left out.]\n{text[len(text) - half :]}"
    )


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
