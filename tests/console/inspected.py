"""Graphs for the inspector's tests, as a user's files."""

from tests.support.providers import call

JUDGE = """
from pydantic import BaseModel
from graphtroupe import Agent, build

class Verdict(BaseModel):
    score: int

graph = build(Agent("critic", "Judge.", output_schema=Verdict, output_key="verdict"))
"""
SHOP = '''
from graphtroupe import *

def add(item: str, context: Context) -> File:
    """Add to the cart."""
    context.set("cart", [*context.keys["cart"], item])
    return File(f"{item}.txt", b"A receipt.")

def greet(context):
    context.set("tier", "gold")

seller = Agent(
    "seller",
    "Sell in {currency}, order {order}.",
    tools=[Tool(add, writes={"cart": list[str]})],
    hooks=Hooks(before_agent=greet, writes={"tier": str}),
    history=History(turns=0, summarize=True),
)
shout = Step("shout", lambda thing: thing.upper(), output_key="loud")
root = Sequential("shop", [
    Ask("which", "Which <b>order</b>?", output_key="order", output_schema=int),
    Switch("route", on="tier", cases={"gold": None}, default=seller),
    ForEach("each", over="cart", item="thing", body=shout, output_key="all"),
    Loop("polish", [Agent("writer", "Write {all}.", output_key="note")], max_iterations=2),
])
graph = build(root, keep=["cart"], initial={"cart": [], "currency": "EUR", "tier": "new"})
'''
BY_HAND = """
from langgraph.graph import END, START, MessagesState, StateGraph

class State(MessagesState):
    state: dict

def left(state):
    assert state["messages"][-1].text != "Fail"
    return {"messages": [("ai", "Went left.")]}

builder = StateGraph(State).add_node("look", lambda _: {"state": {"way": "left"}}).add_node(left)
builder.add_node("right", lambda _: {}).add_edge(START, "look").add_edge("left", END).add_edge("right", END)
graph = builder.add_conditional_edges("look", lambda s: s["state"]["way"], ["left", "right"]).compile()
"""


def shop_twice(session, provider):
    sale = [call("add", item="tea") + call("add", item="milk"), "Added.", "Nothing more."]
    provider.script({"seller": sale, "*": "A note."})
    for message in ("Tea and milk", "7", "Thanks", "8"):
        result = session.send(message)
        assert not result.error
