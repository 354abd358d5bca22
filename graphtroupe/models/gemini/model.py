"""Gemini, through langchain-google-genai."""

import logging
import ssl
import uuid
from typing import Any, ClassVar

from google.auth.credentials import AnonymousCredentials
from google.genai.types import AutomaticFunctionCallingConfig, GenerateContentConfig, HttpOptions
from langchain_core.callbacks import CallbackManager
from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_google_genai.chat_models import (
    _is_gemini_3_or_later,
    _serving_model,
    _uses_fixed_sampling_and_disallows_prefill,
)

from graphtroupe.errors import ModelError
from graphtroupe.models.base import THINKING_TIME, Call, Model, adopt
from graphtroupe.models.files import AUDIO, PDF
from graphtroupe.models.gemini import wire
from graphtroupe.models.gemini.client import google_client
from graphtroupe.models.gemini.sdk import Body, Json, JsonClient
from graphtroupe.models.request import ModelRequest
from graphtroupe.settings import Settings

_LEAST_DEADLINE_SECONDS = 600
_MOST_SETTINGS = 256
_THINKING = ("thinking_config", "thinking_budget", "thinking_level", "reasoning_effort")
_BUDGETS = {"off": 0, "low": 1024, "medium": 8192, "high": 24_576}  # Tokens, for models before Gemini 3.

# We report a blocked prompt ourselves. The library would print it as well.
logging.getLogger("langchain_google_genai.chat_models").addFilter(
    lambda record: not str(record.msg).startswith("Gemini produced an empty response")
)


class _Chat(ChatGoogleGenerativeAI):
    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        """LangChain describes every call for its callbacks, even when there are none. That is left out."""
        if "code_execution" in kwargs or not _is_text(input) or self._needs_langchain(config):
            return super().invoke(input, config, **kwargs)
        result = self._generate(input, **kwargs)
        generation = result.generations[0]
        reply = generation.message
        assert isinstance(reply, AIMessage)
        facts = {**(result.llm_output or {}), **(generation.generation_info or {})}
        reply.response_metadata = facts | reply.response_metadata
        reply.id = reply.id or f"lc_run--{uuid.uuid4()}-0"
        return reply

    def _needs_langchain(self, config: RunnableConfig | None) -> bool:
        if type(self) is not _Chat or hasattr(self.generate, "__wrapped__"):  # A subclass, or a monitor.
            return True
        if (
            self.cache not in (None, False)
            or get_llm_cache() is not None
            or self.rate_limiter
            or self.streaming
            or self.n
        ):
            return True
        callbacks = CallbackManager.configure(
            ensure_config(config).get("callbacks"), self.callbacks, self.verbose
        )
        return bool(callbacks.handlers) or self.output_version == "v1"

    def _prepare_request(self, messages: list[BaseMessage], **kwargs: Any) -> dict[str, Any]:
        """Let the library build the settings, and put our own JSON in place of its contents and tools."""
        without_ids = kwargs.pop("without_ids", False)
        if not isinstance(self.client, JsonClient) or self.cached_content or kwargs.get("cached_content"):
            return super()._prepare_request(messages, **kwargs)
        tools = kwargs.pop("tools", None) or ()
        functions = [
            tool for tool in tools if isinstance(tool, dict) and "name" in tool and "type" not in tool
        ]
        others = [tool for tool in tools if tool not in functions]
        config, settings = self._settings(self.client, kwargs | {"tools": others or None})
        body = Body(settings, contents=wire.contents(messages, _is_recent(self.model, self.client.vertexai)))
        if without_ids or self.client.vertexai:
            wire.drop_ids(body["contents"], made_up_only=not without_ids)
        if system := [{"text": str(message.text)} for message in messages if message.type == "system"]:
            body["systemInstruction"] = {"parts": system}
        if functions:
            declared = {"functionDeclarations": [wire.declaration(tool) for tool in functions]}
            body["tools"] = [declared, *body.get("tools", ())]
        return {"model": self.model, "contents": body, "config": config}

    def _settings(self, client: JsonClient, options: Json) -> tuple[GenerateContentConfig, Json]:
        """Worked out once for each set of options."""
        key = repr(options)
        if known := client.known_settings.get(key):
            return known
        config = super()._prepare_request([], **options)["config"]
        config.automatic_function_calling = AutomaticFunctionCallingConfig(disable=True)
        # The SDK would send our limit on silence as Google's limit on the whole reply.
        deadline = max(_LEAST_DEADLINE_SECONDS, round(self.timeout or 0))
        ours = {"headers": {"X-Server-Timeout": str(deadline)}, "retry_options": None}
        config.http_options = (config.http_options or HttpOptions()).model_copy(update=ours)
        known = config, client.settings(self.model, config)
        if len(client.known_settings) < _MOST_SETTINGS:
            client.known_settings[key] = known
        return known


class Gemini(Model):
    key_name = "GOOGLE_API_KEY"
    optional: ClassVar = {
        "schema": r"schema|response mime type|json mode",
        "ids": r"unknown name \W+id\W",
        **Model.optional,
    }

    def __init__(self, chat: Any, name: str, timeout: float) -> None:
        super().__init__(chat, name)
        chat = self.chat
        # A subclass that edits the request must find the real contents in it.
        customised = type(chat)._prepare_request is not ChatGoogleGenerativeAI._prepare_request
        self.chat = chat.model_copy() if customised else adopt(chat, _Chat)
        if not customised and chat.client:
            self.chat.client = JsonClient(chat.client)
        self.chat.max_retries = 1  # The library counts attempts.
        self.chat.timeout = chat.timeout or timeout * THINKING_TIME
        if chat.n == 1:
            self.chat.n = None  # Gemini 3 does not support `candidateCount`.
        self._vertex = bool(chat.client and chat.client.vertexai)
        self.provider = self.signer = "vertex" if self._vertex else "gemini"
        if self._vertex:
            self.key_name += " or your Google credentials, and that GOOGLE_GENAI_USE_VERTEXAI is meant"
        if "gemini" in chat.model:  # Also one that is too new to have a profile.
            self.native = frozenset({PDF, *AUDIO, "audio/aac", "audio/flac", "audio/ogg", "audio/mp4"})
        self._recent = _is_recent(chat.model, self._vertex)
        self.own_thinking = any(self.bound.get(it, getattr(chat, it, None)) is not None for it in _THINKING)
        if _uses_fixed_sampling_and_disallows_prefill(_serving_model(chat.model, use_vertexai=self._vertex)):
            self.ignored.add("temperature")
        if "pro" in chat.model or "minimal" not in self.profile.get("reasoning_effort_levels", ["minimal"]):
            self.ignored.add("thinking off")

    def takes_thinking(self) -> bool:
        return True

    def needs_thinking(self, request: ModelRequest) -> bool:
        return self._recent and self.profile.get("reasoning_effort_default") != "high"

    def call(self, request: ModelRequest, without: set[str]) -> Call:
        options: dict[str, Any] = {
            "temperature": request.temperature,
            "max_output_tokens": request.max_output_tokens,
            "stop": list(request.stop) or None,
        }
        options = self.bound | {name: value for name, value in options.items() if value is not None}
        if request.tools:
            options |= self._tools(request)
        if request.schema and (not options.get("tools") or self._recent):
            options |= {"response_mime_type": "application/json", "response_json_schema": request.schema}
        if level := request.thinking:
            options["thinking_level"] = ("minimal" if level == "off" else level) if self._recent else None
            options["thinking_budget"] = None if self._recent else _BUDGETS[level]
            options["include_thoughts"] = level != "off" or None
        if "ids" in without and isinstance(self.chat, _Chat):
            options["without_ids"] = True
        return Call(self.chat, self.conversation(request, without), options)

    def is_complete(self, reply: AIMessage) -> bool:
        facts = reply.response_metadata
        return bool(facts.get("finish_reason") or (facts.get("prompt_feedback") or {}).get("block_reason"))

    def _tools(self, request: ModelRequest) -> dict[str, Any]:
        own = self.provider_tools()
        if own and not self._recent:
            names = ", ".join(name for tool in own for name, value in dict(tool).items() if value is not None)
            raise ModelError(
                f"{self.name} cannot use {names} together with function tools or transfers. Use Gemini 3 or "
                "later, or give that tool to an agent of its own and use that agent as a tool."
            )
        options: dict[str, Any] = {"tools": [*request.tools, *own]}
        # The Developer API insists on this flag when both kinds of tool are given, and Vertex AI refuses it.
        if own and not self._vertex:
            given = dict(self.bound.get("tool_config") or {})
            options["tool_config"] = given | {"include_server_side_tool_invocations": True}
        return options


def connect_gemini(name: str, pasted: str | None, settings: Settings) -> Gemini:
    # The SDK would load the certificates twice more, for async clients that we never use. This trusts none.
    unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    access: dict[str, Any] = {"client_args": {"ssl": unused}}
    if settings.vertex:
        # The library hands a key to Vertex AI through `os.environ`, so its client is a dummy for ours.
        client = google_client(settings, pasted, async_client_args={"ssl": unused}, **access)
        access |= {"credentials": AnonymousCredentials(), "project": "unused", "location": "global"}  # type: ignore[no-untyped-call]
        access["client_args"] = {"ssl": unused, "verify": unused}
    else:
        access |= {"api_key": pasted or settings.google_api_key, "base_url": settings.google_base_url}
    chat = ChatGoogleGenerativeAI(model=name, vertexai=settings.vertex, use_interactions_api=False, **access)
    if settings.vertex:
        chat.client = client
    return Gemini(chat, f"gemini:{name}", settings.model_timeout)


def _is_text(messages: list[BaseMessage]) -> bool:
    """LangChain rewrites some other kinds of block before a call."""
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    return all(isinstance(block, str) or block.get("type") in ("text", "thinking") for block in blocks)


def _is_recent(model: str, vertex: bool) -> bool:
    """Gemini 3 and later check signatures, take a level of thinking, and mix schemas and kinds of tool."""
    return model.endswith("-latest") or _is_gemini_3_or_later(_serving_model(model, use_vertexai=vertex))
