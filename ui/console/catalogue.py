"""The graphs that this console offers. A URL can name only these, never a file of its own."""

import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from graphs.catalogue import SCENARIOS
from graphtroupe.errors import GraphtroupeError
from ui.adk_projects import env_file_of, expanded, project_at, source_files
from ui.targets import Target, load_target

_MOST_WATCHED = 500


@dataclass(frozen=True)
class GraphEntry:
    name: str
    """Its name in the URL."""
    spec: str
    title: str
    summary: str
    samples: tuple[str, ...] = ()
    pattern: str | None = None
    """None for a user's own graph."""
    image: str | None = None
    files: tuple[str, ...] = ()

    def sample_files(self, sample: str) -> list[tuple[str, bytes]]:
        name = self.files[self.samples.index(sample)] if self.files else self.image
        return [(name, (resources.files("graphs") / name).read_bytes())] if name else []

    def load(self) -> Target:
        """The graph, read again if a user's files have changed. Raises what `load_target` does."""
        with _lock:
            stamp, loaded = _loaded.get(self.spec, (None, None))
            now = self.stamp()
            if loaded is None or now != stamp:
                try:
                    loaded = load_target(self.spec, reload=self.pattern is None)
                    _folders[self.spec] = loaded.path.parent
                except GraphtroupeError as error:
                    loaded = error
                _loaded[self.spec] = (now or self.stamp(), loaded)
        if isinstance(loaded, GraphtroupeError):
            raise loaded.with_traceback(None)
        return loaded

    def stamp(self) -> frozenset[tuple[Path, int]]:
        """Changes when a Python file beside a user's graph, or in a package there, is saved."""
        if self.pattern is not None:
            return frozenset()
        if project := project_at(self.spec):
            return _stamp(itertools.chain(filter(None, [env_file_of(self.spec)]), source_files(project)))
        where = self.spec if self.spec.lower().endswith(".py") else self.spec.rpartition(":")[0]
        folder = _folders.get(self.spec) or Path(where).expanduser().parent
        packaged = (file for marker in folder.glob("*/__init__.py") for file in marker.parent.rglob("*.py"))
        return _stamp(itertools.chain(folder.glob("*.py"), packaged))

    def forget(self) -> None:
        _loaded.pop(self.spec, None)


_lock = threading.Lock()
_loaded: dict[str, tuple[object, Target | GraphtroupeError]] = {}
_folders: dict[str, Path] = {}


def catalogue_of(specs: Sequence[str]) -> dict[str, GraphEntry]:
    found: dict[str, GraphEntry] = {}
    for spec in dict.fromkeys(expanded(specs or SCENARIOS)):
        if known := SCENARIOS.get(spec.strip().lower().replace("-", "_")):
            entry = GraphEntry(
                known.name,
                known.name,
                known.title,
                known.summary,
                known.samples,
                known.pattern,
                known.image,
                known.files,
            )
        else:
            name = (project_at(spec) or Path(spec)).name.replace(".py:", ":").removesuffix(".py")
            name = spec if name in found or name in SCENARIOS else name
            entry = GraphEntry(name, spec, name, f"From {spec}. Edits are picked up when you save.")
        found[entry.name] = entry
    return found


def _stamp(files: Iterable[Path]) -> frozenset[tuple[Path, int]]:
    return frozenset((file, _saved(file)) for file in itertools.islice(files, _MOST_WATCHED))


def _saved(file: Path) -> int:
    try:
        return file.stat().st_mtime_ns
    except OSError:  # An editor is replacing it.
        return 0
