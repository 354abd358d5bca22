"""The text in a file. Its kind is told from its content, so a wrong extension does no harm."""

import csv
import io
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Literal

from cachetools import LRUCache, cached

from graphtroupe.common.reading import MB
from graphtroupe.errors import UsageError
from graphtroupe.files import ocr, office, pdf
from graphtroupe.files.file import File

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 20 * MB

Kind = Literal["pdf", "office", "image", "csv", "text"]

_TABLES = ("text/csv", "text/tab-separated-values", "application/vnd.ms-excel")  # Windows calls CSV the last.
_DOCUMENTS = ("application/pdf", "application/vnd.openxmlformats-officedocument.")
# Not EPS and the like: they run programs.
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
# With more to choose from, short Western files are often taken for another language.
_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp1251",
    "gb18030",
)


def kind_of(file: File) -> Kind | None:
    """None for a file that has no text to read, such as audio. Raises `UsageError` for a bad archive."""
    data = file.data
    with _refusing(file):
        if office.is_document(data):
            return "office"
    start = data.find(b"%PDF-", 0, 1024)  # Readers allow a little before it.
    if start == 0 or (start > 0 and file.media_type == "application/pdf"):
        return "pdf"
    if _encoding(data[:MB]) is None:
        return "image" if _is_image(data) else None
    return "csv" if file.media_type in _TABLES or file.name.lower().endswith((".csv", ".tsv")) else "text"


def check(file: File) -> None:
    """Refuse, by name, a file that cannot be attached. A binary file of an unknown kind passes."""
    with _refusing(file):
        if not file.size:
            raise ValueError("it is empty. Save the file again.")
        if file.size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // MB} MB. Use a smaller file.")
        kind = kind_of(file)
        if kind == "pdf":
            pdf.page_count(file.data)
        elif kind == "office":
            extract_text(file)
        elif kind is None and file.media_type.startswith(_DOCUMENTS):
            raise ValueError("it is damaged, or is not what its name says. Save or download it again.")


def page_count(file: File) -> int:
    """Of a PDF. Raises `UsageError` if it cannot be opened."""
    with _refusing(file):
        return pdf.page_count(file.data)


def first_page(file: File) -> tuple["Image", int]:
    """A picture of a PDF's first page, and the number of pages."""
    with _refusing(file):
        return pdf.first_page(file.data), pdf.page_count(file.data)


# Every model call of a conversation asks for the same text.
@cached(
    LRUCache(50 * MB, getsizeof=len),
    key=lambda file: (file.name, file.media_type, file.sha256),
    lock=threading.Lock(),
)
def extract_text(file: File) -> str:
    """The file's text, with a note in brackets for what was left out. Raises `UsageError` if it has none."""
    with _refusing(file):
        match kind := kind_of(file):
            case "pdf":
                text = pdf.read(file.data)
            case "office":
                text = office.read(file.data)
            case "image":
                text = _image_text(file.data)
            case "csv" | "text" if encoding := _encoding(file.data):
                text = file.data.decode(encoding, errors="replace")
            case _:
                raise ValueError("it is a binary file, which has no text to read.")
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
    return _plain_csv(text) if kind == "csv" else text


@contextmanager
def _refusing(file: File) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"Cannot use {file.name}: {error}") from None
    except ImportError as error:
        raise UsageError(
            f"Cannot use {file.name}: reading it needs {error.name}, which is not installed. "
            "This platform may have no wheel for it. Save the file as PDF, CSV or text."
        ) from None


def _encoding(data: bytes) -> str | None:
    import chardet

    data = data.replace(b"\x1b", b" ")  # The colour codes in a log do not make it binary.
    return chardet.detect(data, max_bytes=len(data) or 1, include_encodings=_ENCODINGS)["encoding"]


def _is_image(data: bytes) -> bool:
    from PIL import Image

    try:
        Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    except (OSError, ValueError, Image.DecompressionBombError):
        return False
    return True


def _image_text(data: bytes) -> str:
    from PIL import Image

    from graphtroupe.attachments import load_attachment

    if not ocr.is_installed():
        return f"[The image was left out, because OCR is not installed. {ocr.INSTALL}]"
    try:
        upright = load_attachment(data).data
    except UsageError as error:
        raise ValueError(str(error).partition(": ")[2]) from None
    text = ocr.read_page(Image.open(io.BytesIO(upright))) or "[No text found]"
    has_more = getattr(Image.open(io.BytesIO(data)), "is_animated", False)
    return f"[Read by OCR, which can make mistakes]\n{text}" + "\n[Later pages were left out]" * has_more


def _plain_csv(text: str) -> str:
    """With commas, and without the padding that spreadsheets add. What does not parse is left as it is."""
    first, _, rest = text.partition("\n")
    declared = first[4:] if first.startswith("sep=") and len(first) == 5 else ""  # A line for Excel.
    body = rest if declared else text

    def rows(separator: str) -> Iterator[list[str]]:
        for row in csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True):
            if any(cells := [cell.strip() for cell in row]):
                yield cells

    def regular_rows(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in islice(rows(separator), 100) if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0)

    separator = declared or max("\t;,", key=regular_rows)
    if not regular_rows(separator):
        return text
    plain = io.StringIO()
    try:
        width = max(place for row in rows(separator) for place, cell in enumerate(row, 1) if cell)
        csv.writer(plain, lineterminator="\n").writerows(row[:width] for row in rows(separator))
    except csv.Error:
        return text
    return plain.getvalue()
