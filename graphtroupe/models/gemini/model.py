"""Gemini, through langchain-google-genai."""

import logging
import ssl
from typing import Any, ClassVar

from google.genai.types import AutomaticFunctionCallingConfig, GenerateContentConfig, HttpOptions
from langchain_core.messages import AIMessage, BaseMessage
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_google_genai.chat_models import (
    _is_gemini_3_or_later,
    _serving_model,
    _uses_fixed_sampling_and_disallows_prefill,
)
from pydantic import SecretStr

from graphtroupe.models.gemini import wire
from graphtroupe.models.gemini.sdk import Body, Json, JsonClient
from graphtroupe.models.hosted import Hosted, adopt
from graphtroupe.models.request import ModelRequest
from graphtroupe.settings import Settings

_LEAST_DEADLINE_SECONDS = 600
_MOST_SETTINGS = 256

# We report a blocked prompt ourselves. The library would print it as well.
logging.getLogger("langchain_google_genai.chat_models").addFilter(
    lambda record: not str(record.msg).startswith("Gemini produced an empty response")
)


class _Chat(ChatGoogleGenerativeAI):
    def _prepare_request(self, messages: list[BaseMessage], **kwargs: Any) -> dict[str, Any]:
        """Let the library build the settings, and put our own JSON in place of its contents and tools."""
        if not isinstance(self.client, JsonClient) or self.cached_content:
            return super()._prepare_request(messages, **kwargs)
        tools = kwargs.pop("tools", None)
        config, settings = self._settings(self.client, kwargs)
        body = Body(settings, contents=wire.contents(messages, _is_recent(self.model)))
        if system := [{"text": str(message.text)} for message in messages if message.type == "system"]:
            body["systemInstruction"] = {"parts": system}
        if tools:
            body["tools"] = [{"functionDeclarations": [wire.declaration(tool) for tool in tools]}]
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


class Gemini(Hosted):
    key_name = "GOOGLE_API_KEY"
    optional: ClassVar = {"schema": ("schema", "response mime type", "json mode")}

    def __init__(self, chat: ChatGoogleGenerativeAI, name: str, timeout: float) -> None:
        # A subclass that edits the request must find the real contents in it.
        customised = type(chat)._prepare_request is not ChatGoogleGenerativeAI._prepare_request
        super().__init__(chat.model_copy() if customised else adopt(chat, _Chat), name)
        if not customised and chat.client and not chat.client.vertexai:
            self.chat.client = JsonClient(chat.client)
        self.chat.max_retries = 1  # The library counts attempts.
        self.chat.timeout = chat.timeout or timeout
        if _uses_fixed_sampling_and_disallows_prefill(_serving_model(chat.model, use_vertexai=False)):
            self.ignored.add("temperature")

    def options(self, request: ModelRequest, without: set[str]) -> dict[str, Any]:
        options: dict[str, Any] = {
            "tools": list(request.tools) or None,
            "temperature": None if "temperature" in without else request.temperature,
            "max_output_tokens": request.max_output_tokens,
            "stop": list(request.stop) or None,
        }
        if request.schema and "schema" not in without and (not request.tools or _is_recent(self.chat.model)):
            options |= {"response_mime_type": "application/json", "response_json_schema": request.schema}
        return {name: value for name, value in options.items() if value is not None}

    def is_complete(self, reply: AIMessage) -> bool:
        feedback = reply.response_metadata.get("prompt_feedback") or {}
        return super().is_complete(reply) or bool(feedback.get("block_reason"))


def connect_gemini(name: str, key: SecretStr | None, settings: Settings) -> Gemini:
    access: dict[str, Any] = {"api_key": key, "base_url": settings.google_base_url}
    # The SDK would load the certificates twice more, for async clients that we never use. This trusts none.
    access["client_args"] = {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
    chat = ChatGoogleGenerativeAI(model=name, vertexai=False, use_interactions_api=False, **access)
    return Gemini(chat, f"gemini:{name}", settings.model_timeout)


def _is_recent(model: str) -> bool:
    """Gemini 3 and later check signatures, and take a schema together with tools."""
    return model.endswith("-latest") or _is_gemini_3_or_later(_serving_model(model, use_vertexai=False))
