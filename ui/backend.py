"""Where the front ends get their conversations from."""

from graphtroupe import Session
from graphtroupe.errors import UsageError
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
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
        if row := open_store(load_settings()).find(thread):
            return row
        raise UsageError(f'There is no conversation "{thread}". `graphtroupe history` lists them.')
