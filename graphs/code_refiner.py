"""A capped loop. The reviewer ends it with `exit_loop`, and the presenter is told how it ended."""

from typing import Any

from graphtroupe import Agent, Loop, Sequential, build, exit_loop

generator = Agent(
    "code-generator",
    "Write the Python function that the user asks for. Give only the code. "
    "If a review follows, revise your code to meet it.\n\n{feedback?}",
    output_key="generated_code",
)

reviewer = Agent(
    "code-reviewer",
    "Review this code for correctness, style and bugs. If it is good, call exit_loop. "
    "If not, say briefly what to change.\n\n{generated_code}",
    tools=[exit_loop],
    output_key="feedback",
)


def presentation(generated_code: str, code_refiner_loop: dict[str, Any]) -> str:
    """An instruction may be a function. Its parameters name the keys that it reads."""
    if code_refiner_loop["outcome"] == "exited":
        verdict = "say that the reviewer approved it"
    else:
        verdict = "say that the rounds are exhausted and the reviewer did not approve it, and why"
    order = f"Show the final code unchanged, in a code block. Then {verdict}, in the user's language."
    return f"{order}\n\n{generated_code}"


root = Sequential(
    "code-refiner",
    [
        Loop("code-refiner-loop", [generator, reviewer], max_iterations=3),
        Agent("final-presenter", presentation),
    ],
)

graph = build(root)
