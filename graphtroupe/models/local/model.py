"""One reply from the embedded model: by its own tool calling if it has any, else by guided decoding."""

import uuid

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import default_tool_parser

from graphtroupe.events import Notice
from graphtroupe.models.base import NOTES, Model, OnText
from graphtroupe.models.local.generation import Exchange
from graphtroupe.models.local.guided import guided_reply
from graphtroupe.models.local.native import assisted_reply, native_reply
from graphtroupe.models.local.server import Client
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.frame import current_frame

_THINKING_TOKENS = {"low": 256, "medium": 1024, "high": 2048}


class LocalModel(Model):
    patient = True

    def __init__(self, client: Client, name: str) -> None:
        super().__init__(None, name)
        properties = client.properties()
        abilities = properties["chat_template_caps"]
        self.vision = False
        self.context_tokens = properties["default_generation_settings"]["n_ctx"]
        self.client = client
        self._reply, self._can_think = guided_reply, False
        if abilities["supports_tools"] and abilities["supports_tool_calls"]:
            self._reply = assisted_reply if client.smollm3 else native_reply
            self._can_think = "enable_thinking" in properties["chat_template"]

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        wanted = _THINKING_TOKENS.get(request.thinking or "off", 0)
        exchange = Exchange(self.client, request, on_text, wanted if self._can_think else 0)
        reply = self._reply(exchange)
        if exchange.notice and reply.finish != "length" and (frame := current_frame()):
            frame.emit(Notice, text=f"{self.name} {exchange.notice}")
        calls, broken = default_tool_parser(
            [{"id": f"call_{uuid.uuid4().hex[:12]}", "function": call} for call in reply.calls.values()]
        )
        finish = "tool_calls" if reply.calls and reply.finish == "stop" else reply.finish
        notes = ["does not think, so that setting was left out."] if wanted and not self._can_think else []
        return AIMessage(
            reply.text,
            additional_kwargs={"reasoning_content": exchange.thoughts} if exchange.thoughts else {},
            tool_calls=calls,
            invalid_tool_calls=broken,
            response_metadata={"finish_reason": finish, "model_name": self.name, NOTES: notes},
            usage_metadata={
                "input_tokens": exchange.input_tokens,
                "output_tokens": exchange.output_tokens,
                "total_tokens": exchange.input_tokens + exchange.output_tokens,
                "input_token_details": {"cache_read": exchange.cached_tokens},
            },
        )
