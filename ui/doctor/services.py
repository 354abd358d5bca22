"""One look-up with each of the scenarios' tools, and a look at the store."""

import importlib.util
import io
import uuid
from typing import Any

from langchain_core.tools import ToolException

from graphtroupe.attachments import load_attachment
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.storage.store import DAMAGED
from tools.images import read_text
from tools.search import web_search
from tools.stocks import lookup_stock_ticker
from tools.weather import get_weather
from ui.doctor.finding import Finding, failure
from ui.formatting import counted

_WRITTEN = "HELLO 2468"


def search() -> Finding:
    engine = "Google" if load_settings().search == "google" else "DuckDuckGo"
    found = web_search("Apple")
    return _failed(found) or Finding("ok", f"{engine} gave {counted(len(found['results']), 'result')}.")


def stocks() -> Finding:
    found = lookup_stock_ticker("AAPL")
    return _failed(found) or Finding("ok", f"Yahoo Finance has AAPL at {found['price']}.")


def weather() -> Finding:
    found = get_weather("London")
    return _failed(found) or Finding("ok", f"Open-Meteo has a forecast for {found['place']}.")


def ocr() -> Finding:
    from PIL import Image, ImageDraw

    reinstall = 'In a clone of graphtroupe, run: pip install --force-reinstall ".[ocr]"'
    image, file = Image.new("RGB", (400, 100), "white"), io.BytesIO()
    ImageDraw.Draw(image).text((20, 20), _WRITTEN, fill="black", font_size=48)
    image.save(file, "PNG")
    try:
        text = read_text(load_attachment(("doctor.png", file.getvalue())))
    except ToolException as error:
        # It is an extra, so its absence is no fault.
        return failure(str(error), reinstall, "failed" if importlib.util.find_spec("rapidocr") else "skipped")
    if text.split() != _WRITTEN.split() and text != _WRITTEN.replace(" ", ""):
        return Finding("failed", f'OCR read "{_WRITTEN}" as "{text}".', reinstall)
    return Finding("ok", "OCR read the text in an image.")


def store() -> Finding:
    settings = load_settings()
    opened, unused = open_store(settings), f"doctor-{uuid.uuid4().hex}"
    with opened.lock(unused):
        opened.delete(unused)  # It takes the right to write, and leaves nothing behind.
    rows = opened.conversations()
    place = "Postgres" if settings.database_url else f"SQLite in {settings.home}"
    detail = f"{place} can be written to, and holds {counted(len(rows), 'conversation')}."
    if damaged := sum(row.status == DAMAGED for row in rows):
        fix = "Restore the store from a backup, or remove what is damaged with `graphtroupe history delete`."
        return Finding("warning", f"{detail} {damaged} cannot be read.", fix)
    return Finding("ok", detail)


def _failed(found: dict[str, Any]) -> Finding | None:
    if "error" not in found:
        return None
    finding = failure(found["error"], "Check the network, or try later.")
    # A tool's advice to try other words is meant for a model.
    if "other words" in found["error"] or "English name" in found["error"]:
        return Finding("failed", finding.detail, "It had nothing for a common query, so try again later.")
    return finding
