"""`graphtroupe doctor`: what is set up and why, and whether it works."""

import logging
import platform
import sys
import time
import traceback
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from graphtroupe.common.secrets import hiding, redacted
from graphtroupe.errors import GraphtroupeError, UsageError
from ui.cli.output import BOLD, DIM, RED, YELLOW, one_line, print_json, styled, tell
from ui.doctor.finding import Finding, failure
from ui.formatting import counted

if TYPE_CHECKING:
    from graphtroupe.events import Progress
    from graphtroupe.settings import Settings
    from ui.doctor.settings import Setting

_GROUPS = {
    "model": ("reply", "streaming", "tools", "schema", "fallback"),
    "services": ("search", "stocks", "weather"),
    "ocr": ("ocr",),
    "store": ("store",),
}
_CHECKS = [name for names in _GROUPS.values() for name in names]
_STYLES = {"ok": "", "warning": YELLOW, "failed": RED, "skipped": DIM}
_LONGEST_TIMEOUT = 86_400


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        f"The checks are {', '.join(_CHECKS)}. `model` stands for the first five, and `services` for the "
        "next three. With `--skip model services`, no model or web service is called."
    )
    parser.add_argument("--model", metavar="SPEC", help="try this model, and not the one in the settings")
    for flag, verb in (("--only", "run only"), ("--skip", "leave out")):
        parser.add_argument(flag, nargs="+", action="extend", metavar="CHECK", help=f"{verb} these checks")
    parser.add_argument("--download", action="store_true", help="allow the embedded model to be downloaded")
    parser.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="for each check of the model (60; embedded 300)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> int:
    from graphtroupe.models.choice import spec_of
    from graphtroupe.settings import load_settings
    from ui.doctor.settings import check_settings, env_file, in_force, secrets_of, why_chosen

    wanted = _named(args.only or _CHECKS) - _named(args.skip or ())
    if args.timeout is not None and not 0 < args.timeout <= _LONGEST_TIMEOUT:
        raise UsageError(f"--timeout must be over 0 and at most {_LONGEST_TIMEOUT} seconds.")
    logging.getLogger("graphtroupe").addHandler(logging.NullHandler())  # A failed turn is in the report.
    report = _Report(args)
    report.begin(env_file())
    try:
        settings = load_settings()
    except UsageError as error:
        report.add("settings", failure(str(error), "Correct it, and run this again."))
        report.end()
        return 2
    spec = spec_of(args.model, settings)
    with hiding(secrets_of(settings)):
        report.describe(spec, why_chosen(args.model, settings), in_force(settings, spec))
        report.add("settings", check_settings(settings, spec))
        if wanted & set(_GROUPS["model"]):
            _check_model(report, wanted, spec, settings, args)
        _check_services(report, wanted, spec)
        return report.end()


def _named(words: Sequence[str]) -> set[str]:
    names = [name for word in words for name in word.lower().split(",") if name]
    if unknown := [name for name in names if name not in _GROUPS and name not in _CHECKS]:
        raise UsageError(f"There is no check {unknown[0]!r}. Use model, services, {', '.join(_CHECKS)}.")
    return {check for name in names for check in _GROUPS.get(name, [name])}


def _check_model(
    report: "_Report", wanted: set[str], spec: str, settings: "Settings", args: Namespace
) -> None:
    from graphtroupe.models.choice import spec_of
    from ui.doctor.model import ModelChecks

    model = ModelChecks(spec, args.timeout, args.download, report.progress)
    ready = True
    for name in ("reply", "streaming", "tools", "schema"):
        if name in wanted and not ready:  # Each would fail in the same way, or wait as long.
            report.add(name, Finding("skipped", "It needs a reply."))
        elif name in wanted:
            finding = report.check(name, getattr(model, name))
            ready = name != "reply" or finding.status == "ok"
    results = model.results
    if "fallback" in wanted and settings.fallback_model:
        other = ModelChecks(
            spec_of(settings.fallback_model, settings), args.timeout, args.download, report.progress
        )
        report.check("fallback", other.reply)
        results += other.results
    for result in results:
        report.usage.update(result.usage)


def _check_services(report: "_Report", wanted: set[str], spec: str) -> None:
    for name in _CHECKS:
        if name in wanted and name not in _GROUPS["model"]:
            from ui.doctor import services
            from ui.doctor.model import only_model

            with only_model(spec):  # Google's search uses it.
                report.check(name, getattr(services, name))


class _Report:
    """Prints each part as it comes, or all as JSON at the end. Everything is masked on its way out."""

    def __init__(self, args: Namespace) -> None:
        self._as_json, self._debug = args.json, args.debug
        self._data: dict[str, Any] = {"model": None, "settings": [], "checks": []}
        self._progress = ("", 0)
        self.usage = Counter({"model_calls": 0, "input_tokens": 0, "output_tokens": 0})

    def begin(self, env_file: object) -> None:
        from importlib.metadata import version

        system = f"graphtroupe {version('graphtroupe')}, Python {platform.python_version()}, {sys.platform}"
        self._data |= {"system": f"{system} {platform.machine()}", "env_file": env_file and str(env_file)}
        self._print(self._data["system"], DIM)
        self._print(f".env is {env_file}" if env_file else "There is no .env in the working folder.", DIM)

    def describe(self, spec: str, why: str, settings: Sequence["Setting"]) -> None:
        self._data |= {"model": {"spec": spec, "why": why}, "settings": [asdict(one) for one in settings]}
        self._print(f"\nThe model is {spec}, because {why}.", BOLD)
        self._print("")
        width = max(len(one.name) for one in settings)
        for one in sorted(settings, key=lambda one: one.source == "default"):
            source = "; overrides ".join([one.source, *one.overrides])
            line = f"  {one.name:<{width}}  {one_line(one.value)}  ({source})"
            self._print(line, DIM if one.source == "default" else "")

    def check(self, name: str, probe: Callable[[], Finding]) -> Finding:
        began = time.monotonic()
        try:
            finding = probe()
        except GraphtroupeError as error:
            finding = failure(str(error), "Correct that, and run this again.")
        except Exception as error:  # One broken library must not end the report.
            if self._debug:
                tell(redacted(traceback.format_exc()))
            fix = "Reinstall graphtroupe in a new virtual environment. --debug shows the traceback."
            finding = Finding("failed", f"{type(error).__name__}: {error}", fix)
        self.add(name, finding, time.monotonic() - began)
        return finding

    def add(self, name: str, finding: Finding, seconds: float = 0) -> None:
        if not self._data["checks"]:
            self._print("")
        self._data["checks"].append({"name": name, **asdict(finding), "seconds": round(seconds, 2)})
        took = f" ({seconds:.1f} s)" if seconds >= 0.05 else ""
        line = f"{finding.status:<9}{name:<11}{one_line(finding.detail)}{took}"
        self._print(line, _STYLES[finding.status])
        for note in finding.notes:
            self._print(f"{'':<20}Note: {one_line(note)}", DIM)
        if finding.fix:
            self._print(f"{'':<20}Fix: {finding.fix}")

    def progress(self, event: "Progress") -> None:
        percent = 100 * event.done // event.total if event.total else 0
        if self._progress != (step := (event.label, percent // 10)):
            self._progress = step
            tell(f"{event.label}: {percent}%" if event.total else f"{event.label}...", DIM)

    def end(self) -> int:
        """Sum up, and give the exit code."""
        counts = Counter(check["status"] for check in self._data["checks"])
        summary = ", ".join(f"{counts[status]} {status}" for status in _STYLES if counts[status])
        calls, tokens = self.usage["model_calls"], self.usage["input_tokens"] + self.usage["output_tokens"]
        spent = f"It took {counted(calls, 'model call')} and {counted(tokens, 'token')}."
        self._print(f"\n{summary}. {spent if calls else 'No model answered.'}", BOLD)
        if self._as_json:
            status = "failed" if counts["failed"] else "ok"
            print_json(redacted({"status": status, **self._data, "usage": dict(self.usage)}))
        return 1 if counts["failed"] else 0

    def _print(self, text: str, style: str = "") -> None:
        if not self._as_json:
            print(styled(redacted(text), style, sys.stdout), flush=True)
