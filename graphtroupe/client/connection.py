"""Calls to a server, and what their failures mean."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from langgraph_sdk.client import SyncLangGraphClient

from graphtroupe.common.forking import forget_connections, reset_after_fork
from graphtroupe.errors import BusyError, StorageError, UsageError

_TIMEOUT = httpx.Timeout(60, connect=5)


class Unavailable(StorageError):
    """The server, or a service behind it, did not answer. Asking again may help."""


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        self.url, self._token = url, token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Not `get_sync_client`, which would send the user's LangSmith key along.
        self._http = httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT)
        reset_after_fork(self._http, forget_connections)

    def twin(self) -> "Connection":
        """Another connection, which can be closed to end a stream."""
        return Connection(self.url, self._token)

    def close(self) -> None:
        self._http.close()

    def call(self, route: str, **arguments: Any) -> Any:
        """One of `graphtroupe.server.routes`."""
        with self.sdk() as sdk:
            try:
                return sdk.http.post(f"/graphtroupe/{route}", json=arguments)
            except httpx.HTTPStatusError as error:
                if not (error.response.is_redirect or error.response.status_code in (404, 405, 501)):
                    raise
            except ValueError:  # A web page, where JSON should be.
                pass
        raise UsageError(f"{self.url} is not a graphtroupe server. Check the address.")

    @contextmanager
    def sdk(self) -> Iterator[SyncLangGraphClient]:
        """The standard API, raising our errors."""
        try:
            yield SyncLangGraphClient(self._http)
        except httpx.HTTPStatusError as error:
            raise self._explained(error.response) from None
        except httpx.TransportError as error:
            reason = str(error) or type(error).__name__
            raise Unavailable(
                f"Cannot reach the server at {self.url} ({reason}). Check the address, and that it runs."
            ) from None

    def _explained(self, response: httpx.Response) -> Exception:
        status, message = response.status_code, response.reason_phrase
        with suppress(ValueError, AttributeError):
            message = str(response.json().get("message") or response.json().get("detail") or message)
        if status == 401:
            return UsageError(f"{self.url} refused: {message} Give yours with --token or GRAPHTROUPE_TOKEN.")
        if status >= 500:
            return Unavailable(
                f"The server at {self.url} is in trouble ({status}: {message}). Try again soon."
            )
        return BusyError(message) if status == 409 else UsageError(message)
