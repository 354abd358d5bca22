"""Documents and workbooks as Markdown, by anydoc, with a note of all that it leaves out.

A file that cannot be read raises `ValueError`, with the cause and the fix.
"""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree

from graphtroupe.common.reading import MB

MAX_EXPANDED = 100 * MB
MAX_PARTS = 10_000

_DAMAGED = "it is damaged. Save or download it again."
_SIDE_TEXT = re.compile(r"(?:word|xl)/(?:comments/)?(header|footer|comment)s?\d*\.xml")
_HIDDEN = re.compile(rb"""<(?:\w+:)?(row|col)\s[^<>]*?\bhidden=["'](?:1|true)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")


def is_document(data: bytes) -> bool:
    """Whether an archive, an OLE container or RTF holds a document. Refuses an archive past the limits."""
    if data.startswith(b"{\\rtf"):
        return True
    if data.startswith(b"\xd0\xcf\x11\xe0"):  # Office wraps an encrypted DOCX or XLSX in this, too.
        streams = ("EncryptedPackage", "WordDocument", "Workbook", "PowerPoint Document")
        return any(name.encode("utf-16-le") in data for name in streams)
    if not data.startswith(b"PK\x03\x04"):
        return False
    with _archive(data) as archive:
        names = archive.namelist()
    return "mimetype" in names or any(name.startswith(("word/", "xl/", "ppt/")) for name in names)


def read(data: bytes) -> str:
    import anydoc

    try:
        # Never `ocr="hosted"`, which uploads the file.
        text = anydoc.to_markdown_bytes(data).strip()
    except anydoc.ResourceLimitError as error:
        raise ValueError(f"it is too large to read ({error.limit}). Split it.") from None
    except anydoc.ConvertError as error:
        if isinstance(error, anydoc.EncryptedError) or "EncryptedPackage".encode("utf-16-le") in data:
            raise ValueError("it is encrypted. Save a copy without the password.") from None
        raise ValueError(_DAMAGED) from None
    notes = ["An older or open format: images, comments and hidden parts, if any, were left out"]
    if data.startswith(b"PK"):
        with _archive(data) as archive:
            if "mimetype" not in archive.namelist():
                notes = [*_side_text(archive), *_left_out(archive)]
    return "\n\n".join([text or "[No text found]", *(f"[{note}]" for note in notes)])


@contextmanager
def _archive(data: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            parts = archive.infolist()
            if len(parts) > MAX_PARTS or sum(part.file_size for part in parts) > MAX_EXPANDED:
                raise ValueError(
                    f"it expands to more than {MAX_EXPANDED // MB} MB or {MAX_PARTS:,} files. Split it."
                )
            if any(part.flag_bits & 1 for part in parts):
                raise ValueError("it is encrypted. Save a copy without the password.")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ElementTree.ParseError):
        raise ValueError(_DAMAGED) from None


def _part(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as part:  # A size is given, because the archive may understate its own.
        return part.read(archive.getinfo(name).file_size)


def _side_text(archive: zipfile.ZipFile) -> Iterator[str]:
    """A sender's name or a page's total often stands in a header or a footer."""
    for name in sorted(archive.namelist()):
        if found := _SIDE_TEXT.fullmatch(name):
            root = ElementTree.fromstring(_part(archive, name))
            holders = root.findall(".//{*}p") or root.findall(".//{*}comment")
            lines = ("".join(run.text or "" for run in each.iterfind(".//{*}t")) for each in holders)
            if text := " / ".join(filter(None, lines)):
                yield f"{found[1].capitalize()}: {text}"


def _left_out(archive: zipfile.ZipFile) -> Iterator[str]:
    names = archive.namelist()
    for what, pattern in (
        ("Images", r"\w+/media/.+"),
        ("Charts", r"(word|xl)/charts/chart[^/]*\.xml"),
        ("Embedded files", r"\w+/embeddings/.+"),
    ):
        if count := sum(bool(re.fullmatch(pattern, name)) for name in names):
            yield f"{what} that were left out: {count}"
    if "xl/workbook.xml" not in names:
        return
    sheets = ElementTree.fromstring(_part(archive, "xl/workbook.xml")).iterfind(".//{*}sheet")
    if hidden := [sheet.get("name", "") for sheet in sheets if sheet.get("state", "visible") != "visible"]:
        yield f"Hidden sheets that were left out: {', '.join(hidden)}"
    kinds: set[bytes] = set()
    formulas: list[str] = []
    for name in names:
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
            kinds.update(_HIDDEN.findall(sheet := _part(archive, name)))
            formulas += _uncalculated(sheet) if _FORMULA.search(sheet) else ()
    for kind in sorted(kinds):
        yield f"Hidden {'rows' if kind == b'row' else 'columns'} were left out"
    if formulas:
        some = ", ".join(formulas[:20]) + f" and {len(formulas) - 20:,} more" * (len(formulas) > 20)
        yield f"Blank above, because the file stores no value for their formulas: {some}"


def _uncalculated(sheet: bytes) -> Iterator[str]:
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        if element.tag.endswith("}row"):
            for cell in element:
                formula, value = cell.findtext("{*}f"), cell.findtext("{*}v")
                if formula is not None and not value and not (value == "" and cell.get("t") == "str"):
                    yield f"{cell.get('r', '')}={formula}".rstrip("=")
            element.clear()
