"""OpenAI's Responses API, for `FakeProvider`. It stores nothing, so each request must be whole."""

import base64
import json
import re
import secrets

from tests.support.replies import Call, Message
from tests.support.wire import OpenAI, need, pdf_in, pieces, signature, tokens

_OPTIONS = {"model", "input", "tools", "stream", "store", "include", "reasoning", "text", "temperature"}
_OPTIONS |= {"max_output_tokens"}


class Responses(OpenAI):
    TOO_LONG = "Your input exceeds the context window of this model."
    NO_VISION = "This model does not support image inputs."
    NO_SCHEMA = "Invalid parameter: 'text.format' of type 'json_schema' is not supported with this model."

    @classmethod
    def read(cls, request):
        body = request.body
        need(body.keys() <= _OPTIONS, f"Unknown parameter: {body.keys() - _OPTIONS}.")
        need(body.get("store") is False, "This organization may not store responses.")
        shape = body.get("text", {}).get("format", {})
        request.schema = shape.get("schema")
        need(not shape or request.schema.get("type") == "object", "The root must be an object.")
        request.temperature, request.max_output_tokens = (
            body.get("temperature"),
            body.get("max_output_tokens"),
        )
        request.thinking = body.get("reasoning", {}).get("effort")
        reasons = not request.model.startswith("gpt-4")
        need(reasons or not request.thinking, "Unsupported parameter: 'reasoning.effort'.")
        need(reasons or not body.get("include"), "Encrypted content is not supported with this model.")
        sampled = request.temperature is None or not reasons or request.thinking == "none"
        need(sampled, "Unsupported parameter: 'temperature' is not supported with this model.")
        for tool in (tool for tool in body.get("tools", []) if tool["type"] == "function"):
            need(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]), f"Invalid name {tool['name']}.")
            need(tool.get("strict") is False, "A strict tool must require all its parameters.")
            request.tools[tool["name"]] = tool["parameters"]
        cls._read_input(request)

    @classmethod
    def _read_input(cls, request):
        waiting, thought = {}, False
        for item in request.body["input"]:
            kind, said = item.get("type", "message"), request.messages
            if kind == "reasoning":
                need(item.get("encrypted_content"), f"Item {item['id']} not found, since `store` is false.")
                need(item["encrypted_content"] == signature(item["id"]), "invalid_encrypted_content")
                thought = True
            elif kind == "function_call":
                call = Call(item["name"], json.loads(item["arguments"]), item["call_id"])
                lost = call.id.startswith("call_reasoned") and not thought
                need(not lost, "A function call was provided without its reasoning.")
                if said[-1].role != "assistant":
                    said.append(Message("assistant"))
                said[-1].calls.append(call)
                waiting[call.id] = call.name
            elif kind == "function_call_output":
                need(item["call_id"] in waiting, "No tool call found for function call output.")
                said.append(Message("tool", item["output"], name=waiting.pop(item["call_id"])))
                thought = False
            elif kind == "message":
                need(not waiting, "No tool output found for function call.")
                need(
                    item.keys() <= {"type", "role", "content", "phase"},
                    f"Unknown parameter in {item.keys()}.",
                )
                text, images = cls._parts(item)
                files = [
                    pdf_in(part) for part in item["content"] if "file_data" in part and isinstance(part, dict)
                ]
                if item["role"] in ("system", "developer"):
                    request.system = text
                elif said and item["role"] == said[-1].role == "user":
                    said[-1].text += f"\n\n{text}"
                    said[-1].images += images
                    said[-1].files += files
                else:
                    said.append(Message(item["role"], text, images=images, files=files))
        need(not waiting, "No tool output found for function call.")
        need(request.last.role != "assistant", "The last message must be a user's.")

    @staticmethod
    def _parts(item):
        if isinstance(parts := item["content"], str):
            return parts, []
        kinds = (
            ("output_text",) if item["role"] == "assistant" else ("input_text", "input_image", "input_file")
        )
        for part in parts:
            known = part["type"] in kinds and part.keys() <= {
                "type",
                "text",
                "image_url",
                "annotations",
                "filename",
                "file_data",
            }
            need(known, f"Invalid content part with {sorted(part)}.")
        images = [base64.b64decode(p["image_url"].partition(",")[2]) for p in parts if "image_url" in p]
        return "\n\n".join(part["text"] for part in parts if "text" in part), images

    @staticmethod
    def write(request, reply):
        """The reply as one object, or as the events of a stream."""
        output = []
        if reply.reasoning:
            id = f"rs_{secrets.token_hex(4)}"
            output.append({"type": "reasoning", "id": id, "summary": []})
            if request.body.get("reasoning", {}).get("summary"):
                output[-1]["summary"] = [{"type": "summary_text", "text": reply.reasoning}]
            if "reasoning.encrypted_content" in request.body.get("include", []):
                output[-1]["encrypted_content"] = signature(id)
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        for call in reply.calls:
            id = call.id or f"call_{'reasoned' if reply.reasoning else ''}{secrets.token_hex(4)}"
            arguments = call.args if isinstance(call.args, str) else json.dumps(call.args)
            made = {"id": f"fc_{id}", "call_id": id, "name": call.name, "arguments": arguments}
            output.append({"type": "function_call", **made})
        read, written = tokens(request, reply)
        response = {
            "id": f"resp_{secrets.token_hex(6)}",
            "object": "response",
            "created_at": 1,
            "model": request.model,
            "output": output,
            "status": "completed",
            "usage": {"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
        }
        if reply.finish != "STOP":
            words = {"MAX_TOKENS": "max_output_tokens", "MALFORMED_FUNCTION_CALL": None}
            reason = words.get(reply.finish, "content_filter")
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        if not request.stream:
            return [response]
        events = [event for index, item in enumerate(output) for event in _events(index, item)]
        return [*events, {"type": f"response.{response['status']}", "response": response}]


def _events(index, item):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "output_index": index, "item_id": item["id"], **fields}

    if item["type"] == "message":
        for piece in pieces(item["content"][0]["text"]):
            yield event("output_text.delta", content_index=0, delta=piece)
    elif item["type"] == "reasoning":
        yield event("output_item.added", item={"type": "reasoning", "id": item["id"], "summary": []})
        for part in item["summary"]:
            yield event("reasoning_summary_part.added", summary_index=0, part={**part, "text": ""})
            yield event("reasoning_summary_text.delta", summary_index=0, delta=part["text"])
    else:
        yield event("output_item.added", item={**item, "arguments": ""})
        for piece in pieces(item["arguments"]):
            yield event("function_call_arguments.delta", delta=piece)
    yield event("output_item.done", item=item)
