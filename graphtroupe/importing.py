"""Less waiting while large libraries are imported, and large graphs are built."""

import gc
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For making thousands of lasting objects, which the collector would scan again and again."""
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            if len(sys.modules) > modules and not gc.get_freeze_count():
                gc.freeze()  # The pair moves what was imported to the oldest generation, unscanned.
                gc.unfreeze()
            gc.enable()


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
