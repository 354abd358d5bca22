"""Fits a conversation to the model that is about to read it, whichever models wrote it.

A reply may hold signatures and reasoning that only its own provider can read. Each reply is marked
with its `signed_by`, and any other provider gets only its text and calls.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

SIGNED_BY = "signed_by"
GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"
NOT_GEMINIS = "skip_thought_signature_validator"  # Google's signature for a call that another model made.

# For replies with no mark: those that an earlier release stored, or a user's own model gave.
_SIGNERS = {"google_genai": "gemini", "anthropic": "anthropic", "openai": "openai"}


def sign(reply: AIMessage, signer: str) -> None:
    reply.response_metadata[SIGNED_BY] = signer
    for extras in _signed_extras(reply):  # Of a final answer, only the text and its `extras` are stored.
        extras[SIGNED_BY] = signer


def is_foreign(message: AIMessage, signer: str) -> bool:
    """A signer is a provider's name, perhaps followed by a space and what narrows it down."""
    facts, extras = message.response_metadata, _signed_extras(message)
    if mark := facts.get(SIGNED_BY) or (extras and extras[0].get(SIGNED_BY)):
        return bool(mark != signer)
    provider = facts.get("model_provider")
    if not provider and (extras or GEMINI_SIGNATURES in message.additional_kwargs):
        provider = "google_genai"
    family = signer.partition(" ")[0]
    if provider in _SIGNERS:
        return _SIGNERS[provider] != family
    return bool(provider) and family in ("vertex", *_SIGNERS.values())


def unsigned(message: AIMessage) -> AIMessage:
    """Only the text and the calls."""
    return AIMessage(
        str(message.text), tool_calls=message.tool_calls, invalid_tool_calls=message.invalid_tool_calls
    )


def is_signed(message: AIMessage) -> bool:
    """Whether it holds more than `unsigned` keeps."""
    blocks = (block for block in message.content if isinstance(block, dict))
    return any(message.additional_kwargs.values()) or any(
        block.get("type") not in ("text", "tool_use", "function_call") or block.get("extras")
        for block in blocks
    )


def fingerprint(message: AIMessage) -> int:
    return hash(repr((message.content, message.additional_kwargs)))


def unnamed(message: BaseMessage) -> BaseMessage:
    """Providers drop names, or refuse those with unusual letters."""
    return message.model_copy(update={"name": None}) if message.name and message.type != "tool" else message


def acknowledged(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """With a word from the model wherever the user speaks straight after a tool, which Mistral refuses."""
    result: list[BaseMessage] = []
    for message in messages:
        if message.type == "human" and result and result[-1].type == "tool":
            result.append(AIMessage("Noted."))
        result.append(message)
    return result


def with_short_ids(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """Other providers' calls get ids of nine letters and digits, the one form that every service takes."""
    result, short = [], dict[str, str]()
    for message in messages:
        if isinstance(message, AIMessage) and SIGNED_BY not in message.response_metadata:
            calls = {kind: getattr(message, kind) for kind in ("tool_calls", "invalid_tool_calls")}
            ids = [call["id"] for made in calls.values() for call in made]
            short = {id: hashlib.sha256(id.encode()).hexdigest()[:9] for id in ids}
            changed = {kind: [call | {"id": short[call["id"]]} for call in calls[kind]] for kind in calls}
            message = unsigned(message).model_copy(update=changed)
        elif isinstance(message, AIMessage):
            short = {}
        elif isinstance(message, ToolMessage) and message.tool_call_id in short:
            message = message.model_copy(update={"tool_call_id": short[message.tool_call_id]})
        result.append(message)
    return result


def _signed_extras(message: AIMessage) -> list[dict[str, Any]]:
    if isinstance(message.content, str):
        return []
    extras = (block.get("extras") for block in message.content if isinstance(block, dict))
    return [held for held in extras if isinstance(held, dict) and held.get("signature")]
