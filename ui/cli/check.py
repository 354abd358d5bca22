"""`graphtroupe check`: the wiring problems, or else who uses each key and what a turn can cost."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from graphtroupe.errors import Problem, WiringError, WiringWarning
from ui.cli.commands import TARGET_HELP
from ui.cli.output import escape_controls, print_json, tell
from ui.formatting import counted

if TYPE_CHECKING:
    from graphtroupe.settings import Settings
    from graphtroupe.wiring import Key, Site, Wiring
    from ui.targets import Target


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("target", metavar="TARGET", help=TARGET_HELP)
    parser.add_argument("--json", action="store_true", help="print the findings as one JSON object")


def run(args: Namespace) -> int:
    from ui.targets import load_target

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", WiringWarning)
            target = load_target(args.target)
    except WiringError as error:
        for problem in error.problems:
            tell(f"{_near(problem.source) if problem.source else args.target}: {problem}")
        tell(f"{counted(len(error.problems), 'wiring problem')}.")
        return _conclude(args, [(problem, True) for problem in error.problems], [])
    findings = []
    if target.adk is None:
        lines = _describe(target)
    else:
        from graphtroupe.adk.lint import lint

        findings = [(finding.problem, finding.proved) for finding in lint(target.adk)]
        lines = _describe_findings(target.name, findings)
        caught = [each for each in caught if issubclass(each.category, WiringWarning)]
    # Those of every graph that was built on the way, such as one inside a step.
    lines[1:1] = [f"{_near(f'{each.filename}:{each.lineno}')}: warning: {each.message}" for each in caught]
    print(escape_controls("\n".join(lines)))
    return _conclude(args, findings, [str(each.message) for each in caught])


def _conclude(args: Namespace, findings: list[tuple[Problem, bool]], warned: list[str]) -> int:
    """Print the JSON, if it was asked for, and give the exit code. A guess does not fail the check."""
    failed = any(proved for _, proved in findings)
    if args.json:
        listed = [{**asdict(problem), "proved": proved} for problem, proved in findings]
        print_json({"status": "failed" if failed else "passed", "findings": listed, "warnings": warned})
    return 2 if failed else 0


def _describe(target: "Target") -> list[str]:
    from graphtroupe.settings import load_settings
    from graphtroupe.wiring import wiring_of

    settings = load_settings()
    if wiring := wiring_of(target.graph):
        lines = [f"{target.name}: no wiring problems.", "", *_keys(wiring), ""]
        return [*lines, *_switches(wiring), *_calls(wiring, settings), *_questions(wiring)]
    return [
        f"{target.name} compiles. It is hand-written, so its keys cannot be checked.",
        f"Through ask_model, a turn makes at most {settings.max_model_calls} model calls: its budget.",
    ]


def _describe_findings(name: str, findings: list[tuple[Problem, bool]]) -> list[str]:
    certain = sum(proved for _, proved in findings)
    counts = f"{certain} proved, {len(findings) - certain} guessed" if findings else "nothing found"
    lines = [f"{name}: {counts}."]
    for problem, proved in findings:
        place = f" ({_near(problem.source)})" if problem.source else ""
        lines.append(f"{'proved' if proved else 'guess'}: {problem}{place}")
    return [*lines, "", "It is an ADK project, so what its code reads and writes is not known for certain."]


def _near(source: str) -> str:
    """`file:line`, from the working folder if the file is inside it."""
    path = Path(source)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else source


def _keys(wiring: "Wiring") -> Iterator[str]:
    spaces = {site.space: site for site in wiring.root.walk(tools=True) if site.role in ("root", "tool")}
    described = (_key(wiring, top, key) for space, top in spaces.items() for key in space.keys.values())
    yield from dict.fromkeys(described) or ["It has no keys."]


def _key(wiring: "Wiring", top: "Site", key: "Key") -> str:
    inside = key.private_to or (None if top is wiring.root else top)
    notes = [str(key.schema)]
    notes += [f"inside {inside.name}"] if inside else ["kept between turns"] * wiring.outlasts_turn(key.name)
    writers = list(dict.fromkeys(name for site in key.writers for name in _writers(site, key.name)))
    if inside is None and key.name in wiring.initial:
        writers.insert(0, "its initial value")
    elif key.name in top.passed_down:
        writers.insert(0, "its caller")
    if inside is None and key.name in wiring.inputs:
        writers.insert(0, "the turn's input")
    elif not writers:
        writers = [key.private_to.name if key.private_to else "its caller" if inside else "another graph"]
    quoting = (site for site in key.readers if any(read.key == key.name for read in site.reads))
    readers = _names([*quoting, *_told(key)])
    if top is wiring.root and wiring.instruction and any(r.key == key.name for r in wiring.instruction.reads):
        readers.append("the global instruction")
    return (
        f"{key.name} ({', '.join(notes)})\n"
        f"  written by {', '.join(writers)}\n  read by {', '.join(readers) or 'nobody'}"
    )


def _writers(site: "Site", key: str) -> Iterator[str]:
    if key in site.writes:
        yield site.name
    if key in site.sets:
        tools = [name for name, tool in site.tools.items() if key in tool.writes]
        tools += [type(rules.tool).__name__ for rules in site.toolsets if key in rules.writes]
        yield from (f"{site.name}'s tool {name}" for name in tools)
        yield from (f"{site.name}'s hooks" for hooks in site.hooks if key in (hooks.writes or ()))


def _told(key: "Key") -> list["Site"]:
    """The agents in a `ForEach` are told its item, even if they do not quote it."""
    from graphtroupe.declare.blocks import Agent, ForEach

    each = key.private_to
    if each and isinstance(each.block, ForEach) and each.block.item == key.name:
        return [site for site in each.walk() if isinstance(site.block, Agent)]
    return []


def _switches(wiring: "Wiring") -> Iterator[str]:
    for site in (site for site in wiring.sites.values() if site.cases):
        keys = ", ".join(map(str, site.reads)) or "the context"
        yield f"{site.name} switches on {'a function of ' * bool(site.reader)}{keys}"
        yield from (f"  {case}: {case.target.name if case.target else 'nothing'}" for case in site.cases)
        yield ""


def _names(sites: Iterable["Site"]) -> list[str]:
    return list(dict.fromkeys(site.name for site in sites))


def _questions(wiring: "Wiring") -> list[str]:
    from graphtroupe.declare.blocks import Ask
    from graphtroupe.declare.options import ask_user

    askers = _names(
        site
        for site in wiring.root.walk(tools=True)
        if isinstance(site.block, Ask) or any(tool.source is ask_user for tool in site.tools.values())
    )
    return [f"A turn may pause for a question from {', '.join(askers)}."] if askers else []


def _calls(wiring: "Wiring", settings: "Settings") -> Iterator[str]:
    from graphtroupe.check.cost import most_calls, plain_calls

    budget, most, plain = (
        settings.max_model_calls,
        most_calls(wiring.root, settings),
        plain_calls(wiring.root),
    )
    if most < budget:
        yield f"A turn makes at most {counted(int(most), 'model call')}, with every retry and cap used up."
        yield f"Your own ask_model calls come on top, within the budget of {budget}."
    else:
        yield f"A turn makes at most {counted(budget, 'model call')}: its budget."
    if plain is not None:
        yield f"With no retry, each tool called once, no transfer back and loops run to the end: {plain}."
        if plain > budget:
            yield "That is over the budget, so a long turn would fail. Raise GRAPHTROUPE_MAX_MODEL_CALLS."
