"""The embedded model in a forked child, which inherits llama.cpp's state but none of its threads."""

import atexit
import ctypes
import threading

from graphtroupe.common.forking import after_fork
from graphtroupe.models import local
from graphtroupe.models.base import Model
from graphtroupe.models.local import server
from graphtroupe.runtime.frame import Frame

_inherited = False


def load(source: str | None, frame: Frame) -> Model:
    """As `local.load`. A child loads the model again."""
    try:
        return local.load(source, frame)
    finally:
        if _inherited:
            _never_destroy()


@after_fork
def _reset() -> None:
    global _inherited
    if server._servers and not _inherited:
        _inherited = True
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):  # Once Python has ended, skip llama.cpp's own clean-up too.
            libc.on_exit(libc._exit, None)
    _never_destroy()
    server._servers, server._starting = {}, threading.Lock()
    local._loads, local._lock = {}, threading.Lock()


def _never_destroy() -> None:
    """Destroying a server would wait for threads that a child lacks, and shut the parent's socket."""
    for each in list(server._servers.values()):
        atexit.unregister(each._close)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(each._server))
