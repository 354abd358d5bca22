"""OpenAI by its Responses API, and compatible services by chat completions, through langchain-openai."""

from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from graphtroupe.models.base import THINKING_TIME, Call, Model, adopt
from graphtroupe.models.files import AUDIO
from graphtroupe.models.openai.chat import Chat, gather
from graphtroupe.models.request import ModelRequest
from graphtroupe.settings import Settings

_ENCRYPTED = "reasoning.encrypted_content"
_LEAST_OUTPUT_TOKENS = 16  # The Responses API refuses a lower cap.
_CHAT_ONLY = {"seed", "n", "stop", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"}
_CHAT_ONLY |= {"audio", "modalities", "prediction", "web_search_options"}


class OpenAI(Model):
    optional: ClassVar = {
        "first API": r"v1/responses|not supported (in|with) the responses api",
        "missing reasoning": r"reasoning_content.{0,60}(passed back|missing)|missing.{0,20}reasoning_content",
        "unsigned calls": r"missing.{0,10}thought_signature",
        "schema": r"response_format|text\.format|schema|json mode|grammar|structured output",
        "max_tokens": r"max_completion_tokens",
        "stream_options": r"stream_options",
        "summary": r"reasoning\.summary|reasoning summaries",
        "encrypted reasoning": r"encrypted content is not supported",
        **Model.optional,
        "reasoning fields": r"(reasoning|extra_content).{0,80}(unsupported|not (permitted|allowed))"
        r"|(extra.|unknown|unrecognized).{0,80}(reasoning|extra_content)",
    }

    def __init__(self, chat: Any, name: str, timeout: float, api: str | None = None) -> None:
        """`api` is the one to use unless the chat model object has chosen."""
        super().__init__(chat, name)
        self.chat = chat = adopt(self.chat, Chat)
        patience = chat.request_timeout or timeout * THINKING_TIME
        client = chat.root_client.with_options(max_retries=0, timeout=patience)
        chat.root_client, chat.client = client, client.chat.completions
        host = client.base_url.host
        self._official = _is_official(host)
        self.may_truncate = not self._official
        self.provider = client.base_url.netloc.decode()
        # A gateway serves several vendors' models, whose signatures differ.
        self.signer = "openai api" if self._official else f"openai {host} {chat.model_name}"
        if isinstance(chat, ChatOpenAI):
            self.key_name = "OPENAI_API_KEY and OPENAI_BASE_URL"
            if not self._official:
                self.context_tokens = None  # The library's figure is for OpenAI's model of that name.
        if "deepseek" in host or chat.model_name.startswith("deepseek-"):
            self.ignored.add("missing reasoning")
        if "none" not in self.profile.get("reasoning_effort_levels", ["none"]):
            self.ignored.add("thinking off")
        held = {**vars(chat), **chat.model_kwargs, **(chat.extra_body or {}), **self.bound}
        self.own_thinking = any(held.get(it) for it in ("reasoning", "reasoning_effort", "thinking"))
        self._keeps_state = bool(held.get("store") or chat.use_previous_response_id)
        chosen = chat.use_responses_api if chat.use_responses_api is not None else api and api == "responses"
        self.may_switch = chosen is None
        if chosen is None:
            payload = chat._get_request_payload([], **self.bound)
            chosen = "messages" not in payload or (self._official and not _CHAT_ONLY & payload.keys())
        self.responses_first = bool(chosen)
        if not (self._official or chosen):  # A compatible service may drop a file without a word.
            self.native = frozenset()
        if "audio" in chat.model_name:
            self.native = self.native.union(AUDIO)
            self.responses_first &= not self.may_switch
        if self.responses_first:  # That API takes no sound.
            self.native = self.native.difference(AUDIO)
        self._chats = {it: chat.model_copy(update={"use_responses_api": it}) for it in (True, False)}

    def uses_responses(self, without: set[str]) -> bool:
        """A service that names the other API in a refusal gets that one, unless the user has chosen."""
        return self.responses_first != (self.may_switch and "first API" in without)

    def takes_thinking(self) -> bool:
        return True

    def needs_thinking(self, request: ModelRequest) -> bool:
        # Thinking would cost the agent its temperature.
        known = self.profile.get("reasoning_output") and not self.chat.model_name.endswith("-pro")
        return bool(known) and self.uses_responses(self.ignored) and request.temperature is None

    def may_think(self, request: ModelRequest) -> bool:
        unknown = not self.profile and request.thinking != "off"
        return unknown or super().may_think(request)

    def fitted(self, request: ModelRequest, without: set[str]) -> ModelRequest:
        request = super().fitted(request, without)
        if not self.uses_responses(without):
            return request
        # The library drops these two without a word.
        name = self.chat.model_name
        fixed = name.startswith("gpt-5") and "chat" not in name and request.thinking != "off"
        return replace(request, stop=(), temperature=None if fixed else request.temperature)

    def call(self, request: ModelRequest, without: set[str]) -> Call:
        options = dict(self.bound)
        options["extra_body"] = {**(self.chat.extra_body or {}), **options.get("extra_body", {})}
        if request.tools:
            functions = [{"type": "function", "function": tool} for tool in request.tools]
            options["tools"] = [*functions, *self.provider_tools()]
        if request.temperature is not None:
            options["temperature"] = request.temperature
        messages, responses = self.conversation(request, without), self.uses_responses(without)
        # Once one message has had `reasoning_content`, DeepSeek wants it on all of them.
        if request.tools and any("reasoning_content" in message.additional_kwargs for message in messages):
            without = without | {"missing reasoning"}
        (self._for_responses if responses else self._for_chat)(options, request, without)
        return Call(self._chats[responses], messages, options)

    def joined(self, chunks: list[Any]) -> AIMessage:
        reply = super().joined(chunks)
        gather(reply)
        return reply

    def is_complete(self, reply: AIMessage) -> bool:
        return bool(reply.response_metadata.get("finish_reason") or reply.response_metadata.get("counted"))

    def _for_responses(self, options: dict[str, Any], request: ModelRequest, without: set[str]) -> None:
        if not self._keeps_state:
            options["store"] = False
            if self.profile.get("reasoning_output", True) and "encrypted reasoning" not in without:
                options["include"] = sorted({*options.get("include", self.chat.include or ()), _ENCRYPTED})
        if request.max_output_tokens is not None:
            options["extra_body"]["max_output_tokens"] = max(request.max_output_tokens, _LEAST_OUTPUT_TOKENS)
        if request.thinking == "off":
            options["reasoning"] = {"effort": "none"}
        elif request.thinking:
            summary = {} if "summary" in without else {"summary": "auto"}
            options["reasoning"] = {"effort": request.thinking, **summary}
        if request.schema and request.schema.get("type") == "object":
            shape = {"type": "json_schema", "name": "answer", "schema": request.schema, "strict": False}
            options["text"] = {**options.get("text", {}), "format": shape}

    def _for_chat(self, options: dict[str, Any], request: ModelRequest, without: set[str]) -> None:
        body = options["extra_body"]
        if request.stop:
            options["stop"] = list(request.stop)
        if request.max_output_tokens is not None:
            # OpenAI's newer models refuse the old name. DeepSeek and Ollama ignore the new one.
            new_name = self._official or "max_tokens" in without
            body["max_completion_tokens" if new_name else "max_tokens"] = request.max_output_tokens
        if request.thinking == "off" and "deepseek" in self.provider:
            body["thinking"] = {"type": "disabled"}
        elif request.thinking:
            options["reasoning_effort"] = "none" if request.thinking == "off" else request.thinking
        # The root must be an object. Other servers enforce a schema by a grammar that rules out tools.
        if (
            request.schema
            and request.schema.get("type") == "object"
            and (self._official or not request.tools)
        ):
            # As an argument it would switch the SDK to a parser that insists on strict tools.
            schema = {"name": "answer", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        options["stream_usage"] = "stream_options" not in without
        options["without"] = without & {"missing reasoning", "unsigned calls", "reasoning fields"}


def connect_openai(name: str, key: SecretStr | None, settings: Settings) -> OpenAI:
    address = settings.openai_base_url or "https://api.openai.com/v1"
    base_url = address.removesuffix("/chat/completions").removesuffix("/responses")
    chosen = settings.openai_api or ("responses" if address.endswith("/responses") else None)
    chat = ChatOpenAI(
        model=name,
        api_key=key or SecretStr("unused"),  # The client insists on one. Ollama and llama.cpp need none.
        base_url=base_url,
        # Left to itself the library goes by the model's name, which a gateway may reuse.
        use_responses_api=chosen == "responses"
        if chosen
        else _is_official(urlsplit(base_url).hostname or ""),
        stream_usage=False,
    )
    model = OpenAI(chat, f"openai:{name}", settings.model_timeout)
    model.may_switch = not chosen
    return model


def _is_official(host: str) -> bool:
    return f".{host}".endswith(".api.openai.com")  # Some regions have a host of their own.
