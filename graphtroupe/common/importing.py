"""Ways to import less of a large library, or none of it."""

import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance` for a library's classes. One that nobody has imported has made no value."""
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


@contextmanager
def unopened(package: str) -> Iterator[None]:
    """Let a package's modules be imported without running its `__init__`. A later import runs it."""
    spec = None if package in sys.modules else importlib.util.find_spec(package)
    if spec is None:
        yield
        return
    sys.modules[package] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        del sys.modules[package]


def import_langgraph_lightly() -> None:
    """LangGraph and LangSmith each import one type from a package that would load a whole API client."""
    if "langgraph.runtime" in sys.modules or "langgraph_sdk" in sys.modules:
        return
    if threading.active_count() > 1:  # Another thread could find a package empty.
        return
    with suppress(ImportError), unopened("langsmith.types"):  # A later version may want more of it.
        importlib.import_module("langsmith._internal._v2_migration_utils")
    with suppress(ImportError), unopened("langgraph_sdk"):
        importlib.import_module("langgraph.runtime")
    # Or a later `import langgraph_sdk` would lack its attribute `auth`. The one type is a protocol.
    for name in [name for name in sys.modules if name.startswith("langgraph_sdk.")]:
        del sys.modules[name]
