"""The text in an image, read on this machine by RapidOCR."""

import functools
from typing import TYPE_CHECKING, Any

from graphtroupe.common.forking import ForkSafeLock

if TYPE_CHECKING:
    from PIL.Image import Image

INSTALL = 'In a clone of graphtroupe, run: pip install ".[ocr]"'

_lock = ForkSafeLock()  # The engine keeps the options of a call on itself.


def is_installed() -> bool:
    try:
        from rapidocr import RapidOCR  # noqa: F401
    except ImportError:
        return False
    return True


def read_boxes(image: "Image") -> list[tuple[str, float, float]]:
    """Each piece of text in reading order, with its top and bottom. Raises `ImportError` without OCR."""
    from rapidocr import RapidOCR

    with _lock:
        found = _engine(RapidOCR)(image.convert("RGB"))
    if not found.txts:
        return []
    return [
        (text, box[:, 1].min(), box[:, 1].max()) for text, box in zip(found.txts, found.boxes, strict=True)
    ]


def read_page(image: "Image") -> str:
    """Pieces that stand side by side share a line, so that a table keeps its rows."""
    lines: list[list[str]] = []
    line_top = line_bottom = -1.0
    for text, top, bottom in read_boxes(image):
        if line_top <= (top + bottom) / 2 <= line_bottom:
            lines[-1].append(text)
        else:
            lines.append([text])
            line_top, line_bottom = top, bottom
    return "\n".join("  ".join(line) for line in lines)


@functools.cache
def _engine(kind: Any) -> Any:
    return kind(params={"Global.log_level": "error"})
