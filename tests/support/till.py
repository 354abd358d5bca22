"""A graph with a `Switch`, writes, an exit from code and questions, for the fault harness.

The first turn buys four things, two to a reply. The second asks about them in two branches, and returns one.
Its `deps` is called just after each effect on the world, when the write is not stored yet.
"""

from typing import Literal

from pydantic import BaseModel

from examples.refund import refund
from graphtroupe import (
    Agent,
    Ask,
    Context,
    Hooks,
    Loop,
    Parallel,
    Sequential,
    Step,
    Switch,
    Tool,
    ask_user,
    build,
)
from tests.support.replies import call

KEYS_AT_THE_END = {"cart": ["cup", "tea", "cup"], "tool_calls": 4, "order": 7}


class Ticket(BaseModel):
    kind: Literal["buy", "return"]


def add_item(sku: str, context: Context) -> str:
    """Put a product in the cart."""
    return _change(context, f"+{sku}", [*context.keys["cart"], sku])


def remove_first(context: Context) -> str:
    """Take the first product out of the cart."""
    return _change(context, "-first", context.keys["cart"][1:])


def _change(context, entry, cart):
    refund(entry, 1, context)
    context.set("cart", cart)
    context.deps()
    return "Changed."


def count(context, *_):
    context.set("tool_calls", context.keys["tool_calls"] + 1)


def enough(cart: list[str], context: Context) -> None:
    if len(cart) >= 4:
        context.exit_loop()


CART = {"cart": list[str]}
counting = Hooks(after_tool=count, writes={"tool_calls": int})
seller = Agent("till-seller", "Cart: {cart}", tools=[Tool(add_item, writes=CART)], hooks=counting)
remover = Agent("till-remover", "Remove it.", tools=[Tool(remove_first, writes=CART)], description="Removes.")
clerk = Agent("till-clerk", "Returns.", tools=[ask_user, Tool(remover, reads=["cart"], writes=["cart"])])
cases = {
    "buy": Loop("shopping", [seller, Step("enough", enough)], max_iterations=5),
    "return": Parallel("returns", [Ask("which", "Which?", output_key="order", output_schema=int), clerk]),
}
triage = Agent("till-triage", "Cart: {cart}", output_schema=Ticket, output_key="ticket")
graph = build(
    Sequential("till", [triage, Switch("route", on="ticket.kind", cases=cases)]),
    keep=["cart", "tool_calls"],
    initial={"cart": [], "tool_calls": 0},
)


def script(request):
    last = request.last.name if request.last.role == "tool" else None
    match request.agent, last:
        case "till-triage", _:
            return '{"kind": "buy"}' if "Cart: []" in request.system else '{"kind": "return"}'
        case "till-seller", None:
            return call("add_item", sku="tea") + call("add_item", sku="cup")
        case "till-clerk", None:
            return call("ask_user", question="Why?")
        case "till-clerk", "ask_user":
            return call("till-remover", request="The first.")
        case "till-remover", None:
            return call("remove_first")
    return "Done."


def answer(question):
    """The first answer to "Which?" breaks its schema."""
    return "7" if "does not fit" in question else "It leaks."
