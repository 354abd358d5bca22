"""A shop's desk: a model sorts each message, and code sends it to sales, tracking or returns.

The shop is made up, and each conversation has its own copy of it.
"""

import re
from typing import Literal

from pydantic import BaseModel

from graphtroupe import Agent, Ask, Context, Sequential, Step, Switch, Tool, build
from tools import shop

LARGE_REFUND = 100  # Dollars.
CART = {"cart": list[shop.Line]}
ORDERS = {"orders": list[shop.Order]}


class Ticket(BaseModel):
    kind: Literal["buy", "track", "return"]
    order: int | None = None


def order_is_given(ticket: Ticket, context: Context) -> bool:
    # A number that the model guessed must not lead to a refund.
    return str(ticket.order) in re.findall(r"\d+", context.message)


def given_order(ticket: Ticket) -> int:
    assert ticket.order is not None
    return ticket.order


triage = Agent(
    "triage",
    "Sort the customer's latest message. Its kind is track if it asks where an order is, and return if it "
    "asks to send an order back or for a refund. Everything else is buy: products, the cart, removing "
    "an item from the cart, checking out. Give the order's number only if that message has one.",
    output_schema=Ticket,
    output_key="ticket",
    history=2,
)

seller = Agent(
    "seller",
    "Help the customer to buy. You do not know the shop's products or prices, so call search_products "
    "before you name any. Call add_item or remove_item to change the cart, and checkout when the customer "
    "says so. The cart now holds: {cart}",
    tools=[
        shop.search_products,
        Tool(shop.add_item, writes=CART),
        Tool(shop.remove_item, writes=CART),
        Tool(shop.checkout, writes=CART | ORDERS),
    ],
)

tracker = Agent(
    "order-tracker",
    "Say where the customer's order is, with look_up_order. If you do not know its number, ask for it.",
    tools=[shop.look_up_order],
)

clerk = Agent(
    "returns-clerk",
    "The customer wants to return this order: {purchase}\n"
    "If it exists and is not yet refunded, call refund with its number and total. Then say what happened.",
    tools=[Tool(shop.refund, writes=ORDERS, approval=lambda amount: amount > LARGE_REFUND)],
)

ask = Ask("ask-order", "What is the order's number?", output_key="order", output_schema=int)
take = Step("take-order", given_order, output_key="order")
which = Switch("order-given", on=order_is_given, cases={True: take, False: ask})
find = Step("find-order", shop.look_up_order, output_key="purchase")
returns = Sequential("returns", [which, find, clerk])

route = Switch("route", on="ticket.kind", cases={"buy": seller, "track": tracker, "return": returns})
root = Sequential("shop-desk", [triage, route])

graph = build(
    root,
    instruction="When an order is placed or refunded, add that this shop is only a demonstration. "
    "Quote prices and totals from the tools, and never work them out. Be brief, in the customer's language.",
    keep=["cart", "orders"],
    initial={"cart": [], "orders": shop.ORDERS},
)
