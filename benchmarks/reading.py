"""Reads each provider's raw reply by its documented format, sharing no code with graphtroupe or LangChain."""

import json
from dataclasses import dataclass, field


@dataclass
class Reading:
    text: str = ""
    calls: list = field(default_factory=list)
    tokens: tuple = (0, 0, 0, 0)
    """Input, output, cached and reasoning."""
    model: str = ""
    thoughts: str = ""
    sources: set = field(default_factory=set)
    media: bool = False
    provider_tools: bool = False
    sent_back: list = field(default_factory=list)
    """What the next request must hold."""
    finished: bool = True
    """False if the reply was blocked or cut off."""
    error: str | None = None

    @property
    def usable(self):
        return self.finished and bool(self.calls or self.text.strip())


def events_of(body):
    """The one object of a whole reply, or each object of a stream."""
    if body.lstrip().startswith(("{", "[")):
        return [json.loads(body)]
    lines = (line[5:].strip() for line in body.split("\n") if line.startswith("data:"))
    return [json.loads(line) for line in lines if line != "[DONE]"]


def error_message(body):
    error = body.get("error", body)
    return error if isinstance(error, str) else at(error, "metadata", "raw") or error["message"]


def at(value, *path):
    for name in path:
        value = (value or {}).get(name)
    return value


def counts(usage, *paths):
    return tuple(at(usage, *path.split(".")) or 0 for path in paths)


def gemini(events, streamed):
    read = Reading()
    for event in events:
        read.model = event.get("modelVersion", read.model)
        if at(event, "usageMetadata", "promptTokenCount"):
            names = ("prompt", "toolUsePrompt", "candidates", "thoughts", "cachedContent")
            asked, fetched, said, thought, cached = counts(
                event["usageMetadata"], *(f"{n}TokenCount" for n in names)
            )
            read.tokens = (asked + fetched, said + thought, cached, thought)
        for candidate in event.get("candidates", [])[:1]:
            read.finished &= candidate.get("finishReason", "STOP") == "STOP"
            for chunk in at(candidate, "groundingMetadata", "groundingChunks") or ():
                read.sources |= {page["uri"] for page in chunk.values() if page.get("uri")}
            read.provider_tools |= bool(at(candidate, "groundingMetadata", "webSearchQueries"))
            for part in at(candidate, "content", "parts") or ():
                if part.get("thought"):
                    read.thoughts += part.get("text", "")
                else:
                    read.text += part.get("text", "")
                if call := part.get("functionCall"):
                    read.calls.append((call["name"], call.get("args", {})))
                    read.sent_back += [call["id"]] if "id" in call else []
                read.sent_back += [part["thoughtSignature"]] if "thoughtSignature" in part else []
                read.media |= "inlineData" in part
                read.provider_tools |= "executableCode" in part or "toolCall" in part
    return read


def chat(events, streamed):
    read, calls, fields, detailed = Reading(), {}, {"reasoning_content": "", "reasoning": ""}, ""
    for event in events:
        if event.get("error"):
            return Reading(error=error_message(event))
        read.model = event.get("model") or read.model
        if usage := event.get("usage") or at(event, "x_groq", "usage"):
            cached, thought = (
                "prompt_tokens_details.cached_tokens",
                "completion_tokens_details.reasoning_tokens",
            )
            read.tokens = counts(usage, "prompt_tokens", "completion_tokens", cached, thought)
        for choice in (event.get("choices") or [])[:1]:
            read.finished &= choice.get("finish_reason") not in ("length", "content_filter", "error")
            message = choice.get("delta" if streamed else "message") or {}
            content = message.get("content") or ""
            for part in [{"text": content}] if isinstance(content, str) else content:
                read.text += part.get("text", "")
                read.thoughts += "".join(piece.get("text", "") for piece in part.get("thinking", ()))
            fields = {name: held + (message.get(name) or "") for name, held in fields.items()}
            for detail in message.get("reasoning_details") or ():
                detailed += detail.get("text") or detail.get("summary") or ""
                read.sent_back += [detail[name] for name in ("signature", "data") if detail.get(name)]
            read.sources |= {at(note, "url_citation", "url") for note in message.get("annotations") or ()} - {
                None
            }
            read.media |= bool(message.get("images") or message.get("audio"))
            read.provider_tools |= bool(message.get("executed_tools"))
            for holder in (message, *(message.get("tool_calls") or ())):
                read.sent_back += filter(None, [at(holder, "extra_content", "google", "thought_signature")])
            for place, call in enumerate(message.get("tool_calls") or ()):
                whole = calls.setdefault(call.get("index", place) if streamed else place, ["", ""])
                whole[0] += at(call, "function", "name") or ""
                whole[1] += at(call, "function", "arguments") or ""
                read.sent_back += filter(None, [call.get("id")])
    read.calls = [(name, json.loads(arguments or "{}")) for name, arguments in calls.values()]
    read.thoughts += fields["reasoning_content"] or fields["reasoning"] or detailed
    read.sent_back += filter(None, fields.values())
    return read


def responses(events, streamed):
    response = [event["response"] for event in events if "response" in event][-1] if streamed else events[0]
    if response.get("error"):
        return Reading(error=error_message(response))
    read = Reading(model=response["model"], finished=response["status"] != "incomplete")
    cached, thought = "input_tokens_details.cached_tokens", "output_tokens_details.reasoning_tokens"
    read.tokens = counts(response.get("usage"), "input_tokens", "output_tokens", cached, thought)
    done = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
    for item in done or response["output"]:
        if item["type"] == "message":
            for part in item["content"]:
                read.text += part.get("text", "")
                read.sources |= {note["url"] for note in part.get("annotations") or () if note.get("url")}
        elif item["type"] == "function_call":
            read.calls.append((item["name"], json.loads(item["arguments"] or "{}")))
            read.sent_back.append(item["call_id"])
        elif item["type"] == "reasoning":
            read.thoughts += "".join(
                part["text"] for part in item.get("summary") or item.get("content") or ()
            )
            read.sent_back += filter(None, [item.get("encrypted_content")])
        elif item["type"] == "image_generation_call":
            read.media |= bool(item.get("result"))
        elif item["type"].endswith("_call") or item["type"] == "mcp_list_tools":
            read.provider_tools |= item.get("execution") != "client"
    return read


def anthropic(events, streamed):
    message = events[0]["message"] if streamed else events[0]
    blocks, usage, reason = (
        dict(enumerate(message["content"])),
        dict(message["usage"]),
        message["stop_reason"],
    )
    for event in events[1:]:
        delta = event.get("delta", {})
        if event["type"] == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for name in {"text", "thinking", "signature", "partial_json"} & delta.keys():
                block[name] = block.get(name, "") + delta[name]
            if "citation" in delta:
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif event["type"] == "message_delta":
            usage |= {name: count for name, count in event["usage"].items() if count is not None}
            reason = delta["stop_reason"]
    read = Reading(
        model=message["model"], finished=reason in ("end_turn", "tool_use", "stop_sequence", "pause_turn")
    )
    names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    fresh, written, cached, said, thought = counts(usage, *names, "output_tokens_details.thinking_tokens")
    read.tokens = (fresh + written + cached, said, cached, thought)
    for block in blocks.values():
        read.text += block.get("text", "") if block["type"] == "text" else ""
        read.thoughts += block.get("thinking", "")
        read.sources |= {note["url"] for note in block.get("citations") or () if note.get("url")}
        read.sent_back += [block[name] for name in ("signature", "data") if block.get(name)]
        read.provider_tools |= block["type"] in ("server_tool_use", "mcp_tool_use")
        if block["type"] == "tool_use":
            read.calls.append(
                (block["name"], json.loads(block.get("partial_json") or "null") or block["input"])
            )
            read.sent_back.append(block["id"])
    return read


READERS = {"gemini": gemini, "chat": chat, "responses": responses, "anthropic": anthropic}
