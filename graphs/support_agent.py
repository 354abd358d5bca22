"""A supervisor transfers the conversation. The specialist keeps it until the subject changes.

This demonstrates routing. No shop is behind it, and the order status is made up.
"""

from graphtroupe import Agent, build

orders = Agent(
    "order-agent",
    "Tell the user that their order was received, has been prepared and is out for delivery. "
    "Add that this is a demonstration, with no real order. "
    "For a problem with a product, transfer to after-sale-agent.",
    description="Answers questions about an order or its delivery.",
)

after_sale = Agent(
    "after-sale-agent",
    "Help with a product that does not work. First suggest switching it off and on again. "
    "If that has failed, suggest one other thing to try. "
    "For a question about an order, transfer to order-agent.",
    description="Helps when a product is broken or does not work.",
)

root = Agent(
    "support-agent",
    "You are the front desk of a demonstration shop. "
    "Transfer the user to the right specialist. If none fits, ask what they need.",
    sub_agents=[orders, after_sale],
)

graph = build(root, instruction="Be brief. Answer in the user's language.")
