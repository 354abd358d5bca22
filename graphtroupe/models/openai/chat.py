"""Chat completions, with what LangChain's `ChatOpenAI` drops or garbles in a compatible service's reply.

The three methods here are those that LangChain's own packages for such services override.
"""

import json
import uuid
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai.chat_models.base import BaseChatOpenAI

from graphtroupe.models.openai.wire import CALL_FIELDS, Json, reasoning_fields, turns

# LangChain joins a stream by adding up every field, which doubles any that a service repeats. So each
# chunk carries its fields as a line of JSON, and `gather` joins those.
_LINES = "unjoined_fields"
_FACTS = ("finish_reason", "normalized_finish_reason", "model_name")


class Chat(BaseChatOpenAI):
    def _get_request_payload(self, input_: Any, **kwargs: Any) -> dict[str, Any]:
        kwargs.pop("stream_usage", None)  # The library takes it out only when it streams.
        without = kwargs.pop("without", ())
        payload = super()._get_request_payload([], **kwargs)
        if "messages" not in payload:  # The Responses API.
            return super()._get_request_payload(input_, **kwargs)
        return {**payload, "messages": turns(input_, without)}

    def _create_chat_result(self, response: Any, generation_info: Any = None) -> ChatResult:
        data = response if isinstance(response, dict) else response.model_dump(warnings=False)
        found = [_found(choice.get("message") or {}) for choice in data.get("choices") or ()]
        result = super()._create_chat_result(data, generation_info)
        for generation, line in zip(result.generations, found, strict=True):
            generation.message.additional_kwargs[_LINES] = json.dumps(line) + "\n"
        return result

    def _convert_chunk_to_generation_chunk(self, chunk: Any, *args: Any) -> ChatGenerationChunk | None:
        choice = (chunk.get("choices") or [{}])[0]
        line = _found(choice.get("delta") or {})
        if not chunk.get("usage") and (usage := (chunk.get("x_groq") or {}).get("usage")):
            chunk["usage"] = usage
        if (generation := super()._convert_chunk_to_generation_chunk(chunk, *args)) is None:
            return None
        facts = {name: value for name in _FACTS if (value := (generation.generation_info or {}).get(name))}
        if counted := getattr(generation.message, "usage_metadata", None):
            line["usage"] = counted
            facts |= {"model_name": chunk["model"]} if chunk.get("model") else {}
            # Snowflake gives no reason. Its last chunk, like OpenAI's, holds only the count of tokens.
            delta = choice.get("delta") or {}
            if counted["output_tokens"] and not any(value for name, value in delta.items() if name != "role"):
                facts["counted"] = True
        if line := line | ({"facts": facts} if facts else {}):
            generation.message.additional_kwargs[_LINES] = json.dumps(line) + "\n"
        return generation


def gather(reply: AIMessage) -> None:
    """Put what the chunks carried in its place on the whole reply."""
    fields: Json = {}
    calls: Json = {}
    ids: dict[Any, str] = {}
    for line in map(json.loads, reply.additional_kwargs.pop(_LINES, "").splitlines()):
        _join(fields, line.get("fields", {}))
        for index, id, own in line.get("calls", ()):
            ids[index] = id or ids.get(index, "")
            if own:
                _join(calls.setdefault(ids[index], {}), own)
        reply.response_metadata |= line.get("facts", {})
        reply.usage_metadata = line.get("usage", reply.usage_metadata)
    reply.additional_kwargs |= fields | ({CALL_FIELDS: calls} if calls else {})


def _found(message: Json) -> Json:
    """Of a message or a piece of one. It also mends the calls, before the library reads them."""
    fields = reasoning_fields(message)
    fields |= {
        name: message[name] for name in ("annotations", "refusal", "executed_tools") if message.get(name)
    }
    if images := message.get("images"):
        fields["images"] = images
    calls = []
    for call in message.get("tool_calls") or ():
        call["function"] = call.get("function") or {}
        if call["function"].get("name") and not call.get("id") and reasoning_fields(call):
            call["id"] = f"call_{uuid.uuid4().hex[:12]}"
        calls.append([call.get("index"), call.get("id"), reasoning_fields(call)])
    return {name: value for name, value in (("fields", fields), ("calls", calls)) if value}


def _join(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        held = whole.get(name)
        if isinstance(value, list):
            for item in value:
                _append(whole.setdefault(name, []), item)
        elif isinstance(held, str) and isinstance(value, str):
            whole[name] = held + value
        else:
            whole[name] = value


def _append(items: list[Any], item: Any) -> None:
    """A thought streams as many items with one index and type, and its signature comes in the last."""
    last: Any = items[-1] if items else None
    is_piece = isinstance(item, dict) and isinstance(last, dict) and not last.get("signature")
    texts = [name for name in ("text", "summary", "thinking") if is_piece and name in last]
    if not (last and texts and all(last.get(name) == item.get(name) for name in ("type", "index"))):
        items.append(item)
        return
    for name, value in item.items():
        if value:
            last[name] = (last[name] or "") + value if name in texts else value
