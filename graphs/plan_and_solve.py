"""Plan, then solve each step. `ForEach` runs the solver over a typed list, and collects its answers."""

from typing import Annotated

from pydantic import Field, StringConstraints

from graphtroupe import Agent, ForEach, Sequential, build
from graphtroupe.errors import LimitError, OutputError

MAX_STEPS = 10

Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Plan = Annotated[list[Sentence], Field(min_length=1, max_length=MAX_STEPS)]


def answer_directly(error: OutputError) -> list[str]:
    """Stands in for a plan that cannot be read. One that is too long fails: a part of it would mislead."""
    wrapped = isinstance(error.value, dict)  # As in {"steps": [...]}.
    given = error.value.values() if wrapped else [error.value]
    count = max((len(steps) for steps in given if isinstance(steps, list)), default=0)
    if count > MAX_STEPS:
        raise LimitError(
            f"The plan has {count} steps, over the cap of {MAX_STEPS}. Ask for less, or raise MAX_STEPS."
        )
    return ["answer directly"]


planner = Agent(
    "planner",
    "Write a to-do list for the user's task, in two to five steps. Do not do the task. "
    'Each step starts with a verb, as in ["Find the price.", "Describe the risks."].',
    output_schema=Plan,
    output_key="plan",
    fallback=answer_directly,
)

# The instruction does not quote {step}, so it comes as the last message, where a small model heeds it.
solver = Agent(
    "solver",
    "Do only the step that you were just given, in at most three sentences.\n\n"
    "The plan for the user's task: {plan}\nResults so far: {results}",
)

synthesizer = Agent(
    "synthesizer",
    "Answer the user's task briefly from these results. Add no facts of your own.\n\n{results}",
    output_key="answer",
)

steps = ForEach("each-step", solver, over="plan", item="step", output_key="results", max_items=MAX_STEPS)

root = Sequential("plan-and-solve", [planner, steps, synthesizer])

graph = build(root, instruction="Write in the user's language.")
