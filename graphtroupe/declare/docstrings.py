"""Takes the descriptions of parameters out of a docstring in Google, NumPy or Sphinx style."""

import re
from typing import NamedTuple

_HEADING = r"(?:Args|Arguments|Parameters|Params|Other Parameters)"
_EMPTY_SECTION = re.compile(
    rf"^{_HEADING}:[ \t]*(?:\n+(?=\S)|\s*\Z)|^{_HEADING}\n-+(?:\n+(?=.+\n-+$)|\s*\Z)", re.MULTILINE
)
_TYPES = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}


class Entry(NamedTuple):
    """What a docstring says of one parameter."""

    description: str
    type: type | None
    lines: range


def entries_of(docstring: str) -> dict[str, Entry]:
    """By name. An entry that is not laid out as its style asks is left out, and so stays in the text."""
    if ":" not in docstring and "---" not in docstring:
        return {}
    import docstring_parser  # Only now, since most docstrings are one line.

    lines, entries = docstring.split("\n"), {}
    for parameter in docstring_parser.parse(docstring).params:
        name, said = parameter.arg_name, parameter.description or ""
        start = re.compile(rf"\s*(:\w+ (\S+ )?)?{re.escape(name)}\s*([(:]|$)")
        for span in (_indented(lines, n) for n, line in enumerate(lines) if start.match(line)):
            written = " ".join(" ".join(lines[n] for n in span).split())
            # In Sphinx style the parser adds the text below the list to its last entry.
            forms = (" ".join(form.split()) for form in (said, said.partition("\n\n")[0]))
            if description := next((form for form in forms if form and written.endswith(form)), None):
                kind = _TYPES.get((parameter.type_name or "").partition("\n")[0].strip())
                entries[name] = Entry(description, kind, span)
                break
    return entries


def without(docstring: str, entries: dict[str, Entry]) -> str:
    """The rest, word for word. The parser's own `compose` drops the sections that it does not know."""
    if not entries:
        return docstring
    taken = {n for entry in entries.values() for n in entry.lines}
    # A type that we know is in the schema too.
    types = tuple(f":type {name}:" for name, entry in entries.items() if entry.type)
    kept = [line for n, line in enumerate(docstring.split("\n")) if n not in taken]
    text = "\n".join(line for line in kept if not line.startswith(types))
    return re.sub(r"\n{3,}", "\n\n", _EMPTY_SECTION.sub("", text)).strip()


def _indented(lines: list[str], first: int) -> range:
    """A line, and those below it that are indented further."""
    depth, last = _depth(lines[first]), first
    for n in range(first + 1, len(lines)):
        if lines[n].strip():
            if _depth(lines[n]) <= depth:
                break
            last = n
    return range(first, last + 1)


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
