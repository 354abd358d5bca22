"""The text of a PDF, by PDFium. A bad file raises `ValueError`, with the cause and the fix."""

import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from graphtroupe.common.forking import delay_forks
from graphtroupe.files import ocr

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PAGES = 2000
MAX_OCR_PAGES = 20  # Each takes seconds.

_SCAN_SIDE = 2000  # In pixels.
_STAMP_LENGTH = 200  # A scan often carries a little real text, such as a stamp or a page number.

# PDFium is not thread-safe, even across documents. Its objects are made and closed under this lock.
_lock = threading.Lock()
delay_forks(_lock)


def page_count(data: bytes) -> int:
    with _opened(data) as document:
        return len(document)


def first_page(data: bytes) -> "Image":
    with _opened(data) as document, closing(document[0]) as page:
        return _picture(page)


def read(data: bytes) -> str:
    texts: list[str] = []
    scans: dict[int, Image] = {}
    with _opened(data) as document:
        for index in range(len(document)):
            with closing(_page(document, index)) as page:
                text = _text(page)
                pictures, share = _images_on(page)
                is_scan = share > 0.5 and len(text) < _STAMP_LENGTH if text else any(page.get_objects())
                if not is_scan:
                    text += f"\n[Images on this page that were left out: {pictures}]" * bool(pictures)
                elif len(scans) < MAX_OCR_PAGES and ocr.is_installed():
                    scans[index] = _picture(page).convert("L")
                else:
                    limit = f"OCR reads at most {MAX_OCR_PAGES} pages of a file"
                    cause = limit if scans else f"OCR is not installed. {ocr.INSTALL}"
                    text += f"\n[Page {index + 1} is a scan and was left out, because {cause}]"
                texts.append(text.strip())
    for index, image in scans.items():
        texts[index] = f"[Read by OCR, which can make mistakes]\n{ocr.read_page(image) or '[No text found]'}"
    if len(texts) == 1:
        return texts[0] or "[The page is blank]"
    return "\n\n".join(f"[Page {number}]\n{text}" for number, text in enumerate(texts, 1))


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    import pypdfium2

    with _lock:
        try:
            with closing(pypdfium2.PdfDocument(data)) as document:
                if len(document) > MAX_PAGES:
                    raise ValueError(f"it has more than {MAX_PAGES:,} pages. Split it.")
                document.init_forms()
                yield document
        except pypdfium2.PdfiumError as error:
            if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
                raise ValueError("it is encrypted. Save a copy without the password.") from None
            raise ValueError("the PDF is damaged. Save or download it again.") from None


def _page(document: Any, index: int) -> Any:
    """What was typed into a form or onto a page counts as text only once the page is flattened."""
    from pypdfium2 import raw

    with closing(document[index]) as page:
        raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    return document[index]


def _text(page: Any) -> str:
    """On a sparse page PDFium breaks a table's row between its cells, so such breaks are taken out."""
    letters = page.get_textpage()
    text: str = letters.get_text_range()

    def mended(gap: re.Match[str]) -> str:
        _, low, right, top = letters.get_charbox(gap.start() - 1, loose=True)
        left, next_low, _, next_top = letters.get_charbox(gap.end(), loose=True)
        return " " if left >= right and low < (next_low + next_top) / 2 < top else "\n"

    if len(text) == letters.count_chars():  # Otherwise a place in the text is not a place on the page.
        text = re.sub(r"(?<=\S) ?\r\n(?=\S)", mended, text)
    return text.replace("\ufffe", "-").strip()


def _picture(page: Any) -> "Image":
    with closing(page.render(scale=_SCAN_SIDE / max(page.get_size()))) as bitmap:
        copy: Image = bitmap.to_pil().copy()
    return copy


def _images_on(page: Any) -> tuple[int, float]:
    """How many images the page has, and the share of it that they cover."""
    from pypdfium2 import raw

    boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
    width, height = page.get_size()
    return len(boxes), sum((right - left) * (top - low) for left, low, right, top in boxes) / (width * height)
