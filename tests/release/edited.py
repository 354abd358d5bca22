"""The graphs of the stored samples, after edits that their paused turns cannot survive."""

from graphtroupe import ForEach, Sequential, Step, build
from tests.release.teams import Order, agent, amounts, payer, taker

in_items = build(
    Sequential(
        "in-items",
        [
            taker,
            Step("split", amounts, output_key="amounts"),
            ForEach("each", payer("cashier", "Pay {item}"), over="amounts"),
        ],
    )
)

team = Sequential(
    "cashier", [agent("filer", "File."), payer("clerk", "Pay 1")], description="Pays.", input_schema=Order
)
in_tool = build(agent("manager", "Delegate.", tools=[team]))

EDITS = {"in_items": (in_items, 'stopped before "clerk"'), "in_tool": (in_tool, 'tools of "cashier"')}
