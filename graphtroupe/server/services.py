"""What a server needs before it can start, each with what to do when it is missing."""

import os
import re
import socket
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from graphtroupe.errors import StorageError, UsageError
from graphtroupe.settings import Settings

if TYPE_CHECKING:
    import psycopg

_AEGRA = "0.11."
_INSTALL = 'pip install ".[server]" in a clone of graphtroupe'
_START_LOCK = int.from_bytes(b"GTSV") * 2
_CONNECT_SECONDS = 10


def check_installation() -> None:
    if sys.version_info < (3, 12):
        raise UsageError(
            f"The server needs Python 3.12 or later, and this is {sys.version.split()[0]}. "
            f"Make an environment with a newer Python, and there run {_INSTALL}."
        )
    try:
        found = version("aegra-api")
    except PackageNotFoundError:
        raise UsageError(f"The server is not installed. Run {_INSTALL}.") from None
    if not found.startswith(_AEGRA):
        raise UsageError(f"The server needs aegra-api {_AEGRA}x, and this is {found}. Run {_INSTALL}.")


def service_urls(settings: Settings) -> tuple[str, str]:
    """Postgres and Redis."""
    if settings.database_url is None or settings.redis_url is None:
        needed = {
            "GRAPHTROUPE_DATABASE_URL=postgresql://USER:PASSWORD@HOST/DATABASE": settings.database_url,
            "GRAPHTROUPE_REDIS_URL=redis://HOST:6379": settings.redis_url,
        }
        missing = " and ".join(form for form, value in needed.items() if value is None)
        raise UsageError(f"The server needs Postgres and Redis. Set {missing}.")
    database = re.sub(r"^postgres(?:ql)?(?:\+\w+)?:", "postgresql:", settings.database_url.get_secret_value())
    if not database.startswith("postgresql://"):
        raise UsageError("Write GRAPHTROUPE_DATABASE_URL as postgresql://USER:PASSWORD@HOST/DATABASE.")
    return database, settings.redis_url.get_secret_value()


def check_redis(url: str) -> None:
    import redis

    try:
        where = urlsplit(url).hostname
        client = redis.Redis.from_url(url, socket_timeout=_CONNECT_SECONDS, retry=None)
    except ValueError:
        raise UsageError(
            "Write GRAPHTROUPE_REDIS_URL as redis://:PASSWORD@HOST:PORT, and percent-encode the password."
        ) from None
    try:
        with client:
            client.ping()
    except redis.RedisError as error:
        reason = str(error).rstrip(".")
        raise StorageError(
            f"Cannot use Redis on {where} ({reason}). Check the server and GRAPHTROUPE_REDIS_URL."
        ) from None


def wait_to_start(connection: "psycopg.Connection[Any]") -> None:
    """Keeps other servers from creating the tables at the same time, until the connection is closed."""
    # Polled, because a waiting statement would in turn block the holder's CREATE INDEX CONCURRENTLY.
    while connection.execute("SELECT pg_try_advisory_lock(%s)", (_START_LOCK,)).fetchone() != (True,):
        time.sleep(0.1)


def listen(host: str, port: int) -> socket.socket:
    """Bound first: a server that found its port taken would by then have taken runs from the queue."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None)
        reason = os.strerror(number) if number and number > 0 else str(error)
        raise UsageError(
            f"Cannot listen on {host}:{port} ({reason}). Choose another --host or --port."
        ) from None
