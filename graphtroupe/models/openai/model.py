"""OpenAI and the services that copy its chat completions, through langchain-openai."""

from typing import Any, ClassVar

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from graphtroupe.models.base import Model, OnText
from graphtroupe.models.hosted import Hosted, adopt
from graphtroupe.models.openai.wire import REASONING, turns
from graphtroupe.models.request import ModelRequest
from graphtroupe.settings import Settings


class _Chat(ChatOpenAI):
    """Keeps a reply's reasoning, which DeepSeek and Kimi want back with its tool calls."""

    def _get_request_payload(self, input_: Any, **kwargs: Any) -> dict[str, Any]:
        kwargs.pop("stream_usage", None)  # The library takes it out only when it streams.
        payload = super()._get_request_payload([], **kwargs)
        if "messages" not in payload:  # The Responses API.
            return super()._get_request_payload(input_, **kwargs)
        return {**payload, "messages": turns(input_)}

    def _create_chat_result(self, response: Any, generation_info: Any = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        for generation, choice in zip(result.generations, getattr(response, "choices", ()), strict=False):
            if (reasoning := getattr(choice.message, REASONING, None)) is not None:
                generation.message.additional_kwargs[REASONING] = reasoning
        return result

    def _convert_chunk_to_generation_chunk(self, chunk: Any, *args: Any) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args)
        if generation and chunk.get("choices"):
            reasoning = chunk["choices"][0]["delta"].get(REASONING)
            if reasoning is not None:
                generation.message.additional_kwargs[REASONING] = reasoning
        return generation


class OpenAI(Hosted):
    key_name = "OPENAI_API_KEY and OPENAI_BASE_URL"
    optional: ClassVar = {
        "schema": ("response_format", "schema", "json mode", "grammar", "structured output"),
        "temperature": ("temperature",),
        "stop": ("'stop'", '"stop"', "stop is", "stop parameter"),
        "max_tokens": ("max_completion_tokens",),
        "stream_options": ("stream_options",),
    }

    def __init__(self, chat: ChatOpenAI, name: str, timeout: float) -> None:
        super().__init__(adopt(chat, _Chat), name)
        client = chat.root_client.with_options(max_retries=0, timeout=chat.request_timeout or timeout)
        self.chat.root_client, self.chat.client = client, client.chat.completions
        self._official = client.base_url.host == "api.openai.com"
        if not self._official:
            self.context_tokens = None  # The library's figure is for OpenAI's model of that name.

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        if self.chat._use_responses_api({"tools": request.tools}):
            return Model.attempt(self, request, on_text)
        return super().attempt(request, on_text)

    def options(self, request: ModelRequest, without: set[str]) -> dict[str, Any]:
        body = dict(self.chat.extra_body or {})
        options: dict[str, Any] = {"extra_body": body}
        if request.tools:
            options["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        if request.temperature is not None and "temperature" not in without:
            options["temperature"] = request.temperature
        if request.stop and "stop" not in without:
            options["stop"] = list(request.stop)
        if request.max_output_tokens is not None:
            # OpenAI's newer models refuse the old name. DeepSeek and Ollama ignore the new one.
            new_name = self._official or "max_tokens" in without
            body["max_completion_tokens" if new_name else "max_tokens"] = request.max_output_tokens
        if "schema" not in without and self._can_constrain(request):
            # As an argument it would switch the SDK to a parser that insists on strict tools.
            schema = {"name": "answer", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if "stream_options" not in without:
            options["stream_usage"] = True
        return options

    def _can_constrain(self, request: ModelRequest) -> bool:
        """The root must be an object. Other servers enforce a schema by a grammar that rules out tools."""
        is_object = request.schema is not None and request.schema.get("type") == "object"
        return is_object and (self._official or not request.tools)


def connect_openai(name: str, key: SecretStr | None, settings: Settings) -> OpenAI:
    chat = _Chat(
        model=name,
        api_key=key or SecretStr("unused"),  # The client insists on one. Ollama and llama.cpp need none.
        base_url=(settings.openai_base_url or "https://api.openai.com/v1").removesuffix("/chat/completions"),
        use_responses_api=False,
        stream_usage=False,
    )
    return OpenAI(chat, f"openai:{name}", settings.model_timeout)
