"""Keeps tests on this machine. It sees Python's sockets, not native clients' or child processes'."""

import ipaddress
import socket
import sys
import threading
from contextlib import contextmanager

_guarding = threading.Event()


@contextmanager
def loopback_only():
    _guarding.set()
    try:
        yield
    finally:
        _guarding.clear()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _audit(event, args):
    if not event.startswith("socket.") or not _guarding.is_set():
        return
    if event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        _check(args[1][0], any_number=False)
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and args[0]:
        _check(args[0], any_number=True)  # Resolving a numeric address sends nothing.


def _check(host, *, any_number):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        allowed = ipaddress.ip_address(host).is_loopback or any_number
    except ValueError:
        allowed = host == "localhost"
    if not allowed:
        raise ConnectionRefusedError(
            f"Tests may reach only loopback, not {host}. Mark a test that fetches a model with `download`."
        )


sys.addaudithook(_audit)
