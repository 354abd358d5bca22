"""Keeps each finished run in a file, so that an eval that was interrupted can go on where it stopped."""

import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from graphtroupe.errors import UsageError
from graphtroupe.evals.cases import Case
from graphtroupe.evals.running import Trial
from graphtroupe.files.file import File

_HEADER = b'{"graphtroupe_eval_runs": 1}'


def fingerprint(case_file: Path, cases: Sequence[Case], source: Path, *others: Any) -> str:
    """Changes with the cases, with the graph's `source` and the modules it loaded from there, or `others`."""
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    files = {source, *(Path(name) for name in loaded if isinstance(name, str))}
    if source.suffix in (".yaml", ".yml"):  # A config may name others.
        files.update(source.parent.rglob("*.y*ml"))
    own = [
        file
        for file in sorted(files)
        if file.is_relative_to(source.parent) and "site-packages" not in file.relative_to(source.parent).parts
    ]
    digest = hashlib.sha256(repr([cases[0].criteria and cases[0].criteria.thresholds, *others]).encode())
    for file in (case_file, *own):
        digest.update(file.read_bytes() if file.is_file() else b"")
    for attachment in (each for case in cases for turn in case.turns for each in turn.attachments):
        if isinstance(attachment, File):  # The others are written out in the case file.
            digest.update(attachment.data)
    return digest.hexdigest()[:16]


class SavedRuns:
    """A file with one line of JSON for each run. Lines are only ever added."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self._path, self._fingerprint = path, fingerprint

    def restore(self, trials: Iterable[Trial]) -> int:
        """Give the trials their saved results. Returns how many lines are of other code or cases."""
        with self._opened() as file:
            file.seek(0)
            header, *lines = file.read().splitlines() or [b""]
            if (header or lines) and header != _HEADER:
                raise UsageError(f"{self._path} does not hold an eval's runs. Give --resume a new file name.")
            if not header:
                file.write(_HEADER)
        saved: dict[tuple[str, str], list[dict[str, Any]]] = {}
        outdated = 0
        for line in reversed(lines):
            with suppress(ValueError, LookupError, TypeError):  # A line that a kill cut short is run again.
                entry = json.loads(line)
                if entry["fingerprint"] == self._fingerprint:
                    saved.setdefault((entry["model"], entry["case"]), []).append(entry["run"])
                else:
                    outdated += 1
        for trial in trials:
            if runs := saved.get((trial.model, trial.case.name)):
                trial.saved = runs.pop()
        return outdated

    def add(self, trial: Trial) -> None:
        if trial.model_failed:  # An outage or spent credit says nothing about the agents.
            return
        entry = {"fingerprint": self._fingerprint, "model": trial.model, "case": trial.case.name}
        with self._opened() as file:
            # The line break comes first, so that it also ends a line that was cut short.
            file.write(b"\n" + json.dumps({**entry, "run": trial.to_json()}, default=str).encode())

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b") as file:
                yield file
        except OSError as error:
            raise UsageError(
                f"Cannot keep runs in {self._path}: {error.strerror}. Give --resume another file."
            ) from error
