"""Reads a case file's text, and its YAML with the line and the spelling of every value.

YAML's own types would misread cases: `no` is a message, and `251.30` is not the text `251.3`.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from graphtroupe.common.reading import MAX_DEPTH, MAX_VALUES, MB, encoding_of, read_bytes
from graphtroupe.errors import UsageError

_MAX_BYTES = 50 * MB
_MAX_LINES = 2_000_000
_MAX_DIGITS = 4000  # Python converts little more.
_NUMBER = re.compile(r"[-+]?(\d++\.?\d*+|\.\d++)([eE][-+]?\d++)?", re.ASCII)
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "~": None, "": None}
_TYPOGRAPHIC_QUOTES = re.compile(r"[“„‘]([^“”„]*)[”“’]")
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)  # As pasted from a chat.
_CUT_BY_COMMENT = re.compile(r"[ \t]+#[^\s#]")


class Text(str):
    """A scalar as it was written."""

    line: int
    quoted: bool

    @property
    def value(self) -> Any:
        """As a number, a truth value or None, if it reads as one."""
        if self.quoted:
            return str(self)
        if len(self) <= _MAX_DIGITS and _NUMBER.fullmatch(self):
            return int(self) if self.lstrip("+-").isdigit() else float(self)
        return _WORDS.get(self.lower(), str(self))


class Items(list["Node"]):
    line: int


class Fields(dict[Text, "Node"]):
    line: int


Node = Text | Items | Fields


class Mistake(Exception):
    def __init__(self, line: int, text: str) -> None:
        super().__init__(f"line {line}: {text}")


def read_text(path: Path) -> str:
    try:
        data = read_bytes(path, _MAX_BYTES, "Split it.")
        text = data.decode(encoding_of(data))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:  # A guess at the code page would change the messages silently.
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    if max(text.count("\n"), text.count("\r")) > _MAX_LINES:
        raise UsageError(f"{path} has more than {_MAX_LINES:,} lines. Split it.")
    text = re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n").rstrip("\x1a\0")
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def parse_yaml(text: str) -> list[Node]:
    """Each document that is not empty. Raises `Mistake`."""
    # What a page or a word processor leaves where spaces were meant.
    text = re.sub(r"(?m)^[ \u00a0\ufeff]+", lambda m: " " * len(m[0].replace("\ufeff", "")), text)
    text = re.sub(
        r"(?m)^( *(?:-|(?:- )?[\w.-]+:))[\t\u00a0]+", r"\1 ", re.sub(r"(?m)(?<![ \t])[ \t]++$", "", text)
    )
    try:
        try:
            roots = _compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except yaml.YAMLError:  # The C parser is quick, but it is stricter, and explains less.
            roots = _compose(text, yaml.SafeLoader)
        nodes = [_convert(root, text, {}) for root in roots]
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n")) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(line, f"it holds the control character U+{error.character:04X}. Remove it.") from None
    except (ValueError, OverflowError) as error:  # An escape or a directive that is out of range.
        raise Mistake(1, f"this file is not valid YAML ({error}). Check its backslash escapes.") from None
    return [node for node in nodes if node != ""]


def _compose(text: str, loader: Any) -> list[yaml.Node]:
    _check_size(yaml.parse(text, loader))
    return list(yaml.compose_all(text, loader))


def _check_size(events: Iterable[Any]) -> None:
    """Counts each alias as a copy of its anchor, as whoever walks the result will."""
    values = letters = deepest = 0
    opened: list[tuple[str | None, int, int, int]] = []
    anchors: dict[str | None, tuple[int, int, int]] = {}
    for event in events:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            values, letters = values + 1, letters + len(event.value)
            anchors[event.anchor] = 1, len(event.value), 0
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, letters, deepest))
            values, deepest = values + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, letters_before, deepest_before = opened.pop()
            anchors[anchor] = values - values_before, letters - letters_before, deepest - len(opened)
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, *_ in opened):
                raise Mistake(line, f"it is nested without end: the anchor &{event.anchor} holds itself.")
            its_values, its_letters, its_depth = anchors.get(event.anchor, (0, 0, 0))
            values, letters = values + its_values, letters + its_letters
            deepest = max(deepest, len(opened) + its_depth)
        if deepest > MAX_DEPTH:
            raise Mistake(line, f"it is nested too deeply: the limit is {MAX_DEPTH} levels. Flatten it.")
        if values > MAX_VALUES or letters > _MAX_BYTES:
            limit = f"{MAX_VALUES:,} values" if values > MAX_VALUES else f"{_MAX_BYTES // MB} MB of text"
            raise Mistake(line, f"with each alias written out, it holds more than {limit}. Split the file.")


def plain(node: Node) -> Any:
    """JSON-shaped data."""
    if isinstance(node, Text):
        value = node.value
        keeps_spelling = isinstance(value, int | float) and str(value).lower() != node.lower()
        return str(node) if keeps_spelling else value  # A typed input converts it.
    if isinstance(node, Items):
        return [plain(item) for item in node]
    return {str(name): plain(value) for name, value in node.items()}


def _convert(node: yaml.Node, source: str, done: dict[int, Node]) -> Node:
    if id(node) not in done:
        made: Node
        if isinstance(node, yaml.ScalarNode):
            made = _scalar(node, source)
        elif isinstance(node, yaml.SequenceNode):
            made = Items(_convert(item, source, done) for item in node.value)
        else:
            made = _fields([(_convert(k, source, done), _convert(v, source, done)) for k, v in node.value])
        made.line = node.start_mark.line + 1
        done[id(node)] = made
    return done[id(node)]


def _scalar(node: yaml.ScalarNode, source: str) -> Text:
    line, quoted = node.start_mark.line + 1, bool(node.style)
    if not node.tag.startswith("tag:yaml.org") or source.startswith("! ", node.start_mark.index):
        raise Mistake(line, 'a text that starts with "!" must be in quotes.')
    if not quoted and node.value and _CUT_BY_COMMENT.match(source, node.end_mark.index):
        raise Mistake(
            line, 'YAML drops all after " #". Put the text in quotes, or write a comment as "# ...".'
        )
    curly = None if quoted else _TYPOGRAPHIC_QUOTES.fullmatch(node.value)
    # JSON writes a rare letter as two halves, which YAML leaves apart.
    whole = (curly[1] if curly else node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = Text(whole)
    text.quoted = quoted or bool(curly)
    return text


def _fields(pairs: list[tuple[Node, Node]]) -> Fields:
    merged, own = Fields(), Fields()
    for name, value in pairs:
        if not isinstance(name, Text):
            raise Mistake(name.line, 'a text that starts with "{" or "[" must be in quotes.')
        if name == "<<":
            for base in reversed(value) if isinstance(value, Items) else [value]:
                if not isinstance(base, Fields):
                    raise Mistake(name.line, '"<<" must name an anchor that has fields.')
                merged.update(base)
        elif name in own:
            raise Mistake(name.line, f'"{name}" is given twice. A new case or turn starts with "- ".')
        else:
            own[name] = value
    merged.update(own)
    return merged


def _explained(error: yaml.MarkedYAMLError, lines: list[str]) -> Mistake:
    problem, context = error.problem or "", error.context or ""
    began_earlier = "quoted" in context or "simple key" in context or "flow" in context
    mark = (error.context_mark if began_earlier else None) or error.problem_mark
    line = min(mark.line if mark else 0, len(lines) - 1)
    if "\\t" in problem or lines[line].lstrip(" ").startswith("\t"):
        advice = "it has a tab. Use spaces."
    elif "mapping values" in problem:
        advice = 'a text that holds ": " must be in quotes. If it is a field, check its indentation.'
    elif "escape" in problem:
        advice = "a backslash in double quotes starts an escape. Use single quotes."
    elif "simple key" in context:
        advice = 'a field needs ": " after its name, with an ordinary colon and a space.'
    else:
        advice = f"this is not valid YAML ({problem}). Check the indentation, the quotes and the brackets."
    return Mistake(line + 1, advice)
