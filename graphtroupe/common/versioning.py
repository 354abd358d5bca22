"""Marks the functions whose part of a request has changed since a recording may have been made."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

Forms = Mapping[Callable[..., Any], Callable[..., Any]]
"""For each `versioned` function, the one to call in its place."""

_forms: ContextVar[Forms] = ContextVar("graphtroupe_forms")


def versioned(function: Callable[P, T]) -> Callable[P, T]:
    """The replay of an older recording calls the form in `testing/version_1.py` instead.

    Mark only what is called during a run, and do not cache its result: a graph outlives a replay.
    """

    @functools.wraps(function)
    def current(*args: P.args, **kwargs: P.kwargs) -> T:
        form: Callable[P, T] = _forms.get({}).get(current, function)
        return form(*args, **kwargs)

    return current


@contextmanager
def using(forms: Forms) -> Iterator[None]:
    token = _forms.set(forms)
    try:
        yield
    finally:
        _forms.reset(token)
