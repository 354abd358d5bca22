"""Finds ADK projects and their `.env` by ADK's rules, without importing ADK or the project.

ADK's own loader is not used. It refuses a hyphen in a folder's name, and it imports under the
folder's bare name, where two projects called `app`, or one called `tools`, would collide.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphs.catalogue import SCENARIOS
from graphtroupe.errors import UsageError

CONFIG = "root_agent.yaml"
CONFIG_SUFFIXES = (".yaml", ".yml")

_IMPORTS_ADK = re.compile(rb"\b(?:from|import)[ \t]+google(?:\.|[ \t]+import[ \t]+)adk\b")
_NAMES_ROOT = re.compile(rb"\broot_agent\b")
_BINDS_GRAPH = re.compile(rb"^[ \t]*(?:graph[ \t]*[:=]|from\b.*\bimport\b.*\bgraph\b)", re.MULTILINE)


def projects_at(spec: str) -> list[Path]:
    """The ADK project that `spec` names, as a folder or a YAML config, or those in a parent folder."""
    spec = spec.strip()
    if not spec or spec.lower().replace("-", "_") in SCENARIOS:
        return []
    path = Path(os.path.realpath(os.path.expanduser(spec)))
    if os.path.isdir(path):
        if _is_project(path, alone=True):
            return [path]
        return [it for it in sorted(path.glob("[!.]*")) if _is_project(it)] or [path] * _is_project(path)
    if path.suffix.lower() in CONFIG_SUFFIXES:
        is_whole = (
            path.name == CONFIG and os.path.isfile(path) and not any(map(_is_adk, _modules(path.parent)))
        )
        return [path.parent if is_whole else path]
    is_whole = path in _modules(path.parent) and _is_adk(path) and not _BINDS_GRAPH.search(_source(path))
    return [path.parent] if is_whole else []


def project_at(spec: str) -> Path | None:
    """As `projects_at`, for a command that takes one graph."""
    found = projects_at(spec)
    if len(found) > 1:
        raise UsageError(
            f"{spec} holds several ADK agents: {', '.join(it.name for it in found)}. "
            f"Name one, as in {Path(spec, found[0].name)}."
        )
    return found[0] if found else None


def expanded(specs: Iterable[str]) -> Iterator[str]:
    """The targets, with a parent folder replaced by each of its projects."""
    for spec in specs:
        found = projects_at(spec)
        yield from [str(Path(spec.strip(), it.name)) for it in found] if len(found) > 1 else [spec]


def env_file_of(spec: str) -> Path | None:
    """For an ADK target, the nearest `.env` in its folder or above."""
    if os.environ.get("ADK_DISABLE_LOAD_DOTENV", "").lower() in ("1", "true"):
        return None
    if len(found := projects_at(spec)) != 1:
        found = [file] if (file := _adk_file(spec.strip())) else []
    files = (folder / ".env" for start in found for folder in (start, *start.parents))
    return next(filter(os.path.isfile, files), None)


def use_env_of(spec: str) -> None:
    if file := env_file_of(spec):
        from graphtroupe.settings import add_env_file

        add_env_file(file)


def source_files(project: Path) -> Iterator[Path]:
    """The files whose edit changes a project."""
    for folder, inner, names in os.walk(project if project.is_dir() else project.parent):
        inner[:] = [it for it in inner if it[0] != "." and not os.path.exists(Path(folder, it, "pyvenv.cfg"))]
        yield from (Path(folder, it) for it in names if it.endswith((".py", *CONFIG_SUFFIXES)))


def _is_project(folder: Path, *, alone: bool = False) -> bool:
    """With `alone`, not by its `__init__.py`, which a parent folder may have too."""
    if os.path.isfile(folder / CONFIG):
        return True
    return (not alone or os.path.isfile(folder / "agent.py")) and any(map(_is_adk, _modules(folder)))


def _modules(folder: Path) -> tuple[Path, Path]:
    return folder / "__init__.py", folder / "agent.py"


def _is_adk(file: Path) -> bool:
    source = _source(file)
    return bool(
        _IMPORTS_ADK.search(source) or (_NAMES_ROOT.search(source) and not _BINDS_GRAPH.search(source))
    )


def _adk_file(spec: str) -> Path | None:
    """The file of `file.py` or `file.py:attribute`, if it is written for ADK."""
    where = spec if spec.lower().endswith(".py") else spec.rpartition(":")[0]
    file = Path(os.path.realpath(os.path.expanduser(where)))
    source = _source(file) if file.suffix.lower() == ".py" else b""
    return file if _IMPORTS_ADK.search(source) and not _BINDS_GRAPH.search(source) else None


def _source(file: Path) -> bytes:
    try:
        return file.read_bytes() if file.is_file() else b""
    except OSError:  # Importing it says why it cannot be read.
        return b""
