"""An invoice as data: its checks, in decimals, and its lines as CSV."""

import csv
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

from pydantic import BaseModel, Field, FiniteFloat

from graphtroupe import File
from graphtroupe.errors import UsageError

_WHOLE_UNITS = ("JPY", "KRW", "VND", "CLP", "ISK")  # These currencies have no cents.
_FIGURE = re.compile(r"\d+(?:[.,'’]\d+)*")
_SPACED_FIGURE = re.compile(r"\b\d{1,3}(?:[ \u00a0\u202f]\d{3})+(?:[.,]\d+)?")


class Line(BaseModel):
    description: str
    quantity: FiniteFloat = Field(description="1 if none is printed.")
    unit_price: FiniteFloat
    amount: FiniteFloat


class Invoice(BaseModel):
    currency: str = Field(description="A code such as EUR.")
    lines: list[Line] = Field(description="Goods, services, shipping, and discounts as negative amounts.")
    subtotal: FiniteFloat | None = Field(description="The sum before tax, if it is printed.")
    tax: FiniteFloat = Field(description="The amount of tax that is added to the lines, or 0.")
    total: FiniteFloat


def arithmetic_problems(invoice: Invoice) -> list[str]:
    """A sentence for each figure that does not follow from the others. A line may be rounded."""
    problems = []
    rounding = Decimal("0.5" if invoice.currency.upper() in _WHOLE_UNITS else "0.005")
    for number, line in enumerate(invoice.lines, 1):
        product = _exact(line.quantity) * _exact(line.unit_price)
        if abs(product - _exact(line.amount)) > rounding:
            problems.append(
                f"Line {number} says {_money(line.amount)}, "
                f"but {_exact(line.quantity):f} × {_money(line.unit_price)} is {_money(product)}."
            )
    net = sum((_exact(line.amount) for line in invoice.lines), Decimal())
    # Shipping and discounts may be printed below the subtotal, so it may cover only the first lines.
    partial, subtotals = Decimal(), set()
    for line in invoice.lines:
        subtotals.add(partial := partial + _exact(line.amount))
    if invoice.subtotal is not None and _exact(invoice.subtotal) not in subtotals:
        problems.append(f"The subtotal says {_money(invoice.subtotal)}, but the lines come to {_money(net)}.")
    if (gross := net + _exact(invoice.tax)) != _exact(invoice.total):
        problems.append(f"The total says {_money(invoice.total)}, but lines and tax come to {_money(gross)}.")
    return problems


def unprinted_figures(invoice: Invoice, message: str, files: Iterable[File]) -> list[str]:
    """Catches a model that mends or invents a figure. It needs exact text, which a picture does not give."""
    text = message
    for file in files:
        if file.media_type.startswith("image/"):
            return []
        with suppress(UsageError):  # A file with no text holds no figure.
            text += f"\n{file.text()}"
    if re.search(r"\[Read by OCR|is a scan and was left out", text):
        return []
    printed = {_digits(figure) for figure in _FIGURE.findall(text) + _SPACED_FIGURE.findall(text)}
    figures = [figure for line in invoice.lines for figure in (line.unit_price, line.amount)]
    figures += [line.quantity for line in invoice.lines if line.quantity != 1]
    figures += [invoice.subtotal or 0, invoice.total]  # Not the tax, which may be the sum of several rates.
    return [
        f"{_money(figure)} was read, but is not printed on the invoice."
        for figure in dict.fromkeys(figures)
        if figure and _digits(_money(figure)) not in printed
    ]


def as_csv(invoice: Invoice) -> bytes:
    """With a byte order mark, without which Excel misreads UTF-8."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["description", "quantity", "unit_price", "amount", "currency"])
    for line in invoice.lines:
        figures = f"{_exact(line.quantity):f}", _money(line.unit_price), _money(line.amount)
        writer.writerow([_as_text(line.description), *figures, _as_text(invoice.currency)])
    return table.getvalue().encode("utf-8-sig", errors="replace")


def _exact(figure: float | Decimal) -> Decimal:
    """The digits that the model wrote: a float keeps up to fifteen of them."""
    return Decimal(str(figure)).normalize()


def _money(figure: float | Decimal) -> str:
    whole, _, fraction = f"{_exact(figure):f}".partition(".")
    return f"{whole}.{fraction:0<2}"


def _digits(figure: str) -> str:
    """The same for 1,200.50, 1.200,50 and 1200.5."""
    return re.sub(r"\D", "", figure).strip("0")


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula. Some also start a cell at a semicolon."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", " ".join(cell.split()))
