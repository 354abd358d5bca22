"""An eval's results as JSON-shaped data. The table is drawn from the same."""

from collections.abc import Sequence
from typing import Any

from graphtroupe.common.money import total
from graphtroupe.evals.running import Trial
from graphtroupe.sessions.timeline import no_usage

Run = dict[str, Any]
"""What `Trial.to_json` gives, so that a saved run counts like a new one."""


def summarise(model: str, trials: Sequence[Trial]) -> dict[str, Any]:
    """The figures of one model, then of each case, then of each run."""
    runs = [trial.to_json() for trial in trials]
    unscored = {trial.case.name: list(trial.case.unscored) for trial in trials}
    by_case: dict[str, list[Run]] = {}
    kinds: dict[str, dict[str, int]] = {}
    for trial, run in zip(trials, runs, strict=True):
        by_case.setdefault(trial.case.name, []).append(run)
        for check in run["checks"] if run["outcome"] != "not run" else ():
            tally = kinds.setdefault(check["kind"], {"passed": 0, "total": 0})
            tally["passed"] += check["problem"] is None
            tally["total"] += 1
    cases = [
        {"name": name, **_figures(own), "unscored": unscored[name], "runs": list(map(_details, own))}
        for name, own in by_case.items()
    ]
    return {"model": model, **_figures(runs), "checks": kinds, "cases": cases}


def _figures(runs: Sequence[Run]) -> dict[str, Any]:
    passed = sum(run["outcome"] == "passed" for run in runs)
    return {
        "passed": passed,
        "total": len(runs),
        "pass_rate": passed / len(runs),
        "usage": _sum([run["usage"] for run in runs]),
        "judge_usage": _sum([run["judge_usage"] for run in runs]),
        "cost": total(run.get("cost") for run in runs),
        "judge_cost": total(run.get("judge_cost") for run in runs),
        "seconds": round(sum(run["seconds"] for run in runs), 3),
    }


def _sum(usages: Sequence[Any]) -> dict[str, int]:
    return {name: sum(usage[name] for usage in usages) for name in no_usage()}


def _details(run: Run) -> dict[str, Any]:
    problems = [check for check in run["checks"] if check["problem"]]
    return {"outcome": run["outcome"], "problems": problems, "turns": run["turns"]}
