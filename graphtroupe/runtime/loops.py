"""Event loops for the user's coroutines, where the caller has no loop to lend.

Calls share one loop, because an async client works only on the loop that first used it. While a
coroutine blocks that loop, new calls go to a spare one, unless they hold something that is bound to it.
"""

import asyncio
import gc
import logging
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Iterable
from concurrent.futures import Future, wait
from types import CodeType, CoroutineType, FunctionType, ModuleType
from typing import Any, TypeVar, cast
from weakref import WeakSet

from graphtroupe.common.forking import after_fork
from graphtroupe.runtime.threads import start_loop, submit_awaitable

T = TypeVar("T")
Loop = asyncio.AbstractEventLoop

logger = logging.getLogger("graphtroupe")

_PATIENCE_SECONDS = 0.5
_MOST_OBJECTS = 20_000
# Through these, every tool would seem to hold the clients of all the others.
_MACHINERY = ("graphtroupe.runtime", "graphtroupe.nodes", "graphtroupe.wiring", "langgraph.", "logging")

_lock = threading.Lock()
_loops: list[Loop] = []
_blocked: set[Loop] = set()
_reserved: WeakSet[Loop] = WeakSet()


@after_fork
def _reset() -> None:
    global _lock, _loops, _blocked
    _lock, _loops, _blocked = threading.Lock(), [], set()


def reserve(loop: Loop) -> None:
    """Keep the user's coroutines off a loop that a whole server depends on."""
    _reserved.add(loop)


def submit_user_code(awaitable: Awaitable[T], loop: Loop | None) -> Future[T]:
    """Await on the caller's `loop`, or choose one of ours, which takes a moment if the first is blocked."""
    if loop in _loops or loop in _reserved:
        loop = None
    while loop is None:
        if (len(_loops) > 1 or _blocked) and (loop := _bound_loop(awaitable)):
            break
        if future := _offer(awaitable, _free_loop()):
            return future
    return submit_awaitable(awaitable, loop)


def _free_loop() -> Loop:
    with _lock:
        if free := [loop for loop in _loops if loop not in _blocked]:
            return free[0]
        _loops.append(start_loop())
        return _loops[-1]


def _offer(awaitable: Awaitable[T], loop: Loop) -> Future[T] | None:
    """None if the loop did not begin it in time, and now never will."""
    begun: Future[None] = Future()

    async def begin() -> T:
        if not begun.set_running_or_notify_cancel():
            return cast(T, None)
        begun.set_result(None)
        return await awaitable

    future = asyncio.run_coroutine_threadsafe(begin(), loop)
    wait([begun], _PATIENCE_SECONDS)
    if not begun.cancel():
        return future
    if loop not in _blocked:
        _blocked.add(loop)
        loop.call_soon_threadsafe(_blocked.discard, loop)
        logger.warning(
            "An async tool, hook or step is blocking its event loop. "
            "Declare it with a plain `def`, or await the blocking call through `asyncio.to_thread`."
        )
    return None


def _bound_loop(awaitable: object) -> Loop | None:
    """The nearest of our loops that can be reached from the call's arguments, closure and globals."""
    loops = {id(loop): loop for loop in _loops}
    seen, queue = {id(awaitable): awaitable}, deque([awaitable])
    while queue and len(seen) < _MOST_OBJECTS:
        for held in _held_by(queue.popleft()):
            if id(held) in loops:
                return loops[id(held)]
            if id(held) not in seen and gc.is_tracked(held):
                seen[id(held)] = held
                queue.append(held)
    return None


def _held_by(value: Any) -> Iterable[Any]:
    kind = type(value)  # Not `isinstance`, which would wake a lazy proxy.
    if kind is CoroutineType and (frame := value.cr_frame):
        return [*frame.f_locals.values(), *_globals_used(frame.f_code, frame.f_globals)]
    if kind is FunctionType:
        return [value.__closure__, value.__defaults__, *_globals_used(value.__code__, value.__globals__)]
    if issubclass(kind, type):
        return [] if _is_library(sys.modules.get(value.__module__)) else [*vars(value).values()]
    if issubclass(kind, ModuleType | asyncio.AbstractEventLoop) or str(kind.__module__).startswith(
        _MACHINERY
    ):
        return []
    if kind.__module__ == "graphtroupe.declare.context":
        return [getattr(value, "deps", None)]
    return gc.get_referents(value)[:_MOST_OBJECTS]


def _globals_used(code: CodeType, namespace: dict[str, Any]) -> list[Any]:
    if _is_library(sys.modules.get(namespace.get("__name__", ""))):
        return []
    used = [namespace[name] for name in code.co_names if name in namespace]
    modules = [vars(value) for value in used if type(value) is ModuleType and not _is_library(value)]
    used += [module[name] for module in modules for name in code.co_names if name in module]
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return used + [value for constant in inner for value in _globals_used(constant, namespace)]


def _is_library(module: ModuleType | None) -> bool:
    if module is None:
        return False
    file = getattr(module, "__file__", None) or ""
    return (
        module.__name__.partition(".")[0] in {"graphtroupe", *sys.stdlib_module_names} or "-packages" in file
    )
