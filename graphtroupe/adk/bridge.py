"""Between ADK's code, which runs on an event loop, and our runtime, which blocks."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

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


def unwrapped(error: BaseException) -> BaseException:
    """The error itself, also from among those of a `ParallelAgent` that ADK ran."""
    if isinstance(error, BaseExceptionGroup):
        escapes = error.subgroup(Escape)
        return unwrapped((escapes or error).exceptions[0])
    return error.error if isinstance(error, Escape) else error
