"""Makes a stored model call once more, outside its conversation. No tool runs, and nothing is stored."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.messages.tool import tool_call

from graphtroupe.common.secrets import hiding, redacted
from graphtroupe.errors import UsageError
from graphtroupe.events import Event, ModelStarted, TurnEnded, TurnStarted
from graphtroupe.files.blocks import files_of
from graphtroupe.files.file import File, block_type
from graphtroupe.models.call import call_model
from graphtroupe.models.request import ModelRequest
from graphtroupe.models.resolve import resolve
from graphtroupe.nodes.file_view import PRODUCED, FileView
from graphtroupe.nodes.hooks import describe
from graphtroupe.nodes.questions import is_mid_turn
from graphtroupe.runtime.frame import Frame, entered
from graphtroupe.runtime.run import Run, RunOptions
from graphtroupe.sessions.journal import Listener
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.timeline import ModelCall
from graphtroupe.settings import load_settings

Request = Sequence[Mapping[str, Any]]
"""As `Session.request` gives it."""


class Trial:
    """`events` grows as a turn's would, and ends with `TurnEnded`. `api_key` goes only to `model`."""

    def __init__(self, model: Any, api_key: str | None) -> None:
        self.events: list[Event] = [TurnStarted(message="")]
        # The reply must come from the model that was asked for.
        settings = load_settings().model_copy(update={"fallback_model": None})
        options = RunOptions(model=model, stream=True)
        self._run = Run(options, settings, api_key, Listener(self.events.append).tell)

    def stop(self) -> None:
        self._run.stopping.set()

    def run(self, session: SessionProtocol, turn: int, call: ModelCall, instruction: str) -> None:
        """It blocks, and reports any failure as an event."""
        frame = Frame(self._run, call.started.path, "trial", "trial")
        with hiding(self._run.secrets()), entered(frame):
            try:
                stored = session.request(call.started.call, turn, call.attempt)
                messages = _messages(stored[bool(instruction_in(stored)) :], _files(session, turn, stored))
                _ask(frame, call.started, [SystemMessage(instruction)] * bool(instruction.strip()) + messages)
            except Exception as error:
                self.events.append(TurnEnded(status="failed", error=redacted(describe(frame, error))))
            else:
                self.events.append(TurnEnded(status="done"))


def instruction_in(request: Request) -> str:
    return str(request[0]["text"]) if request and request[0]["role"] == "system" else ""


def _ask(frame: Frame, original: ModelStarted, messages: Sequence[BaseMessage]) -> None:
    model = resolve(None, frame)
    view = FileView(frame.agent, lambda: model)
    request = ModelRequest([view.message(each) for each in messages], original.tools, **original.options)
    call_model(frame, model, request, [])


def _messages(request: Request, files: dict[str, list[File]]) -> list[BaseMessage]:
    """Call ids are not stored, so a result is given to the first open call of its tool."""
    messages: list[BaseMessage] = []
    ids = (f"call{number:05d}" for number in itertools.count())  # Every provider takes this form.
    asker, unanswered = AIMessage(""), []
    for part in request:
        text = part["text"]
        if part["role"] == "assistant":
            unanswered = [tool_call(**made, id=next(ids)) for made in part.get("tool_calls", ())]
            messages.append(asker := AIMessage(text, tool_calls=list(unanswered)))
        elif part["role"] == "tool":
            name = part["name"] or "unknown"
            if asked := next((made for made in unanswered if part["name"] in (made["name"], None)), None):
                unanswered.remove(asked)
            else:  # A call whose arguments were not JSON is not stored, but its refusal is.
                asker.tool_calls.append(asked := tool_call(name=name, args={}, id=next(ids)))
            messages.append(ToolMessage(text, tool_call_id=asked["id"], name=asked["name"]))
        elif part["role"] == "system":
            messages.append(SystemMessage(text))
        else:
            blocks = [_block(files[name].pop(0)) for name in _names(part)]
            said = [{"type": "text", "text": text}] if text else []
            messages.append(HumanMessage([*said, *blocks] if blocks else text))
    return messages


def _block(file: File) -> dict[str, Any]:
    """The mark has an image fitted to what models take, as a tool's image was the first time."""
    return file.block() | ({PRODUCED: True} if block_type(file) == "image" else {})


def _names(part: Mapping[str, Any]) -> list[str]:
    return [*part.get("images", ()), *part.get("files", ())] if part["role"] == "user" else []


def _files(session: SessionProtocol, turn: int, request: Request) -> dict[str, list[File]]:
    """A file for each time that the request gives its name: the newest of that name, up to the turn."""
    names = [name for part in request for name in _names(part)]
    if not names:
        return {}
    sent: list[list[File]] = []
    for message in session.history():
        if message.type == "human":
            if not (sent and is_mid_turn(message)):
                sent.append([])
            sent[-1] += files_of(message)
    held = defaultdict(list)
    for number in range(1, turn + 1):
        for file in (*(sent[number - 1] if number <= len(sent) else ()), *session.files(number).values()):
            held[file.name].append(file)
    if lost := [name for name in names if name not in held]:
        raise UsageError(f"This call cannot be made again: it was sent {lost[0]}, which is not stored.")
    return {name: (held[name][:1] * len(names) + held[name])[-names.count(name) :] for name in names}
