"""Request bodies before Aegra reads them: their size, and text that its tables cannot hold."""

import asyncio
import json
import re
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphtroupe.common.strings import map_strings
from graphtroupe.storage.text import escape, well_formed

MAX_BODY_BYTES = 100 * 2**20  # Room for the largest message that `send` makes.

_STARTS_RUN = re.compile(r"/runs(/stream|/wait)?$|/commands$")
# A NUL, a surrogate or U+FDD0, as a JSON escape or as UTF-8.
_MAY_BE_UNFIT = re.compile(rb"\\u(?:0000|[dD][89a-fA-F]|[fF][dD][dD]0)|\xed[\xa0-\xbf]|\xef\xb7\x90")
_FOR_THE_GRAPH = ("input", "command", "params")


def with_checked_bodies(app: ASGIApp) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        try:
            body = await _read(Request(scope, receive))
        except ClientDisconnect:
            return None
        if body is None:
            message = (
                f"The request is larger than the limit of {MAX_BODY_BYTES // 2**20} MB. "
                "Send fewer or smaller attachments."
            )
            return await JSONResponse({"error": "too_large", "message": message}, 413)(scope, receive, send)
        if body and _STARTS_RUN.search(scope["path"]):
            body = await asyncio.to_thread(_storable, body)
        unread: list[Message] = [{"type": "http.request", "body": body}]
        del body  # A stream may stay open for long.

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await app(scope, replay, send)

    return checked


async def _read(request: Request) -> bytes | None:
    """None as soon as the body is known to be too large."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


def _storable(body: bytes) -> bytes:
    """Aegra queues a run as JSONB, which drops a NUL and fails on half a surrogate pair.

    The served graph undoes the escape.
    """
    if not _MAY_BE_UNFIT.search(body):
        return body
    try:
        run: dict[str, Any] = {**map_strings(json.loads(body), well_formed)}
        return json.dumps(run | {name: escape(run[name]) for name in _FOR_THE_GRAPH if name in run}).encode()
    except (ValueError, TypeError, RecursionError):
        return body  # Aegra says what is wrong with it.
