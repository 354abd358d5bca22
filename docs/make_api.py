"""Write docs/api.md from the docstrings of the public names: `python docs/make_api.py`."""

import ast
import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

PAGE = Path(__file__).with_name("api.md")
MODULES = [
    "graphtroupe",
    *(f"graphtroupe.{it}" for it in ("errors", "events", "testing", "custom", "mcp", "adk")),
]
INTRODUCTION = """# API reference

These are the public names. Other modules may change. This page is made from the docstrings by \
`python docs/make_api.py`, so edit those and not the page."""

# Storage's own methods on a public type.
INTERNAL = {"Conversation.damaged", "Conversation.from_json", "Conversation.readable"}
# What every generator has.
INTERNAL |= {"Stream.send", "Stream.throw", "AsyncStream.asend", "AsyncStream.athrow", "AsyncStream.aclose"}

Function = ast.FunctionDef | ast.AsyncFunctionDef


class Reference:
    """`text` is the page, and `undocumented` lists the public names that have no docstring."""

    def __init__(self) -> None:
        self.undocumented: list[str] = []
        modules = [name for name in MODULES if find_spec(name)]
        contents = " · ".join(f"[`{name}`](#{name.replace('.', '')})" for name in modules)
        parts = [INTRODUCTION, contents, *(part for name in modules for part in self._module(name))]
        self.text = "\n\n".join(filter(None, parts)) + "\n"

    def _module(self, name: str) -> Iterator[str]:
        module = importlib.import_module(name)
        yield f"## `{name}`"
        yield inspect.getdoc(module) or ""
        own = [it for it, value in vars(module).items() if getattr(value, "__module__", None) == name]
        for public in getattr(module, "__all__", [it for it in own if not it.startswith("_")]):
            value = getattr(module, public)
            [node] = ast.parse(inspect.getsource(value)).body
            yield f"### `{public}`"
            if isinstance(node, ast.ClassDef):
                yield _constructor(value) if dataclasses.is_dataclass(value) else ""
                yield from self._class(node)
            elif isinstance(node, Function):
                yield _code(_signature(node, public))
                yield self._docstring(node, public)

    def _class(self, node: ast.ClassDef) -> Iterator[str]:
        methods = {it.name: it for it in node.body if isinstance(it, Function)}
        if "__init__" in methods:
            yield _code(_signature(methods["__init__"], node.name).removesuffix(" -> None"))
        yield self._docstring(node, node.name)
        if bases := [f"`{ast.unparse(base)}`" for base in node.bases if ast.unparse(base)[0] != "_"]:
            yield f"Extends {', '.join(bases)}."
        yield "\n".join(_fields(node))
        for name, method in methods.items():
            if not name.startswith("_") and f"{node.name}.{name}" not in INTERNAL:
                yield f"#### `{node.name}.{name}`"
                yield _code(_signature(method, name))
                yield self._docstring(method, f"{node.name}.{name}")

    def _docstring(self, node: ast.ClassDef | Function, name: str) -> str:
        """As Markdown: the entries of a section such as `Args:` become a list."""
        text = ast.get_docstring(node) or ""
        if not text:
            self.undocumented.append(name)
        first, *sections = re.split(r"^(Args|Returns|Raises):\n", text, flags=re.MULTILINE)
        for title, entries in zip(sections[::2], sections[1::2], strict=True):
            listed = re.sub(r"^    ([\w*]+): ", r"- `\1`: ", entries, flags=re.MULTILINE)
            first += f"{title}:\n\n" + re.sub(r"\n +", " ", listed).lstrip()
        return first


def _signature(node: Function, name: str) -> str:
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if any(ast.unparse(it).endswith("property") for it in node.decorator_list):
        return name + result.replace(" ->", ":", 1)
    arguments = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
    arguments = re.sub(r"(?<=[\w\]'])=", " = ", arguments)
    if len(name + arguments + result) > 90:
        each = re.split(r", (?![^\[(]*[\])])(?=[\w*/]+(?:[:,]|$))", arguments)
        arguments = "".join(f"\n    {it}," for it in each) + "\n"
    return f"{prefix}{name}({arguments}){result}"


def _constructor(kind: type) -> str:
    """Shows which of a dataclass's fields are given by position."""
    fields = [it for it in dataclasses.fields(kind) if it.init]
    positional = [it.name for it in fields if not it.kw_only]
    rest = ", *, ..." if len(positional) < len(fields) else ""
    return _code(f"{kind.__name__}({', '.join(positional)}{rest})") if positional else ""


def _fields(node: ast.ClassDef) -> Iterator[str]:
    """A field's docstring is the string that follows it, or its Pydantic `description`."""
    for field, following in pairwise([*node.body, None]):
        if isinstance(field, ast.AnnAssign) and not ast.unparse(field.target).startswith("_"):
            described = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            options = {it.arg: it.value for it in getattr(field.value, "keywords", ())}
            text = following.value if described else options.get("description", ast.Constant(""))
            about = " ".join(text.value.split())
            declared = f"{ast.unparse(field.target)}: {ast.unparse(field.annotation)}{_default(field.value)}"
            yield f"- `{declared}` {about}".rstrip()


def _default(value: ast.expr | None) -> str:
    if isinstance(value, ast.Call):  # `field(...)` or `Field(...)`
        given = {it.arg: ast.unparse(it.value) for it in value.keywords}
        default = given.get("default") or (value.args and ast.unparse(value.args[0]))
        return f" = {default}" if default else " = ..."
    return f" = {ast.unparse(value)}" if value else ""


def _code(text: str) -> str:
    return f"```text\n{text}\n```"


if __name__ == "__main__":
    reference = Reference()
    PAGE.write_text(reference.text, encoding="utf-8", newline="\n")
    if reference.undocumented:
        raise SystemExit(f"These public names have no docstring: {', '.join(reference.undocumented)}")
