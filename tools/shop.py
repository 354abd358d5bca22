"""A small shop whose products and orders are made up. Nothing is charged or sent.

Each call opens a SQLite database in memory, and fills it from `PRODUCTS` and the conversation's
`orders` key. So every conversation has its own shop, which is stored, forked and deleted with it.
A sale is a write to that key, which happens exactly once. A real shop would come in `context.deps`,
and would store `context.call_id` with each sale to recognise a call that is repeated after a crash.
"""

import sqlite3
from contextlib import closing
from typing import Any, Literal

from pydantic import BaseModel, PositiveInt

from graphtroupe import Context


class Line(BaseModel):
    sku: str
    quantity: PositiveInt


class Order(BaseModel):
    number: int
    status: Literal["placed", "shipped", "delivered", "refunded"]
    lines: list[Line]


NOTE = "This shop is made up. Nothing is charged or sent."

# The sku, name, category, price in cents, and stock before any order.
PRODUCTS = [
    ("T1", "Green tea", "tea", 650, 22),
    ("T2", "Black tea", "tea", 580, 15),
    ("T3", "Mint tea", "tea", 495, 8),
    ("C1", "Coffee beans", "coffee", 1190, 13),
    ("C2", "Espresso machine", "coffee", 24900, 3),
    ("K1", "Steel kettle", "kitchen", 3900, 5),
    ("K2", "Stoneware mug", "kitchen", 1200, 10),
]
ORDERS = [
    Order(number=1001, status="delivered", lines=[Line(sku="T1", quantity=2)]),
    Order(number=1002, status="delivered", lines=[Line(sku="C2", quantity=1)]),
    Order(number=1003, status="shipped", lines=[Line(sku="K1", quantity=1), Line(sku="C1", quantity=1)]),
]

_SCHEMA = """
CREATE TABLE products (sku TEXT PRIMARY KEY, name TEXT, category TEXT, cents INTEGER, bought INTEGER);
CREATE TABLE sales (sku TEXT, quantity INTEGER);
CREATE VIEW shelf AS SELECT sku, name, category, cents, bought - coalesce(sum(quantity), 0) AS stock
    FROM products LEFT JOIN sales USING (sku) GROUP BY sku ORDER BY products.rowid;
"""


def search_products(query: str, context: Context) -> dict[str, Any]:
    """Find products, with their sku, price and stock. If none matches, all are listed.

    Args:
        query: A word or two in English, such as "tea".
    """
    shelf = _shelf(context).values()
    words = [word.removesuffix("s") for word in query.lower().split() if len(word) > 1]
    hits = [row for row in shelf if any(w in "{sku} {name} {category}".format(**row).lower() for w in words)]
    products = [
        {"sku": row["sku"], "name": row["name"], "price": _dollars(row["cents"]), "stock": row["stock"]}
        for row in hits or shelf
    ]
    return {"matches" if hits else "no_match_so_all_products": products, "note": NOTE}


def add_item(sku: str, context: Context, quantity: PositiveInt = 1) -> dict[str, Any]:
    """Put a product in the cart, by the sku that search_products gave."""
    cart, sku = _cart(context), sku.strip().upper()
    cart[sku] = cart.get(sku, 0) + quantity
    _check_stock(cart, context)
    return _save_cart(cart, context)


def remove_item(sku: str, context: Context, quantity: PositiveInt | None = None) -> dict[str, Any]:
    """Take a product out of the cart: all of it, unless a quantity is given."""
    cart, sku = _cart(context), sku.strip().upper()
    if sku not in cart:
        raise ValueError(f"{sku} is not in the cart, which holds: {', '.join(cart) or 'nothing'}.")
    cart[sku] -= quantity or cart[sku]
    return _save_cart(cart, context)


def checkout(context: Context) -> dict[str, Any]:
    """Order everything in the cart. Call it only when the customer says to."""
    cart, orders = _cart(context), _orders(context)
    if not cart:
        raise ValueError("The cart is empty, so nothing was ordered.")
    _check_stock(cart, context)
    order = Order(number=max(orders, default=1000) + 1, status="placed", lines=context.keys["cart"])
    context.set("orders", [*orders.values(), order])
    context.set("cart", [])
    return look_up_order(order.number, context)


def look_up_order(order: int, context: Context) -> dict[str, Any]:
    """Get an order's status, items and total, by its number."""
    found = _orders(context).get(order)
    if found is None:
        return {"error": f"There is no order {order}."}
    return {"order": order, "status": found.status, **_bill(found.lines, context), "note": NOTE}


def refund(order: int, amount: float, context: Context) -> dict[str, Any]:
    """Take a whole order back, and refund it.

    Args:
        order: The order's number.
        amount: The order's total, in dollars.
    """
    found, orders = look_up_order(order, context), _orders(context)
    if "error" in found:
        return found
    if found["status"] == "refunded":
        raise ValueError(f"Order {order} has been refunded already.")
    # The amount is there for the person who approves. A lower one must not get round that approval.
    if f"${amount:.2f}" != found["total"]:
        raise ValueError(f"Only the whole of order {order} can be refunded, which is {found['total']}.")
    orders[order].status = "refunded"
    context.set("orders", list(orders.values()))
    return look_up_order(order, context)


def describe_cart(context: Context) -> dict[str, Any]:
    """The cart's items, in the order in which they were added, and its total."""
    return _bill([Line(**line) for line in context.keys["cart"]], context)


def _cart(context: Context) -> dict[str, int]:
    return {line["sku"]: line["quantity"] for line in context.keys["cart"]}


def _save_cart(cart: dict[str, int], context: Context) -> dict[str, Any]:
    context.set("cart", [Line(sku=sku, quantity=count) for sku, count in cart.items() if count > 0])
    return {"cart": describe_cart(context)}


def _orders(context: Context) -> dict[int, Order]:
    return {order["number"]: Order(**order) for order in context.keys["orders"]}


def _shelf(context: Context) -> dict[str, sqlite3.Row]:
    sold = [line for order in _orders(context).values() if order.status != "refunded" for line in order.lines]
    with closing(sqlite3.connect(":memory:")) as shop:
        shop.row_factory = sqlite3.Row
        shop.executescript(_SCHEMA)
        shop.executemany("INSERT INTO products VALUES (?, ?, ?, ?, ?)", PRODUCTS)
        shop.executemany("INSERT INTO sales VALUES (?, ?)", [(line.sku, line.quantity) for line in sold])
        return {row["sku"]: row for row in shop.execute("SELECT * FROM shelf")}


def _check_stock(cart: dict[str, int], context: Context) -> None:
    shelf = _shelf(context)
    for sku, quantity in cart.items():
        if sku not in shelf:
            known = ", ".join(f"{row['sku']} ({row['name']})" for row in shelf.values())
            raise ValueError(f"No product has the sku {sku}. Use one of: {known}.")
        if quantity > shelf[sku]["stock"]:
            raise ValueError(f"The stock of {shelf[sku]['name']} is {shelf[sku]['stock']}, not {quantity}.")


def _bill(lines: list[Line], context: Context) -> dict[str, Any]:
    shelf = _shelf(context)
    costs = [shelf[line.sku]["cents"] * line.quantity for line in lines]
    items = [
        {**line.model_dump(), "name": shelf[line.sku]["name"], "cost": _dollars(cost)}
        for line, cost in zip(lines, costs, strict=True)
    ]
    return {"items": items, "total": _dollars(sum(costs))}


def _dollars(cents: int) -> str:
    return f"${cents // 100}.{cents % 100:02}"
