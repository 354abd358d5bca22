"""Fits a request into a model's context window, by leaving out whole turns and whole tool calls."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from langchain_core.messages import BaseMessage

from graphtroupe.nodes.conversation import Group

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
    turn_sizes, group_sizes = [tokens(turn) for turn in turns], [tokens(group) for group in groups]
    excess = sum(turn_sizes) + sum(group_sizes) - room
    first = 0
    while excess > 0 and first < len(turns):
        excess -= turn_sizes[first]
        first += 1
    kept = []
    for group, size in zip(groups, group_sizes, strict=True):
        if excess > 0 and group[-1].type == "tool" and group is not groups[-1]:
            excess -= size
        else:
            kept.append(group)
    return Fitted(turns[first:], kept, first, len(groups) - len(kept))


def tokens(messages: Iterable[BaseMessage]) -> int:
    size = fixed = 0
    for message in messages:
        fixed += _MESSAGE_TOKENS
        if isinstance(message.content, str):
            size += _bytes(message.content)
        else:
            size += _bytes(message.text)
            fixed += _IMAGE_TOKENS * sum(
                isinstance(b, dict) and b["type"] == "image" for b in message.content
            )
        if message.type == "ai" and (calls := getattr(message, "tool_calls", None)):
            size += len(json.dumps(calls))
    return fixed + int(size / _BYTES_PER_TOKEN)


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))
