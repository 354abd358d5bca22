"""Conversations that release 0.1.0 (commit 000ec59) recorded. Their recordings are never written anew.

For a new case, run this file with that release's Python. It writes the recordings that are missing.
"""

import functools
from pathlib import Path
from typing import Annotated

from langchain_core.tools import tool
from pydantic import Field

from graphtroupe import Agent, Hooks, Sequential, Session, Step, Tool, ask_model, build, call_tool
from graphtroupe.testing import ScriptedModel, call, recording

HERE = Path(__file__).parent


def price(item: str, count: Annotated[int, "How many."] = 1, rush: bool = Field(False)) -> float:
    """Price an order.

    Args:
        item: What is bought.
        count: The number of them.

    Returns:
        The price in euros.
    """
    return 2.5 * count


def add(a, b=1, label=None):
    """Add.

    :param a: The first.
    """
    return f"{a}+{b}"


def scale(factor: int, value: int, unit: str) -> str:
    """Scale a value.

    Parameters
    ----------
    value : int
        What is scaled.
    """
    return f"{factor * value} {unit}"


class Counter:
    """Counts things."""

    def __call__(self, what: str) -> int:
        """Count the letters.

        Args:
            what: The word.
        """
        return len(what)


@tool(return_direct=True)
def shout(text: str) -> str:
    """Shout.

    Args:
        text: The words.
    """
    return text.upper()


def tools():
    offered = [Tool(price, approval=True), add, functools.partial(scale, 2, unit="m"), Counter(), shout]
    script = [
        [call("add", a=2, b=3), call("add", a=[1]), call("scale", value=4), call("Counter", what="tea")],
        call("shout", text="hi"),
        call("price", item="tea", count=2),
        "Five euros.",
    ]
    graph = build(Agent("clerk", "Help.", tools=offered))
    return graph, {"clerk": script}, lambda session: [session.send("Hello"), session.resume(approve=True)]


def hand_written():
    def work() -> str:
        made = ask_model("clerk", "Help.", "Price tea.", tools=[price, add]).tool_calls[0]
        return call_tool("clerk", price, made["args"])

    script = {"clerk": [call("price", item="tea")]}
    return build(Step("work", work)), script, lambda session: [session.send("Hello")]


def hook_result():
    class Stock:
        def __init__(self):
            self.left = 3

        def __repr__(self):
            return "<Stock>"

    hooks = Hooks(before_tool=lambda context, name, args: Stock())
    graph = build(Agent("clerk", "Help.", tools=[price], hooks=hooks))
    return graph, {"clerk": [call("price", item="tea"), "Three."]}, lambda session: [session.send("Hello")]


def spaced_key():
    team = Sequential(
        "team", [Agent("poet", "Write.", output_key="poem"), Agent("judge", "Judge { poem? }.")]
    )
    return build(team), {"poet": ["Rain."], "judge": ["Fine."]}, lambda session: [session.send("Hello")]


def inner_graph():
    inner = build(Agent("poet", "Last time: {poem?}", output_key="poem"), keep=["poem"])
    script = {"poet": ["Rain.", "Snow."]}
    return build(Step("inner", inner)), script, lambda session: [session.send("One"), session.send("Two")]


def earlier_calls():
    script = {"clerk": [call("price", item="tea"), "2.50.", call("price", item="jam"), "The same."]}
    graph = build(Agent("clerk", "Help.", tools=[price]))
    return graph, script, lambda session: [session.send("Tea?"), session.send("Jam?")]


CASES = [earlier_calls, spaced_key, inner_graph, tools, hand_written, hook_result]
"""Each gives a graph, a script, and a function that talks to a session and returns the results."""

if __name__ == "__main__":
    for case in CASES:
        if not (path := HERE / f"{case.__name__}.json").exists():
            graph, script, talk = case()
            with recording(path), ScriptedModel(script) as model:
                print(case.__name__, [result.status for result in talk(Session(graph, model=model))])
