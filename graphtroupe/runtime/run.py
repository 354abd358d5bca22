"""What all the nodes of one run share: options, the budget, the stop request and the listener."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, WithJsonSchema

from graphtroupe.errors import LimitError
from graphtroupe.events import Event
from graphtroupe.runtime.secrets import redact
from graphtroupe.runtime.stopping import Signal
from graphtroupe.settings import Settings, load_settings


class BudgetError(LimitError):
    """Unlike other limits, it holds for the whole turn, so no branch can go on without it."""


class RunOptions(BaseModel):
    """LangGraph's run context. Studio shows it as a form; unset fields come from the settings."""

    model_config = ConfigDict(frozen=True, title="Options")

    model: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        default=None, description="gemini:NAME, openai:NAME or local. An agent's own model comes first."
    )
    max_model_calls: PositiveInt | None = Field(default=None, description="The budget of one turn.")
    user: str | None = Field(default=None, description="Whose `user:` keys to use.")
    stream: bool = Field(default=False, description="Send Text events on the `custom` stream.")


@dataclass(eq=False)
class Run:
    """One execution of a turn, from its start or a resume. Never checkpointed."""

    options: RunOptions = field(default_factory=RunOptions)
    settings: Settings = field(default_factory=load_settings)
    api_key: str | None = field(default=None, repr=False)
    """A key for the run's model, given in place of the one in the settings."""
    listener: Callable[[Event], None] | None = None
    """Takes the events. Without one they go to LangGraph's `custom` stream."""
    spent: int = 0
    """Model calls made so far in the turn."""
    counted: set[str] | None = None
    """When `spent` is being rebuilt from a resumed turn's log: the tasks already in it."""
    stopping: Signal = field(default_factory=Signal)
    _shared: dict[Any, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def spend(self, agent: str) -> None:
        """Take one model call from the budget."""
        limit = self.options.max_model_calls or self.settings.max_model_calls
        with self._lock:
            if self.spent >= limit:
                raise BudgetError(
                    f'The turn used its budget of {limit} model calls before "{agent}" could finish. '
                    "Raise GRAPHTROUPE_MAX_MODEL_CALLS to allow more."
                )
            self.spent += 1

    def refund(self) -> None:
        """Give back a call that the provider never answered."""
        with self._lock:
            self.spent -= 1

    def recount(self, task: str, calls: int) -> None:
        """Add the calls that a task made before the turn was resumed, once."""
        with self._lock:
            if self.counted is not None and task not in self.counted:
                self.counted.add(task)
                self.spent += calls

    def shared(self, key: Any, create: Callable[[], Any]) -> Any:
        """One object per key for the length of the run."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = create()
            return self._shared[key]

    def first_time(self, key: Any) -> bool:
        """True only the first time in the run that `key` is asked about."""
        mine = object()
        return self.shared(("first", key), lambda: mine) is mine

    def secrets(self) -> list[str | None]:
        return [*self.settings.secrets(), self.api_key and self.api_key.strip()]

    def redact(self, text: str) -> str:
        """`text` without any of our API keys."""
        return redact(text, self.secrets())
