"""Gemini's wire format and chat completions, for `FakeProvider`: checking requests, and writing replies."""

import base64
import json
import re
import secrets

from pydantic.alias_generators import to_snake

from tests.support.replies import Call, HttpError, Message

_BYPASS = "skip_thought_signature_validator"
_GEMINI_KEYWORDS = {"type", "format", "title", "description", "nullable", "enum", "items", "properties"}
_GEMINI_KEYWORDS |= {"required", "default", "minimum", "maximum", "anyOf", "minItems", "maxItems", "pattern"}


def need(condition, message):
    if not condition:
        raise HttpError(400, message)


def pieces(text):
    """At least two pieces where there are two letters, and never many."""
    size = max(1, -(-len(text) // 4))
    return [text[start : start + size] for start in range(0, len(text), size)]


def tokens(request, reply):
    written = len(reply.text) + sum(len(json.dumps(call.args)) for call in reply.calls)
    return request.size // 4 + 1, written // 4 + 1


def signature(subject):
    """Derived from what it signs, so that it stays valid when a test restarts the server."""
    return base64.b64encode(b"\xfb\xffsigned " + subject.encode()).decode()


def pdf_in(part):
    """A file as either of OpenAI's APIs takes it."""
    need(part.get("filename"), "Missing required parameter: 'filename'.")
    header, _, data = part["file_data"].partition(",")
    need(header == "data:application/pdf;base64", "Invalid file data: unsupported MIME type.")
    return base64.b64decode(data)


class Gemini:
    TOO_LONG = "The input token count exceeds the maximum number of tokens allowed."
    MEDIA = r"image/(png|jpeg|webp|hei[cf])|application/pdf|audio/(wav|mp3|mpeg|aiff|aac|ogg|flac|mp4)"
    NO_VISION = "Image input modality is not enabled for this model."
    NO_SCHEMA = "Json mode is not enabled for this model."
    BAD_KEY = (400, "API key not valid. Please pass a valid API key.")
    ID, SEAL = "gem", ""
    """How its call ids begin, and what tells its signatures from the other endpoint's."""

    @classmethod
    def read(cls, request):
        body = request.body
        config = body.get("generationConfig", {})
        request.system = "\n\n".join(p["text"] for p in body.get("systemInstruction", {}).get("parts", []))
        request.schema = config.get("responseJsonSchema")
        request.temperature, request.stop = config.get("temperature"), config.get("stopSequences", [])
        request.max_output_tokens = config.get("maxOutputTokens")
        for tool in body.get("tools", []):
            for function in tool.get("functionDeclarations", []):
                name = function["name"]
                need(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}", name), f"Invalid function name {name}.")
                need(name not in request.tools, f"Duplicate function declaration found: {name}")
                if "parameters" in function:
                    cls._check_parameters(function["parameters"])
                request.tools[name] = function.get("parameters") or function.get("parametersJsonSchema") or {}
        old = re.match(r"gemini-(1|2\.0)", request.model)
        cls._check_settings(request, config)
        need(not (old and request.tools and request.schema), "Function calling with JSON is unsupported.")
        waiting, last_role = [], None
        need(body.get("contents"), "contents is not specified")
        for content in body["contents"]:
            parts, role = content.get("parts"), content.get("role")
            need(role in ("user", "model"), "Please use a valid role: user, model.")
            need(parts and any(part != {"text": ""} for part in parts), "contents.parts must not be empty.")
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            need(len(results) == len(waiting), "The numbers of function calls and responses must be equal.")
            for made, result in zip(waiting, results, strict=True):
                same = (made.name, made.id) == (result.get("name"), result.get("id"))
                need(same, "A function response must have the name and id of its call.")
                request.messages.append(Message("tool", cls._result_text(result["response"]), name=made.name))
            waiting = cls._calls(parts, signed=not old)
            need(not waiting or last_role == "user", "A function call turn must follow a user turn.")
            if not results:
                spoken = [part["text"] for part in parts if "text" in part and not part.get("thought")]
                text = ("\n\n" if role == "user" else "").join(spoken)
                images, files = [], []
                for blob in (part["inlineData"] for part in parts if "inlineData" in part):
                    kind = blob["mimeType"]
                    need(re.fullmatch(cls.MEDIA, kind), f"Unsupported MIME type: {kind}")
                    (images if "image" in kind else files).append(base64.b64decode(blob["data"], b"-_"))
                speaker = "user" if role == "user" else "assistant"
                request.messages.append(Message(speaker, text, waiting, images=images, files=files))
            last_role = role
        need(last_role == "user", "Requests ending with a model turn are not supported.")

    @classmethod
    def _check_settings(cls, request, config):
        recent = not re.match(r"gemini-[12]", request.model)
        need(not (recent and "candidateCount" in config), "candidate_count is not supported.")
        thinking = {to_snake(name): value for name, value in config.get("thinkingConfig", {}).items()}
        level, budget = thinking.get("thinking_level"), thinking.get("thinking_budget")
        need(level is None or budget is None, "Set only one of thinking budget and thinking level.")
        need(recent or level is None, "Thinking level is not supported for this model.")
        no_minimal = re.search(r"pro|3\.7", request.model) and level == "MINIMAL"
        need(not no_minimal, "Thinking level MINIMAL is not supported for this model.")
        request.thinking = level.lower() if level else budget
        kinds = {kind == "functionDeclarations" for tool in request.body.get("tools", []) for kind in tool}
        flagged = request.body.get("toolConfig", {}).get("includeServerSideToolInvocations")
        need(not (flagged and cls is Vertex), 'Unknown name "includeServerSideToolInvocations".')
        mixes = recent and (flagged or cls is Vertex)
        need(len(kinds) < 2 or mixes, "Built-in tools and function calling cannot be combined.")

    @classmethod
    def _check_parameters(cls, schema):
        need(schema.keys() <= _GEMINI_KEYWORDS, f"Unknown name {schema.keys() - _GEMINI_KEYWORDS}.")
        is_object = str(schema.get("type")).lower() == "object"
        need(not is_object or schema.get("properties"), "properties should be non-empty for OBJECT type.")
        for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
            cls._check_parameters(inner)

    @staticmethod
    def _result_text(response):
        need(isinstance(response, dict), "A function response must be an object.")
        value = response["output"] if response.keys() == {"output"} else response
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    @classmethod
    def _calls(cls, parts, signed):
        calls = []
        for part in parts:
            given = part.get("thoughtSignature", "").replace("-", "+")
            given = given if given == _BYPASS else given.replace("_", "/")
            if function := part.get("functionCall"):
                call = Call(function["name"], function.get("args", {}), function.get("id"))
                need(call.id, "A function call is missing its id.")
                # Stricter than Google, who would take the bypass marker for a signature that was lost.
                right = signature(cls.SEAL + call.id) if call.id.startswith(cls.ID) else _BYPASS
                if not calls and signed:
                    need(given, "Function call is missing a thought_signature.")
                    need(given == right, "Corrupted thought signature.")
                calls.append(call)
            else:
                need(given in ("", signature(cls.SEAL + "text")), "Corrupted thought signature.")
        return calls

    @classmethod
    def write(cls, request, reply):
        """The reply as one object, or as the objects of a stream."""
        if reply.finish == "BLOCKED_PROMPT":
            return [{"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}, "modelVersion": request.model}]
        parts = [{"text": reply.reasoning, "thought": True}] if reply.reasoning else []
        parts += [{"text": text} for text in (pieces(reply.text) if request.stream else [reply.text]) if text]
        for index, call in enumerate(reply.calls):
            id = call.id or f"{cls.ID}{secrets.token_hex(4)}"
            part = {"functionCall": {"id": id, "name": call.name, "args": call.args}}
            parts.append(part if index else {**part, "thoughtSignature": signature(cls.SEAL + id)})
        if reply.text and not reply.calls:
            parts += [{"text": ""}] if request.stream else []
            parts[-1]["thoughtSignature"] = signature(cls.SEAL + "text")
        groups = [[part] for part in parts] if request.stream and parts else [parts]
        chunks = [
            {"candidates": [{"content": {"role": "model", "parts": group}}], "modelVersion": request.model}
            for group in groups
        ]
        read, written = tokens(request, reply)
        chunks[-1]["candidates"][0]["finishReason"] = reply.finish
        chunks[-1]["usageMetadata"] = {
            "promptTokenCount": read,
            "candidatesTokenCount": written,
            "totalTokenCount": read + written,
        }
        return chunks

    @staticmethod
    def error(error):
        """The body and the headers."""
        names = {
            400: "INVALID_ARGUMENT",
            403: "PERMISSION_DENIED",
            404: "NOT_FOUND",
            429: "RESOURCE_EXHAUSTED",
        }
        details = []
        if error.status == 429:
            quota = f"GenerateRequestsPer{'Day' if error.daily else 'Minute'}PerProjectPerModel-FreeTier"
            kind = "type.googleapis.com/google.rpc."
            details.append({"@type": kind + "QuotaFailure", "violations": [{"quotaId": quota}]})
            if error.delay is not None:
                details.append({"@type": kind + "RetryInfo", "retryDelay": f"{error.delay}s"})
        status = names.get(error.status, "UNAVAILABLE")
        return {
            "error": {"code": error.status, "message": error.message, "status": status, "details": details}
        }, {}


class Vertex(Gemini):
    BAD_KEY = (401, "API keys are not supported by this API. Expected OAuth2 access token.")
    ID, SEAL = "vtx", "vertex "


class OpenAI:
    TOO_LONG = "This model's maximum context length was exceeded. Please reduce the length of the messages."
    NO_VISION = "Failed to deserialize the JSON body: unknown variant `image_url`, expected `text`."
    NO_SCHEMA = "This response_format type is unavailable now."
    BAD_KEY = (401, "Incorrect API key provided: {key}.")
    FIELDS = frozenset(
        ("role", "content", "tool_calls", "tool_call_id", "reasoning_content", "reasoning_details")
    )

    @classmethod
    def read(cls, request):
        body = request.body
        request.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        need(not request.schema or request.schema.get("type") == "object", "The root must be an object.")
        request.temperature, request.stop = body.get("temperature"), body.get("stop", [])
        request.max_output_tokens = body.get("max_tokens")  # Like DeepSeek, it ignores the newer name.
        request.thinking = body.get("reasoning_effort")
        need(
            not (request.model.startswith("gpt-5.6") and body.get("tools") and request.thinking != "none"),
            f"Function tools with reasoning_effort are not supported for {request.model} in "
            "/v1/chat/completions. To use function tools, use /v1/responses.",
        )
        need(body.get("tools") != [], "[] is too short - 'tools'")
        for tool in body.get("tools", []):
            name = tool["function"]["name"]
            need(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"Invalid function name {name}.")
            need(name not in request.tools, f"Tool names must be unique: {name}")
            request.tools[name] = tool["function"].get("parameters", {})
        waiting = {}
        for index, turn in enumerate(body["messages"]):
            role = turn["role"]
            need(turn.keys() <= cls.FIELDS, f"Extra inputs are not permitted: {turn.keys() - cls.FIELDS}.")
            text, images, files = cls._content(turn.get("content"))
            need(role == "user" or not (images or files), "Only a user's message may hold more than text.")
            if role == "tool":
                need(turn["tool_call_id"] in waiting, "A tool message must answer a preceding tool call.")
                request.messages.append(Message("tool", text, name=waiting.pop(turn["tool_call_id"])))
                continue
            need(not waiting, "Each tool call must be followed by a tool message.")
            if role in ("system", "developer"):
                need(index == 0, "The system message must come first.")
                request.system = text
                continue
            after_tool = role == "user" and request.messages and request.last.role == "tool"
            need(not (after_tool and "mistral" in request.model), "Unexpected role 'user' after role 'tool'")
            need(
                role == "user"
                or "deepseek" not in request.model
                or not request.tools
                or "reasoning_content" in turn,
                "The `reasoning_content` in the thinking mode must be passed back to the API.",
            )
            calls = [cls._call(call) for call in turn.get("tool_calls", [])]
            waiting = {call.id: call.name for call in calls}
            need(len(waiting) == len(calls), "Duplicate tool call id.")
            need(text or images or calls, f"The {role} message at position {index} must not be empty.")
            thought = calls and calls[0].id.startswith("call_thought")
            need(not thought or turn.get("reasoning_content"), "reasoning_content must be passed back.")
            request.messages.append(Message(role, text, calls, images=images, files=files))
        need(not waiting, "Each tool call must be followed by a tool message.")
        need(request.messages and request.last.role != "assistant", "The last message must be a user's.")

    @staticmethod
    def _content(content):
        if not isinstance(content, list):
            return content or "", [], []
        files = []
        for block in content:
            known = block.get("type") in ("text", "image_url", "file", "input_audio")
            need(known and block.keys() == {"type", block["type"]}, f"Unknown content block {sorted(block)}.")
            if block["type"] == "file":
                files.append(pdf_in(block["file"]))
            elif block["type"] == "input_audio":
                need(block["input_audio"]["format"] in ("wav", "mp3"), "Supported values are: wav and mp3.")
                files.append(base64.b64decode(block["input_audio"]["data"]))
        urls = [block["image_url"]["url"] for block in content if block["type"] == "image_url"]
        text = "\n\n".join(block["text"] for block in content if block["type"] == "text")
        return text, [base64.b64decode(url.partition(",")[2]) for url in urls], files

    @staticmethod
    def _call(call):
        try:
            return Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"])
        except ValueError:
            raise HttpError(400, "The arguments of a tool call must be valid JSON.") from None

    @staticmethod
    def write(request, reply):
        """The reply as one object, or as the objects of a stream."""
        words = {"STOP": "tool_calls" if reply.calls else "stop", "MAX_TOKENS": "length"}
        words["MALFORMED_FUNCTION_CALL"] = "error"
        finish = words.get(reply.finish, "content_filter")
        calls = [
            {
                "id": call.id or f"call_{'thought' if reply.reasoning else ''}{secrets.token_hex(4)}",
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": call.args if isinstance(call.args, str) else json.dumps(call.args),
                },
            }
            for call in reply.calls
        ]
        read, written = tokens(request, reply)
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        head = {"id": f"chatcmpl-{secrets.token_hex(6)}", "created": 1, "model": request.model}
        if not request.stream:
            message = {"content": reply.text, "tool_calls": calls, "reasoning_content": reply.reasoning}
            message = {"role": "assistant", "content": None, **{k: v for k, v in message.items() if v}}
            choice = {"index": 0, "message": message, "finish_reason": finish}
            return [{**head, "object": "chat.completion", "choices": [choice], "usage": usage}]
        deltas = [{"reasoning_content": piece} for piece in pieces(reply.reasoning or "")]
        deltas += [{"content": piece} for piece in pieces(reply.text)]
        for index, call in enumerate(calls):
            function = call["function"]
            deltas.append(
                {"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]}
            )
            for piece in pieces(function["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in [*deltas, {}]]
        choices[0]["delta"]["role"], choices[-1]["finish_reason"] = "assistant", finish
        chunks = [{**head, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
        if request.body.get("stream_options", {}).get("include_usage"):
            chunks.append({**head, "object": "chat.completion.chunk", "choices": [], "usage": usage})
        return chunks

    @staticmethod
    def error(error):
        """The body and the headers."""
        code = "insufficient_quota" if error.daily else None
        headers = {} if error.delay is None else {"Retry-After": str(error.delay)}
        return {"error": {"message": error.message, "type": "error", "code": code}}, headers
