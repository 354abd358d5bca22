"""The tools of a Model Context Protocol server, as a toolset."""

import asyncio
import atexit
import contextvars
import logging
import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import IO, Any, TextIO, cast
from urllib.parse import urlsplit

from langchain_core.tools import BaseTool, ToolException
from pydantic import ValidationError

from graphtroupe.common.forking import leave_open, reset_after_fork
from graphtroupe.common.secrets import redact
from graphtroupe.declare.schemas import explain
from graphtroupe.errors import GraphtroupeError, RunError, UsageError
from graphtroupe.mcp.messages import Mender, provider_names, result_of
from graphtroupe.runtime.frame import notify
from graphtroupe.runtime.threads import submit_awaitable
from graphtroupe.settings import load_settings

_STOP_SECONDS = 8  # The SDK closes the server's input, then terminates it, then kills it.
# Stands between us and the server, and ends their process group when either side goes. No exit
# handler could do that after `kill -9`. On Windows the SDK's job object does the same.
_KEEPER = """
import os, signal, subprocess, sys, threading, time
def end():
    os.killpg(os.getpid(), signal.SIGKILL)
def watch():
    while os.getppid() == int(sys.argv[1]):
        time.sleep(0.2)
    end()
threading.Thread(target=watch, daemon=True).start()
print(f"(exit code {subprocess.call(sys.argv[2:])})", file=sys.stderr, flush=True)
end()
"""

# Without a handler, Python prints the SDK's traceback for each stray line that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class McpServer:
    """An MCP server, for an agent's `tools`. It starts on first use, and again after it has died.

    `target` is a command for a stdio server, as a list or a line, or the URL of an HTTP server.
    A command gets `env` and a few basics such as PATH, but none of our API keys; a URL gets `headers`.
    `timeout` is the seconds allowed for starting and listing the tools.
    """

    def __init__(
        self,
        target: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 15,
    ) -> None:
        is_url = isinstance(target, str) and re.match(r"\s*\w+://", target)
        self._url = str(target).strip() if is_url else ""
        self._command = [] if is_url else _words(target)
        self._env, self._headers, self._timeout = dict(env or {}), dict(headers or {}), timeout
        if not (self._command or re.match(r"https?://[^/]", self._url, re.IGNORECASE)):
            raise UsageError("McpServer needs a command or an http(s) URL.")
        if env if is_url else headers:
            raise UsageError("McpServer takes env with a command, and headers with a URL.")
        self._lock = threading.Lock()
        self._connection: _Connection | None = None
        reset_after_fork(self, McpServer._disown)

    def _disown(self) -> None:
        """A forked child connects by itself, and leaves the parent's server running."""
        if self._connection:
            atexit.unregister(self._connection.close)
            leave_open(self._connection)
        self._lock, self._connection = threading.Lock(), None

    def __repr__(self) -> str:
        # Not the whole target: arguments and URLs often hold keys.
        if self._url:
            return f"McpServer({urlsplit(self._url).netloc.rpartition('@')[2]!r})"
        telling = [word for word in self._command[1:] if re.fullmatch(r"[^:=]*(mcp|\.py|\.js)[^:=]*", word)]
        return f"McpServer({' '.join(map(os.path.basename, [self._command[0], *telling[:1]]))!r})"

    def get_tools(self) -> list[BaseTool]:
        """The server's tools, listed once per connection. Raises `RunError` if it cannot be had."""
        connection = self._connect()
        for problem in connection.mender.problems:
            notify(self._redact(f"In {self!r}, {problem}."))
        return list(connection.tools)

    def close(self) -> None:
        """Stop the server or disconnect. This also happens when the process ends."""
        if connection := self._connection:
            connection.close()

    def _connect(self) -> "_Connection":
        with self._lock:
            if self._connection is None or self._connection.lost.done():
                self._check_installed()
                self._connection = _Connection(self._transport, self._tool, self._timeout)
            connection = self._connection
        # Outside the lock, so that branches share one attempt and do not each wait out their own.
        wait([connection.ready, connection.lost], return_when=FIRST_COMPLETED)
        if not connection.ready.done():
            cause = self._redact(connection.lost.result())
            fix = "Check the URL and the headers" if self._url else "Check that the command runs by itself"
            raise RunError(f"{self!r} could not be used: {cause}. {fix}.")
        return connection

    def _check_installed(self) -> None:
        try:
            import mcp  # noqa: F401  (Slow, so it is loaded here and not on the event loop.)
        except ImportError:
            raise RunError(
                'MCP support is not installed. In a clone of graphtroupe, run: pip install ".[mcp]"'
            ) from None
        if self._command and not shutil.which(self._command[0], path=self._env.get("PATH")):
            raise RunError(f"{self!r} could not be used: there is no such program. Check the command.")

    @asynccontextmanager
    async def _transport(self, log: IO[Any], on_end: Callable[[], None]) -> AsyncIterator[Any]:
        import anyio
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        if self._url:

            async def note_refusal(response: httpx2.Response) -> None:
                if response.is_error and response.request.method == "POST":  # The SDK drops the status.
                    log.write(b"HTTP %d\n" % response.status_code)

            limits, hooks = httpx2.Timeout(None, connect=5), {"response": [note_refusal]}
            async with (
                httpx2.AsyncClient(headers=self._headers, timeout=limits, event_hooks=hooks) as http,
                streamable_http_client(self._url, http_client=http) as streams,
            ):
                yield streams
            return

        keeper = [sys.executable, "-I", "-S", "-c", _KEEPER, str(os.getpid())] if os.name == "posix" else []
        program, *args = keeper + self._command
        process = stdio_client(
            StdioServerParameters(command=program, args=args, env=self._env), cast(TextIO, log)
        )
        relay, relayed = anyio.create_memory_object_stream[Any]()
        async with process as (output, requests), anyio.create_task_group() as tasks, relayed:

            async def watch_output() -> None:  # Its end is the only sign that an idle server died.
                with relay, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    async for message in output:
                        await relay.send(message)
                    on_end()

            tasks.start_soon(watch_output)
            yield relayed, requests
            tasks.cancel_scope.cancel()

    def _tool(self, name: str, listed: Any) -> BaseTool:
        return _McpTool(
            name=name,
            description=listed.description or "",
            args_schema=listed.input_schema,
            send=lambda arguments: self._call(listed.name, arguments),
        )

    def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED, INVALID_REQUEST

        connection, seconds = self._connect(), load_settings().tool_timeout
        call = submit_awaitable(connection.ready.result().call_tool(name, arguments))
        wait([call, connection.lost], seconds, FIRST_COMPLETED)
        if call.cancel() and not connection.lost.done():
            connection.close(f"it gave no answer within {seconds:g} s (GRAPHTROUPE_TOOL_TIMEOUT)")
        elif not call.cancelled():
            error = call.exception()
            if error is None:
                return result_of(call.result())
            if isinstance(error, ValidationError):  # The connection is sound, and other calls may be on it.
                problem = f'{self!r} ran "{name}", but its answer cannot be read: {explain(error)}'
                notify(self._redact(problem))
                raise ToolException(self._redact(problem))
            # An HTTP server that was restarted calls a request of the old session invalid.
            if isinstance(error, MCPError) and error.code not in (CONNECTION_CLOSED, INVALID_REQUEST):
                raise ToolException(self._redact(f"{self!r} refused the call: {error}"))
            connection.close(_describe(error))
        # Never sent again: the call may have had its effect.
        cause = self._redact(connection.lost.result())
        raise GraphtroupeError(f'{self!r} failed during "{name}": {cause}. The next use connects again.')

    def _redact(self, text: str) -> str:
        return redact(text, [self._url, *self._env.values(), *self._headers.values()])


class _Connection:
    """One life of a server. It lives on the shared loop, so it outlasts any caller's `asyncio.run`."""

    def __init__(
        self,
        transport: Callable[[IO[Any], Callable[[], None]], AbstractAsyncContextManager[Any]],
        make_tool: Callable[[str, Any], BaseTool],
        timeout: float,
    ) -> None:
        self.tools: list[BaseTool] = []
        self.mender = Mender()
        self.ready: Future[Any] = Future()
        """The SDK's client, once the tools are listed."""
        self.lost: Future[str] = Future()
        """Why the connection is over."""
        self._lock = threading.Lock()
        # Unbuffered: `langgraph dev` forbids buffered files on any event loop.
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        life = self._live(transport(self._log, lambda: self._lose("it stopped")), make_tool, timeout)
        self._ended = contextvars.Context().run(submit_awaitable, life)  # Holds on to no run.
        atexit.register(self.close)

    def close(self, cause: str = "it was closed") -> None:
        self._lose(cause)
        wait([self._ended], _STOP_SECONDS)

    def _lose(self, cause: str) -> None:
        with self._lock:
            if not self.lost.done():
                self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 2000))
                tail = self._log.read(2000).decode(errors="replace")
                lines = [line.strip() for line in tail.splitlines() if line.strip()]
                output = " ".join(line for line in lines[-3:] if len(line) < 500)
                self.lost.set_result(f"{cause}; its last output was: {output}" if output else cause)

    async def _live(self, transport: Any, make_tool: Callable[[str, Any], BaseTool], timeout: float) -> None:
        import anyio
        from mcp import Client

        loop = asyncio.get_running_loop()
        late = loop.call_later(timeout, self._lose, f"it gave no answer within {timeout:g} s (see timeout=)")
        try:
            with anyio.CancelScope() as starting:
                self.lost.add_done_callback(
                    lambda _: self.ready.done() or loop.call_soon_threadsafe(starting.cancel)
                )
                async with Client(transport, **self.mender.options_for(Client)) as client:
                    page = await client.list_tools()
                    listed = list(page.tools)
                    while page.next_cursor:
                        page = await client.list_tools(cursor=page.next_cursor)
                        listed += page.tools
                    self.tools += map(make_tool, provider_names([tool.name for tool in listed]), listed)
                    late.cancel()
                    self.ready.set_result(client)
                    await asyncio.shield(asyncio.wrap_future(self.lost))
        except Exception as error:
            self._lose(_describe(error))
        finally:
            late.cancel()
            self._lose("it stopped")
            self._log.close()
            atexit.unregister(self.close)


class _McpTool(BaseTool):
    """Not a `StructuredTool`, which would swallow an argument called `config`."""

    send: Callable[[dict[str, Any]], str]

    def _run(self, /, **arguments: Any) -> Any:
        return self.send(arguments)


def _words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    if not isinstance(command, str):
        return [os.fspath(word) for word in command]
    try:
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise UsageError(f"McpServer cannot split its command ({error}). Give it as a list.") from None


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__
