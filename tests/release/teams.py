"""The graphs of the stored samples. Their names and prompts are in those files, so they stay as they are."""

from pydantic import BaseModel

from graphtroupe import Agent, ForEach, Loop, Parallel, Sequential, Step, Tool, build, exit_loop
from graphtroupe.testing import ScriptedModel, call

PAID = []


class Order(BaseModel):
    item: str
    amount: int


def pay(amount: int, note="") -> dict:
    """Pay an amount.

    Args:
        amount: In whole euros.
        note: Shown on the statement.
    """
    PAID.append(amount)
    return {"paid": amount}


def amounts(order: Order) -> list[int]:
    return [5, order.amount, 7]


def last(request):
    return str(request.messages[-1].text)


def take_order(request):
    return {"item": "tea", "amount": int(next(word for word in last(request).split() if word.isdigit()))}


def pay_then_tell(request):
    if request.messages[-1].type == "tool":
        return f"Result: {last(request)}"
    return call("pay", amount=int(request.system.split()[-1]))


def delegate(request):
    if request.messages[-1].type == "tool":
        return f"Heard: {last(request)}"
    return call("cashier", **take_order(request))


def echo(request):
    return request.system.splitlines()[-1]


MODEL = ScriptedModel(
    {
        "taker": take_order,
        "clerk": pay_then_tell,
        "cashier": pay_then_tell,
        "manager": delegate,
        "reception": lambda request: call("transfer_to_agent", agent_name="expert"),
        "reviewer": lambda request: ["Good.", call("exit_loop")],
        **dict.fromkeys(["greeter", "filer", "closer", "expert"], echo),
    }
)


def agent(name, instruction, **options):
    return Agent(name, instruction, model=MODEL, **options)


def payer(name, instruction, **options):
    return agent(name, instruction, tools=[Tool(pay, approval=lambda amount: amount > 100)], **options)


taker = agent("taker", "Take the order. { order? }", output_schema=Order, output_key="order")

in_branch = build(
    Sequential(
        "in-branch",
        [
            taker,
            Parallel(
                "both",
                [
                    Sequential(
                        "paying",
                        [
                            payer("clerk", "Pay {order.amount}", output_key="receipt"),
                            agent("filer", "Filed {receipt}", output_key="filed"),
                        ],
                    ),
                    agent("greeter", "Hello{user:name?}", output_key="user:name"),
                ],
            ),
            Loop("review", [agent("reviewer", "Review {filed}", tools=[exit_loop])], max_iterations=2),
            agent("closer", "{user:name}. {filed}"),
        ],
    ),
    keep=["order"],
)

in_items = build(
    Sequential(
        "in-items",
        [
            taker,
            Step("split", amounts, output_key="amounts"),
            ForEach("each", payer("clerk", "Pay {item}"), over="amounts", output_key="receipts"),
            agent("closer", "{receipts}"),
        ],
    ),
    keep=["order"],
)

in_tool = build(
    agent(
        "manager",
        "Delegate.",
        tools=[payer("cashier", "Pay {amount}", input_schema=Order, description="Pays.")],
    )
)

handed_over = build(
    agent("reception", "Route.", sub_agents=[agent("expert", "An expert here.", description="Knows.")])
)

PAUSED = ("in_branch", "in_items", "in_tool")
MESSAGES = ("Pay 20 now", "Pay 250 now")

FINISHED = {
    "in_branch": ('HelloHello. Filed Result: {"paid": 250}', [250]),
    "in_items": (
        r'["Result: {\"paid\": 5}", "Result: {\"paid\": 250}", "Result: {\"paid\": 7}"]',
        [250, 7],
    ),
    "in_tool": ('Heard: Result: {"paid": 250}', [250]),
}
"""The reply once the waiting call is approved, and what is paid from then on."""
