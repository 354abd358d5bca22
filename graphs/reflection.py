"""Draft, critique, rewrite. A typed verdict ends the loop, and plain code writes the reply."""

from typing import Any

from pydantic import BaseModel

from graphtroupe import Agent, Loop, Sequential, Step, build

Trajectory = list[dict[str, Any]]


class Review(BaseModel):
    feedback: str  # First, so that the model reasons before it decides.
    needs_improvement: bool


programmer = Agent(
    "programmer",
    "Write the Python function that the user asks for, with a docstring, in PEP 8 style. "
    "If the critic has reviewed it, rewrite it to meet the feedback. Give only the code.",
    output_key="code",
)

critic = Agent(
    "critic",
    "Review the programmer's latest code. In two sentences, in the user's language, say whether it has "
    "a bug or a faster algorithm exists, and which. Only then does it need improvement.",
    output_schema=Review,
    output_key="review",
)


def record(code: str, review: Review, trajectory: Trajectory | None = None) -> Trajectory:
    """A step's parameters name the keys that it reads. One with a default may be unset."""
    return [*(trajectory or []), {"type": "attempt", "code": code}, {"type": "review", **review.model_dump()}]


def is_accepted(review: Review) -> bool:
    return not review.needs_improvement


def present(code: str, review: Review, trajectory: Trajectory) -> str:
    block = code if "```" in code else f"```python\n{code}\n```"
    rounds = len(trajectory) // 2
    if is_accepted(review):
        return f"{block}\n\nThe critic accepted this code in round {rounds}."
    return f"{block}\n\nThe critic did not accept this code after {rounds} rounds: {review.feedback}"


rounds = [programmer, critic, Step("record", record, output_key="trajectory")]

root = Sequential(
    "reflection",
    [Loop("reflection-loop", rounds, max_iterations=3, until=is_accepted), Step("present", present)],
)

graph = build(root)
