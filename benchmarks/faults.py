"""Kills real processes and breaks the provider at random points, and checks that no turn is lost.

    python -m benchmarks.faults --kills 200 --seed 1

A trial is two turns of one scenario, against loopback stand-ins for the provider and the tools. Each
process is disturbed somewhere, and the next one resumes. The trial must end as an undisturbed one does.
"""

import argparse
import itertools
import multiprocessing
import os
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from examples import refund
from graphtroupe import Session, events
from graphtroupe.errors import UsageError
from graphtroupe.models import call as model_calls
from graphtroupe.sessions import archive
from graphtroupe.storage.adapters import Checkpointer
from graphtroupe.storage.sql import SqlStore
from tests.support import providers, scenarios, till
from tests.support.services import Services

TURNS = 2
GRAPHS = {name: scenario.load() for name, scenario in scenarios.SCENARIOS.items()}
GRAPHS |= {"refund": refund.graph, "till": till.graph}
PROVIDER_FAULTS = {
    "429": providers.rate_limit(0),
    "5xx": providers.server_error(),
    "cut stream": providers.cut(),
    "empty reply": providers.EMPTY,
    "time-out": providers.HANG,
    "spent quota": providers.DAILY_QUOTA,
}

# The fork server imports these once, so that a process starts in milliseconds.
_PRELOAD = [
    *(f"graphs.{name}" for name in scenarios.SCENARIOS),
    *("graphtroupe.sessions.session", "graphtroupe.storage.sqlite_langgraph", "examples.refund"),
    *(
        "graphtroupe.models.gemini.model",
        "graphtroupe.models.openai.model",
        "openai.resources.chat",
        "httpcore",
    ),
    *("ddgs.ddgs", "langchain_community.utilities.duckduckgo_search", "yfinance", "PIL.PngImagePlugin"),
    *("tests.support.scenarios", "tests.support.services", "tests.support.till"),
]
_PROCESSES = multiprocessing.get_context("forkserver")
_WIDEST_PARALLEL = 3


@dataclass
class Plan:
    """What befalls one process."""

    signal: int | None = None
    at_tick: int = 0
    """A tick is an event, or the moment before or after a write."""
    delay: float = 0
    """Seconds after that tick, so that some kills land in mid-write or mid-request."""
    faults: dict[int, str] = field(default_factory=dict)
    """By the number of the request."""
    aimed: bool = False
    """Only the ticks between a tool's effect and the checkpoint of its write count."""


@dataclass
class Ending:
    outcome: Any
    """The reply, the keys, the history and the refunds."""
    recorded: Counter[str]
    ticks: int


def converse(
    name: str, thread: str, plan: Plan, environment: dict[str, str], ticked: Any, unsaved: Any
) -> None:
    """In a process of its own: take the conversation on from wherever it stands."""
    os.environ.update(environment)
    os.chdir(environment["PWD"])
    model_calls.FIRST_DELAY = 0.001
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    ticks = itertools.count()

    def tick(*_: Any) -> None:
        if plan.aimed and not unsaved.value:
            return
        ticked.value = number = next(ticks)
        if plan.signal and number == plan.at_tick:
            if plan.delay:
                threading.Timer(plan.delay, os.kill, (os.getpid(), plan.signal)).start()
            else:
                os.kill(os.getpid(), plan.signal)

    def after_effect() -> None:
        unsaved.value = True
        tick()

    def ticking(write: Any) -> Any:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            tick()
            result = write(*args, **kwargs)
            if write.__name__ == "put_writes" and any(channel == "cart" for channel, _ in args[2]):
                unsaved.value = False
            tick()
            return result

        return wrapper

    for owner, methods in ((Checkpointer, ("put", "put_writes")), (SqlStore, ("save", "append"))):
        for method in methods:
            setattr(owner, method, ticking(getattr(owner, method)))
    try:
        _talk(name, Session(GRAPHS[name], thread, deps=after_effect if name == "till" else None), tick)
    except KeyboardInterrupt:
        os._exit(130)
    os._exit(0)


def _talk(name: str, session: Session, on_event: Any) -> None:
    while session.busy:  # A Postgres server takes a moment to see that a client has died.
        time.sleep(0.01)
    result = session.result()
    if result and result.status != "done" and not result.question:
        result = session.resume(on_event=on_event)
    while result is None or result.status in ("done", "paused"):
        if result and result.question:
            result = session.send(till.answer(result.question), on_event=on_event)
        elif result and result.status == "paused":
            result = session.resume(approve=True, on_event=on_event)
        elif result and archive.find(session.thread).turns == TURNS:
            return
        else:
            message = scenarios.MESSAGES.get(name, "Refund 250 for order A-17.")
            result = session.send(message, attachments=scenarios.attachments(name), on_event=on_event)


def script(request: Any) -> Any:
    if request.agent.startswith("till-"):
        return till.script(request)
    if request.agent != "refund-clerk":
        return scenarios.script(request)
    return (
        request.last.text if request.last.role == "tool" else providers.call("refund", order="A", amount=250)
    )


class Trial:
    def __init__(self, name: str, provider: str, folder: Path, tally: Counter[str]) -> None:
        self.name, self.provider, self.tally = name, provider, tally
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.thread = self.folder.name
        self.ticks = 0

    def run(self, plan: Plan) -> Counter[str]:
        """One process. Gives the requests that the provider answered well, by agent."""
        answered: Counter[str] = Counter()
        numbers, lock = itertools.count(), threading.Lock()

        def answer(request: Any) -> Any:
            with lock:
                if fault := plan.faults.get(next(numbers)):
                    self.tally[f"provider: {fault}"] += 1
                    return PROVIDER_FAULTS[fault]
                answered[request.agent] += 1
            return script(request)

        with providers.FakeProvider(answer, thinking=True) as server:
            timeout = {"GRAPHTROUPE_MODEL_TIMEOUT": "3" if "time-out" in plan.faults.values() else "120"}
            environment = {**os.environ, **server.env(self.provider), **timeout, "PWD": str(self.folder)}
            ticked, unsaved = _PROCESSES.RawValue("i"), _PROCESSES.RawValue("b")
            process = _PROCESSES.Process(
                target=converse, args=(self.name, self.thread, plan, environment, ticked, unsaved)
            )
            process.start()
            process.join(180)
            code, self.ticks = process.exitcode, ticked.value
            process.kill()
        assert code in (0, 130, -signal.SIGKILL), f"the process hung or crashed (exit code {code})"
        if code:
            self.tally["Ctrl-C" if code == 130 else "kill -9"] += 1
        if code == -signal.SIGKILL and unsaved.value:
            self.tally["kill -9 between a tool's effect and the checkpoint of its write"] += 1
        refusals = [refusal for refusal in server.refusals if not (code and refusal.startswith(": "))]
        assert not refusals, refusals  # A request that a kill cut short names no agent.
        return answered

    def recorded(self) -> Counter[str]:
        """The calls that the journal shows as finished: a model's by agent, and a tool's by name."""
        calls: Counter[str] = Counter()
        questions: set[str] = set()
        with suppress(UsageError):  # Killed before anything was stored.
            for event in itertools.chain(*archive.turns(self.thread)):
                if isinstance(event, events.ModelFinished) and not event.error:
                    calls[event.agent] += 1
                elif isinstance(event, events.ToolFinished) and event.call not in questions:
                    if event.name == "ask_user":  # It has no receipt, so a rerun reports the same call again.
                        questions.add(event.call)
                    calls[f"{event.name}()"] += 1
        return calls

    def ending(self) -> Ending:
        session = Session(GRAPHS[self.name], self.thread)
        result = session.result()
        assert result and result.status == "done", result
        if self.name == "till":  # An undisturbed run could lose a write too.
            assert till.KEYS_AT_THE_END.items() <= result.state.items(), result.state
        history = [(message.type, message.name, message.content) for message in session.history()]
        refunds = []
        if (ledger := self.folder / "refunds.db").exists():
            with closing(sqlite3.connect(ledger)) as connection:
                refunds = connection.execute("SELECT item, amount FROM refunds").fetchall()
        return Ending((result.reply, result.state, history, refunds), self.recorded(), self.ticks)


def disturb(trial: Trial, calm: Ending, chance: random.Random) -> None:
    needed = Counter({name: count for name, count in calm.recorded.items() if not name.endswith("()")})
    count = chance.randint(2, 4)
    plans = [_plan(chance, calm.ticks * 3 // (2 * count), needed.total()) for _ in range(count)]
    if trial.name == "till":
        plans[0] = replace(plans[0], signal=signal.SIGKILL, at_tick=chance.randrange(24), delay=0, aimed=True)
    paid = 0
    for plan in [*plans, Plan()]:
        before = trial.recorded()
        answered = trial.run(plan)
        assert not (again := answered - (needed - before)), f"recorded calls were made again: {again}"
        paid += answered.total()
        lost = answered - (trial.recorded() - before)
        assert lost.total() <= _WIDEST_PARALLEL, f"more was lost than can be in flight: {lost}"
    ending = trial.ending()
    assert ending.outcome == calm.outcome, f"it ended as {ending.outcome}, not as {calm.outcome}"
    assert ending.recorded == calm.recorded, f"the journal has {ending.recorded}, not {calm.recorded}"
    trial.tally.update({"model calls needed": needed.total(), "repeated in flight": paid - needed.total()})


def _plan(chance: random.Random, ticks: int, requests: int) -> Plan:
    return Plan(
        chance.choices([signal.SIGKILL, signal.SIGINT], [6, 1])[0],
        chance.randrange(ticks),
        chance.choice([0, chance.uniform(0, 0.01)]),
        {chance.randrange(min(requests, 3)): chance.choice(list(PROVIDER_FAULTS))},
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200, help="go on until this many processes were killed")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=GRAPHS, default=list(GRAPHS), metavar="SCENARIO")
    parser.add_argument("--database-url", help="a Postgres database to fill, in place of SQLite")
    options = parser.parse_args()
    for name in [name for name in os.environ if name.startswith(("GRAPHTROUPE_", "GOOGLE_", "GEMINI_"))]:
        del os.environ[name]
    tally: Counter[str] = Counter()
    calm: dict[str, Ending] = {}
    with tempfile.TemporaryDirectory() as folder, Services():
        os.environ.update(GRAPHTROUPE_HOME=folder, GRAPHTROUPE_DATABASE_URL=options.database_url or "")
        os.environ["PYTHONPATH"] += os.pathsep + str(Path(__file__).resolve().parents[1])
        os.chdir(folder)  # Away from any .env.
        _PROCESSES.set_forkserver_preload(_PRELOAD)
        for number, name in enumerate(itertools.cycle(options.only)):
            if tally["kill -9"] >= options.kills or tally["failed trials"] >= 10:
                break
            if name not in calm:
                trial = Trial(name, "openai", Path(folder), tally)
                trial.run(Plan())
                calm[name] = trial.ending()
            chance = random.Random(f"{options.seed}/{number}")
            trial = Trial(name, chance.choice(providers.PROVIDERS), Path(folder), tally)
            tally["trials"] += 1
            try:
                disturb(trial, calm[name], chance)
            except AssertionError as error:
                tally["failed trials"] += 1
                print(f"Trial {number}, {name} on {trial.provider}: {error}", flush=True)
    for what, count in sorted({"failed trials": 0, **tally}.items()):
        print(f"{count:6}  {what}")
    return 1 if tally["failed trials"] else 0


if __name__ == "__main__":
    sys.exit(main())
