"""Previews and downloads of files. Content is shown as text or as pixels, and is never served as a page."""

import base64
import csv
import io
from collections.abc import Callable
from itertools import islice

import streamlit as st
from markupsafe import Markup
from PIL import Image

from graphtroupe.attachments import load_attachment
from graphtroupe.display.markup import code, join, tag
from graphtroupe.errors import UsageError
from graphtroupe.files.file import UNKNOWN, File
from graphtroupe.files.text import first_page, kind_of
from ui.console.widgets import html, plain, reporting

_ROWS, _COLUMNS, _CELL_LENGTH, _TEXT_LENGTH = 20, 20, 200, 5000
_PICTURE_SIZE = (900, 900)
_PLAYABLE = ("audio/wav", "audio/mpeg", "audio/ogg", "audio/flac", "audio/mp4")
_KEPT_PREVIEWS = 50


def show(
    name: str, load: Callable[[], File], key: str, *, size: int | None = None, opened: bool = False
) -> None:
    """`load` is called only when the preview is opened or the file is downloaded."""
    label = name if size is None else f"{name} · {size:,} bytes"
    with st.container(horizontal=True, wrap=False, gap="xsmall", key=f"file-{key}"):
        box = st.expander(
            plain(label), opened, key=f"preview-{key}", icon=":material/draft:", on_change="rerun"
        )
        if box.open:
            with box, reporting():
                _preview(load, key)
        st.download_button(
            "Download",
            lambda: load().data,
            name.replace('"', "'"),  # Streamlit puts it between quotes in a header.
            UNKNOWN,  # Whatever it holds, a browser only saves it.
            key=f"download-{key}",
            icon=":material/download:",
            on_click="ignore",
        )


def picture(data: bytes, name: str, size: tuple[int, int] = _PICTURE_SIZE) -> Markup:
    """Encoded anew, so that only its pixels reach the page. Raises `UsageError` if it is no image."""
    with Image.open(io.BytesIO(load_attachment((name, data)).data)) as image:
        return _as_img(image, name, size)


def _as_img(image: Image.Image, name: str, size: tuple[int, int]) -> Markup:
    image.thumbnail(size)
    image.convert("RGB").save(small := io.BytesIO(), "JPEG", quality=85)
    return tag("img", src=f"data:image/jpeg;base64,{base64.b64encode(small.getvalue()).decode()}", alt=name)


def _preview(load: Callable[[], File], key: str) -> None:
    kept: dict[str, Markup] = st.session_state.setdefault("previews", {})
    if key not in kept:
        file = load()
        if file.media_type in _PLAYABLE:
            st.audio(file.data, file.media_type)
            return
        if len(kept) >= _KEPT_PREVIEWS:
            del kept[next(iter(kept))]
        try:
            kept[key] = _content(file)
        except UsageError as error:
            kept[key] = tag("p.gt-muted", f"There is no preview. {error}")
    html(tag("div.gt-file", kept[key]))


def _content(file: File) -> Markup:
    match kind_of(file):
        case None:
            return tag("p.gt-muted", "There is no preview for this kind of file.")
        case "image":
            return picture(file.data, file.name)
        case "pdf":
            page, pages = first_page(file)
            note = pages > 1 and tag("p.gt-muted", f"The first of {pages:,} pages.")
            return join([_as_img(page, file.name, _PICTURE_SIZE), note])
        case "csv" if table := _table(file.text()):
            return table
    text = file.text()
    return join([code(text[:_TEXT_LENGTH]), len(text) > _TEXT_LENGTH and _only_the_start()])


def _table(text: str) -> Markup | None:
    try:
        rows = list(islice(csv.reader(io.StringIO(text), strict=True), _ROWS + 1))
    except csv.Error:
        return None
    shown = [[cell[:_CELL_LENGTH] for cell in row[:_COLUMNS]] for row in rows[:_ROWS]]
    lines = (
        tag("tr", [tag("td" if number else "th", cell) for cell in row]) for number, row in enumerate(shown)
    )
    return join([tag("table", lines), shown != rows and _only_the_start()])


def _only_the_start() -> Markup:
    return tag("p.gt-muted", "This is only the start. Download the file for the rest.")
