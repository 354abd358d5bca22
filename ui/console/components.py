"""Small pieces of HTML that every view uses. No Streamlit here."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from markupsafe import Markup

from graphtroupe.display.markup import link, tag
from ui.formatting import brief


def icon(name: str) -> Markup:
    """One of the Material Symbols that Streamlit ships."""
    return tag("span.gt-icon", data_icon=name, aria_hidden="true")


def dot(state: str | None) -> Markup:
    return tag(f"span.gt-dot.{state or ''}", role="img", aria_label=state or "to do", title=state)


def action(kind: str, act: list[Any], *children: Any, **attributes: Any) -> Markup:
    """A button whose `act` reaches the page's click handler."""
    return tag(f"button.{kind}", *children, type="button", data_act=json.dumps(act), **attributes)


def callout(kind: str, title: str, *body: Any) -> Markup:
    sign = icon({"failed": "error", "waiting": "front_hand", "stopped": "stop_circle"}.get(kind, "info"))
    text = tag("div", title and tag("strong", title), any(body) and tag("div", *body))
    return tag(f"div.gt-callout.{kind}", sign, text, role="alert" if kind == "failed" else None)


def heading(text: str, *aside: Any) -> Markup:
    return tag("div.gt-heading", tag("span", text), *aside)


def empty(sign: str, text: str) -> Markup:
    return tag("div.gt-empty", icon(sign), tag("p", text))


def side_by_side(names: tuple[str, str], *sides: Markup) -> Markup:
    """On a narrow page, one is under the other."""
    cards = (tag("div.gt-card", heading(name), side) for name, side in zip(names, sides, strict=True))
    return tag("div.gt-sides", cards)


def source_links(titles: Mapping[str, str]) -> Markup:
    """`titles` is by URL."""
    links = [
        link(url, tag("span", brief(title, 60)), tag("small", _host(url))) for url, title in titles.items()
    ]
    if len(links) > 6:
        links[4:] = [tag("details", tag("summary", f"{len(links) - 4} more"), tag("div", links[4:]))]
    return tag("div.gt-sources", heading("Sources"), links) if links else Markup()


def _host(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").removeprefix("www.")
    except ValueError:
        return ""
