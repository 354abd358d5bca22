"""The model that ADK's agents call inside our nodes. It is ours, with the budget, retries and events."""

import copy
import hashlib
import json
import os
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.apps.app import EventsCompactionConfig
from google.adk.events import Event
from google.adk.models import LlmCapabilities
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.tools.function_tool import FunctionTool
from google.genai import types
from langchain_core.messages import AIMessage, SystemMessage
from pydantic import PrivateAttr

from graphtroupe.adk import internals
from graphtroupe.adk.activation import Activation
from graphtroupe.adk.bridge import in_worker
from graphtroupe.adk.channels import REQUESTS
from graphtroupe.adk.contents import messages_of, model_content
from graphtroupe.adk.step import as_json, text_in
from graphtroupe.declare.schemas import schema_of, without_titles
from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import Notice
from graphtroupe.files.stored import file_from
from graphtroupe.format import FILES, message_data
from graphtroupe.models.base import Model, OnText
from graphtroupe.models.call import call_model
from graphtroupe.models.choice import choose
from graphtroupe.models.faults import is_cut_off
from graphtroupe.models.json_text import json_candidates
from graphtroupe.models.request import ModelRequest
from graphtroupe.models.resolve import resolve
from graphtroupe.nodes.history import greeting
from graphtroupe.runtime.frame import Frame, entered, notify
from graphtroupe.settings import Thinking

_PROVIDERS = {"gemini": "gemini", "gemma": "gemini", "claude": "anthropic", "gpt": "openai"}
_LITELLM = {"vertex_ai": "gemini", "models": "gemini", "ollama_chat": "ollama", "mistral": "mistralai"}
_FOR_EVERY_MODEL = {
    *("system_instruction", "tools", "temperature", "max_output_tokens", "stop_sequences", "thinking_config"),
    *("response_schema", "response_json_schema", "response_mime_type", "labels", "http_options"),
}
_FOR_GEMINI = {
    *("top_p", "top_k", "seed", "presence_penalty", "frequency_penalty", "safety_settings", "tool_config"),
    *("response_modalities", "media_resolution", "image_config", "speech_config", "cached_content"),
}


class Llm(BaseLlm):
    """It has the name of the project's model, by which ADK's tools decide what to offer."""

    declared: str | BaseLlm
    _activation: Activation = PrivateAttr()

    @classmethod
    def of(cls, declared: str | BaseLlm, activation: Activation) -> "Llm":
        declared = declared.declared if isinstance(declared, Llm) else declared
        llm = cls(model=declared if isinstance(declared, str) else declared.model, declared=declared)
        llm._activation = activation
        return llm

    @property
    def capabilities(self) -> LlmCapabilities:
        return LlmCapabilities(output_schema_and_tools=False)

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        internals.end_with_user(self, llm_request)
        frame = self._activation.frame_for(self._activation.next_id("m"))
        response = await in_worker(self._ask, frame, llm_request)
        self._activation.replies[-1].append(frame.task)
        yield response

    async def offer_search(self, request: LlmRequest) -> None:
        """Only Gemini searches by itself. Another model gets a function of that name, if there is one."""
        search, tools = self._activation.step.project.search, request.config.tools or []
        others = [tool for tool in tools if not getattr(tool, "google_search", None)]
        if search is None or len(others) == len(tools) or self._is_called_itself():
            return
        if _is_gemini(await in_worker(self._resolved, request)):
            return

        def google_search(query: str) -> Any:
            """Search the web."""
            return search(query)

        request.config.tools = others
        request.append_tools([FunctionTool(google_search)])

    def _is_overridden(self) -> bool:
        run = self._activation.frame.run
        return run.options.model is not None or bool(run.settings.model)

    def _is_called_itself(self) -> bool:
        return is_more_than_a_name(self.declared) and not self._is_overridden()

    def _resolved(self, request: LlmRequest) -> Model:
        """The run's model if one was chosen, else the project's if there is a key for it."""
        frame, name = self._activation.frame, request.model or self.model
        if self._is_overridden():
            return resolve(None, frame)
        model = resolve(spec := _spec_for(name, frame), frame)
        if spec is None:
            notify(
                f'The project names the model "{name}", for which there is no key, so {model.name} is used.'
            )
        return model

    def _ask(self, frame: Frame, asked: LlmRequest) -> LlmResponse:
        request, own = _request(frame.agent, asked), None
        with entered(frame):
            if self._is_called_itself():
                assert isinstance(self.declared, BaseLlm)
                model = resolve(own := _ProjectModel(self.declared, asked, frame), frame)
            else:
                model = _with_settings(self._resolved(asked), asked.config)
            reply = call_model(frame, model, request, self._shown(frame, request))
        if own and own.response:
            return own.response  # With all that our form of it leaves out.
        finish = types.FinishReason.STOP
        if is_cut_off(reply):
            finish = types.FinishReason.MAX_TOKENS
            frame.emit(Notice, text=f'The reply of "{frame.agent}" was cut off at its output limit.')
        elif request.schema and not reply.tool_calls:
            reply = _as_bare_json(reply)
        read = frame.run.files.read if frame.run.files else None
        usage: Any = reply.usage_metadata or {}
        grounding = reply.response_metadata.get("grounding_metadata") or {}
        known = types.GroundingMetadata.model_fields
        return LlmResponse(
            content=model_content(
                reply, (file_from(f, read) for f in reply.additional_kwargs.get(FILES, ()))
            ),
            finish_reason=finish,
            grounding_metadata={name: value for name, value in grounding.items() if name in known} or None,  # type: ignore[arg-type]
            usage_metadata=types.GenerateContentResponseUsageMetadata(
                prompt_token_count=usage.get("input_tokens"),
                candidates_token_count=usage.get("output_tokens"),
                total_token_count=usage.get("total_tokens"),
            ),
        )

    def _shown(self, frame: Frame, request: ModelRequest) -> list[dict[str, Any]]:
        """The request as its event carries it. What the agent's last request held is not stored again."""
        step, key = self._activation.step, " > ".join(frame.path)
        system, *messages = map(message_data, request.messages)
        if frame.run.receipts and frame.task in frame.run.receipts.final:
            return [system, *messages]  # It is not sent, and may differ from the one that was.
        last = step.requests.get(key) or step.values.get(REQUESTS, {}).get(key)
        step.requests[key] = {"call": f"{frame.task}-m0", "count": len(messages), "digest": _digest(messages)}
        if last and last["digest"] == _digest(messages[: last["count"]]):
            return [system, {"role": "repeated", "call": last["call"]}, *messages[last["count"] :]]
        return [system, *messages]


class _ProjectModel(Model):
    """One request to a model object of the project's, such as a `LiteLlm`, which knows its own address."""

    def __init__(self, llm: BaseLlm, asked: LlmRequest, frame: Frame) -> None:
        super().__init__(None, f"{type(llm).__name__}({llm.model})")
        self.provider = type(llm).__name__
        self._llm, self._asked, self._frame = llm, asked, frame
        self.response: LlmResponse | None = None

    def secrets(self) -> list[str]:
        key = internals.options_of(self._llm).get("api_key")
        return [key] if isinstance(key, str) else []

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        async def generate() -> LlmResponse:
            responses = self._llm.generate_content_async(self._asked)
            return [response async for response in responses if not response.partial][-1]

        response = self._frame.wait_for(generate())
        if response.error_code and not response.content:
            raise ModelError(f"{self.name} gave {response.error_code}: {response.error_message}")
        self.response = response
        event, used = Event(content=response.content), response.usage_metadata
        calls = [
            {"id": call.id, "name": call.name, "args": as_json(call.args or {})}
            for call in event.get_function_calls()
        ]
        read, written = (used.prompt_token_count or 0, used.candidates_token_count or 0) if used else (0, 0)
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        is_cut = response.finish_reason is types.FinishReason.MAX_TOKENS
        facts = {"finish_reason": "max_tokens"} if is_cut else {}
        return AIMessage(text_in(event), tool_calls=calls, usage_metadata=usage, response_metadata=facts)


def is_more_than_a_name(llm: str | BaseLlm) -> bool:
    """Whether a model has code or an address of its own, so that our client cannot stand in for it."""
    if isinstance(llm, str):
        return False
    access = ("base_url", "api_version", "client", "client_kwargs")
    return type(llm).__name__ != "Gemini" or any(getattr(llm, name, None) for name in access)


def compaction_for(activation: Activation) -> EventsCompactionConfig | None:
    config = activation.step.project.app.events_compaction_config
    return config and internals.with_our_summarizer(config, lambda llm: Llm.of(llm, activation))


def _spec_for(name: str, frame: Frame) -> str | None:
    """Our name for one of ADK's or LiteLLM's, if the run can use that model."""
    prefix, slash, rest = name.partition("/")
    provider = _LITELLM.get(prefix, prefix) if slash else _PROVIDERS.get(name.partition("-")[0])
    spec, run = f"{provider}:{rest or name}", frame.run
    try:
        choose(spec, run.settings, run.api_key if provider == "gemini" else None)
    except UsageError:
        return None
    key = f"{provider}_API_KEY".upper()
    has_key = provider in ("gemini", "openai", "ollama") or key in os.environ or key in run.settings.foreign
    return spec if has_key else None


def _is_gemini(model: Model) -> bool:
    """By its name, which the stand-in for it in a replay has too."""
    return model.name.startswith(("gemini:", "ChatGoogleGenerativeAI"))


def _with_settings(model: Model, config: types.GenerateContentConfig) -> Model:
    """With what only Gemini takes: its own tools, and the rarer settings. What is left out is reported."""
    given = {name: value for name, value in config if value is not None and name not in _FOR_EVERY_MODEL}
    own_tools = [
        own
        for tool in config.tools or ()
        if isinstance(tool, types.Tool)
        and (own := tool.model_dump(exclude_none=True, exclude={"function_declarations"}))
    ]
    known = _FOR_GEMINI - {"top_p", "top_k"} if "temperature" in model.ignored else _FOR_GEMINI
    taken = {name: given.pop(name) for name in given.keys() & known} if _is_gemini(model) else {}
    if "safety_settings" in taken:
        taken["safety_settings"] = {each.category: each.threshold for each in taken["safety_settings"]}
    if own_tools and _is_gemini(model):
        taken["tools"], own_tools = [*model.provider_tools(), *own_tools], []
    if left_out := sorted([*given, *(name for tool in own_tools for name in tool)]):
        notify(f"{model.name} is not given {', '.join(left_out)}, which the project sets.")
    if taken:
        model = copy.copy(model)
        model.bound = model.bound | taken
    return model


def _request(agent: str, asked: LlmRequest) -> ModelRequest:
    config = asked.config
    schema = _json_schema(config.response_json_schema or config.response_schema)
    shape = "Your final answer is only JSON." if config.response_mime_type == "application/json" else None
    if schema:
        shape = f"Your final answer is only JSON, with this schema: {json.dumps(schema, ensure_ascii=False)}"
    system = "\n".join(filter(None, [greeting(agent), _text(config.system_instruction), shape]))
    functions = (f for tool in config.tools or () for f in getattr(tool, "function_declarations", None) or ())
    return ModelRequest(
        [SystemMessage(system), *messages_of(asked.contents)],
        [
            {
                "name": function.name,
                "description": function.description or "",
                "parameters": _json_schema(function.parameters_json_schema or function.parameters)
                or {"type": "object", "properties": {}},
            }
            for function in functions
        ],
        schema,
        config.temperature,
        config.max_output_tokens,
        config.stop_sequences or (),
        _thinking(config.thinking_config),
        may_be_empty=True,
        may_be_cut_off=True,
    )


def _text(instruction: Any) -> str:
    """A callback may have replaced ADK's text with a `Content` or a `Part`."""
    if isinstance(parts := getattr(instruction, "parts", instruction), list):
        return "\n".join(map(_text, parts))
    return str(getattr(parts, "text", parts) or "")


def _json_schema(schema: Any) -> dict[str, Any] | None:
    if isinstance(schema, types.Schema):
        schema = schema.json_schema.model_dump(mode="json", by_alias=True, exclude_none=True)
    elif schema is not None and not isinstance(schema, dict):
        return dict(schema_of(schema).json)
    return dict(without_titles(as_json(schema))) if schema else None


def _thinking(config: types.ThinkingConfig | None) -> Thinking | None:
    levels: dict[str, Thinking] = {"MINIMAL": "off", "LOW": "low", "MEDIUM": "medium", "HIGH": "high"}
    if config and config.thinking_level in levels:
        return levels[config.thinking_level]
    if not config or (budget := config.thinking_budget) is None or budget < 0:
        return None
    return "off" if budget == 0 else "low" if budget <= 2048 else "medium" if budget <= 8192 else "high"


def _as_bare_json(reply: AIMessage) -> AIMessage:
    """ADK counts on Gemini to hold a reply to its schema. Other models may put words around it."""
    try:
        json.loads(reply.text)
    except ValueError:
        for value in json_candidates(str(reply.text)):
            return AIMessage(json.dumps(value, ensure_ascii=False), usage_metadata=reply.usage_metadata)
    return reply


def _digest(messages: list[dict[str, Any]]) -> str:
    return hashlib.sha256(ascii(messages).encode()).hexdigest()[:16]
