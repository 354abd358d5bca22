"""A server as the front ends' backend."""

import functools
import time
from pathlib import Path
from typing import Any

from langgraph.graph import START, MessagesState, StateGraph

from graphtroupe.client.connection import Connection
from graphtroupe.client.session import RemoteSession, no_conversation
from graphtroupe.errors import UsageError
from graphtroupe.events import Event
from graphtroupe.models.choice import Choice
from graphtroupe.sessions import archive
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.settings import check_key, check_url
from graphtroupe.storage.store import Conversation, Listing
from ui.adk_projects import projects_at
from ui.backend import Backend
from ui.targets import Target, load_target

_INFO_SECONDS = 5


class RemoteBackend(Backend):
    def __init__(self, url: str, token: str | None) -> None:
        self.server = url
        self._connection = Connection(url, token)
        self._known: dict[str, Any] = {}
        self._asked_at = -float("inf")

    @property
    def _info(self) -> dict[str, Any]:
        """Asked again now and then, because a console outlives a server's restart."""
        if time.monotonic() - self._asked_at > _INFO_SECONDS:
            self._known, self._asked_at = self._connection.call("info"), time.monotonic()
        return self._known

    def model(self, spec: str | None, api_key: str | None) -> Choice:
        return Choice(self._info["model"])

    def load(self, spec: str) -> Target:
        """A graph that the server has by this name needs no file here."""
        if spec not in self._info["graphs"]:
            if spec.lower().endswith(".py") or ":" in spec or projects_at(spec):
                return load_target(spec)
            raise self._not_served(spec)
        stand_in = StateGraph(MessagesState).add_node("server", lambda state: {}).add_edge(START, "server")
        return Target(spec, spec, stand_in.compile(name=self._info["graphs"][spec]), Path(spec))

    def open(
        self,
        target: Target,
        thread: str | None = None,
        *,
        model: str | None = None,
        api_key: str | None = None,
        user: str | None = None,
    ) -> SessionProtocol:
        if model or api_key:
            raise UsageError(f"The server chooses the model ({self._info['model']}), so none can be given.")
        if user and user != self._info["user"]:
            raise UsageError(f'On a server the token decides the user, and yours is "{self._info["user"]}".')
        if target.name not in self._info["graphs"]:
            raise self._not_served(target.name)
        return RemoteSession(self._connection, target.name, thread)

    def adopt(self, target: Target, thread: str) -> None:
        raise UsageError("On a server a conversation stays with the graph that it began on.")

    def conversations(self, **which: Any) -> list[Conversation]:
        rows = self._connection.call("conversations", which=vars(Listing(**which)))
        return [Conversation.from_json(row) for row in rows]

    def find(self, thread: str) -> Conversation:
        if row := self._connection.call("find", thread=thread):
            return Conversation.from_json(row).readable()
        raise no_conversation(thread, self._connection)

    def turns(self, thread: str) -> list[list[Event]]:
        session, turns = self._session(thread), self.find(thread).turns
        return [session.events(turn + 1) for turn in range(turns)]

    def export(self, thread: str, format: archive.Format) -> str:
        return self._session(thread).export(format)

    def delete(self, thread: str) -> None:
        if not self._connection.call("find", thread=thread):  # Not `find`, which refuses a damaged one.
            raise no_conversation(thread, self._connection)
        RemoteSession(self._connection, "", thread).delete()

    def _session(self, thread: str) -> RemoteSession:
        return RemoteSession(self._connection, self.find(thread).target or "", thread)

    def _not_served(self, name: str) -> UsageError:
        return UsageError(
            f'{self.server} does not serve "{name}". It has: {", ".join(self._info["graphs"])}.'
        )


@functools.lru_cache(maxsize=4)  # The console asks on every click, and should keep its connections.
def backend_at(url: str, token: str | None) -> RemoteBackend:
    try:
        url = check_url(url.strip())
    except ValueError as error:
        raise UsageError(f"The server's address is wrong: {error}.") from None
    try:
        return RemoteBackend(url, check_key(token.strip()) if token else None)
    except ValueError as error:
        raise UsageError(f"The token is wrong: {error}.") from None
