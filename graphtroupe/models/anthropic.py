"""Claude, through the public fields of langchain-anthropic's chat model."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import add_usage

from graphtroupe.models import history
from graphtroupe.models.base import Call, Model, OnText
from graphtroupe.models.files import PDF
from graphtroupe.models.request import ModelRequest

_SIGNED_AFTER = "signed_after"  # In a reply's metadata: a digest of the request that it answered.
_TAKES_BUDGET = re.compile(r"claude-(3|[a-z]+-4(-[015]\b|-\d{8}|$))")  # Later models take an effort.
_BUDGETS = {"low": 1024, "medium": 4096, "high": 16_000}
_MOST_PAUSES = 5


class Anthropic(Model):
    key_name = "ANTHROPIC_API_KEY"

    def __init__(self, chat: Any, name: str) -> None:
        super().__init__(chat, name)
        address = urlsplit(getattr(self.chat, "anthropic_api_url", None) or "https://api.anthropic.com")
        self.provider, self.signer = address.netloc, f"anthropic {address.hostname}"
        held = {**vars(self.chat), **self.bound}
        self.own_thinking = bool(held.get("thinking") or held.get("reasoning_effort"))
        if "claude" in self.chat.model:  # Also one that is too new to have a profile.
            self.native = frozenset({PDF})
        self._takes_budget = bool(_TAKES_BUDGET.search(self.chat.model))

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        reply = super().attempt(request, on_text)
        if _has_thinking(reply):
            digest = _Digest(request)
            digest.add(self.conversation(request, self.ignored))
            reply.response_metadata[_SIGNED_AFTER] = digest.value()
        return reply

    def takes_thinking(self) -> bool:
        return True

    def fitted(self, request: ModelRequest, without: set[str]) -> ModelRequest:
        request = super().fitted(request, without)
        if self._takes_budget and request.thinking in _BUDGETS and self._budget(request) < _BUDGETS["low"]:
            request = replace(request, thinking="off")
        thinks = request.thinking in _BUDGETS or (self.own_thinking and not request.thinking)
        return replace(request, temperature=None) if thinks else request

    def fields(self, request: ModelRequest) -> dict[str, Any]:
        fields = super().fields(replace(request, thinking=None))
        if request.thinking == "off":
            return fields | {"thinking": {"type": "disabled"}}
        if request.thinking and not self._takes_budget:
            thinking = {"type": "adaptive", "display": "summarized"}
            fields |= {"thinking": thinking, "reasoning_effort": request.thinking, "temperature": None}
        elif request.thinking:
            budget = self._budget(request)
            fields |= {"thinking": {"type": "enabled", "budget_tokens": budget}, "temperature": None}
            if not request.max_output_tokens and (self.chat.max_tokens or 0) < 2 * budget:
                fields["max_tokens"] = (self.chat.max_tokens or budget) + budget
        # With a budget, a turn that began without thinking must end without it.
        if self._takes_budget and self._began_without_thinking(request):
            fields["thinking"] = None
        return fields

    def conversation(self, request: ModelRequest, without: set[str]) -> list[BaseMessage]:
        """A thinking block is bound to all that came before it, so it goes back only if that is unchanged."""
        messages = super().conversation(request, without)
        digest, added = _Digest(request), 0
        for index, message in enumerate(messages):
            if isinstance(message, AIMessage) and (after := message.response_metadata.get(_SIGNED_AFTER)):
                digest.add(messages[added:index])
                added = index
                if after != digest.value():
                    messages[index] = history.unsigned(message)
        return messages

    def send(self, call: Call, on_text: OnText | None) -> AIMessage:
        """Anthropic pauses a long run of its own tools, and goes on when it is sent what it has so far."""
        reply = super().send(call, on_text)
        for _ in range(_MOST_PAUSES):
            if reply.response_metadata.get("stop_reason") != "pause_turn":
                break
            rest = super().send(call._replace(messages=[*call.messages, reply]), on_text)
            usage = add_usage(reply.usage_metadata, rest.usage_metadata)
            reply = rest.model_copy(
                update={"content": _blocks(reply) + _blocks(rest), "usage_metadata": usage}
            )
        return reply

    def is_complete(self, reply: AIMessage) -> bool:
        return bool(reply.response_metadata.get("stop_reason"))

    def _budget(self, request: ModelRequest) -> int:
        """At most half of a cap on output, so that there is room for the answer."""
        budget = _BUDGETS[request.thinking or "low"]
        return min(budget, request.max_output_tokens // 2) if request.max_output_tokens else budget

    def _began_without_thinking(self, request: ModelRequest) -> bool:
        first = None
        for message in reversed(self.conversation(request, self.ignored)):
            if message.type == "ai":
                first = message
            elif message.type != "tool":
                break
        return first is not None and not _has_thinking(first)


class _Digest:
    """Of a request's tools and its messages so far."""

    def __init__(self, request: ModelRequest) -> None:
        self._hash = hashlib.sha256(json.dumps(list(request.tools), sort_keys=True).encode())

    def add(self, messages: Iterable[BaseMessage]) -> None:
        for message in messages:
            said = [message.type, message.content, getattr(message, "tool_calls", None)]
            self._hash.update(json.dumps(said, sort_keys=True, default=str).encode())

    def value(self) -> str:
        return self._hash.hexdigest()[:16]


def _blocks(message: BaseMessage) -> list[Any]:
    return (
        [{"type": "text", "text": message.content}] if isinstance(message.content, str) else message.content
    )


def _has_thinking(message: BaseMessage) -> bool:
    kinds = (block.get("type") for block in message.content if isinstance(block, dict))
    return any(kind in ("thinking", "redacted_thinking", "reasoning") for kind in kinds)
