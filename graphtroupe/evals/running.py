"""Runs cases, each in a conversation of its own that is thrown away afterwards."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from langgraph.store.memory import InMemoryStore

from graphtroupe.common.money import total
from graphtroupe.declare.blocks import Parallel
from graphtroupe.declare.graphs import Graph
from graphtroupe.errors import GraphtroupeError, ModelError
from graphtroupe.evals import judge
from graphtroupe.evals.cases import Answer, Case, Turn
from graphtroupe.evals.scoring import Check, check_average, check_turn
from graphtroupe.evals.trajectory import Trajectory, trajectory_of
from graphtroupe.events import Event
from graphtroupe.nodes.questions import last_said
from graphtroupe.runtime.threads import submit
from graphtroupe.sessions.result import Result
from graphtroupe.sessions.session import Session
from graphtroupe.sessions.timeline import Timeline, Usage, no_usage
from graphtroupe.storage.opening import scratch_store, using_store
from graphtroupe.storage.store import Store
from graphtroupe.wiring import wiring_of

_JOBS = 4
_MOST_APPROVALS = 100  # A hand-written graph could ask for ever.


@dataclass
class Trial:
    """One run of one case on one model."""

    case: Case
    model: Any
    checks: list[Check] = field(default_factory=list)
    turns: list[Trajectory] = field(default_factory=list)
    usage: Usage = field(default_factory=no_usage)
    judge_usage: Usage = field(default_factory=no_usage)
    cost: float | None = 0.0
    judge_cost: float | None = 0.0
    seconds: float = 0
    thread: str | None = None
    """Its conversation, once it has begun."""
    finished: bool = False
    model_failed: bool = False
    """True if a model could not answer, as in an outage, and the case did not expect that."""
    saved: dict[str, Any] | None = None
    """What `to_json` gave in an earlier process. Such a trial is not run."""

    @property
    def problems(self) -> list[Check]:
        return [check for check in self.checks if check.problem]

    @property
    def outcome(self) -> Literal["passed", "failed", "unscored", "not run"]:
        if not self.finished:
            return "not run"
        return "failed" if self.problems else "unscored" if self.case.unscored else "passed"

    def to_json(self) -> dict[str, Any]:
        return self.saved or {
            "outcome": self.outcome,
            "checks": [asdict(check) for check in self.checks],
            "turns": [actual.to_json() for actual in self.turns],
            "usage": self.usage,
            "judge_usage": self.judge_usage,
            "cost": self.cost,
            "judge_cost": self.judge_cost,
            "seconds": self.seconds,
        }


def default_jobs(model: str) -> int:
    """The embedded model answers one request at a time, so waiting would count as its time."""
    return 1 if model.partition(":")[0] == "local" else _JOBS


class _Stopped(Exception):
    pass


class Runner:
    def __init__(
        self, graph: Graph, judge_model: Any, on_event: Callable[[Event], None], api_key: str | None = None
    ) -> None:
        """`api_key` goes to the trials' models and to the judge."""
        self._api_key = api_key
        self._graph, self._judge_model, self._on_event = graph, judge_model, on_event
        self._wiring = wiring_of(graph)
        sites = self._wiring.root.walk(tools=True) if self._wiring else ()
        self._parallels = {site.name for site in sites if isinstance(site.block, Parallel)}
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Makes `run` return soon. It may be called from any thread."""
        self._stopping.set()

    def run(
        self,
        trials: Sequence[Trial],
        jobs: int,
        on_finished: Callable[[Trial], None],
        store: Store | None = None,
    ) -> None:
        """Fill in the trials, `jobs` at a time. After Ctrl-C, those that finished are intact.

        The conversations are kept only if a `store` is given.
        """
        waiting = [trial for trial in reversed(trials) if not trial.saved]
        running: dict[Future[None], tuple[Trial, list[Session]]] = {}
        with scratch_store() if store is None else using_store(store):
            try:
                while (waiting or running) and not self._stopping.is_set():
                    while waiting and len(running) < jobs:
                        trial, sessions = waiting.pop(), list[Session]()
                        running[submit(self._try, trial, sessions)] = trial, sessions
                    for future in wait(running, 0.5, FIRST_COMPLETED).done:
                        future.result()
                        on_finished(running.pop(future)[0])
            finally:
                self._stopping.set()
                while running := {f: held for f, held in running.items() if not f.done()}:
                    for session in (session for _, sessions in running.values() for session in sessions):
                        session.stop()
                    wait(running, 0.1)
                self._stopping.clear()

    def _try(self, trial: Trial, sessions: list[Session]) -> None:
        try:
            self._play(trial, sessions)
        except _Stopped:
            return
        except (Exception, SystemExit) as error:  # One case must not end the run.
            text = str(error) if isinstance(error, GraphtroupeError) else f"{type(error).__name__}: {error}"
            trial.checks.append(Check("status", text, len(trial.turns) + 1))
        trial.finished = True

    def _play(self, trial: Trial, sessions: list[Session]) -> None:
        case = trial.case
        # A store of its own, so that no `user:` key passes from one case to the next.
        graph = self._graph.copy({"checkpointer": None, "store": self._graph.store or InMemoryStore()})
        sessions.append(session := Session(graph, model=trial.model, api_key=self._api_key, user=case.user))
        trial.thread = session.thread
        for number, turn in enumerate(case.turns, 1):
            began = time.monotonic()
            timeline = Timeline()
            last = trial.turns[-1].result if trial.turns else None
            answered = last if last and last.asked and not turn.new_turn else None
            inputs = dict(turn.inputs) if answered else self._inputs(case, turn, number)
            actual = self._send(session, turn, inputs, timeline)
            trial.seconds += time.monotonic() - began
            trial.turns.append(actual)
            if not answered:  # A result counts its whole turn, with the runs before an answer.
                before = trial.usage.copy(), trial.cost
            trial.usage, trial.cost = before[0].copy(), total([before[1], actual.result.cost])
            _add(trial.usage, actual.result)
            checks = [*check_turn(turn, actual, self._parallels), *self._judged(trial, turn, sessions)]
            trial.checks += [Check(kind, problem, number) for kind, problem in checks]
            if actual.result.status != turn.status:
                trial.model_failed |= _unanswered(actual.result, timeline)
                return  # Later turns would cost calls and show nothing.
        if case.turns:
            trial.checks += [check_average(average, trial.turns) for average in case.averages]

    def _inputs(self, case: Case, turn: Turn, number: int) -> dict[str, Any]:
        """A kept key is given once, since the graph may change it."""
        kept = self._wiring.outlasts_turn if self._wiring else lambda _: True
        state = {name: value for name, value in case.state.items() if number == 1 or not kept(name)}
        given, keys = {**state, **turn.inputs}, self._wiring.keys if self._wiring else {}
        for name, value in given.items():  # In a file, an order number looks like a number.
            if name in keys and keys[name].schema.annotation is str and isinstance(value, int | float):
                given[name] = json.dumps(value)
        return given

    def _listener(self, timeline: Timeline) -> Callable[[Event], None]:
        def listen(event: Event) -> None:
            timeline.add(event)
            self._on_event(event)

        return listen

    def _send(self, session: Session, turn: Turn, inputs: dict[str, Any], timeline: Timeline) -> Trajectory:
        listen = self._listener(timeline)
        self._check_stop()
        result = session.send(
            turn.message, attachments=turn.attachments, inputs=inputs, new_turn=turn.new_turn, on_event=listen
        )
        unused = list(turn.answers)
        for _ in range(_MOST_APPROVALS):
            if result.approvals and turn.approve is not None:
                result = session.resume(approve=turn.approve, on_event=listen)
            elif answers := _take_answers(unused, result):
                result = session.resume(answers=answers, on_event=listen)
            else:
                break
        self._check_stop()
        return trajectory_of(
            result, None if result.reply is None else last_said(session.history()).name, timeline
        )

    def _judged(self, trial: Trial, turn: Turn, sessions: list[Session]) -> Iterator[tuple[str, str | None]]:
        said = [
            (t.message, actual.result.question or actual.result.reply)
            for t, actual in zip(trial.case.turns, trial.turns, strict=False)
        ]
        for criterion in turn.judge:
            if said[-1][1] is None:
                yield "judge", "there is no reply to judge"
                continue
            sessions.append(
                session := Session(judge.judge_graph(), model=self._judge_model, api_key=self._api_key)
            )
            timeline = Timeline()
            result = session.send(
                judge.question(said), inputs={"criterion": criterion}, on_event=self._listener(timeline)
            )
            self._check_stop()
            _add(trial.judge_usage, result)
            trial.judge_cost = total([trial.judge_cost, result.cost])
            trial.model_failed |= _unanswered(result, timeline)
            yield "judge", judge.problem_in(result, criterion)

    def _check_stop(self) -> None:
        if self._stopping.is_set():
            raise _Stopped


def _take_answers(unused: list[Answer], result: Result) -> dict[str, Any]:
    """By call id. Each call that waits takes the first answer that fits it."""
    taken = {}
    for waiting in result.approvals:
        fits = (one for one in unused if one.call.name == waiting.name and not one.call.args(waiting.args))
        if answer := next(fits, None):
            unused.remove(answer)
            taken[waiting.call] = dict(answer.decision)
    return taken


def _unanswered(result: Result, timeline: Timeline) -> bool:
    """Whether the turn failed for want of a reply. A bad reply is a result like any other."""
    calls = [call for call in timeline.model_calls if call.state != "stopped"]
    last = max(calls, key=lambda call: call.end or 0, default=None)
    return isinstance(result.exception, ModelError) and not (last and last.answered)


def _add(usage: Usage, result: Result) -> None:
    usage["model_calls"] += result.usage["model_calls"]
    usage["input_tokens"] += result.usage["input_tokens"]
    usage["output_tokens"] += result.usage["output_tokens"]
