"""One reply from the embedded model: by its own tool calling if it has any, else by guided decoding."""

import uuid

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import default_tool_parser

from graphtroupe.events import Notice
from graphtroupe.models.base import Model, OnText
from graphtroupe.models.local.exchange import Exchange
from graphtroupe.models.local.guided import guided_reply
from graphtroupe.models.local.server import Client, Completion
from graphtroupe.models.local.transcript import native_chat
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.frame import current_frame


class LocalModel(Model):
    patient = True

    def __init__(self, client: Client, name: str) -> None:
        super().__init__(None, name)
        properties = client.properties()
        abilities = properties["chat_template_caps"]
        self.vision = False
        self.context_tokens = properties["default_generation_settings"]["n_ctx"]
        self.client = client
        self._native = abilities["supports_tools"] and abilities["supports_tool_calls"]

    def attempt(self, request: ModelRequest, on_text: OnText | None) -> AIMessage:
        exchange = Exchange(self.client, request, on_text)
        reply = _native_reply(exchange) if self._native else guided_reply(exchange)
        if exchange.notice and reply.finish != "length" and (frame := current_frame()):
            frame.emit(Notice, text=f"{self.name} {exchange.notice}")
        calls, broken = default_tool_parser(
            [{"id": f"call_{uuid.uuid4().hex[:12]}", "function": call} for call in reply.calls.values()]
        )
        finish = "tool_calls" if reply.calls and reply.finish == "stop" else reply.finish
        return AIMessage(
            reply.text,
            tool_calls=calls,
            invalid_tool_calls=broken,
            response_metadata={"finish_reason": finish, "model_name": self.name},
            usage_metadata={
                "input_tokens": exchange.input_tokens,
                "output_tokens": exchange.output_tokens,
                "total_tokens": exchange.input_tokens + exchange.output_tokens,
                "input_token_details": {"cache_read": exchange.cached_tokens},
            },
        )


def _native_reply(exchange: Exchange) -> Completion:
    request = exchange.request
    chat = native_chat(request.messages)
    tools = [{"type": "function", "function": tool} for tool in request.tools]
    if request.schema is None:
        return exchange.text(chat, tools=tools)
    # llama.cpp takes tools or a grammar, not both. So the tools get their chance first.
    free = exchange.text(chat, shown=False, tools=tools) if tools else Completion()
    if free.calls:
        return free
    exchange.notice = None
    return exchange.answer(chat, request.schema)
