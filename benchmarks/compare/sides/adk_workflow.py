"""ADK's `Workflow`. An agent sees its input alone, except where a workload needs the earlier turns."""

from typing import Any

from google.adk import Context, Event
from google.adk.tools import exit_loop
from google.adk.workflow import START, JoinNode, Workflow

from benchmarks.compare import workloads as shared
from benchmarks.compare.sides import adk
from benchmarks.compare.sides.adk import agent


def fed(instruction: str) -> str:
    """Without the quoted keys, since an agent is handed the output of the node before it."""
    return instruction.partition("\n\n")[0]


def poet() -> list[Any]:
    return [(START, adk.poet())]


def assistant() -> list[Any]:
    return [(START, agent("assistant", shared.ASSISTANT, None, *shared.TOOLS, mode="chat"))]


def long_pipeline() -> list[Any]:
    poet = agent("poet", shared.POET, "poem", include_contents="default")
    translator = agent("translator", fed(shared.TRANSLATOR), "translation", include_contents="default")
    return [(START, poet, translator)]


def pipeline() -> list[Any]:
    poet = agent("poet", shared.POET, "poem")
    return [(START, poet, agent("translator", fed(shared.TRANSLATOR), "translation"))]


def searchers() -> list[Any]:
    branches = [agent(f"{key}_finder", text, key, shared.search) for key, text in shared.SEARCHERS.items()]
    return [
        (START, tuple(branches), JoinNode(name="join"), agent("compiler", fed(shared.COMPILER), "report"))
    ]


def refiner() -> list[Any]:
    def end_round(ctx: Context, code: str, feedback: str, rounds: int = 0) -> Event:
        ctx.state["rounds"] = rounds + 1
        if rounds + 1 == shared.ROUNDS:
            return Event(output=code, route="done")
        return Event(output=f"{shared.MESSAGE}\n\n{code}\n\n{feedback}", route="again")

    writer = agent("writer", fed(shared.WRITER), "code")
    reviewer = agent("reviewer", fed(shared.REVIEWER), "feedback", exit_loop)
    presenter = agent("presenter", fed(shared.PRESENTER))
    return [(START, writer, reviewer, end_round), (end_round, {"again": writer, "done": presenter})]


def fan_out() -> list[Any]:
    critics = [agent(f"critic_{n}", shared.CRITIC, f"opinion_{n}") for n in range(shared.BRANCHES)]
    return [(START, tuple(critics), JoinNode(name="join"))]


def uneven() -> list[Any]:
    links = [agent(f"link_{n}", shared.CRITIC) for n in range(shared.CHAIN)]
    finder = agent("finder", shared.SEARCHERS["news"], None, shared.slow_async_search)
    join = JoinNode(name="join")
    return [(START, *links, join), (START, (finder, agent("critic", shared.CRITIC)), join)]


class Team(adk.Team):
    def _root(self, workload: str) -> dict[str, Any]:
        return {"node": Workflow(name="team", edges=globals()[workload]())}
