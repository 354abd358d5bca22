"""Reads a case file's text, and its YAML with the line and the spelling of every value.

YAML's own types would misread cases: `no` is a message, and `251.30` is not the text `251.3`.
"""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from graphtroupe.errors import UsageError

_MAX_BYTES = 50 * 2**20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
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
        if _NUMBER.fullmatch(self):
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
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over {_MAX_BYTES // 2**20} MB. Split it.")
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:  # A guess at the code page would change the messages silently.
        line = error.object[: error.start].count(b"\n") + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    text = re.sub(r"\r+\n|\r", "\n", text).rstrip("\x1a\0")
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def parse_yaml(text: str) -> list[Node]:
    """Each document that is not empty. Raises `Mistake`."""
    # What a page or a word processor leaves where spaces were meant.
    text = re.sub(r"(?m)^[ \u00a0\ufeff]+", lambda m: " " * len(m[0].replace("\ufeff", "")), text)
    text = re.sub(r"(?m)^( *(?:-|(?:- )?[\w.-]+:))[\t\u00a0]+", r"\1 ", re.sub(r"(?m)[ \t]+$", "", text))
    try:
        roots = list(yaml.compose_all(text, yaml.SafeLoader))
        nodes = [_convert(root, text, {}) for root in roots]
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n")) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise Mistake(line, f"it holds the control character U+{error.character:04X}. Remove it.") from None
    except RecursionError:
        raise Mistake(1, "it is nested without end. Look for an anchor that holds itself.") from None
    return [node for node in nodes if node != ""]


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
