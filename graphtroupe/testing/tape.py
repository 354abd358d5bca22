"""The file of a recording: plain JSON, with no ids, times or image data in its requests."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage
from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from graphtroupe.attachments import attachments_of
from graphtroupe.common.reading import MB, check_json, encoding_of, read_bytes
from graphtroupe.declare.schemas import explain
from graphtroupe.errors import UsageError
from graphtroupe.files.blocks import file_in
from graphtroupe.files.stored import file_from, keep
from graphtroupe.format import file_name, message_data
from graphtroupe.models.details import RECORDED, details
from graphtroupe.models.files import media_of
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.frame import Frame

_MAX_BYTES, _MAX_VALUES, _MAX_DEPTH = 500 * MB, 10_000_000, 300
FORMAT = "graphtroupe-recording"
VERSION = 2
"""Version 1 has the same form. Its requests were built as in `version_1.py`."""

_OPTIONS = ("tools", "schema", "temperature", "max_output_tokens", "stop", "thinking")
# What says whether a reply can be used. The rest of a provider's metadata may identify the account.
_ENDINGS = ("finish_reason", "normalized_finish_reason", "stop_reason", "done_reason", "prompt_feedback")


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Reply(_Part):
    text: str = ""
    tool_calls: list[dict[str, Any]] = []
    invalid_tool_calls: list[dict[str, Any]] = []
    ending: dict[str, Any] = {}
    refusal: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    details: dict[str, Any] = {}
    """The other fields of its `ModelFinished`, such as cached tokens and thoughts."""
    files: list[dict[str, Any]] = []

    @classmethod
    def of(cls, message: AIMessage) -> "Reply":
        usage: Any = message.usage_metadata or {}
        facts = message.response_metadata
        return cls(
            text=str(message.text),
            tool_calls=[{"name": c["name"], "args": c["args"], "id": c["id"]} for c in message.tool_calls],
            invalid_tool_calls=[
                {"name": c["name"], "args": c["args"], "id": c["id"]} for c in message.invalid_tool_calls
            ],
            ending=as_data({name: facts[name] for name in _ENDINGS if facts.get(name)}),
            refusal=message.additional_kwargs.get("refusal") or None,
            input_tokens=usage.get("input_tokens", 0),
            output_tokens=usage.get("output_tokens", 0),
            details=as_data(details(message)),
            files=[keep(file, None) for file in media_of(message)],
        )

    def message(self) -> AIMessage:
        blocks = [file_from(file).block() for file in self.files]
        return AIMessage(
            [self.text, *blocks] if blocks else self.text,
            tool_calls=[{"id": None, **call} for call in self.tool_calls],
            invalid_tool_calls=self.invalid_tool_calls,
            additional_kwargs={"refusal": self.refusal} if self.refusal else {},
            response_metadata={**self.ending, RECORDED: self.details},
            usage_metadata={
                "input_tokens": self.input_tokens,
                "output_tokens": self.output_tokens,
                "total_tokens": self.input_tokens + self.output_tokens,
            },
        )


class Failure(_Part):
    kind: str
    message: str


class Exchange(_Part):
    """One model call with its retries, or one tool call."""

    kind: Literal["model", "tool"]
    agent: str
    place: str = ""
    request: dict[str, Any]
    replies: list[Reply] = []
    from_receipt: bool = False
    """True if no model was asked, because an earlier run of the turn had the reply."""
    result: Any = None
    typed: bool = False
    """True if the tool returned an object, and not plain data."""
    keys: dict[str, Any] = {}
    """What the tool wrote, with secrets masked."""
    exits: bool = False
    files: list[dict[str, Any]] = []
    """Those in the result, with their bytes."""
    interrupts: list[Any] = []
    """What the tool asked with LangGraph's `interrupt`, in place of a result."""
    failure: Failure | None = None


class ModelFacts(_Part):
    """What shapes the requests to a model."""

    name: str
    vision: bool
    context_tokens: int | None
    native: list[str] = []


class OfferedTool(_Part):
    spec: dict[str, Any]
    approval: bool | Literal["rule"] = False
    refused: list[tuple[dict[str, Any], str]] = []
    """Arguments that it found wrong, each with the reason."""


class Listing(_Part):
    """What a toolset offered, from its `since`th use by the agent on."""

    agent: str
    toolset: str
    since: int
    tools: list[OfferedTool]


class Tape(_Part):
    format: str
    version: int
    today: str
    models: dict[str, ModelFacts] = {}
    """By agent."""
    toolsets: list[Listing] = []
    exchanges: list[Exchange] = []
    lookups: dict[str, dict[Literal["value", "error"], Any]] = {}


def place_of(frame: Frame) -> str:
    return " > ".join(frame.path) + "".join(f"[{index}]" for index in frame.place)


def request_data(request: ModelRequest) -> dict[str, Any]:
    options = {name: value for name in _OPTIONS if (value := getattr(request, name)) not in (None, (), [])}
    return dict(as_data({"messages": [_with_image_hashes(m) for m in request.messages], **options}))


def as_data(value: Any) -> Any:
    """As it will be read back from the file."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))  # Pydantic refuses half a surrogate pair.
    except (TypeError, ValueError):
        return to_jsonable_python(value, fallback=str, inf_nan_mode="null")


def read(path: Path) -> Tape:
    try:
        held = read_bytes(path, _MAX_BYTES, "Record a shorter run.")
        text = held.decode(encoding_of(held))
        check_json(text, f"The recording {path}", max_values=_MAX_VALUES, max_depth=_MAX_DEPTH)
        data = json.loads(text)
    except FileNotFoundError:
        raise UsageError(f"There is no recording {path}. Make it with `run --record`.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the recording {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a recording, or is damaged ({error}). Record it again.") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise UsageError(f"{path} is not a recording. Make one with `run --record`.")
    if data.get("version") not in (1, VERSION):
        raise UsageError(
            f"{path} is a recording of version {data.get('version')}, and this release reads up to "
            f"{VERSION}. Upgrade graphtroupe, or record it again."
        )
    try:
        tape = Tape.model_validate(data)
        for exchange in tape.exchanges:
            for file in exchange.files:
                file_from(file)
            for reply in exchange.replies:
                reply.message()
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"The recording {path} is damaged ({explain(error)}). Record it again.") from None
    return tape


def check_writable(path: Path) -> None:
    """Refuse before any call is paid for, and never overwrite a file of another kind."""
    try:
        held = read_bytes(path, _MAX_BYTES, "Choose another name.") if path.exists() else b""
        if held.strip() and FORMAT.encode() not in held:
            raise UsageError(f"{path} exists and is not a recording. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        _draft(path).touch()
        _draft(path).unlink()
    except OSError as error:
        raise UsageError(f"Cannot write the recording {path}: {error.strerror}.") from None


def write(path: Path, data: dict[str, Any]) -> None:
    text = json.dumps(data, ensure_ascii=False, indent=2) + "\n"
    try:
        _draft(path).write_bytes(text.encode(errors="backslashreplace"))
        _draft(path).replace(path)
    except OSError as error:
        _draft(path).unlink(missing_ok=True)
        raise UsageError(f"Cannot write the recording {path}: {error.strerror}.") from None


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}")


def _with_image_hashes(message: BaseMessage) -> dict[str, Any]:
    data = message_data(message)
    if images := attachments_of(message):
        data["images"] = [f"{one.name} sha256:{hashlib.sha256(one.data).hexdigest()[:16]}" for one in images]
    if "files" in data:
        data["files"] = [
            f"{name} sha256:{_hash(block)}" for block in message.content if (name := file_name(block))
        ]
    return data


def _hash(block: Any) -> str:
    """Of the file itself, also where the block holds its text."""
    file = file_in(block)
    return str(block["extras"].get("sha256") or (file.sha256 if file else ""))[:16]
