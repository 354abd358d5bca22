"""ADK's sequential, parallel and loop agents, with its SQLite session service."""

import time
import uuid
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.events import Event
from google.adk.models import Gemini
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import exit_loop
from google.genai.types import Content, Part

from benchmarks.compare import workloads as shared

# One object for all agents. Given a name, each would make a client and a connection pool of its own.
_MODEL = Gemini(model=shared.MODEL)


def agent(name: str, instruction: str, key: str | None = None, *tools: Any, **options: Any) -> LlmAgent:
    return LlmAgent(
        name=name, model=_MODEL, instruction=instruction, output_key=key, tools=list(tools), **options
    )


def poet() -> Any:
    return agent("poet", shared.POET)


def assistant() -> Any:
    return agent("assistant", shared.ASSISTANT, None, *shared.TOOLS)


def pipeline() -> Any:
    steps = [agent("poet", shared.POET, "poem"), agent("translator", shared.TRANSLATOR, "translation")]
    return SequentialAgent(name="team", sub_agents=steps)


long_pipeline = pipeline


def searchers() -> Any:
    branches = [agent(f"{key}_finder", text, key, shared.search) for key, text in shared.SEARCHERS.items()]
    research = ParallelAgent(name="research", sub_agents=branches)
    return SequentialAgent(name="team", sub_agents=[research, agent("compiler", shared.COMPILER, "report")])


def refiner() -> Any:
    pair = [agent("writer", shared.WRITER, "code"), agent("reviewer", shared.REVIEWER, "feedback", exit_loop)]
    loop = LoopAgent(name="refine", sub_agents=pair, max_iterations=shared.ROUNDS)
    return SequentialAgent(name="team", sub_agents=[loop, agent("presenter", shared.PRESENTER)])


def fan_out() -> Any:
    critics = [agent(f"critic_{n}", shared.CRITIC, f"opinion_{n}") for n in range(shared.BRANCHES)]
    return ParallelAgent(name="team", sub_agents=critics)


def uneven() -> Any:
    links = [agent(f"link_{n}", shared.CRITIC) for n in range(shared.CHAIN)]
    # The tool is async, because ADK would run a blocking one on its event loop.
    finder = agent("finder", shared.SEARCHERS["news"], None, shared.slow_async_search)
    chain = SequentialAgent(name="chain", sub_agents=links)
    return ParallelAgent(name="team", sub_agents=[chain, finder, agent("critic", shared.CRITIC)])


class Team:
    def __init__(self, workload: str, folder: Path) -> None:
        self._runner = Runner(
            app_name="bench",
            session_service=SqliteSessionService(str(folder / "sessions.db")),
            auto_create_session=True,
            **self._root(workload),
        )

    def _root(self, workload: str) -> dict[str, Any]:
        return {"agent": globals()[workload]()}

    async def asend(self, thread: str) -> str:
        return [text async for text in self._texts(thread, RunConfig())][-1]

    async def seed(self, thread: str, turns: int) -> None:
        """Store the last turn's events again and again, with new ids and times."""
        service = self._runner.session_service
        session = await service.get_session(app_name="bench", user_id="user", session_id=thread)
        last = session.events[-1].invocation_id
        events = [event.model_dump_json() for event in session.events if event.invocation_id == last]
        for _ in range(turns):
            invocation = f"e-{uuid.uuid4()}"
            for stored in events:
                event = Event.model_validate_json(stored.replace(last, invocation))
                event.id, event.timestamp = Event.new_id(), time.time()
                await service.append_event(session, event)

    def astream(self, thread: str) -> AsyncIterator[str]:
        return self._texts(thread, RunConfig(streaming_mode=StreamingMode.SSE))

    async def _texts(self, thread: str, config: RunConfig) -> AsyncIterator[str]:
        message = Content(role="user", parts=[Part(text=shared.MESSAGE)])
        async for event in self._runner.run_async(
            user_id="user", session_id=thread, new_message=message, run_config=config
        ):
            if event.content and event.content.parts and event.content.parts[0].text:
                yield event.content.parts[0].text
