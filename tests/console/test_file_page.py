import pytest

from tests.console.test_page import drawn, press, say, text_of, visit
from tests.support.documents import docx

pytestmark = pytest.mark.usefixtures("provider")

MAKER = """
from graphtroupe import Context, File, Step, build

def make(context: Context) -> File:
    return File(context.message, "<svg onload='alert(1)'><b>bold</b></svg>")

graph = build(Step("make", make, output_key="made"))
"""


def markup_of(page):
    return "".join(element.proto.body for element in page.get("html"))


def downloads(page):
    return [button for button in page.get("download_button") if button.label == "Download"]


def test_each_sample_brings_its_own_invoice_and_the_csv_is_shown():
    page = press(visit("invoice_checker"), "Check a sample invoice that has a mistake.")
    assert "54.00 was read, but is not printed" in text_of(page)  # The script reads the sound one.
    assert "<td>Teapot</td><td>3</td>" in markup_of(page)
    assert len(downloads(page)) == 2


def test_an_attached_document_is_read_only_when_its_preview_is_opened():
    page = visit("science_teacher")
    page.chat_input[0].upload("notes.docx", docx("Green tea"), "application/octet-stream")
    assert "Green tea" not in text_of(say(page, "Read this."))
    (button,) = downloads(page)
    page.session_state[button.key.replace("download", "preview")] = True
    assert "Green tea" in text_of(drawn(page))


def test_a_page_and_its_name_stay_text(tmp_path):
    (tmp_path / "maker.py").write_text(MAKER)
    page = say(visit("maker.py"), "![x](y) <img>.svg")
    assert "&lt;svg onload" in markup_of(page) and "<svg onload" not in markup_of(page)
    labels = [box.label for box in (*page.expander, *page.status)]
    assert r"\!\[x\]\(y\) \<img\>\.svg · 40 bytes" in labels
