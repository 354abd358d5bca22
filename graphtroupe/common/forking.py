"""For state that a forked process must not share. A child inherits locks and sockets, but no thread."""

import gc
import os
import threading
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

_DEEPEST_POOL = 16

_owners: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
_inherited: list[object] = []


def after_fork(reset: Callable[[], None]) -> Callable[[], None]:
    """Have `reset` called in every child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)
    return reset


def reset_after_fork(owner: T, reset: Callable[[T], None]) -> None:
    """Have `reset(owner)` called in every child, for as long as `owner` lives."""
    _owners[owner] = reset


class ForkSafeLock:
    """A reentrant lock that is free in a child, whichever thread of the parent held it."""

    def __init__(self) -> None:
        self._reset()
        reset_after_fork(self, ForkSafeLock._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def delay_forks(lock: threading.Lock) -> None:
    """Have a fork wait for `lock`, which guards native code that a child must not find halfway."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def leave_open(resource: object) -> None:
    """Keep the parent's `resource` from being collected in this child, which would close it."""
    _inherited.append(resource)


def forget_connections(client: object) -> None:
    """Empty the HTTP pools inside `client`. On a shared socket, a process could read the other's reply."""
    level, seen = [client], {id(client)}
    for _ in range(_DEEPEST_POOL):
        for value in level:
            if type(value).__name__ == "ConnectionPool" and type(value).__module__.startswith("httpcore"):
                pool: Any = value
                leave_open(pool._connections)
                pool._connections, pool._requests = [], []
                pool._optional_thread_lock = type(pool._optional_thread_lock)()
        inner = {id(held): held for held in gc.get_referents(*level) if id(held) not in seen}
        seen.update(inner)
        level = [it for it in inner.values() if not issubclass(type(it), type | ModuleType | FunctionType)]


@after_fork
def _reset_owners() -> None:
    for owner, reset in list(_owners.items()):
        reset(owner)
