"""Ways to import less of a large library, or none of it."""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager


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
