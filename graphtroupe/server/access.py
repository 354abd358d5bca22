"""Who is calling."""

import hashlib
import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from graphtroupe.errors import UsageError

ONLY_USER = "default"
"""Everyone, on a server without tokens."""

_HEALTH = ("/health", "/ready", "/live")
_SHORTEST_TOKEN = 16
_AEGRA_USER = "system"  # It owns the assistants that all users share.
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe())"'


class Access:
    """Maps tokens to users. `listing` is GRAPHTROUPE_SERVER_TOKENS: `USER:TOKEN,USER:TOKEN`."""

    def __init__(self, listing: str | None) -> None:
        self._users: dict[bytes, str] = {}  # By digest, so that the time of a look-up tells nothing.
        for number, entry in enumerate(re.findall(r"[^,;\n]*[^,;\s][^,;\n]*", listing or ""), 1):
            user, _, token = (part.strip() for part in entry.partition(":"))
            if fault := self._fault(user, token):
                raise UsageError(f"Entry {number} of GRAPHTROUPE_SERVER_TOKENS {fault}")
            self._users[_digest(token)] = user
        if listing and not self._users:
            raise UsageError("GRAPHTROUPE_SERVER_TOKENS has no entry. Write it as USER:TOKEN,USER:TOKEN.")

    @property
    def users(self) -> set[str]:
        return set(self._users.values())

    def check_address(self, host: str) -> None:
        if not self._users and not is_loopback(host):
            raise UsageError(
                f"Other machines can reach {host or 'that address'}, so the server needs tokens. "
                f"Set GRAPHTROUPE_SERVER_TOKENS=USER:TOKEN,USER:TOKEN. {_MAKE_ONE}"
            )

    def identify(self, headers: Mapping[str, str]) -> str:
        """The caller's name. Raises `PermissionError`."""
        if not self._users:
            # A web page can make a browser call a loopback port, also under a name that it controls.
            if "origin" in headers or not is_loopback(_host_name(headers.get("host", ""))):
                raise PermissionError("A server without tokens answers only programs on its own machine.")
            return ONLY_USER
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        token = bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if user := self._users.get(_digest(token)):
            return user
        raise PermissionError("The token is wrong." if token else "This server needs a token.")

    def guard(self, app: ASGIApp) -> ASGIApp:
        """Aegra leaves a few pages open, and lets everyone in if its own hook fails to load."""

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "lifespan" and scope["path"] not in _HEALTH:
                try:
                    self.identify(Headers(scope=scope))
                except PermissionError as refusal:
                    body = {"error": "unauthorized", "message": str(refusal)}
                    return await JSONResponse(body, 401)(scope, receive, send)
            return await app(scope, receive, send)

        return guarded

    def _fault(self, user: str, token: str) -> str | None:
        if not (user and token):
            return "is not USER:TOKEN. Separate the entries with commas."
        if user == _AEGRA_USER or not re.fullmatch(r"[\w.@+-]{1,100}", user):
            return f'needs another user name: letters, digits and .@+-_ only, and not "{_AEGRA_USER}".'
        if len(token) < _SHORTEST_TOKEN or not re.fullmatch(r"[!-~]+", token):
            return f"needs a token of at least {_SHORTEST_TOKEN} ASCII characters, with no space. {_MAKE_ONE}"
        return "repeats a token. Give each user their own." if _digest(token) in self._users else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _host_name(header: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{header}").hostname or ""
    return ""


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
