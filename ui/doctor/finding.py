"""The outcome of one check."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "warning", "failed", "skipped"]

# What a service said stands in quotes or brackets, and may hold sentences of its own.
_FIRST_SENTENCE = re.compile(r'(?>"[^"]*"|\([^)]*\)|.)+?\.(?= |$)')


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    fix: str | None = None
    notes: Sequence[str] = ()
    """What the run told the user on the way, such as a retry or an option that was left out."""


def failure(error: str, fix: str, status: Status = "failed") -> Finding:
    """From one of our errors, which name the cause and then the fix. `fix` is for one that names none."""
    error = " ".join(error.split())
    cause = found[0] if (found := _FIRST_SENTENCE.match(error)) else error
    return Finding(status, cause, error[len(cause) :].strip() or fix)
