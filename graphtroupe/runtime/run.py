"""What all the nodes of one run share: options, the budget, the stop request and the listener."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from graphtroupe.common.money import dollars, total
from graphtroupe.common.secrets import redact
from graphtroupe.errors import LimitError, UsageError
from graphtroupe.events import Event
from graphtroupe.files.stored import FileStore
from graphtroupe.runtime.receipts import Receipts
from graphtroupe.runtime.threads import Signal
from graphtroupe.settings import Dollars, Settings, load_settings


class BudgetError(LimitError):
    """Unlike other limits, it holds for the whole turn, so no branch can go on without it."""


class RunOptions(BaseModel):
    """LangGraph's run context. Studio shows it as a form; unset fields come from the settings."""

    model_config = ConfigDict(frozen=True, title="Options")

    model: Annotated[Any, WithJsonSchema({"type": "string"})] = Field(
        default=None, description="gemini:NAME, openai:NAME or local. An agent's own model comes first."
    )
    max_model_calls: PositiveInt | None = Field(default=None, description="The budget of one turn.")
    max_cost: Dollars | None = Field(default=None, description="The cap on one turn, in US dollars.")
    user: str | None = Field(default=None, description="Whose `user:` keys to use.")
    stream: bool = Field(default=False, description="Send Text events on the `custom` stream.")
    deps: SkipJsonSchema[Any] = Field(default=None, exclude=True, repr=False)
    """Any object, for `context.deps`. It is no part of the form."""


def deps_in(context: Any) -> Any:
    """The `deps` of a run context, which may be a hand-written graph's own."""
    return context.get("deps") if isinstance(context, Mapping) else getattr(context, "deps", None)


def limits_in(context: Any) -> RunOptions:
    """Only the limits of a run context."""
    given = context if isinstance(context, Mapping) else getattr(context, "__dict__", {})
    try:
        return RunOptions(max_model_calls=given.get("max_model_calls"), max_cost=given.get("max_cost"))
    except ValidationError as error:
        fault = error.errors()[0]
        raise UsageError(f"{fault['loc'][0]} in the context is wrong: {fault['msg']}.") from None


@dataclass(eq=False)
class Run:
    """One execution of a turn, from its start or a resume. Never checkpointed."""

    options: RunOptions = field(default_factory=RunOptions)
    settings: Settings = field(default_factory=load_settings)
    api_key: str | None = field(default=None, repr=False)
    """A key for the run's model, given in place of the one in the settings."""
    listener: Callable[[Event], None] | None = None
    """Takes the events. Without one they go to LangGraph's `custom` stream."""
    receipts: Receipts | None = None
    """None if the run has no journal."""
    files: FileStore | None = None
    """None if the run has no store. The bytes then stay in the state."""
    spent: int = 0
    """Model calls made so far in the turn."""
    counted: set[str] | None = None
    """When `spent` is being rebuilt from a resumed turn's log: the tasks already in it."""
    stopping: Signal = field(default_factory=Signal)
    cost: float | None = 0.0
    """What the turn's calls have cost so far, in US dollars. None if that is unknown."""
    task_costs: dict[str, float | None] = field(default_factory=dict)
    """The same for each task of this run."""
    _reserved: list[float] = field(default_factory=list)
    _dearest: float = 0.0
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

    @property
    def max_cost(self) -> float | None:
        return self.options.max_cost or self.settings.max_cost

    def charge(self, task: str, cost: float | None) -> None:
        with self._lock:
            self.cost = total([self.cost, cost])
            self.task_costs[task] = total([self.task_costs.get(task, 0.0), cost])
            self._dearest = max(self._dearest, cost or 0.0)

    def reserve(self, agent: str, estimate: float) -> float | None:
        """Set money aside for a call, under the cap. None while the calls in flight may use up the rest."""
        cap = self.max_cost
        assert cap is not None
        with self._lock:
            if self.cost is None:
                raise BudgetError(
                    f'The cap of {dollars(cap)} cannot be kept, so "{agent}" was stopped: an earlier call in '
                    "this turn had no price, or its provider reported no tokens. Remove the cap "
                    "(GRAPHTROUPE_MAX_COST or max_cost) to go on."
                )
            if self.cost >= cap:
                raise BudgetError(
                    f"The turn reached its cap of {dollars(cap)}, having cost {dollars(self.cost)}, before "
                    f'"{agent}" could finish. Raise GRAPHTROUPE_MAX_COST or max_cost to allow more.'
                )
            if self.cost + sum(self._reserved) >= cap:
                return None
            self._reserved.append(max(estimate, self._dearest))
            return self._reserved[-1]

    def release(self, reserved: float) -> None:
        with self._lock:
            self._reserved.remove(reserved)

    def recount(self, task: str, calls: int, cost: float | None = 0.0) -> None:
        """Add the calls that a task made before the turn was resumed, once."""
        with self._lock:
            if self.counted is not None and task not in self.counted:
                self.counted.add(task)
                self.spent += calls
                self.cost = total([self.cost, cost])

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
