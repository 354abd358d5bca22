"""OpenAI and the services that copy its chat completions, through langchain-openai."""

from typing import Any, ClassVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from graphtroupe.models.base import Model, OnText
from graphtroupe.models.hosted import Hosted, adopt
from graphtroupe.models.request import ModelRequest
from graphtroupe.settings import Settings

_REASONING = "reasoning_content"


class _Chat(ChatOpenAI):
    """Keeps a reply's reasoning, which DeepSeek and Kimi want back with its tool calls."""

    def _get_request_payload(self, input_: Any, **kwargs: Any) -> dict[str, Any]:
        kwargs.pop("stream_usage", None)  # The library takes it out only when it streams.
        messages = self._convert_input(input_).to_messages()
        payload = super()._get_request_payload([_plain(message) for message in messages], **kwargs)
        if "messages" not in payload:  # The Responses API.
            return payload
        # The SDK checks its arguments against its types at great cost, but passes `extra_body` as it is.
        body = {"messages": _turns(messages, payload["messages"]), **(payload.get("extra_body") or {})}
        if "tools" in payload:
            body["tools"] = payload.pop("tools")
        return {**payload, "messages": [], "extra_body": body}

    def _create_chat_result(self, response: Any, generation_info: Any = None) -> ChatResult:
        result = super()._create_chat_result(response, generation_info)
        for generation, choice in zip(result.generations, getattr(response, "choices", ()), strict=False):
            if (reasoning := getattr(choice.message, _REASONING, None)) is not None:
                generation.message.additional_kwargs[_REASONING] = reasoning
        return result

    def _convert_chunk_to_generation_chunk(self, chunk: Any, *args: Any) -> ChatGenerationChunk | None:
        generation = super()._convert_chunk_to_generation_chunk(chunk, *args)
        if generation and chunk.get("choices"):
            reasoning = chunk["choices"][0]["delta"].get(_REASONING)
            if reasoning is not None:
                generation.message.additional_kwargs[_REASONING] = reasoning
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


def _plain(message: BaseMessage) -> BaseMessage:
    """Some services take only a string as a reply, and none takes another provider's blocks."""
    if isinstance(message.content, str):
        return message
    if isinstance(message, AIMessage):
        if message.response_metadata.get("model_provider") == "openai":
            return message
        return message.model_copy(update={"content": str(message.text)})
    blocks = [_plain_block(block) for block in message.content]
    only_text = all(block["type"] == "text" for block in blocks)
    return message.model_copy(
        update={"content": "\n\n".join(b["text"] for b in blocks) if only_text else blocks}
    )


def _plain_block(block: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(block, str) or block.get("type") == "text":
        return {"type": "text", "text": block if isinstance(block, str) else block["text"]}
    if block.get("type") == "image" and "base64" in block:
        return {
            "type": "image_url",
            "image_url": {"url": f"data:{block['mime_type']};base64,{block['base64']}"},
        }
    return block


def _turns(messages: list[BaseMessage], converted: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The wire messages. Users' messages in a row become one, since some chat templates insist."""
    turns: list[dict[str, Any]] = []
    for message, turn in zip(messages, converted, strict=True):
        turn.pop("name", None)
        if isinstance(message, AIMessage) and "tool_calls" in turn:
            for broken in turn["tool_calls"][len(message.tool_calls) :]:
                broken["function"]["arguments"] = "{}"  # Servers parse the history, and refuse bad JSON.
            if _REASONING in message.additional_kwargs:
                turn[_REASONING] = message.additional_kwargs[_REASONING]
        if turns and turn["role"] == turns[-1]["role"] == "user":
            turns[-1]["content"] = _joined(turns[-1]["content"], turn["content"])
        else:
            turns.append(turn)
    return turns


def _joined(*contents: str | list[Any]) -> str | list[Any]:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(map(str, contents))
    return [block for part in contents for block in ([_plain_block(part)] if isinstance(part, str) else part)]
