"""Small pieces of HTML that every view uses. No Streamlit here."""

import json
import time
from typing import Any

from markupsafe import Markup

from graphtroupe.display.markup import tag
from ui.words import counted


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


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else "{} min {} s".format(*divmod(round(seconds), 60))


def ago(moment: float) -> str:
    seconds = time.time() - moment
    for size, unit in ((86_400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def brief(value: Any, limit: int = 160) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = " ".join(text[: limit * 4].split())
    return text if len(text) <= limit else f"{text[:limit]}…"
