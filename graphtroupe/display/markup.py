"""HTML in which text stays text: whatever is not `Markup` already is escaped."""

import functools
import json
import re
from collections.abc import Iterable
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

_LONGEST_COLOURED = 20_000  # Characters. Some lexers are slow on long input.
_DEEPEST = 40
_BARE_CODE = re.compile(r"^(?:async def|def|class) .{1,300}:\n[ \t]+\S", re.MULTILINE)
_OPERATOR = re.compile(r"(?<=[A-Za-z0-9)])\*\*?(?=[A-Za-z0-9(])")
_NEW_TAB = {"target": "_blank", "rel": "noopener noreferrer"}


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """An element. `name` may carry classes, as in "div.card.wide". Empty children are left out."""
    element, *classes = name.split(".")
    pairs = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{escape("" if value is True else value)}"'
        for key, value in pairs.items()
        if value is not None and value is not False
    )
    end = "" if element == "img" else f"</{element}>"
    return Markup(f"<{element}{written}>{join(children)}{end}")


def join(children: Iterable[Any]) -> Markup:
    return Markup().join(
        child if isinstance(child, str) else join(child) if isinstance(child, Iterable) else str(child)
        for child in children
        if child
    )


def link(url: str, *children: Any) -> Markup:
    return tag("a", *children, href=url if _is_web(url) else None, title=url, **_NEW_TAB)


def code(text: str, language: str = "") -> Markup:
    body = escape(text)
    if language and len(text) <= _LONGEST_COLOURED:
        try:
            lexer = get_lexer_by_name(language, stripnl=False, ensurenl=False)
            body = Markup(highlight(text, lexer, HtmlFormatter(nowrap=True)))
        except ClassNotFound:
            pass
    return tag("div.gt-code", tag("pre", tag("code", body)))


def data(value: Any) -> Markup:
    """A value as it is: JSON, also inside text, is indented."""
    if isinstance(value, str):
        parsed = _structure_in(value)
        return code(value) if parsed is None else data(parsed)
    text = json.dumps(value, indent=2, ensure_ascii=False, default=str)
    # JSON may hold half a surrogate pair.
    return code(text.encode(errors="backslashreplace").decode(), "json")


@functools.lru_cache(maxsize=256)
def prose(text: str) -> Markup:
    """Markdown, with no raw HTML and no formulas. An image becomes a link, so nothing is fetched."""
    if _structure_in(text) is not None:
        body = data(text)
    elif "```" not in text and _BARE_CODE.search(text):  # Markdown would eat its indents and underscores.
        body = code(text, "python")
    else:
        body = Markup(_markdown().render(text))
    return tag("div.gt-prose", body, dir="auto")


def _structure_in(text: str) -> Any:
    """None also for JSON that is too deep to indent."""
    try:
        parsed = json.loads(text) if text.startswith(("{", "[")) else None
        return None if "\n" + " " * _DEEPEST in json.dumps(parsed, indent=1) else parsed
    except (ValueError, RecursionError):
        return None


def _is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://", "mailto:"))


@functools.cache
def _markdown() -> MarkdownIt:
    def fence(_: Any, tokens: Any, index: int, *__: Any) -> str:
        return str(code(tokens[index].content, tokens[index].info.strip().partition(" ")[0]))

    def image(_: Any, tokens: Any, index: int, *__: Any) -> str:
        return str(link(tokens[index].attrs["src"], f"Image: {tokens[index].content or 'not loaded'}"))

    def link_open(renderer: Any, tokens: Any, index: int, *rest: Any) -> str:
        tokens[index].attrs |= {**_NEW_TAB, "title": tokens[index].attrs["href"]}
        return str(renderer.renderToken(tokens, index, *rest))

    def strong(renderer: Any, tokens: Any, index: int, *rest: Any) -> str:
        # `__init__` is a name far more often than it is emphasis.
        return "__" if tokens[index].markup == "__" else str(renderer.renderToken(tokens, index, *rest))

    def operator(state: Any, silent: bool) -> bool:
        # As emphasis, 2*3*4 would read 234.
        if found := _OPERATOR.match(state.src, state.pos, state.posMax):
            state.pending += "" if silent else found[0]
            state.pos = found.end()
        return found is not None

    parser = MarkdownIt("js-default", {"html": False, "breaks": True, "linkify": True})
    parser.inline.ruler.before("emphasis", "operator", operator)
    assert parser.linkify is not None
    parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # "main.py" is no address.
    parser.validateLink = _is_web  # type: ignore[method-assign]
    rules: dict[str, Any] = {"fence": fence, "code_block": fence, "image": image, "link_open": link_open}
    for name, rule in (rules | {"strong_open": strong, "strong_close": strong}).items():
        parser.add_render_rule(name, rule)
    return parser
