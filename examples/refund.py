"""A refund tool that waits for a person above an amount, and never pays twice.

graphtroupe run examples/refund.py "Refund 250 for order A-17" --thread demo
graphtroupe resume --thread demo --approve

There is no shop behind it: a refund is a row in refunds.db, in the working folder.
"""

import sqlite3
from contextlib import closing
from typing import Annotated, Any

from pydantic import Field

from graphtroupe import Agent, Context, Sequential, Tool, build

APPROVAL_ABOVE = 100


def refund(order: str, amount: Annotated[float, Field(gt=0)], context: Context) -> dict[str, Any]:
    """Pay an amount back to the customer who placed an order."""
    # A call that is repeated after a crash has the same id. A payment service would take it as
    # its idempotency key.
    with closing(sqlite3.connect("refunds.db")) as ledger, ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS refunds (id TEXT PRIMARY KEY, item TEXT, amount REAL)")
        ledger.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (context.call_id, order, amount))
        paid = ledger.execute("SELECT item, amount FROM refunds WHERE id = ?", (context.call_id,)).fetchone()
    return {"order": paid[0], "refunded": paid[1]}


clerk = Agent(
    "refund-clerk",
    "Handle the customer's request with the refund tool. Then state what was refunded, or why nothing was.",
    tools=[Tool(refund, approval=lambda amount: amount > APPROVAL_ABOVE)],
    output_key="outcome",
)
writer = Agent("reply-writer", "Write the customer a short, polite reply that says only this: {outcome}")

graph = build(Sequential("refunds", [clerk, writer]))
