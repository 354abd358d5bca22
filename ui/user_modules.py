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
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

OUR_FOLDER = Path(__file__).resolve().parent.parent
OUR_PACKAGES = ("graphs", "tools", "ui")


class UserModules:
    """The modules of some folders, searched in order."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys([*folders, *_passed_over()]))
        # The same in every process, because stored objects name their class's module.
        self.package = "_user_" + hashlib.sha256(b"\0".join(map(bytes, folders))).hexdigest()[:8]

    def find(self, name: str) -> Path | None:
        """The user's file or folder that `import name` means, if there is one."""
        top, _, rest = name.partition(".")
        if top in sys.stdlib_module_names or top == "graphtroupe":
            return None
        for folder in self.folders:
            if folder.name.endswith("-packages") or (folder == OUR_FOLDER and top in OUR_PACKAGES):
                continue
            if (folder / top / "__init__.py").is_file():
                return folder / top
            if (folder / f"{top}.py").is_file():
                return folder / f"{top}.py"
            # As in plain Python, a folder with no `__init__.py` gives way to an installed package.
            inner = rest.partition(".")[0] or "*"
            holds_it = any((folder / top).glob(f"{inner}.py")) or any((folder / top).glob(f"{inner}/*.py"))
            if holds_it and (top in OUR_PACKAGES or not _is_installed(top)):
                return folder / top
        return None

    def import_module(self, name: str) -> ModuleType:
        self._register()
        return importlib.import_module(f"{self.package}.{name}")

    def import_file(self, path: Path) -> ModuleType:
        self._register()
        name = f"{self.package}.{path.stem.replace('.', '_')}"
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
        return sys.modules[name]

    def forget(self) -> None:
        """Make the next import read the files again."""
        for name in [name for name in sys.modules.copy() if name.startswith(f"{self.package}.")]:
            del sys.modules[name]
        importlib.invalidate_caches()
        linecache.checkcache()

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(f"{self.package}.") else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path, self)
        return spec

    def _register(self) -> None:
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
        if level or not self.find(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{name.partition('.')[0]}"]


def _passed_over() -> list[Path]:
    """The folders on PYTHONPATH whose `ui` or `graphs` plain imports miss, since ours were loaded first."""
    folders = [Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    names = ("ui.py", "ui/__init__.py", "graphs.py", "graphs/__init__.py")
    return [it for it in folders if it != OUR_FOLDER and any((it / name).is_file() for name in names)]


def _is_installed(package: str) -> bool:
    spec = find_spec(package)
    return spec is not None and spec.origin is not None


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
