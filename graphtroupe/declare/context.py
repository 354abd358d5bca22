"""What tools, hooks, steps and instruction functions may know about the run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from langchain_core.messages import BaseMessage, HumanMessage

from graphtroupe.attachments import Attachment, attachments_of
from graphtroupe.files.file import File
from graphtroupe.files.stored import Read


class Writer(Protocol):
    def set(self, key: str, value: Any) -> None: ...

    def exit_loop(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Context:
    """A hook's first argument. Other functions get it through a parameter of this type."""

    agent: str
    keys: Mapping[str, Any] = field(default_factory=dict)
    """The keys that are set, as JSON-shaped data. Each read gives a copy; write with `set`."""
    message: str = ""
    """The user's message; inside a block used as a tool, its request."""
    user: str | None = None
    thread: str | None = None
    """The conversation's id. None under an `invoke` that names no thread."""
    deps: Any = field(default=None, repr=False)
    """The object given as `deps` to the `Session`, in the run context, or else to `build`."""
    call_id: str | None = None
    """Identifies the tool call. It is the same if the call is repeated after a crash."""
    tool_results: Sequence[Mapping[str, Any]] = ()
    """The agent's finished tool calls in this turn: each has `name`, `args`, `text` and `error`."""
    _conversation: Sequence[BaseMessage] = field(default=(), repr=False)
    _files: Callable[[], Mapping[str, File]] = field(default=dict, repr=False)
    _read: Read | None = field(default=None, repr=False)
    _vision: Callable[[], bool] = field(default=bool, repr=False)
    _progress: Callable[[str], object] = field(default=str, repr=False)
    _writer: Writer | None = field(default=None, repr=False)

    def progress(self, text: str) -> None:
        """Show a line in the front ends while this code runs. It is not stored, and no model sees it."""
        self._progress(str(text))

    def set(self, key: str, value: Any) -> None:
        """Write a key that the tool or hook declares in `writes`. `keys` shows the value at once."""
        if self._writer:
            self._writer.set(key, value)
        else:  # A test made this context.
            object.__setattr__(self, "keys", {**self.keys, key: value})

    def exit_loop(self) -> None:
        """End the nearest loop when this step, tool or hook returns."""
        if self._writer:
            self._writer.exit_loop()

    @cached_property
    def attachments(self) -> list[Attachment]:
        """The conversation's images, those of the newest message first. A name means its newest image."""
        sent = (message for message in reversed(self._conversation) if isinstance(message, HumanMessage))
        by_name: dict[str, Attachment] = {}
        for image in (image for message in sent for image in attachments_of(message, self._read)):
            by_name.setdefault(image.name, image)
        return list(by_name.values())

    @cached_property
    def files(self) -> Mapping[str, File]:
        """The conversation's files, attached or produced, by name. A name means its newest file."""
        return self._files()

    @property
    def vision(self) -> bool:
        """Whether the agent's model can see images."""
        return self._vision()
