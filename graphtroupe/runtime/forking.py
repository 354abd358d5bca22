"""For state that a forked process must not share. A child inherits locks and sockets, but no thread."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")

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


def leave_open(resource: object) -> None:
    """Keep the parent's `resource` from being collected in this child, which would close it."""
    _inherited.append(resource)


@after_fork
def _reset_owners() -> None:
    for owner, reset in list(_owners.items()):
        reset(owner)
