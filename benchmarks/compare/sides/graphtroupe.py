"""graphtroupe's blocks, in a `Session` that is opened anew for each turn, as a web service would."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.compare import workloads as shared
from graphtroupe import Agent, Loop, Parallel, Sequential, Session, build, exit_loop
from graphtroupe.events import Text


def agent(name: str, instruction: str, key: str | None = None, *tools: Any) -> Agent:
    return Agent(name, instruction, output_key=key, tools=tools)


def poet() -> Any:
    return agent("poet", shared.POET)


def assistant() -> Any:
    return agent("assistant", shared.ASSISTANT, None, *shared.TOOLS)


def pipeline() -> Any:
    steps = [agent("poet", shared.POET, "poem"), agent("translator", shared.TRANSLATOR, "translation")]
    return Sequential("team", steps)


long_pipeline = pipeline


def searchers() -> Any:
    branches = [agent(f"{key}_finder", text, key, shared.search) for key, text in shared.SEARCHERS.items()]
    return Sequential("team", [Parallel("research", branches), agent("compiler", shared.COMPILER, "report")])


def refiner() -> Any:
    pair = [agent("writer", shared.WRITER, "code"), agent("reviewer", shared.REVIEWER, "feedback", exit_loop)]
    loop = Loop("refine", pair, max_iterations=shared.ROUNDS)
    return Sequential("team", [loop, agent("presenter", shared.PRESENTER)])


def fan_out() -> Any:
    critics = [agent(f"critic_{n}", shared.CRITIC, f"opinion_{n}") for n in range(shared.BRANCHES)]
    return Parallel("team", critics)


def uneven() -> Any:
    chain = Sequential("chain", [agent(f"link_{n}", shared.CRITIC) for n in range(shared.CHAIN)])
    finder = agent("finder", shared.SEARCHERS["news"], None, shared.slow_search)
    return Parallel("team", [chain, finder, agent("critic", shared.CRITIC)])


class Team:
    def __init__(self, workload: str, folder: Path) -> None:
        os.environ["GRAPHTROUPE_HOME"] = str(folder)
        self._graph = build(globals()[workload]())

    def send(self, thread: str) -> str:
        return _reply(Session(self._graph, thread).send(shared.MESSAGE))

    async def asend(self, thread: str) -> str:
        return _reply(await Session(self._graph, thread).asend(shared.MESSAGE))

    def invoke(self, thread: str) -> str:
        return str(self._graph.invoke({"messages": shared.MESSAGE})["messages"][-1].text)

    async def ainvoke(self, thread: str) -> str:
        return str((await self._graph.ainvoke({"messages": shared.MESSAGE}))["messages"][-1].text)

    def stream(self, thread: str) -> Iterator[str]:
        events = Session(self._graph, thread).stream(shared.MESSAGE)
        return (event.text for event in events if isinstance(event, Text))


def _reply(result: Any) -> str:
    if result.status != "done":
        raise RuntimeError(result.error)
    return str(result.reply)
