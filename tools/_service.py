"""What the tools that call a service share: a deadline, and failures as data."""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from graphtroupe.runtime.threads import submit

REQUEST_SECONDS = 5
DEADLINE_SECONDS = 8.0
"""For a whole look-up. Back ends retry and chain requests, so their own time-outs add up."""

Result = dict[str, Any]


def ask(service: str, look_up: Callable[[], Result], seconds: float | None = None) -> Result:
    """The result of `look_up`, or an error that names the service."""
    seconds = seconds or DEADLINE_SECONDS
    future = submit(look_up)
    if not wait([future], seconds).done:
        return {"error": f"{service} did not answer within {seconds:g} s. Check the network, or try later."}
    try:
        return future.result()
    except Exception as error:  # Each back end has its own kinds, and scrapers raise anything.
        return {"error": f"{service} failed ({describe(error)}). Check the network, or try later."}


def describe(error: BaseException) -> str:
    return shorten(str(error), 160) or type(error).__name__


def shorten(text: str, length: int) -> str:
    """`text` on one line of at most `length` characters."""
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length - 1].rstrip()}…"


def without_blanks(**fields: Any) -> Result:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
