"""A loop that ends on evidence. The code is run in a sandbox, and what fails goes back to the coder."""

import re

from pydantic import BaseModel

from graphtroupe import Agent, Context, Generation, Loop, Sequential, Step, Switch, build
from graphtroupe.errors import StepError
from tools.code import require_sandbox
from tools.examples import Outcome, code_in, examples_in, run_examples


class Round(BaseModel):
    code: str
    passed: bool
    outcomes: list[Outcome]


class Run(Round):
    earlier: list[Round]


def has_examples(context: Context) -> bool:
    require_sandbox()  # Before a model is paid.
    return bool(examples_in(context.message))


def run_tests(code: str, context: Context, tests: str | None = None, test_run: Run | None = None) -> Run:
    if not (examples := examples_in(tests or context.message)):
        raise StepError("The tester wrote no test. Give an example, such as: assert add(1, 2) == 3")
    code = code_in(code)
    outcomes = run_examples(code, examples)
    earlier = [*test_run.earlier, Round(**test_run.model_dump())] if test_run else []
    return Run(code=code, passed=all(each.passed for each in outcomes), outcomes=outcomes, earlier=earlier)


def has_passed(test_run: Run) -> bool:
    return test_run.passed


def fenced(text: str, language: str = "text") -> str:
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return f"{fence}{language}\n{text}\n{fence}"


def listed(outcomes: list[Outcome]) -> str:
    lines = (f"PASSED {o.test}" if o.passed else f"FAILED {o.test}\n    {o.problem}" for o in outcomes)
    return fenced("\n".join(lines))


def feedback(test_run: Run) -> str | None:
    failed = [each for each in test_run.outcomes if not each.passed]
    return f"These tests failed, so the code needs correcting.\n\n{listed(failed)}" if failed else None


def present(test_run: Run, tests: str | None = None) -> str:
    whose = "the tests that a model wrote, which may be wrong" if tests else "your tests"
    rounds = [
        f"Round {number}: {sum(each.passed for each in run.outcomes)} of {len(run.outcomes)} passed."
        for number, run in enumerate([*test_run.earlier, test_run], 1)
    ]
    verdict = f"This code {'passed' if test_run.passed else 'failed'} {whose}. {' '.join(rounds)}"
    return "\n\n".join([fenced(test_run.code, "python"), verdict, listed(test_run.outcomes)])


def make_tested_code(generation: Generation | None = None) -> Sequential:
    tester = Agent(
        "tester",
        "Write three to five tests for the Python function that the user asks for. Give only assert "
        "statements, one on each line, in a code block. Do not write the function.",
        output_key="tests",
        generation=generation,
    )
    coder = Agent(
        "coder",
        "Write the Python function that the user asks for, with its imports, using only the standard "
        "library. Give only the code, in one code block. If tests failed, correct it.",
        output_key="code",
        generation=generation,
    )
    attempt = [coder, Step("run-tests", run_tests, output_key="test_run"), Step("feedback", feedback)]
    return Sequential(
        "tested-code",
        [
            Switch("has-examples", on=has_examples, cases={True: None, False: tester}),
            Loop("tested-code-loop", attempt, max_iterations=3, until=has_passed),
            Step("present", present),
        ],
    )


root = make_tested_code()

graph = build(root)
