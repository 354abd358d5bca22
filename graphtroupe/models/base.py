"""One try at one request, on any LangChain chat model."""

import functools
import json
import uuid
from collections.abc import Callable
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.tool import invalid_tool_call, tool_call
from pydantic import SecretStr

from graphtroupe.errors import ModelError
from graphtroupe.models.request import ModelRequest
from graphtroupe.reading import MAX_DEPTH, is_too_deep

OnText = Callable[[str], None]

# What the integrations call their cap on output.
_LENGTH_FIELDS = ("max_output_tokens", "max_tokens", "num_predict", "max_new_tokens")


class Model:
    """A model and what is known about it. One object serves many runs and threads at once."""

    patient: bool = False
    """True when a reply may take any time, so that no time-out applies."""
    key_name: str = "the provider's API key"
    """The setting to name when the key is refused."""

    def __init__(self, chat: Any, name: str) -> None:
        profile = getattr(chat, "profile", None) or {}
        self.chat = chat
        """The LangChain chat model, or None where a subclass needs none."""
        self.name = name
        self.vision: bool = profile.get("image_inputs", True)
        self.context_tokens: int | None = profile.get("max_input_tokens")
        self.ignored: set[str] = set()
        """Fields of `ModelRequest` that this model is known not to take."""
        self._bound = functools.lru_cache(maxsize=256)(self._bind)

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        """Try once. With `on_text` the reply streams: it gets every piece, and may raise to abort.

        An empty piece is a sign of life, as while the model thinks or writes a tool call.
        """
        chat = self._bound(json.dumps(list(request.tools)), request.temperature, request.max_output_tokens)
        options = {"stop": list(request.stop)} if request.stop else {}
        return send(chat, [_unnamed(message) for message in request.messages], on_text, options)

    def secrets(self) -> list[str]:
        """The keys inside the chat model. One that the user made has keys that the settings lack."""
        held = getattr(getattr(self.chat, "bound", self.chat), "__dict__", {}).values()
        keys = [value.get_secret_value() for value in held if isinstance(value, SecretStr)]
        return [key for key in keys if len(key) >= 8]

    def _bind(self, tools_json: str, temperature: float | None, length: int | None) -> Any:
        fields = getattr(type(self.chat), "model_fields", {})
        length_field = next((name for name in _LENGTH_FIELDS if name in fields), "max_tokens")
        wanted = {"temperature": temperature, length_field: length}
        given = {name: value for name, value in wanted.items() if value is not None}
        # Some integrations read these only from their fields, never from a call's arguments.
        own = {name: given.pop(name) for name in list(given) if name in fields}
        chat = self.chat.model_copy(update=own) if own else self.chat
        if tools := json.loads(tools_json):
            try:
                chat = chat.bind_tools([{"type": "function", "function": tool} for tool in tools])
            except (NotImplementedError, AttributeError) as error:
                raise ModelError(f"{self.name} cannot call tools. Choose a model that can.") from error
        return chat.bind(**given) if given else chat


def send(
    chat: Any, messages: list[BaseMessage], on_text: OnText | None, options: dict[str, Any]
) -> AIMessage:
    """The chat model's whole reply, streamed to `on_text` if there is one."""
    if on_text is None:
        return _whole([chat.invoke(messages, **options)])
    chunks = []
    stream = chat.stream(messages, **options)
    try:
        for chunk in stream:
            chunks.append(chunk)
            on_text(str(chunk.text))
    finally:
        stream.close()  # An abort hangs up, so that the provider stops writing.
    return _whole(chunks)


def _whole(parts: list[Any]) -> AIMessage:
    first, *rest = parts
    reply = first + rest if rest else first
    if isinstance(reply, AIMessageChunk):
        _parse_calls_strictly(reply)
        reply = message_chunk_to_message(reply)
    if not isinstance(reply, AIMessage):
        raise TypeError(f"it returned {type(reply).__name__}, not a chat message")
    for deep in [call for call in reply.tool_calls if is_too_deep(call["args"])]:
        reply.tool_calls = [call for call in reply.tool_calls if call is not deep]
        error = f"The arguments are nested more than {MAX_DEPTH} levels deep."
        reply.invalid_tool_calls.append(invalid_tool_call(name=deep["name"], id=deep["id"], error=error))
    seen: set[str | None] = {None, ""}
    calls: list[Any] = [*reply.tool_calls, *reply.invalid_tool_calls]
    for call in calls:
        if call.get("id") in seen:  # Some servers give no ids, or the same to all.
            call["id"] = f"call_{uuid.uuid4().hex[:12]}"
        seen.add(call["id"])
    return reply


def _parse_calls_strictly(reply: AIMessageChunk) -> None:
    """LangChain completes unfinished JSON in a stream, so a tool would run on half its arguments."""
    reply.tool_calls, reply.invalid_tool_calls = [], []
    for chunk in reply.tool_call_chunks:
        name, id = chunk["name"] or "", chunk["id"]
        try:
            args = json.loads((chunk["args"] or "").strip() or "{}", strict=False)
        except (ValueError, RecursionError):
            args = None
        if isinstance(args, dict):
            reply.tool_calls.append(tool_call(name=name, args=args, id=id))
        else:
            error = "The arguments are not a JSON object."
            reply.invalid_tool_calls.append(
                invalid_tool_call(name=name, args=chunk["args"], id=id, error=error)
            )


def _unnamed(message: BaseMessage) -> BaseMessage:
    """Providers drop names, or refuse those with unusual letters."""
    return message.model_copy(update={"name": None}) if message.name and message.type != "tool" else message
