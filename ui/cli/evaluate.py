"""`graphtroupe eval`: run cases, and print how each model did."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphtroupe.common.money import dollars
from graphtroupe.errors import UsageError
from ui.cli.commands import TARGET_HELP
from ui.cli.output import one_line, print_json, tell

if TYPE_CHECKING:
    from graphtroupe.evals.cases import Criteria
    from graphtroupe.evals.resuming import SavedRuns
    from graphtroupe.evals.running import Trial


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("target", metavar="TARGET", help=TARGET_HELP)
    add("cases", metavar="CASES", type=Path, help="a YAML file, or an ADK .evalset.json")
    add("--config", "--config_file_path", metavar="FILE", type=Path, help="an ADK eval set's criteria")
    add("--model", metavar="SPEC", action="append", help="give it twice to compare two models")
    add("--judge", metavar="SPEC", help="the model for `judge` checks; by default the first --model")
    add("--repeat", metavar="N", type=_count, default=1, help="run each case N times")
    add("--jobs", metavar="N", type=_count, help="cases at once; 4 by default, 1 on the embedded model")
    add(
        "--min-pass", metavar="RATE", type=_rate, default=1.0, help="exit with 0 from this pass rate, as 85%%"
    )
    add(
        "--resume", metavar="FILE", type=Path, help="keep finished runs in FILE, and skip those already there"
    )
    add("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> int:
    from graphtroupe.evals.loading import check_names, load_cases
    from graphtroupe.evals.resuming import SavedRuns, fingerprint
    from graphtroupe.evals.running import Trial
    from graphtroupe.evals.summary import summarise
    from graphtroupe.models.choice import choose
    from graphtroupe.settings import load_settings
    from ui.targets import load_target

    cases, target, settings = load_cases(args.cases, args.config), load_target(args.target), load_settings()
    if "messages" not in target.graph.channels:
        raise UsageError(f"{target.name} has no `messages`, so it cannot take a case's message.")
    check_names(cases, target.graph)
    models = list(dict.fromkeys(choose(spec, settings).name for spec in args.model or [None]))
    judge = choose(args.judge or models[0], settings).name
    trials = {model: [Trial(case, model) for case in cases for _ in range(args.repeat)] for model in models}
    saved = None
    if args.resume:
        judged_by = any(turn.judge for case in cases for turn in case.turns) and judge
        mark = fingerprint(args.cases, cases, target.path, target.name, judged_by, settings.thinking)
        _restore(saved := SavedRuns(args.resume, mark), [trial for own in trials.values() for trial in own])
    stopped = _run_all(target.graph, trials, judge, args.jobs, saved)

    results = [summarise(model, own) for model, own in trials.items()]
    unscored = list(dict.fromkeys(name for case in cases for name in case.unscored))
    passed = not stopped and all(result["pass_rate"] >= args.min_pass for result in results)
    if args.json:
        status = "stopped" if stopped else "passed" if passed else "failed"
        criteria = cases[0].criteria and asdict(cases[0].criteria)
        print_json(
            {
                "status": status,
                "target": target.name,
                "criteria": criteria,
                "unscored": unscored,
                "models": results,
            }
        )
    else:
        _print_report(results)
        if cases[0].criteria:
            _print_criteria(cases[0].criteria)
    if unscored:
        tell(
            f"Not scored here, so their cases do not pass: {', '.join(unscored)}. Remove them to go without."
        )
    if stopped:
        going_on = "The same command goes on from here." if saved else "With --resume FILE, a run can go on."
        tell(f"Stopped. The cases that did not finish count as not passed. {going_on}")
    return 0 if passed else 1


def _restore(saved: "SavedRuns", trials: list["Trial"]) -> None:
    outdated = saved.restore(trials)
    if restored := sum(trial.saved is not None for trial in trials):
        tell(f"{restored} of {len(trials)} runs were saved earlier, and are not run again.")
    elif outdated:
        tell("The saved runs were made with other code, cases or settings, so they are not used.")


def _run_all(
    graph: Any, trials: dict[str, list["Trial"]], judge: str, jobs: int | None, saved: "SavedRuns | None"
) -> bool:
    """True if Ctrl-C cut it short."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    from graphtroupe import events
    from graphtroupe.evals.running import Runner, default_jobs

    console, total = Console(stderr=True), sum(map(len, trials.values()))
    done = sum(trial.saved is not None for own in trials.values() for trial in own)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    bar = Progress(
        *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
    )
    task = bar.add_task("", total=total, completed=done)

    def on_event(event: events.Event) -> None:
        if isinstance(event, events.Progress):
            share = f" {event.done / event.total:.0%}" if event.total else ""
            bar.update(task, description=one_line(event.label, 50) + share)
        elif isinstance(event, events.ModelStarted):
            bar.update(task, description=one_line(event.model, 50))

    def on_finished(trial: "Trial") -> None:
        nonlocal done
        if saved:
            saved.add(trial)
        done += 1
        bar.advance(task)
        if not console.is_terminal:
            tell(f"[{done}/{total}] {trial.outcome}: {one_line(trial.case.name, 70)}")

    runner = Runner(graph, judge, on_event)
    try:
        with bar:
            for model, own in trials.items():
                runner.run(own, jobs or default_jobs(model), on_finished)
    except KeyboardInterrupt:
        return True
    return False


def _print_report(results: list[dict[str, Any]]) -> None:
    for result in results:
        for case in result["cases"]:
            problems = Counter(_problem(p, len(r["turns"])) for r in case["runs"] for p in r["problems"])
            if problems:
                print(f"Failed: {one_line(case['name'], 70)}" + f" ({result['model']})" * (len(results) > 1))
            for problem, count in problems.items():
                print(f"  {problem}" + f" ({count} times)" * (count > 1))
    _print_table(results)
    for result in results:
        checks = ", ".join(f"{kind} {n['passed']}/{n['total']}" for kind, n in result["checks"].items())
        tokens = _tokens(result["judge_usage"])
        judged = (
            f" The judge used {tokens:,} tokens. Its cost: {dollars(result['judge_cost'])}." if tokens else ""
        )
        print(f"{result['model']}: {result['pass_rate']:.0%} passed. Checks: {checks or 'none'}.{judged}")


def _print_criteria(criteria: "Criteria") -> None:
    listed = ", ".join(f"{name} {least:g}" for name, least in criteria.thresholds.items()) or "none scored"
    if criteria.file:
        print(f"Criteria, from {one_line(criteria.file)}: {listed}.")
    else:
        print(f"Criteria, ADK's defaults: {listed}. To set your own, give --config FILE.")
    for file in criteria.passed_over:
        print(f"Not used: {one_line(file)}. To use it, give it with --config.")


def _print_table(results: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cells(figures: dict[str, Any]) -> list[Text]:
        colour = "green" if figures["passed"] == figures["total"] else "red"
        unscored = any(run["outcome"] == "unscored" for run in figures.get("runs", ()))
        passed = Text("unscored" if unscored else f"{figures['passed']}/{figures['total']}", colour)
        texts = (f"{_tokens(figures['usage']):,}", dollars(figures["cost"]), f"{figures['seconds']:.1f} s")
        return [passed, *map(Text, texts)]

    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("Case", overflow="fold")
    for result in results:
        model = f"{one_line(result['model'])}\n" * (len(results) > 1)
        for title in (f"{model}Passed", "Tokens", "Cost", "Time"):
            table.add_column(Text(title), justify="right", overflow="fold")
    for row in zip(*(result["cases"] for result in results), strict=True):
        table.add_row(Text(one_line(row[0]["name"], 50)), *(cell for case in row for cell in cells(case)))
    table.add_row(Text("Total", "bold"), *(cell for result in results for cell in cells(result)))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def _problem(problem: dict[str, Any], turns: int) -> str:
    turn = f"turn {problem['turn']}, " if problem["turn"] and max(turns, problem["turn"]) > 1 else ""
    return f"{turn}{problem['kind']}: {one_line(problem['problem'])}"


def _tokens(usage: dict[str, int]) -> int:
    return usage["input_tokens"] + usage["output_tokens"]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _rate(text: str) -> float:
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        rate = -1
    if not 0 <= rate <= 1:
        raise ArgumentTypeError(f"{text!r} is not a rate such as 0.85 or 85%")
    return rate
