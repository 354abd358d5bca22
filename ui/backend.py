"""Where the front ends get their conversations from."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from graphtroupe.errors import UsageError
from graphtroupe.events import Event
from graphtroupe.models.choice import Choice, choose
from graphtroupe.sessions import archive
from graphtroupe.settings import load_settings
from graphtroupe.storage.store import Conversation
from ui.targets import Target, load_target

if TYPE_CHECKING:  # `graphtroupe history` runs no graph, and starts without LangChain.
    from graphtroupe import Session
    from graphtroupe.sessions.protocol import SessionProtocol


class Backend:
    """Runs graphs in this process, and keeps conversations in the store that the settings name."""

    server: str | None = None
    """The address of the server that does the work instead."""

    def storing(self) -> AbstractContextManager[None]:
        """A session that is made inside the block, as a fork is, uses this backend's store."""
        return nullcontext()

    def load(self, spec: str) -> Target:
        return load_target(spec)

    def model(self, spec: str | None, api_key: str | None) -> Choice:
        """The model that would answer. Raises `UsageError` for an unknown one or a missing key."""
        return choose(spec, load_settings(), api_key)

    def open(
        self,
        target: Target,
        thread: str | None = None,
        *,
        model: str | None = None,
        api_key: str | None = None,
        user: str | None = None,
    ) -> "SessionProtocol":
        return _session(target, thread, model=model, api_key=api_key, user=user)

    def adopt(self, target: Target, thread: str) -> None:
        """Carry a conversation over to a graph whose name has changed."""
        _session(target, thread).adopt()

    def conversations(self, **which: Any) -> list[Conversation]:
        """Newest first. It takes the fields of a `Listing`."""
        return archive.conversations(**which)

    def find(self, thread: str) -> Conversation:
        """Raises `UsageError` if there is no such conversation, as do the methods below."""
        return archive.find(thread)

    def turns(self, thread: str) -> list[list[Event]]:
        return archive.turns(thread)

    def export(self, thread: str, format: archive.Format) -> str:
        return archive.export(thread, format)

    def delete(self, thread: str) -> None:
        archive.delete(thread)


def _session(target: Target, thread: str | None, **options: Any) -> "Session":
    from langgraph.checkpoint.memory import InMemorySaver

    from graphtroupe import Session

    graph = target.graph
    if isinstance(graph.checkpointer, InMemorySaver):  # It would forget the conversation at exit.
        graph = graph.copy({"checkpointer": None})
    session = Session(graph, thread, **options)
    session._target = target.spec
    return session


def open_backend(server: str | None = None, token: str | None = None) -> Backend:
    """A server, if one is named here or in the settings, and otherwise this process."""
    settings = load_settings()
    if not (server := server or settings.server_url):
        if token:
            raise UsageError("A token needs a server. Name one with --server or GRAPHTROUPE_SERVER_URL.")
        return Backend()
    from ui.remote_backend import backend_at

    return backend_at(server, token or (settings.token.get_secret_value() if settings.token else None))
