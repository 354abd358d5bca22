"""An eval's results as JSON-shaped data. The table is drawn from the same."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from graphtroupe.evals.running import Trial
from graphtroupe.sessions.result import no_usage


def summarise(model: str, trials: Sequence[Trial]) -> dict[str, Any]:
    """The figures of one model, then of each case, then of each run."""
    by_case: dict[str, list[Trial]] = {}
    kinds: dict[str, dict[str, int]] = {}
    for trial in trials:
        by_case.setdefault(trial.case.name, []).append(trial)
        for check in trial.checks if trial.finished else ():
            tally = kinds.setdefault(check.kind, {"passed": 0, "total": 0})
            tally["passed"] += check.problem is None
            tally["total"] += 1
    cases = [
        {"name": name, **_figures(own), "unscored": list(own[0].case.unscored), "runs": list(map(_run, own))}
        for name, own in by_case.items()
    ]
    return {"model": model, **_figures(trials), "checks": kinds, "cases": cases}


def _figures(trials: Sequence[Trial]) -> dict[str, Any]:
    passed = sum(trial.outcome == "passed" for trial in trials)
    return {
        "passed": passed,
        "total": len(trials),
        "pass_rate": passed / len(trials),
        "usage": _sum([trial.usage for trial in trials]),
        "judge_usage": _sum([trial.judge_usage for trial in trials]),
        "seconds": round(sum(trial.seconds for trial in trials), 3),
    }


def _sum(usages: Sequence[Any]) -> dict[str, int]:
    return {name: sum(usage[name] for usage in usages) for name in no_usage()}


def _run(trial: Trial) -> dict[str, Any]:
    return {
        "outcome": trial.outcome,
        "problems": [asdict(check) for check in trial.problems],
        "turns": [seen.to_json() for seen in trial.turns],
    }
