"""Runs every case file here on one model, and prints the table of docs/evals.md.

    python -m tests.support.services python evals/table.py MODEL FOLDER

Each file's JSON is kept in FOLDER. A file whose JSON is there already is not run again.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

KINDS = ("status", "route", "tools", "keys", "reply")


def result_of(cases: Path, model: str, kept: Path) -> dict[str, Any]:
    if not kept.exists():
        scenario = cases.name.partition(".")[0]
        command = [sys.executable, "-m", "ui.cli", "eval", scenario, str(cases), "--model", model, "--json"]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        if "models" not in (report := json.loads(output)) or report["status"] == "stopped":
            sys.exit(report.get("error", "Stopped."))
        kept.write_bytes(output)
    [result] = json.loads(kept.read_bytes())["models"]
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
        row(cases.stem, result_of(cases, args.model, args.folder / f"{cases.stem}.json"))
        for cases in sorted(Path(__file__).parent.glob("*.yaml"))
    ]
    titles = ["File", "Cases", *(f"`{kind}`" for kind in KINDS), "Tokens", "Time"]
    print(f"| {' | '.join(titles)} |", "|---" * len(titles) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
