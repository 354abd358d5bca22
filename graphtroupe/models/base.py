"""One try at one request, on any LangChain chat model.

Services differ in what they take, and say so only by refusing. So a request that is refused for a
part it can do without is sent again without that part, and the model remembers it.
"""

import functools
import json
import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_chunk_to_message
from langchain_core.messages.tool import invalid_tool_call, tool_call
from langchain_core.runnables import RunnableBinding
from pydantic import SecretStr

from graphtroupe.common.reading import MAX_DEPTH, is_too_deep
from graphtroupe.errors import ModelError
from graphtroupe.models import history
from graphtroupe.models.faults import status_of, text_of
from graphtroupe.models.files import as_sent, native_types
from graphtroupe.models.request import ModelRequest
from graphtroupe.settings import Thinking

OnText = Callable[[str], None]

NOTES = "notes"
"""In a reply's metadata: what the user should be told. Each follows the model's name in a sentence."""
THINKING_TIME = 5
"""How many time-outs a model that may be thinking gets for its first text."""

# What the integrations call their cap on output.
_LENGTH_FIELDS = ("max_output_tokens", "max_tokens", "num_predict", "max_new_tokens")
_MOST_REFUSED_REPLIES = 10_000
_LEAST_WINDOW = 1000  # Tokens. A smaller count is no window's edge.
_MISTRAL = re.compile(r"(mi[sx]|magis|minis|codes|devs|pix)tral", re.IGNORECASE)


class Piece(str):
    """A chunk's text. It keeps the chunk, whose thoughts would be lost if the stream broke."""

    chunk: Any

    def __new__(cls, chunk: Any) -> "Piece":
        piece = super().__new__(cls, chunk.text)
        piece.chunk = chunk
        return piece


class Call(NamedTuple):
    chat: Any
    messages: list[BaseMessage]
    options: dict[str, Any]


class Model:
    """A model and what is known about it. One object serves many runs and threads at once."""

    patient: bool = False
    """True when a reply may take any time, so that no time-out applies."""
    key_name: str = "the provider's API key"
    """The setting to name when the key is refused."""
    own_thinking: bool = False
    """True when the user's chat model object says how much to think."""
    optional: ClassVar[dict[str, str]] = {
        "signatures": r"signature|invalid_encrypted_content|required (following|'reasoning') item",
        "user after tool": r"role .user. after role .tool.",
        "long ids": r"tool call id was|(tool_calls\[\d+\]\.id|call_id).{0,20}too long",
        "temperature": r"temperature",
        "stop": r"\bstop(_?sequences)?\b",
        "thinking": r"effort|thinking.?(level|budget|config|type|is not|=)|(support|adaptive) thinking",
        "files": r"pdf|document|\bfile|input_file|audio",
    }
    """What a request can do without, each with the words by which a refusal names it."""

    def __init__(self, chat: Any, name: str) -> None:
        self.bound: dict[str, Any] = {}
        """What the user bound to the chat model, such as the provider's own tools."""
        self._config: Any = None
        if unbound(chat) is not chat:
            chat, self.bound, self._config = chat.bound, dict(chat.kwargs), chat.config
        self.chat = chat
        """The LangChain chat model, or None where a subclass needs none."""
        self.name = name
        self.provider = type(chat).__name__
        """Whose limit on requests this model counts against."""
        self.signer = f"{self.provider} {name}"  # One integration may serve several vendors.
        """Models with the same signer can read each other's signatures."""
        self.may_truncate = "ollama" in name.lower()
        """True if the service may cut a request to its window without a word."""
        self.profile: dict[str, Any] = getattr(chat, "profile", None) or {}
        self.vision: bool = self.profile.get("image_inputs", True)
        self.native = native_types(self.profile)
        """The media types, beside images, that it gets in their own form and not as text."""
        self.context_tokens: int | None = self.profile.get("max_input_tokens")
        self.ignored: set[str] = set()
        """The parts in `optional` that this model is known not to take. Thinking is listed by level."""
        if self.profile.get("temperature") is False:
            self.ignored.add("temperature")
        if _MISTRAL.search(name):
            self.ignored.add("user after tool")
        self._refused_replies: set[int] = set()
        self._prepared = functools.lru_cache(maxsize=256)(self._prepare)

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        """Try once. With `on_text` the reply streams: it gets every piece, and may raise to abort.

        An empty piece is a sign of life, as while the model thinks or writes a tool call.
        """
        without = set(self.ignored)
        call = self.call(self.fitted(request, without), without)
        while True:
            try:
                reply = self.send(call, on_text)
                break
            except Exception as error:
                for part in self._blamed(error, self.fitted(request, without), without):
                    simpler = self.call(self.fitted(request, without | {part}), without | {part})
                    # Only a change to the request makes it worth sending again.
                    if simpler.chat is not call.chat or simpler[1:] != call[1:]:
                        call, without = simpler, without | {part}
                        break
                else:
                    raise
        if on_text and not self.is_complete(reply):
            raise IncompleteStreamError
        notes = list(self.notes(request, self.fitted(request, without), reply))
        if "signatures" in without:
            notes.append("refused the signatures on its earlier replies, so they were left out.")
            self._forget_signatures(request)
        if "files" in without:
            notes.append("refused a file in its own form, so it was given what could be read as text.")
        self.ignored |= without - {"signatures", "files"}  # Only now is it sure that they were the cause.
        if request.stop and not self.fitted(request, without).stop:
            reply = _cut(reply, request)
        history.sign(reply, self.signer)
        if notes:
            reply.response_metadata[NOTES] = notes
        return reply

    def fitted(self, request: ModelRequest, without: set[str]) -> ModelRequest:
        """The request, less the settings that this model does not take."""
        thinking = request.thinking
        if thinking == "off" and "thinking off" in without:
            thinking = "low"
        return replace(
            request,
            messages=as_sent(request.messages, ()) if "files" in without else request.messages,
            schema=None if "schema" in without else request.schema,
            temperature=None if "temperature" in without else request.temperature,
            stop=() if "stop" in without else request.stop,
            thinking=None if f"thinking {thinking}" in without or not self.takes_thinking() else thinking,
        )

    def call(self, request: ModelRequest, without: set[str]) -> Call:
        """What to send for a fitted request."""
        fields = self.fields(request)
        chat, options = self._prepared(json.dumps(list(request.tools)), json.dumps(fields))
        stop = {"stop": list(request.stop)} if request.stop else {}
        return Call(chat, [history.unnamed(m) for m in self.conversation(request, without)], options | stop)

    def fields(self, request: ModelRequest) -> dict[str, Any]:
        """The request's settings, by the chat model's names for them."""
        known = getattr(type(self.chat), "model_fields", {})
        length = next((name for name in _LENGTH_FIELDS if name in known), "max_tokens")
        effort = "none" if request.thinking == "off" else request.thinking
        wanted = {
            "temperature": request.temperature,
            length: request.max_output_tokens,
            "reasoning_effort": effort,
        }
        return {name: value for name, value in wanted.items() if value is not None}

    def conversation(self, request: ModelRequest, without: set[str]) -> list[BaseMessage]:
        """The messages, with no signature that this model cannot read."""
        messages = [
            history.unsigned(m) if isinstance(m, AIMessage) and self._unreadable(m, without) else m
            for m in request.messages
        ]
        if "long ids" in without:
            messages = history.with_short_ids(messages)
        return history.acknowledged(messages) if "user after tool" in without else messages

    def send(self, call: Call, on_text: OnText | None) -> AIMessage:
        """The chat model's whole reply, streamed to `on_text` if there is one."""
        config = {"config": self._config} if self._config else {}
        if on_text is None:
            return self.joined([call.chat.invoke(call.messages, **config, **call.options)])
        chunks = []
        stream = call.chat.stream(call.messages, **config, **call.options)
        try:
            for chunk in stream:
                chunks.append(chunk)
                on_text(Piece(chunk))
        finally:
            stream.close()  # An abort hangs up, so that the provider stops writing.
        return self.joined(chunks)

    def joined(self, chunks: list[Any]) -> AIMessage:
        return _whole(chunks)

    def is_complete(self, reply: AIMessage) -> bool:
        """Whether a streamed reply reached its end. A proxy may close a broken stream cleanly."""
        return True

    def notes(self, asked: ModelRequest, sent: ModelRequest, reply: AIMessage) -> Iterator[str]:
        if asked.temperature != sent.temperature:
            yield "takes no temperature setting, so it was left out."
        if asked.stop and not sent.stop:
            yield "takes no stop setting, so it was left out. Its replies are cut at the stop text instead."
        if asked.thinking != sent.thinking:
            used = f'"{sent.thinking}"' if sent.thinking else "its own default"
            yield f'cannot take thinking="{asked.thinking}" here, so {used} was used.'
        read = reply.usage_metadata["input_tokens"] if reply.usage_metadata else 0
        # No model reads fewer tokens than there are words.
        if self.may_truncate and _LEAST_WINDOW < read < sum(len(m.text.split()) for m in sent.messages):
            yield (
                "read only part of a request, so its context window is too small. Raise it (for Ollama, with "
                "OLLAMA_CONTEXT_LENGTH), and set GRAPHTROUPE_CONTEXT_TOKENS to the same size."
            )

    def takes_thinking(self) -> bool:
        return "reasoning_effort" in getattr(type(self.chat), "model_fields", {})

    def thinking(self, request: ModelRequest, setting: Thinking | None) -> Thinking | None:
        """The level for a request: its own, the chat model object's, the setting's, or our default."""
        if request.thinking or self.own_thinking:
            return request.thinking
        # Thinking counts against a cap on output, and could use it all up.
        has_room = not (request.max_output_tokens or self._has_own_cap())
        if setting or not (request.tools and has_room) or "thinking medium" in self.ignored:
            return setting
        return "medium" if self.needs_thinking(request) else None

    def needs_thinking(self, request: ModelRequest) -> bool:
        """Whether, left to itself, it may think too little to use tools well."""
        return False

    def may_think(self, request: ModelRequest) -> bool:
        """Whether it may be silent for minutes before its first text."""
        if request.thinking:
            return request.thinking != "off"
        least = self.profile.get("reasoning_effort_default") == "minimal"
        return self.own_thinking or (bool(self.profile.get("reasoning_output")) and not least)

    def provider_tools(self) -> list[Any]:
        """The bound tools that the provider runs itself. The agent's own functions replace the others."""
        return [tool for tool in self.bound.get("tools") or () if not _is_function(tool)]

    def secrets(self) -> list[str]:
        """The keys inside the chat model. One that the user made has keys that the settings lack."""
        held = getattr(getattr(self.chat, "bound", self.chat), "__dict__", {}).values()
        return [value.get_secret_value() for value in held if isinstance(value, SecretStr)]

    def _has_own_cap(self) -> bool:
        return any(self.bound.get(name) or getattr(self.chat, name, None) for name in _LENGTH_FIELDS)

    def _prepare(self, tools_json: str, fields_json: str) -> tuple[Any, dict[str, Any]]:
        known, given = getattr(type(self.chat), "model_fields", {}), json.loads(fields_json)
        # Some integrations read these only from their fields, never from a call's arguments.
        own = {name: given.pop(name) for name in list(given) if name in known}
        chat = self.chat.model_copy(update=own) if own else self.chat
        options = {name: value for name, value in self.bound.items() if name not in own} | given
        if tools := json.loads(tools_json):
            options.pop("tools", None)
            functions = [{"type": "function", "function": tool} for tool in tools]
            try:
                chat = chat.bind_tools([*functions, *self.provider_tools()])
            except (NotImplementedError, AttributeError) as error:
                raise ModelError(f"{self.name} cannot call tools. Choose a model that can.") from error
        return chat, options

    def _unreadable(self, message: AIMessage, without: set[str]) -> bool:
        if "signatures" in without and history.is_signed(message):
            return True
        refused = self._refused_replies and history.fingerprint(message) in self._refused_replies
        return bool(refused) or history.is_foreign(message, self.signer)

    def _forget_signatures(self, request: ModelRequest) -> None:
        """Only these, so that the conversation's later replies keep theirs."""
        if len(self._refused_replies) > _MOST_REFUSED_REPLIES:
            self._refused_replies = set()
        replies = (message for message in request.messages if isinstance(message, AIMessage))
        self._refused_replies |= {history.fingerprint(reply) for reply in replies if history.is_signed(reply)}

    def _blamed(self, error: Exception, request: ModelRequest, without: set[str]) -> Iterator[str]:
        status, text = status_of(error), text_of(error)
        refused_by_client = not status and isinstance(error, ValueError) and "not support" in text
        if status in (400, 404, 422, 500, 501) or refused_by_client:
            for name, words in self.optional.items():
                part = f"thinking {request.thinking}" if name == "thinking" else name
                if part not in without and re.search(words, text):
                    yield part


def unbound(chat: Any) -> Any:
    """The chat model inside what `bind`, `bind_tools` or `with_config` gave."""
    return chat.bound if isinstance(chat, RunnableBinding) and not chat.config_factories else chat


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


def _is_function(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return callable(tool) or hasattr(tool, "invoke")
    marks = ("function", "parameters", "input_schema", "function_declarations", "toolSpec")
    return tool.get("type") == "function" or any(tool.get(mark) for mark in marks)


def _cut(reply: AIMessage, request: ModelRequest) -> AIMessage:
    """What the model would have given, had it stopped where it was asked to."""
    text = str(reply.text)
    ends = [end for stop in request.stop if (end := text.find(stop)) >= 0]
    return reply.model_copy(update={"content": text[: min(ends)]}) if ends and not reply.tool_calls else reply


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
