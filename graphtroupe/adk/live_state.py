"""ADK's session state during a turn, which parallel branches share."""

import threading
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

tool_branch: ContextVar[str | None] = ContextVar("tool_branch", default=None)
"""The branch of the tool call that is running."""


class LiveState(dict[str, Any]):
    """A tool's write takes effect at once, and its event then makes the same write again.

    We store the call's receipt between the two. A sibling may set the key meanwhile, building on the
    first value, and the late event must not undo that.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        super().__init__(values)
        self._lock = threading.Lock()
        self._last_branch: dict[str, str | None] = {}
        self._awaiting_event: set[tuple[str, str]] = set()

    def __setitem__(self, key: str, value: Any) -> None:
        with self._lock:
            if branch := tool_branch.get():
                self._awaiting_event.add((key, branch))
            self._set(key, value, branch)

    def update(self, *args: Any, **named: Any) -> None:
        for key, value in dict(*args, **named).items():
            self[key] = value

    def commit(self, key: str, value: Any, branch: str | None) -> Any:
        """Applies the write of an event on `branch`, unless it was overtaken. Gives the value that stands."""
        with self._lock:
            if branch and (key, branch) in self._awaiting_event:
                self._awaiting_event.remove((key, branch))
                if key in self and not f"{self._last_branch[key]}.".startswith(f"{branch}."):
                    return self[key]
            self._set(key, value, branch)
            return value

    def _set(self, key: str, value: Any, branch: str | None) -> None:
        super().__setitem__(key, value)
        self._last_branch[key] = branch

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # ADK copies sessions, and a lock cannot be copied.
