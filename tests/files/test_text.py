import io
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest
from openpyxl.comments import Comment
from PIL import Image

from graphtroupe import File
from graphtroupe.attachments import load_file
from graphtroupe.errors import UsageError
from graphtroupe.files.text import check, extract_text
from tests.support.documents import archive, docx, pdf, stream, xlsx
from tests.support.scenarios import sign

TABLE = 'item,price\nCafé crème,3.50\n"Tea, green",2\n'
LOCKED = f"<< /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >>"


@pytest.fixture(autouse=True)
def nothing_remembered():
    extract_text.cache_clear()


def scan(pages=1):
    file, image = io.BytesIO(), Image.open(io.BytesIO(sign()))
    image.save(file, "PDF", save_all=True, append_images=[image] * (pages - 1))
    return file.getvalue()


SAVED = {
    "clean": TABLE.encode(),
    "byte order mark": TABLE.encode("utf-8-sig"),
    "Windows": TABLE.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": TABLE.replace("\n", "\r").encode(),
    "separate accents": unicodedata.normalize("NFD", TABLE).encode(),
    "Unicode text": "item\tprice\r\nCafé crème\t3.50\r\nTea, green\t2".encode("utf-16"),
    "semicolons": "item;price;\nCafé crème;3.50;\n\nTea, green;2;\n;;\n".encode(),
    "a line for Excel": "sep=|\nitem|price\nCafé crème|3.50\nTea, green|2\n".encode(),
    "quoted and spaced": '"item", "price"\n"Café crème", "3.50"\n  \n"Tea, green", "2"\n'.encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_same_text_however_it_was_saved(form):
    assert File("prices.CSV", SAVED[form]).text() == TABLE


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a,b\n伦敦北京,2\n", "gbk"),
        ("имя,цена\nЧай чёрный,3\n", "cp1251"),
        ("£5 naïve", "cp1252"),
        ("\x1b[31mfailed\x1b[0m 👩‍🎨\n", "utf-8"),
        ("BMW and %PDF-1.4", "utf-8"),
        ("", "utf-8"),
    ],
)
def test_text_is_read_as_it_was_written(text, encoding):
    assert File("notes.txt", text.encode(encoding)).text() == text


def test_decimal_commas_and_an_open_quote_lose_nothing():
    assert File("a.csv", "1,5;2,5\n3,5;4\n").text() == '"1,5","2,5"\n"3,5",4\n'
    assert File("a.csv", 'a,b\n"x,2\n3,4\n').text() == 'a,b\n"x,2\n3,4\n'


def test_a_pdf_keeps_its_pages_and_rows_on_many_threads():
    files = [File("a.pdf", pdf([f"Café {n}", ["Tea", "2", "3.50"]], ["End"])) for n in range(40)]
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(File.text, files))
    assert texts == [f"[Page 1]\nCafé {n}\nTea 2 3.50\n\n[Page 2]\nEnd" for n in range(40)]


def test_what_was_typed_onto_a_pdf_is_read():
    entries = "/Subtype /Form /BBox [0 0 200 20] /Resources << /Font << /F1 3 0 R >> >>"
    typed = stream("BT /F1 12 Tf 2 5 Td (Paid in cash) Tj ET", entries)
    note = "/Annots [<< /Type /Annot /Subtype /FreeText /Rect [60 600 260 620] /AP << /N 4 0 R >> >>]"
    assert File("a.pdf", pdf(["Bill"], page_extra=note, objects=[typed])).text() == "Bill\nPaid in cash"


def test_without_ocr_the_text_says_which_pages_were_left_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    text = File("scan.pdf", scan(2)).text()
    assert all(f"Page {n} is a scan and was left out, because OCR is not installed" in text for n in (1, 2))
    assert "left out, because OCR is not installed" in File("sign.png", sign()).text()


@pytest.mark.slow
def test_scans_and_images_go_through_ocr_up_to_the_limit(monkeypatch):
    monkeypatch.setattr("graphtroupe.files.pdf.MAX_OCR_PAGES", 1)
    text = File("scan.pdf", scan(2)).text()
    assert "GARAGE SALE" in text and "Page 2 is a scan and was left out, because OCR reads at most 1" in text
    assert "GARAGE SALE" in File("sign.dat", sign()).text()


def test_a_document_keeps_its_footer_and_counts_its_images():
    data = docx("Dear 伦敦", footer="VAT no. 12", parts={"word/media/image1.png": sign()})
    assert (
        File("a.docx", data).text() == "Dear 伦敦\n\n[Footer: VAT no. 12]\n\n[Images that were left out: 1]"
    )


def test_a_workbook_says_all_that_it_leaves_out():
    def change(book):
        book.active.row_dimensions[3].hidden = True
        book.active["A2"].comment = Comment("Ask for a discount", "buyer")
        book.create_sheet("Margins").sheet_state = "hidden"

    text = File("a.xlsx", xlsx(["item", "n", "twice"], ["Tea", 2, "=B2*2"], ["Old", 1], change=change)).text()
    assert "| Tea | 2 |" in text
    assert text.split("\n\n")[-4:] == [
        "[Comment: Ask for a discount]",
        "[Hidden sheets that were left out: Margins]",
        "[Hidden rows were left out]",
        "[Blank above, because the file stores no value for their formulas: C2=B2*2]",
    ]


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.xlsx", "a.csv", "a.txt", "a"])
def test_content_decides_and_not_the_extension(name):
    for data in (pdf(["Green tea"]), docx("Green tea"), xlsx(["Green tea"]), b"Green tea"):
        check(File(name, data))
        assert "Green tea" in File(name, data).text()


def test_only_a_real_pdf_is_attached_as_one():
    for name in ("a.png", "a.docx", "a.txt"):
        assert load_file((name, pdf(["Tea"]))).media_type == "application/pdf"
    assert load_file(("a.pdf", b"<p>Not found</p>")).media_type == "text/plain"
    assert load_file(("a.pdf", docx("Tea"))).media_type == "application/vnd.ms-office"


REFUSED = {
    "empty.txt": (lambda: b"", "empty"),
    "large.txt": (lambda: b"a" * (20 * 2**20 + 1), "larger than 20 MB"),
    "locked.pdf": (
        lambda: pdf(["a"], objects=[LOCKED], trailer="/Encrypt 4 0 R /ID [<00> <00>]"),
        "encrypted",
    ),
    "locked.docx": (
        lambda: b"\xd0\xcf\x11\xe0" + bytes(600) + "EncryptedPackage".encode("utf-16-le"),
        "encrypted",
    ),
    "cut.pdf": (lambda: pdf(["a"])[:200], "damaged"),
    "cut.docx": (lambda: docx("a")[:300], "damaged"),
    "zeros.xlsx": (lambda: bytes(500), "damaged"),
    "long.pdf": (lambda: pdf(*[[]] * 2001), "more than 2,000 pages"),
    "bomb.docx": (lambda: docx("a", parts={"word/media/a": bytes(101 * 2**20)}), "more than 100 MB"),
    "many.zip": (lambda: archive(dict.fromkeys(map(str, range(10_001)), b"")), "10,000 files"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_by_name(name):
    make, cause = REFUSED[name]
    with pytest.raises(UsageError, match=f"Cannot use {name}: .*{cause}"):
        check(File(name, make()))


@pytest.mark.parametrize("data", [bytes(range(256)), archive({"a.txt": "a"})], ids=["binary", "archive"])
def test_an_unknown_kind_can_be_attached_but_has_no_text(data):
    check(File("a.bin", data))
    with pytest.raises(UsageError, match=r"a\.bin: it is a binary file"):
        File("a.bin", data).text()


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "anydoc", None)
    with pytest.raises(UsageError, match=r"a\.docx: reading it needs anydoc"):
        File("a.docx", docx("a")).text()
