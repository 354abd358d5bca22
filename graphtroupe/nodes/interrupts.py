"""A task's questions and answers, which LangGraph keeps private. pyproject.toml bounds its version.

`interrupt` cannot say whether a task has asked before, or what. Approvals must know both.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

from langgraph._internal._constants import (
    CONF,
    CONFIG_KEY_CHECKPOINT_NS,
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    CONFIG_KEY_TASK_ID,
    INTERRUPT,
    NULL_TASK_ID,
    RESUME,
)
from langgraph.checkpoint.base import PendingWrite
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.pregel._task_status import read_task_statuses
from langgraph.types import Interrupt, _interrupt_id, _validate_resume
from pydantic import TypeAdapter

T = TypeVar("T")


class Waiting(NamedTuple):
    id: str
    value: Any
    position: int
    """Where its answer goes, among the task's."""


@dataclass(frozen=True)
class TaskInterrupts:
    _config: Mapping[str, Any]

    @classmethod
    def current(cls) -> "TaskInterrupts | None":
        """None outside a graph."""
        try:
            config = get_config().get(CONF, {})
        except RuntimeError:
            return None
        return cls(config) if CONFIG_KEY_SCRATCHPAD in config else None

    def once(self, create: Callable[["TaskInterrupts"], T]) -> T:
        """One object for this run of the task, released with it."""
        held = vars(self._scratchpad.get_null_resume)  # The scratchpad itself takes no attributes.
        with held.setdefault("lock", threading.Lock()):
            if "object" not in held:
                held["object"] = create(self)
        return cast(T, held["object"])

    @property
    def can_pause(self) -> bool:
        """Without a checkpointer, an interrupt ends the run for good."""
        return bool(self._config.get(CONFIG_KEY_CHECKPOINTER))

    @property
    def answers(self) -> list[Any]:
        """The list from which `interrupt` takes its answers. `save` stores a change to it."""
        answers: list[Any] = self._scratchpad.resume
        return answers

    def waiting(self) -> Waiting | None:
        """The question at which the task last paused, unless that was its subgraph's."""
        task = self._config[CONFIG_KEY_TASK_ID]
        writes = (write for write in next(self._writes_by_level()) if write[0] == task)
        for status in read_task_statuses(writes).values():
            positions = {self._id_at(position): position for position in range(len(self.answers) + 1)}
            for interrupt in status.interrupts:
                if interrupt.id in positions:
                    return Waiting(interrupt.id, interrupt.value, positions[interrupt.id])
        return None

    def answer_to(self, interrupt: str) -> Any:
        """What this run was given for that interrupt, or None."""
        if by_id := self._config.get(CONFIG_KEY_RESUME_MAP):
            return by_id.get(interrupt)
        # An answer without an id stays in the checkpoint, where a later run that was given none would
        # find it. Savers list it before the tasks' writes, while the run's own answer comes after them.
        for writes in self._writes_by_level():
            order = [
                channel
                for task, channel, _ in writes
                if channel == INTERRUPT or (task, channel) == (NULL_TASK_ID, RESUME)
            ]
            if order[:2] == [RESUME, INTERRUPT]:
                return None
        return self._scratchpad.get_null_resume(True)

    def unasked_answer(self) -> Any:
        """The run's answer, if no task at this level or above has a question to which it could belong."""
        asked = any(write[1] == INTERRUPT for writes in self._writes_by_level() for write in writes)
        return None if asked else self.answer_to("")

    def next_position(self) -> int:
        """Takes a position, as a call of `interrupt` does."""
        return int(self._scratchpad.interrupt_counter())

    def skip(self, ours: Callable[[Any], bool]) -> None:
        """Moves some answers to the front of those that are left, and past the reach of `interrupt`."""
        if taken := [answer for answer in self.answers if ours(answer)]:
            start = min([self.next_position() for _ in taken])
            rest = [answer for answer in self.answers if not ours(answer)]
            self.answers[:] = [*rest[:start], *taken, *rest[start:]]
            self.save()

    def save(self) -> None:
        self._config[CONFIG_KEY_SEND]([(RESUME, self.answers)])

    def pause(self, value: Any, schema: TypeAdapter[Any] | dict[str, Any]) -> NoReturn:
        """Like `interrupt`, but it takes no answer that is there already."""
        self.save()
        id = self._id_at(len(self.answers))
        shape = schema if isinstance(schema, dict) else schema.json_schema()
        raise GraphInterrupt((Interrupt(value, id, response_schema=shape),))

    @property
    def _scratchpad(self) -> Any:
        return self._config[CONFIG_KEY_SCRATCHPAD]

    def _writes_by_level(self) -> Iterator[Sequence[PendingWrite]]:
        """The writes of the open step, in this graph and then in each around it.

        They are taken from the run's memory. To ask the checkpointer would cost a query for each tool call.
        """
        scratchpad = self._scratchpad
        while scratchpad is not None:
            loaded = inspect.getclosurevars(scratchpad.get_null_resume).nonlocals
            yield loaded["pending_writes"]
            scratchpad = loaded["parent_scratchpad"]

    def _id_at(self, position: int) -> str:
        return _interrupt_id(self._config[CONFIG_KEY_CHECKPOINT_NS], position)


def validated(schema: TypeAdapter[Any], answer: Any) -> Any:
    """A wrong answer fails the run as it does in `interrupt`, and the question can be answered again."""
    return _validate_resume(schema, answer)
