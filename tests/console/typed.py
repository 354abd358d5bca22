"""Graphs with typed arguments and inputs, for the console's tests."""

PAYROLL = '''
import datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from graphtroupe import Agent, Tool, build


class Line(BaseModel):
    sku: str
    count: Annotated[int, Field(ge=1)]

    @field_validator("sku")
    @classmethod
    def known(cls, sku):
        if sku == "none":
            raise ValueError("there is no such product")
        return sku


class Address(BaseModel):
    city: str
    forward_to: "Address | None" = None


def pay(
    account: int,
    amount: Annotated[Decimal, Field(gt=0)],
    rate: float,
    currency: Literal["EUR", "USD"],
    due: datetime.date,
    urgent: bool,
    tags: list[str],
    lines: list[Line],
    memo: str | None = None,
    address: Address | None = None,
) -> str:
    """Pay a bill.

    Args:
        account: The payee's <b>account</b> number.
    """
    given = dict(locals(), lines=[(line.sku, line.count) for line in lines], address=address and address.city)
    Path("paid.txt").write_text(repr({k: str(v) if k in ("amount", "due") else v for k, v in given.items()}))
    return "Paid."


graph = build(Agent("clerk", "Pay.", tools=[Tool(pay, approval=True)]))
'''
BILL = {
    "account": 12345678901234567890123,
    "amount": "1234567890123456789.10",
    "rate": 0.1 + 0.2,
    "currency": "EUR",
    "due": "2026-03-31",
    "urgent": False,
    "tags": ["q1", "![x](y) <b>"],
    "lines": [{"sku": "tea", "count": 2}, {"sku": "pot", "count": 1}],
    "memo": "First\r\nsecond ",
}
PAID = {**BILL, "lines": [("tea", 2), ("pot", 1)], "address": None}

ECHO = """from graphtroupe import Step, build
graph = build(Step("times", lambda word, times: word * times), inputs={"word": str, "times": int})
"""
