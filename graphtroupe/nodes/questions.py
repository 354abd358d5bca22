"""Questions and their answers as messages of the conversation."""

from collections.abc import Iterable, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from graphtroupe.format import QUESTION, Entry, QuestionEntry


def question_message(agent: str, id: str, text: str) -> AIMessage:
    return AIMessage(text, name=agent, id=id, response_metadata={QUESTION: id})


def answer_message(id: str, text: str, attachments: Sequence[dict[str, Any]] = ()) -> HumanMessage:
    content: Any = [{"type": "text", "text": text}, *attachments] if attachments else text
    return HumanMessage(content, id=f"{id}-answer", response_metadata={QUESTION: id})


def messages_of(entry: QuestionEntry) -> tuple[AIMessage, HumanMessage]:
    return (
        question_message(entry["agent"], entry["id"], entry["text"]),
        answer_message(entry["id"], entry["answer"], entry.get("attachments", ())),
    )


def without_value(entry: QuestionEntry) -> QuestionEntry:
    """As it leaves an item or a tool call, whose keys are private."""
    outside = entry.copy()
    outside.pop("key", None)
    outside.pop("value", None)
    return outside


def answers_in(entries: Iterable[Entry]) -> list[BaseMessage]:
    return [messages_of(entry)[1] for entry in entries if entry["kind"] == "question"]


def entries_of(messages: Iterable[BaseMessage]) -> list[QuestionEntry]:
    """For the questions among an inner graph's messages."""
    entries: dict[str, QuestionEntry] = {}
    for message in filter(is_mid_turn, messages):
        id, text = message.response_metadata[QUESTION], str(message.text)
        if message.type == "ai":
            entries[id] = QuestionEntry(
                kind="question", agent=message.name or "", id=id, text=text, answer=""
            )
        elif id in entries:
            entries[id]["answer"] = text
            if isinstance(message.content, list):
                entries[id]["attachments"] = [each for each in message.content[1:] if isinstance(each, dict)]
    return list(entries.values())


def is_mid_turn(message: Any) -> bool:
    """Whether it is a question or its answer, which neither begin a turn nor are its reply."""
    return isinstance(message, BaseMessage) and QUESTION in message.response_metadata


def last_said(messages: Sequence[Any]) -> Any:
    """The last message that is no question or answer, or None."""
    return next((message for message in reversed(messages) if not is_mid_turn(message)), None)
