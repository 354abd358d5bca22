"""Writing to a terminal or a pipe, whatever the text holds."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

BOLD, DIM, RED, YELLOW, CYAN = "1", "2", "31", "33", "1;36"

# Control characters, and those that reorder a line, could rewrite what the user is asked to approve.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"

_reserved: list[TextIO] = []


def escape_controls(text: str) -> str:
    """The text with terminal controls written out, as in `\\x1b`."""
    return re.sub(_UNSAFE, lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)


def one_line(text: str, width: int | None = None) -> str:
    line = escape_controls(" ".join(text.split()))
    return line if width is None or len(line) <= width else f"{line[: width - 3]}..."


def is_terminal(stream: TextIO) -> bool:
    """Whether the stream understands colours and cursor movements."""
    modern = os.name != "nt" or "WT_SESSION" in os.environ or "TERM_PROGRAM" in os.environ
    return modern and stream.isatty() and os.environ.get("TERM") != "dumb"


def styled(text: str, style: str, stream: TextIO) -> str:
    """Harmless text, in a colour where the stream shows one."""
    plain = not style or not is_terminal(stream) or os.environ.get("NO_COLOR")
    return escape_controls(text) if plain else f"\x1b[{style}m{escape_controls(text)}\x1b[0m"


def tell(text: str, style: str = "") -> None:
    """Say something that is not the command's product."""
    print(styled(text, style, sys.stderr), file=sys.stderr, flush=True)


def print_json(data: Any) -> None:
    """Print the one object of `--json`. It is ASCII, so that no encoding can spoil it."""
    import json

    strict = json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)  # JSON has no NaN.
    print(json.dumps(strict), file=_reserved[-1] if _reserved else sys.stdout, flush=True)


@contextmanager
def stdout_reserved(*, until_exit: bool) -> Iterator[None]:
    """Send everything but `print_json` to stderr, such as the prints of a user's tool.

    `until_exit` takes the process's own descriptor, which also covers child processes, C libraries
    and threads that outlive the command.
    """
    stdout = sys.stdout
    if until_exit and stdout is sys.__stdout__:
        stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    _reserved.append(stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _reserved.pop()
