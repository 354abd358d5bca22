"""Reads `.env` the way people and their editors save it."""

import io
import os
import re
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import parse_variables

from graphtroupe.common.reading import encoding_of, read_bytes
from graphtroupe.errors import UsageError

_MAX_BYTES = 1_000_000
# The time that python-dotenv takes grows with the square of each of these.
_MAX_BLANKS = 200
_MAX_REFERENCES = 100
_LONG_BLANK = re.compile(rf"(?<![^\S\n])[^\S\n]{{{_MAX_BLANKS + 1},}}+(?=\S)")
_TRAILING_BLANK = re.compile(rf"(?<![^\S\n])[^\S\n]{{{_MAX_BLANKS + 1},}}+$", re.MULTILINE)
_SHELL_PREFIX = re.compile(r"^[ \t\ufeff]*(?:set[ \t]+(?=\w)|\$env:)?", re.IGNORECASE | re.MULTILINE)
# Python's escapes would turn the \n of "C:\new" into a line break.
_WINDOWS_PATH = re.compile(r"""=[ \t]*"((?:local:)?[A-Za-z]:\\[^"'\n]*)\"""")


def read_env_bytes(path: Path) -> bytes:
    """The file's bytes, or none if there is no such file. A virtual environment may be named `.env`."""
    try:
        return (
            read_bytes(path, _MAX_BYTES, "That is too large for a settings file.") if path.is_file() else b""
        )
    except OSError as error:
        raise UsageError(f"Cannot read {path.absolute()}: {error.strerror}. Check its permissions.") from None


def parse_env(data: bytes) -> dict[str, str]:
    """The variables in a `.env` file. Errors give line numbers only, since a line may hold a key."""
    # A comment in a legacy encoding does no harm. A damaged value is refused by the settings.
    text = re.sub(r"\r\n?", "\n", data.decode(encoding_of(data), errors="replace"))
    if "\0" in text or text.startswith("{\\rtf"):
        raise UsageError(".env is not a plain text file. Save it as UTF-8 text.")
    text = _WINDOWS_PATH.sub(r"='\1'", _SHELL_PREFIX.sub("", _TRAILING_BLANK.sub("", text)))
    if blank := _LONG_BLANK.search(text):
        line = text.count("\n", 0, blank.start()) + 1
        raise UsageError(f"Line {line} of .env has more than {_MAX_BLANKS} spaces in a row. Remove them.")
    given: list[tuple[str, str | None]] = []
    for binding in parse_stream(io.StringIO(text)):
        key = binding.key
        if binding.error or (key and not key.isascii()) or (key and binding.value is None and _is_ours(key)):
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise UsageError(f"Line {line} of .env is not NAME=value. Look for a missing = or quote.")
        if key:
            given.append((key, binding.value))
    return {name: value for name, value in _expanded(given).items() if value is not None}


def _expanded(given: list[tuple[str, str | None]]) -> dict[str, str | None]:
    """Fills each `${NAME}`. Unbounded, thirty lines that each double a value would fill the memory."""
    known: dict[str, str | None] = dict(os.environ)
    size = 0
    for name, value in given:
        if value and value.count("${") > _MAX_REFERENCES:
            raise UsageError(f"{name} in .env has more than {_MAX_REFERENCES} ${{...}} in it. Use fewer.")
        parts = [atom.resolve(known) for atom in parse_variables(value or "")]
        if (size := size + sum(map(len, parts))) > _MAX_BYTES:
            raise UsageError(
                f"With each ${{...}} filled in, .env is over 1 MB at {name}. Shorten that value."
            )
        known[name] = None if value is None else "".join(parts)
    return {name: known[name] for name, _ in given}


def _is_ours(name: str) -> bool:
    """Other programs allow a bare name. One of ours, or a bare key, is a mistake."""
    return name.startswith(("GRAPHTROUPE_", "GOOGLE_", "GEMINI_", "OPENAI_", "AIza", "sk-"))
