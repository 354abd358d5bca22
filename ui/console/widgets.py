"""What the console adds to Streamlit: live HTML, clicks on HTML, and fields for JSON values."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import streamlit as st
from markupsafe import Markup
from streamlit.components.v2 import component

from graphtroupe.errors import GraphtroupeError, UsageError
from ui.console.components import callout


@functools.cache
def _asset(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def add_styles() -> None:
    st.html(f"<style>{_asset('page.css')}{_asset('parts.css')}</style>")


def html(markup: Markup) -> None:
    if markup:
        # Streamlit strips the indentation that all lines share, which would change code.
        st.html(str(markup).replace("\n", "&#10;"))


def surface(markup: Markup, key: str) -> None:
    """Like `html`, but it may hold SVG, and is patched in place when it changes."""
    root = '<div class="gt-surface"></div>'
    mount = component("gt_surface", html=root, js=_asset("surface.js"), isolate_styles=False)
    mount(data={"html": str(markup)}, key=key)


def on_click(handle: Callable[..., None]) -> None:
    """Call `handle` with the `act` of each `components.action` that is clicked."""

    def clicked() -> None:
        if act := st.session_state["clicks"].get("click"):
            handle(*act)

    component("gt_clicks", js=_asset("clicks.js"))(key="clicks", on_click_change=clicked)


def show_end(mark: str) -> None:
    """Scrolls the transcript to its end whenever `mark` changes."""
    component("gt_end", js=_asset("end.js"))(data={"mark": mark}, key="end")


def close_dialog() -> None:
    st.session_state.pop("dialog", None)


@contextmanager
def reporting() -> Iterator[None]:
    """Shows one of our errors in place of what could not be drawn."""
    try:
        yield
    except GraphtroupeError as error:
        html(callout("failed", "", str(error)))


def held(key: str, first: Any) -> Any:
    """What a field holds now, to be given as its default.

    Streamlit sends a kept edit only once, when the field is drawn again. A browser that misses that
    redraw shows the default, and sends it back in place of the edit.
    """
    return st.session_state.get(key, first)


def plain(text: str) -> str:
    """For a widget's label, which Streamlit reads as Markdown."""
    return re.sub(r"(?![?',]|(?<=[a-z])\.$)([!-/:-@\[-`{-~])", r"\\\1", text)


def value_field(label: str, value: Any, key: str, *, tall: bool = False) -> Callable[[], Any]:
    """Text is edited as it is, anything else as JSON. Gives a function that reads the value."""
    is_text = isinstance(value, str)
    shown = value if is_text else json.dumps(value, indent=2, ensure_ascii=False)
    if tall or "\n" in shown:
        st.text_area(plain(label), shown, key=key, height=240 if tall else "content")
    else:
        st.text_input(plain(label), shown, key=key)
    return lambda: st.session_state[key] if is_text else parsed(label, st.session_state[key])


def parsed(name: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise UsageError(f'"{name}" must be JSON, such as 12, true, "text" or ["a", "b"].') from None
