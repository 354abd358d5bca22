"""Imports a user's folder so that its `tools.py` or `ui.py` and ours can live in one process.

The folder's modules are kept under a private package name, and their `import` statements look in
the folder first, also those that run later inside a function. Our own imports never see them.
"""

import builtins
import hashlib
import importlib
import linecache
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

OUR_FOLDER = Path(__file__).resolve().parent.parent
OUR_PACKAGES = ("graphs", "tools", "ui")


_known: dict[str, "UserModules"] = {}


def modules_of(*folders: Path) -> "UserModules":
    """The one `UserModules` of these folders."""
    modules = UserModules(list(dict.fromkeys(folders)))
    return _known.setdefault(modules.package, modules)


class UserModules:
    """The modules of some folders, searched in order."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys([*folders, *_passed_over()]))
        # The same in every process, because stored objects name their class's module.
        self.package = "_user_" + hashlib.sha256(b"\0".join(map(bytes, folders))).hexdigest()[:8]
        self._script_folders: list[Path] = []
        """Packages that hold a file target, whose modules may also be imported by their bare names."""
        self._moved_to: UserModules | None = None

    def find(self, name: str) -> Path | None:
        """The user's file or folder that `import name` means, if there is one."""
        return _find(name, [*self.folders, *self._script_folders])

    def import_module(self, name: str) -> ModuleType:
        self._register()
        return importlib.import_module(f"{self.package}.{name}")

    def import_package(self, folder: Path, script: "UserModules") -> ModuleType:
        """Import the package that holds a file target, for which `script` would serve if it stood alone."""
        if folder not in self._script_folders:
            self._script_folders.append(folder)
        self._register()
        package = importlib.import_module(self._name_of(folder))
        # Stored objects may name their class's module as `script` does.
        script._register()
        script._moved_to = self
        return package

    def import_file(self, path: Path, *, member: bool = False) -> ModuleType:
        """`member` follows `import_package`."""
        self._register()
        package, stem = self._name_of(path.parent) if member else self.package, path.stem.replace(".", "_")
        name = package if member and stem == "__init__" else f"{package}.{stem}"
        if name not in sys.modules:
            loader = _Loader(name, str(path), self)
            spec = spec_from_file_location(name, path, loader=loader)
            assert spec is not None
            module = sys.modules[name] = module_from_spec(spec)
            try:
                loader.exec_module(module)
            except BaseException:
                del sys.modules[name]
                raise
            vars(sys.modules[package]).setdefault(stem, module)
        return sys.modules[name]

    @contextmanager
    def known_as(self, name: str) -> Iterator[None]:
        """Let a library that imports by name, as for a YAML config, get this folder's package `name`."""
        finder = _Renamer(name, self.package)
        hidden = {it: sys.modules.pop(it) for it in sys.modules.copy() if finder.covers(it)}
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            for it in filter(finder.covers, sys.modules.copy()):
                del sys.modules[it]
            sys.modules.update(hidden)

    def forget(self) -> None:
        """Make the next import read the files again."""
        for name in [name for name in sys.modules.copy() if name.startswith(f"{self.package}.")]:
            del sys.modules[name]
        importlib.invalidate_caches()
        linecache.checkcache()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != self.package:
            return None
        if self._moved_to and (found := _find(inner, self.folders)):
            return ModuleSpec(name, _Alias(f"{self._moved_to._name_of(found.parent)}.{inner}"))
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def _name_of(self, folder: Path) -> str:
        inside = folder not in self.folders and folder.is_relative_to(self.folders[0])
        return ".".join([self.package, *(folder.relative_to(self.folders[0]).parts if inside else ())])

    def _register(self) -> None:
        self._moved_to = None
        if self.package not in sys.modules:
            sys.modules[self.package] = module_from_spec(ModuleSpec(self.package, None, is_package=True))
            sys.meta_path.insert(0, self)
        package = sys.modules[self.package]
        package.__path__ = [str(folder) for folder in self.folders]
        for name in [name for name, value in vars(package).items() if isinstance(value, ModuleType)]:
            if f"{self.package}.{name}" not in sys.modules:
                delattr(package, name)  # Or `from . import name` would find the forgotten module.
        # For libraries that import by name. Last, so that it hides nothing.
        sys.path.extend(folder for folder in package.__path__ if folder not in sys.path)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        found = None if level else self._meant(name, fromlist or (), (globals or {}).get("__file__") or "")
        if not found:
            return builtins.__import__(name, globals, locals, fromlist, level)
        package = self._name_of(found.parent)
        module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{name.partition('.')[0]}"]

    def _meant(self, name: str, fromlist: Sequence[str], importer: str) -> Path | None:
        """As `find`, but a module in a file target's folder looks there first, as a script does."""
        near = [folder for folder in Path(importer).parents if folder in self._script_folders]
        if beside := _find(name, near):
            # In shop/shop.py or beside it, `shop.store` means the package. Nor does a file mean itself.
            outer = _find(name, self.folders)
            members = outer and any(_holds(outer, member) for member in fromlist)
            if beside.is_dir() or not ("." in name or members or beside == Path(importer)):
                return beside
            return outer
        return _find(name, self.folders) or _find(name, self._script_folders, unless_installed=True)


def _find(name: str, folders: Sequence[Path], *, unless_installed: bool = False) -> Path | None:
    top, _, rest = name.partition(".")
    if top in sys.stdlib_module_names or top == "graphtroupe":
        return None
    for folder in folders:
        if folder.name.endswith("-packages") or (folder == OUR_FOLDER and top in OUR_PACKAGES):
            continue
        is_package, file = (folder / top / "__init__.py").is_file(), folder / f"{top}.py"
        # As in plain Python, a folder with no `__init__.py` gives way to an installed package.
        is_bare = not (is_package or file.is_file())
        if is_bare and not _holds(folder / top, rest.partition(".")[0] or "*"):
            continue
        if top in OUR_PACKAGES or not ((is_bare or unless_installed) and _is_installed(top, folder)):
            return folder / top if is_package or is_bare else file
    return None


def _holds(folder: Path, module: str) -> bool:
    return any(folder.glob(f"{module}.py")) or any(folder.glob(f"{module}/*.py"))


def _passed_over() -> list[Path]:
    """The folders on PYTHONPATH whose `ui` or `graphs` plain imports miss, since ours were loaded first."""
    folders = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    names = ("ui.py", "ui/__init__.py", "graphs.py", "graphs/__init__.py")
    return [it for it in folders if it != OUR_FOLDER and any((it / name).is_file() for name in names)]


def _is_installed(package: str, besides: Path) -> bool:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        return False
    return Path(spec.origin) not in (besides / f"{package}.py", besides / package / "__init__.py")


class _Alias(Loader):
    def __init__(self, name: str) -> None:
        self._name = name

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(self._name)


class _Renamer:
    def __init__(self, name: str, package: str) -> None:
        self._name, self._package = name, package

    def covers(self, name: str) -> bool:
        return name.partition(".")[0] == self._name

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, _Alias(f"{self._package}.{name}")) if self.covers(name) else None


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, modules: UserModules) -> None:
        super().__init__(name, path)
        self._modules = modules

    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode would miss an edit made within the same second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._modules._import}
        super().exec_module(module)
