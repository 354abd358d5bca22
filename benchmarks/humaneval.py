"""Does the loop help? Scores `tested_code`'s first draft and final code on HumanEval's hidden tests.

    python -m benchmarks.humaneval HumanEval.jsonl.gz results.jsonl [--model local:REPO]

The data is `data/HumanEval.jsonl.gz` in github.com/openai/human-eval. Each task's result is added to the
results file as it ends, so the same command continues a run that was interrupted.
"""

import argparse
import gzip
import json
import random
import sys
from pathlib import Path
from typing import Any

from graphs.tested_code import Run, make_tested_code
from graphtroupe import Generation, Session, build
from graphtroupe.errors import UsageError
from tools.code import require_sandbox
from tools.examples import Example, examples_in, run_examples

SEED = 0
Record = dict[str, Any]


def read(path: Path) -> list[Record]:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def message(task: Record) -> str:
    return f"Write this function.\n\n```python\n{task['prompt'].strip()}\n```"


def sample(tasks: list[Record], size: int) -> list[Record]:
    """Only tasks whose docstring has examples that can be run, so that no model writes the loop's tests."""
    usable = [task for task in tasks if examples_in(message(task))]
    if len(usable) < size:
        raise UsageError(f"Only {len(usable)} tasks have examples. Give a smaller --tasks.")
    return random.Random(SEED).sample(usable, size)


def is_correct(task: Record, code: str) -> bool:
    """As in HumanEval's own scoring, the prompt's imports and helper functions come first."""
    hidden = Example(source=f"{task['test']}\ncheck({task['entry_point']})")
    return run_examples(f"{task['prompt']}\n\n{code}", [hidden])[0].passed


def attempt(task: Record, graph: Any, model: str) -> Record:
    result = Session(graph, model=model).send(message(task))
    cut_off = "cut off" in (result.error or "")
    if result.status != "done" and not cut_off:  # Scoring this would blame the loop for a model that is down.
        raise UsageError(f"{task['task_id']} did not finish: {result.error}")
    # A reply that is cut off ends the turn. The last whole draft is then the final code, if there is one.
    run = Run.model_validate(result.state["test_run"]) if "test_run" in result.state else None
    drafts = [each.code for each in [*run.earlier, run]] if run else [""]
    correct = {code: bool(code) and is_correct(task, code) for code in {drafts[0], drafts[-1]}}
    return {
        "task": task["task_id"],
        "first": correct[drafts[0]],
        "final": correct[drafts[-1]],
        "examples_passed": bool(run and run.passed),
        "cut_off": cut_off,
        "calls": result.usage["model_calls"],
        "drafts": drafts,
    }


def summary(rows: list[Record], model: str) -> str:
    def total(field: str) -> int:
        return sum(row[field] for row in rows)

    return (
        f"{model}, {len(rows)} tasks\n"
        f"First draft: {total('first')} correct, {len(rows)} model calls\n"
        f"Final code: {total('final')} correct, {total('calls')} model calls\n"
        f"Mended: {sum(row['final'] > row['first'] for row in rows)}. "
        f"Broken: {sum(row['final'] < row['first'] for row in rows)}. "
        f"Passed the examples but not the hidden tests: "
        f"{sum(row['examples_passed'] > row['final'] for row in rows)}. "
        f"Ended by a reply that was cut off: {total('cut_off')}."
    )


def measure(data: Path, results: Path, model: str, size: int, max_tokens: int) -> str:
    require_sandbox()
    tasks = sample(read(data), size)
    setup = {"model": model, "max_tokens": max_tokens}
    done = {row["task"]: row for row in read(results)} if results.exists() else {}
    if any(row["setup"] != setup for row in done.values()):
        raise UsageError(f"{results} holds a run with another model or token cap. Name another file.")
    graph = build(make_tested_code(Generation(temperature=0, max_output_tokens=max_tokens)))
    for task in tasks:
        if task["task_id"] not in done:
            done[task["task_id"]] = row = attempt(task, graph, model) | {"setup": setup}
            with results.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
            print(*(f"{name}={row[name]}" for name in ("task", "first", "final", "calls")), file=sys.stderr)
    return summary([done[task["task_id"]] for task in tasks], model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tasks", type=int, default=30)
    parser.add_argument("--max-tokens", type=int, default=384, help="for each reply")
    given = parser.parse_args()
    try:
        print(measure(given.data, given.results, given.model, given.tasks, given.max_tokens))
    except (UsageError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
