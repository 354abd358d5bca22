"""Anthropic's Messages API, for `FakeProvider`."""

import base64
import hashlib
import json
import re
import secrets

from tests.support.replies import Call, Message
from tests.support.wire import need, pieces, tokens

_FIELDS = {
    "text": {"text", "citations"},
    "image": {"source"},
    "document": {"source", "title"},
    "thinking": {"thinking", "signature"},
    "tool_use": {"id", "name", "input"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "server_tool_use": {"id", "name", "input"},
    "web_search_tool_result": {"tool_use_id", "content"},
}
_ENDINGS = {"STOP": "end_turn", "MAX_TOKENS": "max_tokens", "MALFORMED_FUNCTION_CALL": "other"}


def _binding(body, count):
    """The signature of a thinking block that follows the first `count` messages."""
    before = [body.get("system"), body.get("tools"), body["messages"][:count]]
    return hashlib.sha256(json.dumps(before, sort_keys=True).encode()).hexdigest()


class Anthropic:
    TOO_LONG = "prompt is too long: 250000 tokens > 200000 maximum"
    NO_VISION = "This model does not support image input."
    BAD_KEY = (401, "invalid x-api-key")

    @classmethod
    def read(cls, request):
        body = request.body
        request.system = body.get("system", "")
        request.temperature, request.stop = body.get("temperature"), body.get("stop_sequences", [])
        request.max_output_tokens = body["max_tokens"]
        thinking, older = body.get("thinking", {}), "-4-5" in request.model
        request.thinking = thinking.get("budget_tokens") or body.get("output_config", {}).get("effort")
        kinds = ("enabled" if older else "adaptive", "disabled", None)
        need(thinking.get("type") in kinds, f"thinking.type.{thinking.get('type')} is not supported.")
        need(older or request.temperature is None, "`temperature` is deprecated for this model.")
        if budget := thinking.get("budget_tokens"):
            need(1024 <= budget < body["max_tokens"], "`max_tokens` must exceed a budget of at least 1024.")
            need(request.temperature is None, "`temperature` may only be set to 1 when thinking is enabled.")
        for tool in (tool for tool in body.get("tools", []) if "input_schema" in tool):
            need(re.fullmatch(r"[A-Za-z0-9_-]{1,128}", tool["name"]), f"Invalid name {tool['name']}.")
            request.tools[tool["name"]] = tool["input_schema"]
        waiting, opening = {}, None
        for index, turn in enumerate(body["messages"]):
            content = turn["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            for block in blocks:
                cls._check_block(block, _binding(body, index) if block["type"] == "thinking" else None)
                if block["type"] == "tool_result":
                    need(block["tool_use_id"] in waiting, "Unexpected `tool_use_id` in `tool_result`.")
                    name = waiting.pop(block["tool_use_id"])
                    request.messages.append(Message("tool", block["content"], name=name))
            need(not waiting, "`tool_use` ids were found without `tool_result` blocks immediately after.")
            calls = [Call(b["name"], b["input"], b["id"]) for b in blocks if b["type"] == "tool_use"]
            waiting = {call.id: call.name for call in calls}
            images = [base64.b64decode(b["source"]["data"]) for b in blocks if b["type"] == "image"]
            sources = [block["source"] for block in blocks if block["type"] == "document"]
            need(all(s["media_type"] == "application/pdf" for s in sources), "A document must be a PDF.")
            files = [base64.b64decode(source["data"]) for source in sources]
            text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
            if text or images or calls:
                request.messages.append(Message(turn["role"], text, calls, images=images, files=files))
            opening = (opening or blocks[0]) if calls else None if text else opening
        need(not waiting, "`tool_use` ids were found without `tool_result` blocks immediately after.")
        need(not (budget and opening) or opening["type"] == "thinking", "Expected `thinking` first.")
        paused = blocks[-1]["type"] == "server_tool_use"
        need(turn["role"] == "user" or paused, "This model does not support assistant message prefill.")

    @staticmethod
    def _check_block(block, binding):
        need(
            block.keys() - {"type"} <= _FIELDS.get(block["type"], set()), f"Extra inputs in {sorted(block)}."
        )
        need(block["type"] != "text" or block["text"].strip(), "Text content blocks must be non-empty.")
        need(re.fullmatch(r"[\w-]+", block.get("id", "x")), "tool_use.id should match the pattern.")
        need(block.get("signature") == binding, "Invalid `signature` in `thinking` block.")

    @staticmethod
    def write(request, reply):
        """The reply as one object, or as the events of a stream."""
        content = []
        if reply.reasoning:
            binding = _binding(request.body, len(request.body["messages"]))
            content.append({"type": "thinking", "thinking": reply.reasoning, "signature": binding})
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        for call in reply.calls:
            id = call.id or f"toolu_{secrets.token_hex(4)}"
            content.append({"type": "tool_use", "id": id, "name": call.name, "input": call.args})
        reason = _ENDINGS.get(reply.finish, "refusal")
        ending = {"stop_reason": "tool_use" if reply.calls and reason == "end_turn" else reason}
        usage = dict(zip(("input_tokens", "output_tokens"), tokens(request, reply), strict=True))
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": request.model, "usage": usage}
        if not request.stream:
            return [{**head, **ending, "content": content}]
        return [
            {"type": "message_start", "message": {**head, "content": []}},
            *(event for index, block in enumerate(content) for event in _events(index, block)),
            {"type": "message_delta", "delta": ending, "usage": usage},
            {"type": "message_stop"},
        ]

    @staticmethod
    def error(error):
        """The body and the headers."""
        headers = {} if error.delay is None else {"Retry-After": str(error.delay)}
        message = "You have reached your specified API usage limits." if error.daily else error.message
        return {"type": "error", "error": {"type": "api_error", "message": message}}, headers


def _events(index, block):
    if (kind := block["type"]) == "tool_use":
        start = {**block, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
    else:
        start = {"type": kind, kind: ""}
        deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
        deltas += [{"type": "signature_delta", "signature": block["signature"]}] if kind == "thinking" else []
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}
