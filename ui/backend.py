"""Where the front ends get their conversations from."""

from graphtroupe import Session
from graphtroupe.conversations import archive
from graphtroupe.events import Event
from graphtroupe.storage.store import Conversation
from ui.targets import Target


class Backend:
    """Runs graphs in this process, and keeps conversations in the store that the settings name."""

    def open(
        self,
        target: Target,
        thread: str | None = None,
        *,
        model: str | None = None,
        api_key: str | None = None,
        user: str | None = None,
    ) -> Session:
        session = Session(target.graph, thread, model=model, api_key=api_key, user=user)
        session._target = target.spec
        return session

    def conversations(self) -> list[Conversation]:
        return Session.conversations()

    def find(self, thread: str) -> Conversation:
        """Raises `UsageError` if there is no such conversation, as do the methods below."""
        return archive.find(thread)

    def turns(self, thread: str) -> list[list[Event]]:
        return archive.turns(thread)

    def export(self, thread: str, format: archive.Format) -> str:
        return archive.export(thread, format)

    def delete(self, thread: str) -> None:
        archive.delete(thread)
