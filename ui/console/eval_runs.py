"""Each graph's last eval run. It belongs to the process, and so does the temporary store of its cases."""

import logging
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphtroupe.errors import GraphtroupeError, UsageError
from graphtroupe.evals.cases import Case
from graphtroupe.evals.running import Runner, Trial, default_jobs
from graphtroupe.events import Event, ModelFinished, Progress
from graphtroupe.sessions.protocol import SessionProtocol
from graphtroupe.sessions.timeline import Spending
from graphtroupe.storage.opening import store_in, using_store
from graphtroupe.storage.store import Conversation
from graphtroupe.wiring import wiring_of
from ui.backend import Backend
from ui.console.model_menu import Access
from ui.targets import Target

logger = logging.getLogger("graphtroupe")


class ScratchBackend(Backend):
    """Its conversations are deleted with it, or when the process ends."""

    def __init__(self) -> None:
        folder = tempfile.mkdtemp(prefix="graphtroupe-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.store = store_in(Path(folder))

    def storing(self) -> AbstractContextManager[None]:
        return using_store(self.store)

    def open(self, target: Target, thread: str | None = None, **options: Any) -> SessionProtocol:
        with self.storing():
            return super().open(_without_users(target), thread, **options)

    def find(self, thread: str) -> Conversation:
        with self.storing():
            return super().find(thread)


class EvalRun:
    def __init__(self, target: Target, file: str, cases: Sequence[Case], model: Access) -> None:
        """Raises `UsageError` if the model cannot be used."""
        self.id, self.file, self.backend = uuid.uuid4().hex, file, ScratchBackend()
        self.model = self.backend.model(*model).name
        self.trials = [Trial(case, model.spec) for case in cases]
        self.spending = Spending()
        """Of every answered call, also the judge's and those of cases that were stopped."""
        self.progress: Progress | None = None
        self.running, self.stopped, self.error = True, False, ""
        self._runner = Runner(_without_users(target).graph, model.spec, self._take, model.key)
        self._lock = threading.Lock()

    def stop(self) -> None:
        self.stopped = True
        self._runner.stop()

    def work(self) -> None:
        try:
            self._runner.run(self.trials, default_jobs(self.model), lambda _: None, self.backend.store)
        except Exception as error:
            logger.exception("An eval run ended early.")
            self.error = str(error) if isinstance(error, GraphtroupeError) else type(error).__name__
        finally:
            self.running = False

    def _take(self, event: Event) -> None:
        self.progress = event if isinstance(event, Progress) and not event.from_code else None
        if isinstance(event, ModelFinished) and event.answered:
            with self._lock:
                self.spending.add(event)


_runs: dict[str, EvalRun] = {}
_starting = threading.Lock()


def last(spec: str) -> EvalRun | None:
    return _runs.get(spec)


def start(spec: str, run: EvalRun, after: str | None) -> None:
    """Only if the last run is still `after`, so that a second click or a second tab starts none."""
    with _starting:
        if (before := last(spec)) is None or (before.id == after and not before.running):
            _runs[spec] = run
            threading.Thread(target=run.work, name="graphtroupe-evals", daemon=True).start()


def conversation(spec: str, thread: str | None) -> tuple[Backend, Conversation] | None:
    """If the thread is a case of the graph's last run, or a fork of one."""
    if thread and (run := last(spec)):
        with suppress(UsageError):
            return run.backend, run.backend.find(thread)
    return None


def _without_users(target: Target) -> Target:
    """A built graph's own store holds real users' keys."""
    return replace(target, graph=target.graph.copy({"store": None})) if wiring_of(target.graph) else target
