"""Writing to a terminal or a pipe, whatever the text holds."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

# Control characters, and those that reorder a line, could rewrite what the user is asked to approve.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_reserved: list[TextIO] = []


def harmless(text: str) -> str:
    """The text with terminal controls written out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    line = harmless(" ".join(text.split()))
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def tell(text: str) -> None:
    """Say something that is not the command's product."""
    print(harmless(text), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    """Print the one object of `--json`. It is ASCII, so that no encoding can spoil it."""
    print(json.dumps(data, default=str), file=_reserved[-1] if _reserved else sys.stdout, flush=True)


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send everything but `print_json` to stderr, such as the prints of a user's tool."""
    _reserved.append(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.pop()
