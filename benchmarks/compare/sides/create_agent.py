"""LangChain's `create_agent` at its defaults, on LangGraph's SQLite checkpointers. It is one agent."""

import sqlite3
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import aiosqlite
from langchain.agents import create_agent
from langchain_google_genai import ChatGoogleGenerativeAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.compare import workloads as shared

_AGENTS: dict[str, tuple[str, list[Any]]] = {
    "poet": (shared.POET, []),
    "assistant": (shared.ASSISTANT, shared.TOOLS),
}


class Team:
    def __init__(self, workload: str, folder: Path) -> None:
        instruction, tools = _AGENTS[workload]
        self._path = folder / "agent.db"
        self._graph: Any = create_agent(
            ChatGoogleGenerativeAI(model=shared.MODEL),
            tools,
            system_prompt=instruction,
            checkpointer=SqliteSaver(sqlite3.connect(self._path, check_same_thread=False)),
        )

    @cached_property
    def _async_graph(self) -> Any:
        return self._graph.copy({"checkpointer": AsyncSqliteSaver(aiosqlite.connect(self._path))})

    def send(self, thread: str) -> str:
        return str(self._graph.invoke(**_turn(thread))["messages"][-1].text)

    async def asend(self, thread: str) -> str:
        return str((await self._async_graph.ainvoke(**_turn(thread)))["messages"][-1].text)

    def stream(self, thread: str) -> Iterator[str]:
        return (message.text for message, _ in self._graph.stream(**_turn(thread), stream_mode="messages"))


def _turn(thread: str) -> dict[str, Any]:
    config = {"configurable": {"thread_id": thread}}
    return {"input": {"messages": shared.MESSAGE}, "config": config, "durability": "sync"}
