"""The least `StateGraph` that does each job: no checks, budget, events, locks or retries of its own."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_google_genai import ChatGoogleGenerativeAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages

from benchmarks.compare import workloads as shared

_MODEL = ChatGoogleGenerativeAI(model=shared.MODEL)

Builder = StateGraph[Any, Any, Any, Any]
Node = Callable[..., dict[str, Any]]


class State(TypedDict, total=False):
    messages: Annotated[list[AnyMessage], add_messages]
    keys: Annotated[dict[str, str], lambda old, new: {**old, **new}]
    calls: Annotated[dict[str, list[AnyMessage]], lambda old, new: {**old, **new}]
    rounds: int


def exit_loop() -> None:
    """End the loop."""


def agent(name: str, instruction: str, key: str, *tools: Any, replies: bool = False) -> Node:
    """It sees the user's messages, each turn's reply, the keys that it quotes and its own tool calls."""
    model = _MODEL.bind_tools(tools) if tools else _MODEL

    def node(state: State) -> dict[str, Any]:
        system = SystemMessage(instruction.replace("?}", "}").format_map({"feedback": "", **state["keys"]}))
        reply = model.invoke([system, *state["messages"], *state["calls"].get(name, [])])
        if reply.tool_calls:
            return {"calls": {name: [reply]}}
        return {"keys": {key: reply.text}, **({"messages": [AIMessage(reply.text)]} if replies else {})}

    return node


def add_searcher(builder: Builder, key: str, instruction: str, tool: Callable[..., Any]) -> str:
    def run_tool(state: State) -> dict[str, Any]:
        asked: Any = state["calls"][key][0]
        call = asked.tool_calls[0]
        result = ToolMessage(json.dumps(tool(**call["args"])), tool_call_id=call["id"])
        return {"calls": {key: [asked, result]}}

    builder.add_node(key, agent(key, instruction, key, tool))
    builder.add_node(f"{key}_tool", run_tool)
    builder.add_edge(START, key).add_edge(f"{key}_tool", key)
    builder.add_conditional_edges(key, lambda state: [] if key in state["keys"] else f"{key}_tool")
    return key


def poet(builder: Builder) -> None:
    builder.add_node("poet", agent("poet", shared.POET, "poem", replies=True)).add_edge(START, "poet")


def assistant(builder: Builder) -> None:
    """Its calls go in `messages`, so that it remembers them, as on every other side."""
    model, tools = _MODEL.bind_tools(shared.TOOLS), {tool.__name__: tool for tool in shared.TOOLS}

    def ask(state: State) -> dict[str, Any]:
        reply = model.invoke([SystemMessage(shared.ASSISTANT), *state["messages"]])
        return {"messages": [reply], "keys": {"answer": reply.text}}

    def run_tools(state: Any) -> dict[str, Any]:
        results = {c["id"]: tools[c["name"]](**c["args"]) for c in state["messages"][-1].tool_calls}
        return {"messages": [ToolMessage(json.dumps(each), tool_call_id=id) for id, each in results.items()]}

    builder.add_node("assistant", ask).add_node("tools", run_tools)
    builder.add_edge(START, "assistant").add_edge("tools", "assistant")
    builder.add_conditional_edges(
        "assistant", lambda state: "tools" if state["messages"][-1].tool_calls else []
    )


def pipeline(builder: Builder) -> None:
    builder.add_node("poet", agent("poet", shared.POET, "poem"))
    builder.add_node("translator", agent("translator", shared.TRANSLATOR, "translation", replies=True))
    builder.add_edge(START, "poet").add_edge("poet", "translator")


long_pipeline = pipeline


def searchers(builder: Builder) -> None:
    builder.add_node("compiler", agent("compiler", shared.COMPILER, "report", replies=True), defer=True)
    for key, instruction in shared.SEARCHERS.items():
        builder.add_edge(add_searcher(builder, key, instruction, shared.search), "compiler")


def refiner(builder: Builder) -> None:
    review = agent("reviewer", shared.REVIEWER, "feedback", exit_loop)

    def goes_on(state: State) -> bool:
        return state["rounds"] < shared.ROUNDS and "reviewer" not in state["calls"]

    builder.add_node("writer", agent("writer", shared.WRITER, "code"))
    builder.add_node("reviewer", lambda state: {**review(state), "rounds": state.get("rounds", 0) + 1})
    builder.add_node("presenter", agent("presenter", shared.PRESENTER, "answer", replies=True))
    builder.add_edge(START, "writer").add_edge("writer", "reviewer")
    builder.add_conditional_edges("reviewer", goes_on, {True: "writer", False: "presenter"})


def fan_out(builder: Builder) -> None:
    for name in (f"critic_{n}" for n in range(shared.BRANCHES)):
        builder.add_node(name, agent(name, shared.CRITIC, name)).add_edge(START, name)


def uneven(builder: Builder) -> None:
    links = [f"link_{n}" for n in range(shared.CHAIN)]
    builder.add_sequence([(name, agent(name, shared.CRITIC, name)) for name in links])
    builder.add_node("critic", agent("critic", shared.CRITIC, "critic"))
    builder.add_edge(START, links[0]).add_edge(START, "critic")
    add_searcher(builder, "news", shared.SEARCHERS["news"], shared.slow_search)


class Team:
    def __init__(self, workload: str, folder: Path) -> None:
        builder: Builder = StateGraph(State)
        globals()[workload](builder)
        self._graph = builder.compile(SqliteSaver(sqlite3.connect(folder / "h.db", check_same_thread=False)))
        self._given = {"messages": shared.MESSAGE}

    def send(self, thread: str) -> str:
        state = self._graph.invoke(self._given, _config(thread), durability="sync")
        return str([*state["keys"].values()][-1])

    async def seed(self, thread: str, turns: int) -> None:
        said = [[HumanMessage(shared.MESSAGE), AIMessage(shared.prose(turn))] for turn in range(turns)]
        self._graph.update_state(_config(thread), {"messages": [each for turn in said for each in turn]})

    def stream(self, thread: str) -> Iterator[str]:
        parts: Any = self._graph.stream(
            self._given, _config(thread), durability="sync", stream_mode="messages"
        )
        return (message.text for message, _ in parts if not isinstance(message, HumanMessage))


def _config(thread: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread}, "max_concurrency": shared.BRANCHES + 10}
