"""Runs every case file here on one model, and prints the table of docs/evals.md.

    python -m tests.support.services python evals/table.py MODEL FOLDER

Each finished case is kept in FOLDER, so the same command continues a run that was interrupted.
"""

import argparse
import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ui.cli import main as command

KINDS = ("status", "route", "tools", "keys", "reply")


def result_of(cases: Path, model: str, kept: Path) -> dict[str, Any]:
    scenario = cases.name.partition(".")[0]
    # In this process, so that an embedded model is loaded once.
    with redirect_stdout(io.StringIO()) as output:
        command(["eval", scenario, str(cases), "--model", model, "--resume", str(kept), "--json"])
    if "models" not in (report := json.loads(output.getvalue())) or report["status"] == "stopped":
        sys.exit(report.get("error", "Stopped."))
    [result] = report["models"]
    return dict(result)


def row(name: str, result: dict[str, Any]) -> str:
    shares = [result, *(result["checks"].get(kind) for kind in KINDS)]
    usage = result["usage"]
    cells = [
        f"`{name}`",
        *(f"{share['passed']}/{share['total']}" if share else "" for share in shares),
        f"{usage['input_tokens'] + usage['output_tokens']:,}",
        f"{result['seconds']:.0f} s",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    rows = [
        row(cases.stem, result_of(cases, args.model, args.folder / f"{cases.stem}.jsonl"))
        for cases in sorted(Path(__file__).parent.glob("*.yaml"))
    ]
    titles = ["File", "Cases", *(f"`{kind}`" for kind in KINDS), "Tokens", "Time"]
    print(f"| {' | '.join(titles)} |", "|---" * len(titles) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
