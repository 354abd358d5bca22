"""What the Gemini and OpenAI models share: optional settings that a service may refuse."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from graphtroupe.models.base import Model, OnText, send
from graphtroupe.models.faults import status_of, text_of
from graphtroupe.models.request import ModelRequest


class Hosted(Model):
    """Services differ in what they take, and say so only by refusing. A refusal is remembered."""

    optional: ClassVar[dict[str, tuple[str, ...]]]
    """What a request can do without, each with the words by which a refusal names it."""

    def options(self, request: ModelRequest, without: set[str]) -> dict[str, Any]:
        """The arguments of the chat model's call."""
        raise NotImplementedError

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        without = set(self.ignored)
        while True:
            options = self.options(request, without)
            try:
                reply = send(self.chat, request.messages, on_text, options)
                break
            except Exception as error:
                refused = (name for name in self._blamed(error) if name not in without)
                # Only a change to the request makes it worth sending again.
                name = next((n for n in refused if self.options(request, without | {n}) != options), None)
                if name is None:
                    raise
                without.add(name)
        self.ignored |= without  # Only now is it sure that they were the cause.
        if on_text and not self.is_complete(reply):
            raise IncompleteStreamError
        return reply

    def is_complete(self, reply: AIMessage) -> bool:
        """Whether a streamed reply reached its end. A proxy may close a broken stream cleanly."""
        return bool(reply.response_metadata.get("finish_reason"))

    def _blamed(self, error: Exception) -> Iterator[str]:
        if status_of(error) in (400, 422, 500, 501):
            text = text_of(error)
            yield from (name for name, words in self.optional.items() if any(w in text for w in words))


def adopt(chat: Any, ours: type) -> Any:
    """A copy of the user's chat model that also has the methods of our subclass."""
    copy = chat.model_copy()
    theirs: type = type(chat)
    object.__setattr__(copy, "__class__", _combined(theirs, ours))
    return copy


@functools.cache
def _combined(theirs: type, ours: type) -> type:
    # Theirs comes first, so that its own overrides still run and reach ours through `super()`.
    return ours if issubclass(ours, theirs) else type(theirs.__name__, (theirs, ours), {})
