"""Every error we raise, split by who can put it right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


class GraphtroupeError(Exception):
    """The base class. Its text names the cause and what to do."""


@dataclass(frozen=True)
class Problem:
    """One wiring mistake."""

    path: tuple[str, ...]
    """Block names from the root down to the block at fault."""
    message: str
    fix: str
    source: str | None = None
    """`file:line` of the block's declaration."""

    def __str__(self) -> str:
        return f"{' > '.join(self.path)}: {self.message} {self.fix}"


class WiringWarning(UserWarning):
    """`build` found something that runs, but is probably not what was meant."""


class WiringError(GraphtroupeError):
    """`build` found mistakes. `problems` lists all of them."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(tuple(problems))
        self.problems = tuple(problems)

    def __str__(self) -> str:
        count = len(self.problems)
        title = f"{count} wiring problem{'' if count == 1 else 's'}:"
        return "\n".join([title, *(f"- {problem}" for problem in self.problems)])


class UsageError(GraphtroupeError, ValueError):
    """A message, file, setting or argument was refused before any work was done."""


class BusyError(GraphtroupeError):
    """Another run holds the conversation."""


class ReplyWithdrawnError(GraphtroupeError):
    """The text that `reply_text` has given is not the reply after all. The stream's `result` says what is."""


class StorageError(GraphtroupeError):
    """The conversation store is damaged, too new, full or out of reach."""


class RunError(GraphtroupeError):
    """A turn failed. What finished before it is kept, so a stored turn can be resumed."""


class ModelError(RunError):
    """A model could not be reached, or gave no usable reply."""


class OutputError(ModelError):
    """An answer kept breaking its schema."""

    def __init__(self, message: str, value: Any = None) -> None:
        super().__init__(message)
        self.value = value
        """The last answer as parsed JSON, or None if it held none."""


class LimitError(RunError):
    """A turn reached one of its caps."""


class StepError(RunError):
    """A `Step`, an instruction function or an `until` test raised."""


class ContextError(RunError):
    """Code wrote a key that it may not, or a value that does not fit, or left a loop that is not there."""


class HookError(RunError):
    """A hook raised, or returned a value that does not fit."""
