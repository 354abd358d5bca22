"""A function tool. Its signature and docstring tell the model how to call it."""

from graphtroupe import Agent, build
from tools.stocks import lookup_stock_ticker

root = Agent(
    "stock-agent",
    "Answer questions about share prices with lookup_stock_ticker. "
    "Give the listing that it matched, the price, the currency and the time. "
    "If it gives an error, say so; never guess a price. "
    "Answer in the user's language.",
    tools=[lookup_stock_ticker],
)

graph = build(root)
