"""Finds the graph that a user names: a scenario, a file, `module:attribute` or an ADK project."""

import difflib
import importlib
import logging
import re
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from graphs.catalogue import SCENARIOS
from graphtroupe.common.importing import is_a
from graphtroupe.errors import GraphtroupeError, UsageError, WiringError
from ui.adk_projects import CONFIG, project_at, use_env_of
from ui.user_modules import OUR_FOLDER, OUR_PACKAGES, UserModules, modules_of

if TYPE_CHECKING:
    from graphtroupe.declare.graphs import Graph

logger = logging.getLogger("graphtroupe")

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+(\.+)[\w. \t]*?\bimport\b", re.MULTILINE)
_INSTALL_ADK = 'Install the `adk` extra: pip install ".[adk]" in a clone of graphtroupe.'
_T = TypeVar("_T")
_loading = threading.RLock()  # The console loads from several threads.


@dataclass(frozen=True)
class Target:
    spec: str
    """Loads the same graph again, from any working folder."""
    name: str
    graph: "Graph"
    path: Path
    """Its source file."""
    adk: Any = None
    """ADK's own agent or app, if the graph was made from one."""


def load_target(spec: str, *, reload: bool = False) -> Target:
    """Import the graph. Raises `UsageError`, or the `WiringError` of its `build`.

    Args:
        reload: Read the file again, and a user's modules beside it, to pick up edits.
    """
    from graphtroupe.settings import export_foreign, load_settings

    use_env_of(spec)
    export_foreign(load_settings())  # For the user's own code, and for libraries such as Hugging Face's.
    where, colon, attribute = spec.strip().rpartition(":")
    if not (colon and where and attribute.isidentifier()):  # Also the colon of a Windows drive.
        where, attribute = spec.strip(), ""
    with _loading:
        if project := project_at(spec):
            return _from_adk_project(project, reload)
        if where.lower().endswith(".py"):
            return _from_file(Path(where).expanduser().resolve(), attribute or "graph", reload)
        if attribute:
            return _from_module(Path(where), attribute, reload)
        return _from_scenario(where, reload)


def _from_scenario(given: str, reload: bool) -> Target:
    name = given.lower().replace("-", "_")
    if name not in SCENARIOS:
        files = [
            path for path in (f"{given}.py", str(Path(given, "agent.py"))) if given and Path(path).is_file()
        ]
        if not files and given and Path(given).is_dir():
            raise UsageError(
                f"The folder {given} holds no ADK agent: no agent.py with a `root_agent`, and no {CONFIG}. "
                "Give the agent's own folder, or file.py for a graph of ours."
            )
        holding = [known for known in SCENARIOS if name and name in known]
        near = files or holding or difflib.get_close_matches(name, SCENARIOS, 1, 0.5)
        guess = f"Did you mean {near[0]}? " if near else ""
        raise UsageError(
            f"Unknown scenario {given!r}. {guess}`graphtroupe list` shows them all; "
            "for your own graph, give file.py, module:attribute or an ADK agent's folder."
        )
    module = _imported(lambda: _installed(f"graphs.{name}", reload), name, None)
    return _target(module, "graph", name, name)


def _require_file(path: Path) -> None:
    if not path.is_file():
        others = [other.name for other in path.parent.glob(f"*{path.suffix.lower()}")]
        near = difflib.get_close_matches(path.name, others, 1)
        raise UsageError(
            f"There is no file {path}. {f'Did you mean {near[0]}?' if near else 'Check the path.'}"
        )


def _from_file(path: Path, attribute: str, reload: bool) -> Target:
    _require_file(path)
    script = modules_of(path.parent, _above_packages(path.parent))
    root = _root_of(path)
    if reload:
        script.forget()
        modules_of(root).forget()
    if root == path.parent:
        module = _imported(lambda: script.import_file(path), path.name, script)
    else:
        module = _member(path, modules_of(root), script)
    return _target(module, attribute, str(path) if attribute == "graph" else f"{path}:{attribute}", path.stem)


def _above_packages(start: Path) -> Path:
    return next((it for it in (start, *start.parents) if not (it / "__init__.py").is_file()), start)


def _root_of(path: Path) -> Path:
    """The folder from which the file has its dotted name."""
    climbed = 0
    with suppress(OSError):  # Importing it says why it cannot be read.
        climbed = max(map(len, _RELATIVE_IMPORT.findall(path.read_bytes())), default=0)
    # A folder with no `__init__.py` is a package too, if it is inside one or `from ..` climbs to it.
    root = _above_packages(path.parents[min(climbed if climbed > 1 else 0, len(path.parents) - 1)])
    if root == path.parent and (root.parent / "__init__.py").is_file():
        root = _above_packages(root.parent)
    # A dot in a folder's name would be read as two packages.
    return next(folder for folder in path.parents if folder == root or "." in folder.name)


def _member(path: Path, modules: UserModules, script: UserModules) -> ModuleType:
    """The file as a member of its package, or by itself if it loads and the package does not."""
    try:
        _imported(lambda: modules.import_package(path.parent, script), path.name, modules)
    except GraphtroupeError as error:
        frames = traceback.walk_tb((error.__cause__ or error).__traceback__)
        if all(frame.f_code.co_filename != str(path) for frame, _ in frames):
            with suppress(UsageError):
                module = _imported(lambda: script.import_file(path), path.name, script)
                logger.warning("%s was loaded without its package. %s", path.name, error)
                return module
        raise
    return _imported(lambda: modules.import_file(path, member=True), path.name, modules)


def _from_module(where: Path, attribute: str, reload: bool) -> Target:
    """`where` is a module's name, after the folder that it was found in when that must be kept."""
    name, folder = where.name, where.parent.resolve()
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{str(where)!r} is not a module's name. Give file.py or module:attribute.")
    modules = modules_of(folder)
    if not (found := modules.find(name)):
        if where.is_absolute():
            raise UsageError(f"There is no module {name} in {folder}. Check the path.")
        module = _imported(lambda: _installed(name, reload), name, None)
        return _target(module, attribute, f"{name}:{attribute}", name.rpartition(".")[2])
    if reload:
        modules.forget()
    module = _imported(lambda: modules.import_module(name), name, modules)
    return _target(module, attribute, f"{found.parent / name}:{attribute}", name.rpartition(".")[2])


def _from_adk_project(project: Path, reload: bool) -> Target:
    """A folder or a YAML config. As in ADK, the folder is a package, and its parent is on the path."""
    folder = project if project.is_dir() else project.parent
    if project != folder:
        _require_file(project)
    require_adk(project.name)
    script = modules_of(folder, _above_packages(folder))
    is_package = "." not in folder.name  # A dot would be read as two packages.
    modules = modules_of(folder.parent) if is_package else script
    if reload:
        script.forget()
        modules.forget()

    def load() -> tuple[Any, Path]:
        from google.adk.agents.config_agent_utils import from_config

        if is_package:
            modules.import_package(folder, script)
        config = folder / CONFIG if project == folder else project
        files = list(filter(Path.is_file, (project / "__init__.py", project / "agent.py")))
        for file in files:
            if root := _adk_root(modules.import_file(file, member=is_package)):
                return root, files[-1]
        if not config.is_file():
            raise UsageError(f"it has no `root_agent` that is an ADK agent, no `app` and no {CONFIG}.")
        with modules.known_as(folder.name) if is_package and modules.find(folder.name) else nullcontext():
            return from_config(str(config)), config

    root, path = _imported(load, str(project), modules)
    return _translated(root, str(project), project.stem if project != folder else folder.name, path)


def require_adk(name: str) -> None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        installed = version("google-adk")
    except PackageNotFoundError:
        raise UsageError(f"{name} is written for Google's ADK. {_INSTALL_ADK}") from None
    if not installed.startswith("2.17."):
        raise UsageError(
            f"{name} needs google-adk 2.17 to run here, and you have {installed}. {_INSTALL_ADK}"
        )


def _is_adk(value: object) -> bool:
    return is_a(value, "google.adk.apps.app", "App") or is_a(value, "google.adk.workflow", "BaseNode")


def _adk_root(module: ModuleType) -> Any:
    return next(filter(_is_adk, (getattr(module, name, None) for name in ("app", "root_agent"))), None)


def _translated(root: Any, spec: str, name: str, path: Path) -> Target:
    require_adk(path.name)
    from graphtroupe.adk import from_adk
    from tools.search import web_search

    # Conversations belong to the app's name or else the folder's, as in ADK. Many roots share one name.
    is_app = is_a(root, "google.adk.apps.app", "App")
    graph = from_adk(root, name=root.name if is_app else name, search=web_search)
    return Target(spec, name, graph, path, root)


def _installed(name: str, reload: bool) -> ModuleType:
    if reload:
        sys.modules.pop(name, None)
    return importlib.import_module(name)


def _target(module: ModuleType, attribute: str, spec: str, name: str) -> Target:
    from graphtroupe.declare.blocks import Block
    from graphtroupe.declare.graphs import as_graph

    path = Path(getattr(module, "__file__", None) or name)
    name = name if attribute == "graph" else f"{name}:{attribute}"
    if _is_adk(root := getattr(module, attribute, _adk_root(module) if attribute == "graph" else None)):
        return _translated(root, spec, name, path)
    if not hasattr(module, attribute):
        others = [other for other, value in vars(module).items() if _is_graph(value) or _is_adk(value)]
        fix = f"Did you mean {path.name}:{others[-1]}?" if others else f"Add `{attribute} = build(...)`."
        raise UsageError(f"{path.name} has no `{attribute}`. {fix}")
    value = getattr(module, attribute)
    if isinstance(value, Block):
        raise UsageError(f"`{attribute}` in {path.name} is a block, not a graph. Wrap it in build(...).")
    try:
        graph = as_graph(value)
    except ValueError as error:
        raise UsageError(f"`{attribute}` in {path.name} does not compile: {error}") from error
    if graph is None:
        raise UsageError(
            f"`{attribute}` in {path.name} is of type {type(value).__name__}. "
            "It must be a graph, such as build(...) gives."
        )
    return Target(spec, name, graph, path)


def _is_graph(value: object) -> bool:
    from langgraph.graph.state import CompiledStateGraph, StateGraph

    return isinstance(value, CompiledStateGraph | StateGraph)


def _imported(load: Callable[[], _T], name: str, modules: UserModules | None) -> _T:
    try:
        return load()
    except WiringError:
        raise
    except (Exception, SystemExit) as error:
        hidden = error.__cause__ if str(error).startswith("Invalid fully qualified name") else None
        place = _place(hidden or error, modules) or _config_at_fault(error) or name
        text = f"Cannot load {place}: {f'{error}: ' if hidden else ''}{_cause(hidden or error, modules)}"
        raise UsageError(text.replace(f"{modules.package}.", "") if modules else text) from error


def _place(error: BaseException, modules: UserModules | None) -> str | None:
    """The last line of the user's own code on the way to the error."""
    if isinstance(error, SyntaxError) and error.lineno and Path(error.filename or "").is_file():
        return f"{error.filename}, line {error.lineno}"
    own = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if modules and frame.f_globals.get("__name__", "").startswith(modules.package)
    ]
    return own[-1] if own else None


def _config_at_fault(error: BaseException) -> str | None:
    """ADK's errors do not say which of a project's YAML files it was reading."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    paths = [it.f_locals.get("abs_path") for it in frames if it.f_code.co_name == "from_config"]
    return next(filter(None, reversed(paths)), None)


def _cause(error: BaseException, modules: UserModules | None) -> str:
    if isinstance(error, GraphtroupeError):
        return str(error)
    if isinstance(error, SystemExit):
        return 'it exits when imported. Put the code that runs it under `if __name__ == "__main__":`.'
    if "null bytes" in str(error) or (isinstance(error, SyntaxError) and "utf-8" in str(error).lower()):
        return "it is not UTF-8 text. Save it as UTF-8."
    if isinstance(error, UnicodeDecodeError) and _config_at_fault(error):
        return "it is not UTF-8 text. Save it as UTF-8."
    if isinstance(error, ModuleNotFoundError) and error.name == "google.adk":
        return f"it is written for Google's ADK. {_INSTALL_ADK}"
    detail = error.msg if isinstance(error, SyntaxError) else " ".join(str(error).split())
    cause = f"{type(error).__name__}: {detail}"
    if isinstance(error, ImportError) and (hiding := _hiding(error.name or "", modules)):
        cause += f". {hiding} hides graphtroupe's `{hiding.stem}` package; to use that one, rename yours."
    return cause


def _hiding(failed: str, modules: UserModules | None) -> Path | None:
    """The user's module that has the name of one of our packages, if the failed import went there."""
    own = bool(modules and failed.startswith(f"{modules.package}."))
    top = failed.split(".")[1 if own else 0]
    if top not in OUR_PACKAGES:
        return None
    if modules and own:
        return modules.find(top)
    spec = sys.modules[top].__spec__ if top in sys.modules else find_spec(top)
    if spec is None or spec.origin is None:
        return None
    path = Path(spec.origin).resolve()
    path = path.parent if path.name == "__init__.py" else path
    return None if path.parent == OUR_FOLDER else path
