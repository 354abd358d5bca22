import copy
import csv
import io
from importlib import resources

import pytest

from tests.support.documents import docx
from tests.support.scenarios import INVOICE, sign

SOUND, FAULTY = (str(resources.files("graphs") / name) for name in ("invoice.pdf", "invoice_faulty.pdf"))
AS_PRINTED = copy.deepcopy(INVOICE) | {"subtotal": 180, "tax": 36, "total": 216}
AS_PRINTED["lines"][1]["amount"] = 63


def invoice(*lines, total, currency="EUR", subtotal=None, tax=0):
    fields = ("description", "quantity", "unit_price", "amount")
    rows = [dict(zip(fields, line, strict=True)) for line in lines]
    return {"currency": currency, "lines": rows, "subtotal": subtotal, "tax": tax, "total": total}


def rows(result):
    return list(csv.reader(io.StringIO(result.files["invoice.csv"].data.decode("utf-8-sig"))))[1:]


def test_a_sound_invoice_is_read_once_and_comes_back_as_csv(start, server):
    result = start("invoice_checker").send("Check it.", attachments=[SOUND])
    assert result.reply == "The invoice adds up to 205.20 EUR. Its lines are in invoice.csv."
    assert server.agents == ["invoice-reader"]
    assert rows(result) == [
        ["Green tea, 1 kg", "4", "24.50", "98.00", "EUR"],
        ["Teapot", "3", "18.00", "54.00", "EUR"],
        ["Delivery", "1", "19.00", "19.00", "EUR"],
    ]


def test_a_faulty_invoice_gets_one_more_look_and_is_not_mended(start, server):
    result = start("invoice_checker", {"invoice-reader": [AS_PRINTED] * 2}).send("", attachments=[FAULTY])
    problem = "Line 2 says 63.00, but 3 × 18.00 is 54.00."
    assert result.state["problems"] == [problem] and problem in result.reply
    assert [problem in request.system for request in server.requests] == [False, True]
    assert rows(result)[1][3] == "63.00"


def test_a_model_that_mends_the_figures_is_caught(start):
    session = start("invoice_checker", {"invoice-reader": [AS_PRINTED, INVOICE]})
    result = session.send("Check it.", attachments=[FAULTY])
    assert "does not pass" in result.reply and "54.00 was read, but is not printed" in result.reply


def test_a_misread_picture_is_put_right_by_the_second_look(start):
    session = start("invoice_checker", {"invoice-reader": [INVOICE | {"total": 265.2}, INVOICE]})
    result = session.send("Check it.", attachments=[("photo.png", sign())])
    assert "adds up to 205.20 EUR" in result.reply and "only on a second reading" in result.reply


@pytest.mark.parametrize(
    ("printed", "read"),
    [
        ("0.10 0.20 0.30", invoice(("a", 1, 0.1, 0.1), ("b", 1, 0.2, 0.2), total=0.3)),
        ("3 x 0,335 = 1,01", invoice(("a", 3, 0.335, 1.01), total=1.01)),
        ("2 1.200,50 2 401,00", invoice(("a", 2, 1200.5, 2401), total=2401)),
        ("1.5 333 500", invoice(("a", 1.5, 333, 500), total=500, currency="JPY")),
        ("40 -5 35", invoice(("a", 1, 40, 40), ("Discount", 1, -5, -5), subtotal=40, total=35)),
    ],
)
def test_rounding_discounts_and_other_ways_to_write_figures_pass(start, printed, read):
    session = start("invoice_checker", {"invoice-reader": [read]})
    assert session.send("Check it.", attachments=[("a.docx", docx(printed))]).state["problems"] == []


def test_a_cent_too_much_is_found(start):
    read = invoice(("a", 1, 10, 10), subtotal=10.01, tax=2, total=12.01)
    result = start("invoice_checker", {"invoice-reader": [read] * 2}).send("10, 10.01, 2, 12.01")
    assert result.state["problems"] == [
        "The subtotal says 10.01, but the lines come to 10.00.",
        "The total says 12.01, but lines and tax come to 12.00.",
    ]


def test_a_cell_that_begins_like_a_formula_stays_text(start):
    read = invoice(("=1+1", 1, 5, 5), ("\t@a;=b", 1, -2, -2), total=3, currency="+E")
    result = start("invoice_checker", {"invoice-reader": [read]}).send("5 -2 3")
    assert rows(result) == [["'=1+1", "1", "5.00", "5.00", "'+E"], ["'@a;'=b", "1", "-2.00", "-2.00", "'+E"]]


def test_without_an_invoice_there_is_no_file(start):
    session = start("invoice_checker", {"invoice-reader": [INVOICE, invoice(total=0)]})
    session.send("Check it.", attachments=[SOUND])
    result = session.send("Thank you.")
    assert result.reply.startswith("I found no invoice") and not result.files
