"""What a front end may ask of a conversation, whether it runs in this process or on a server."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from langchain_core.messages import BaseMessage

from graphtroupe.events import Event
from graphtroupe.files.file import File
from graphtroupe.sessions.archive import Format
from graphtroupe.sessions.journal import OnEvent
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.steps import ForkPoint


class SessionProtocol(Protocol):
    """Met by `Session`, which explains each argument, and by `RemoteSession`.

    What is refused before any work raises `UsageError`, `BusyError` or `StorageError`.
    """

    @property
    def thread(self) -> str:
        """The conversation's id."""

    @property
    def busy(self) -> bool:
        """Whether a run holds the conversation, in any process."""

    def send(
        self,
        message: str,
        *,
        attachments: Sequence[Any] = (),
        inputs: Mapping[str, Any] | None = None,
        id: str | None = None,
        new_turn: bool = False,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Answer the question that waits, or else run a turn. The `Result` says how the run ended."""

    def resume(
        self,
        *,
        approve: bool | None = None,
        args: Mapping[str, Any] | None = None,
        reason: str | None = None,
        answers: Mapping[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Result:
        """Finish the last turn, repeating only what was in flight. A finished one is just returned."""

    def stop(self) -> bool:
        """Ask this session's run to stop, from any thread. False if it has none."""

    def history(self) -> list[BaseMessage]:
        """The user's messages and the agents' answers, oldest first."""

    def events(self, turn: int | None = None) -> list[Event]:
        """The stored events of a turn, counted from 1. By default, of the last."""

    def result(self, turn: int | None = None) -> Result | None:
        """How a turn stands, by default the last. None before the first."""

    def files(self, turn: int | None = None) -> dict[str, File]:
        """The files that a turn produced, by name. By default, the last turn's."""

    def request(self, call: str, turn: int | None = None, attempt: int | None = None) -> list[dict[str, Any]]:
        """The messages that a model was sent. `call` is a `ModelStarted`'s."""

    def steps(self, turn: int | None = None) -> list[ForkPoint]:
        """The points at which a turn can be forked, in order."""

    def fork(
        self, edits: Mapping[str, Any], *, at: str | None = None, thread: str | None = None
    ) -> "SessionProtocol":
        """A copy of the conversation up to a step, with keys edited. Its `resume` runs what follows."""

    def export(self, format: Format = "json") -> str:
        """The whole conversation, as "json" or "markdown"."""

    def delete(self) -> None:
        """Remove the conversation, if there is one."""
