"""Between ADK's code, which runs on an event loop, and our runtime, which blocks."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from google.adk.agents.context import Context

from graphtroupe.adk.internals import use_sync_callable_runner
from graphtroupe.errors import ModelError, StepError, UsageError
from graphtroupe.nodes.hooks import is_run_error
from graphtroupe.runtime.threads import submit

T = TypeVar("T")


class Escape(BaseException):
    """Carries a pause, a stop or a spent budget out, past the project's `except` and its error callbacks."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


async def in_worker(function: Callable[..., T], *args: Any) -> T:
    try:
        return await asyncio.wrap_future(submit(function, *args))
    except Exception as error:
        is_ours = is_run_error(error) or isinstance(error, UsageError)
        if is_ours and not isinstance(error, ModelError | StepError):
            raise Escape(error) from None
        raise


async def run_plain_function(lock: threading.Lock, function: Callable[..., Any], args: dict[str, Any]) -> Any:
    """On a worker, since other conversations share the loop. One that is given a context holds `lock`."""

    def run() -> Any:
        may_write = any(isinstance(value, Context) for value in args.values())
        with lock if may_write else nullcontext(), use_sync_callable_runner(None):
            return function(**args)

    return await asyncio.wrap_future(submit(run))


def unwrapped(error: BaseException) -> BaseException:
    """The error itself, also from among those of a `ParallelAgent` that ADK ran."""
    if isinstance(error, BaseExceptionGroup):
        escapes = error.subgroup(Escape)
        return unwrapped((escapes or error).exceptions[0])
    return error.error if isinstance(error, Escape) else error
