"""What a case says and expects, whichever kind of file it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphtroupe.evals.matching import Matcher
from graphtroupe.evals.trajectory import Trajectory


@dataclass(frozen=True)
class ExpectedCall:
    name: str
    args: Matcher


@dataclass(frozen=True)
class Answer:
    """For one approval."""

    call: ExpectedCall
    decision: Mapping[str, Any]
    """As `Session.resume` takes it."""


@dataclass(frozen=True, kw_only=True)
class Turn:
    message: str
    where: str
    """The file and the place in it."""
    attachments: Sequence[Any] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    approve: bool | None = None
    """The answer to every approval. None leaves the turn paused."""
    answers: Sequence[Answer] = ()
    """In place of `approve`, an answer for each approval."""
    new_turn: bool = False
    """Whether the message starts a turn even if a question waits."""
    status: str = "done"
    question: Matcher | None = None
    route: str | Sequence[str] | None = None
    """Who gives the reply, or agents that work in this order."""
    tools: Sequence[ExpectedCall] | None = None
    other_tools: bool = False
    """Whether calls beyond `tools` are allowed."""
    keys: Mapping[str, Matcher] = field(default_factory=dict)
    paths: Sequence[str] = ()
    """The keys and fields that `keys` looks at, as `report.reason`."""
    reply: Matcher | None = None
    judge: Sequence[str] = ()


@dataclass(frozen=True)
class Average:
    """A criterion on the mean of a score over a case's turns."""

    name: str
    threshold: float
    score: Callable[[int, Trajectory], float]
    """Of a turn, given its index."""
    explain: Callable[[int, Trajectory], str]


@dataclass(frozen=True)
class Criteria:
    """What an ADK eval set is scored by."""

    file: str | None
    """None for ADK's defaults."""
    thresholds: dict[str, float]
    passed_over: list[str]
    """Other criteria files that were found."""


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    turns: Sequence[Turn]
    user: str = "eval"
    state: Mapping[str, Any] = field(default_factory=dict)
    """Inputs that hold for the whole conversation."""
    averages: Sequence[Average] = ()
    criteria: Criteria | None = None
    unscored: Sequence[str] = ()
    """Criteria in the file that we cannot score. While there is one, the case does not pass."""
