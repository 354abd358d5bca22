"""The graphs that the cluster serves, beside the scenarios."""

import operator
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from langchain_core.messages import AIMessage
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import AfterValidator, BaseModel, SecretStr

from graphtroupe import (
    Agent,
    Ask,
    Context,
    File,
    History,
    Loop,
    Parallel,
    Sequential,
    Step,
    Tool,
    ask_model,
    ask_user,
    build,
)

STUCK = 13
"""Paying this amount does not return while the file MESSAGE.stuck exists."""


def pay(amount: int, context: Context) -> str:
    """Pay an amount."""
    with open("payments.txt", "a") as payments:
        payments.write(f"{context.message}: {amount}\n")
    while amount == STUCK and Path(f"{context.message}.stuck").exists():
        time.sleep(0.05)
    return "Paid."


def choose_file(topic: str = "") -> str:
    assert "/" not in topic
    return "allowed.txt"


def count(total: int = 0) -> int:
    return total + 1


relay = build(
    Sequential(
        "relay",
        [
            Agent("first", "Begin.", output_key="draft"),
            Agent("second", "Improve {draft}", output_key="better"),
            Agent("third", "Finish {better}"),
        ],
    )
)
chat = build(Agent("talker", "Talk."))
brief = build(Agent("clerk", "Help.", tools=[choose_file], history=History(turns=2, summarize=True)))
cashier = build(Agent("cashier", "Pay.", tools=[Tool(pay, approval=True)]))
memory = build(Agent("keeper", "Known: [{user:note?}]", output_key="user:note"))
fan = build(
    Parallel(
        "fan",
        [Sequential("long", [Agent("left", "Go."), Agent("further", "Go.")]), Agent("right", "Go.")],
    )
)
files = build(
    Sequential(
        "files", [Step("choose", choose_file, output_key="path"), Agent("reader", "Read {path} {topic?}")]
    ),
    inputs={"topic": str | None},
)
counting = build(Loop("counting", [Step("count", count, output_key="total")], max_iterations=30))


@dataclass
class Tone:
    tone: str = "plain"


class Notes(MessagesState):
    notes: Annotated[list[str], operator.add]


def _answer(state: Notes, runtime: Runtime[Tone]):
    name = interrupt("Your name?")
    tone = runtime.context.tone if runtime.context else "plain"
    reply = ask_model("scribe", f"Be {tone} to {name}.", state["messages"])
    return {"messages": [AIMessage(reply.text)], "notes": [name]}


def _linger(state: MessagesState):
    """Emits no event. It returns when the file MESSAGE.stuck, which it makes, is deleted."""
    stuck = Path(f"{state['messages'][-1].text}.stuck")
    stuck.touch()
    while stuck.exists():
        time.sleep(0.005)
    return {"messages": [AIMessage("Late.")]}


lingering = StateGraph(MessagesState).add_node("linger", _linger).add_edge(START, "linger").compile()
by_hand = StateGraph(Notes, Tone).add_node("answer", _answer).add_edge(START, "answer").compile()


async def _echo(state: MessagesState):
    return {"messages": [AIMessage(state["messages"][-1].text)]}


_echoing = StateGraph(MessagesState).add_node("echo", _echo).add_edge(START, "echo").compile()


async def _use_the_database(context: Context) -> str:
    """Blocks its event loop for a message that starts with "block"."""
    if context.message.startswith("block"):
        _linger({"messages": [AIMessage(context.message)]})
    await get_store().aput(("scratch",), context.message, {"text": "Kept."})
    kept = await get_store().aget(("scratch",), context.message)
    return (await _echoing.ainvoke({"messages": kept.value["text"]}))["messages"][-1].text


awaiting = build(Sequential("awaiting", [Step("use", _use_the_database), Step("again", _echoing)]))


class Card(BaseModel):
    limit: Annotated[int, AfterValidator(lambda euros: euros * 100)]
    pin: SecretStr


def read_card(card: Card) -> str:
    return f"{card.limit} {card.pin.get_secret_value()}"


cards = build(Step("read", read_card), inputs={"card": Card}, keep=["card"])

_asks = [
    Ask("many", "How many for {shop}?", output_key="count", output_schema=int),
    Agent("guide", "Ask.", tools=[ask_user]),
    Agent("payer", "Pay.", tools=[Tool(pay, approval=True)]),
]
form = build(
    Sequential("form", [Parallel("asks", _asks), Agent("closer", "Order {count}.")]), inputs={"shop": str}
)


def add_item(sku: str, context: Context) -> str:
    """Put a product in the cart."""
    context.set("cart", [*context.keys["cart"], sku])
    return "Added."


_add = Tool(add_item, writes={"cart": list[str]}, approval=lambda sku: sku == "gin")
basket = build(Agent("seller", "Cart: {cart}", tools=[_add]), keep=["cart"], initial={"cart": []})


def shout(name: str, context: Context) -> File:
    """Copy a file in capitals."""
    return File("loud.txt", context.files[name].text().upper())


copier = build(Agent("copier", "Copy.", tools=[shout], output_key="said"))
