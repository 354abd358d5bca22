"""Runs every check on a tree."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from graphtroupe.check.flow import Flow
from graphtroupe.check.keys import declare_key, find_reads, find_writes, instruction_reader, own_arguments
from graphtroupe.check.report import Report, suggestion
from graphtroupe.check.shape import ShapeChecker
from graphtroupe.check.writes import declare_initial, find_code_writes, hand_up_keys, pass_down_keys
from graphtroupe.declare.blocks import AnyBlock, Block, Instruction, as_tuple
from graphtroupe.declare.functions import KeyFunction
from graphtroupe.declare.options import Hooks
from graphtroupe.declare.schemas import schema_of, without_none
from graphtroupe.declare.template import TODAY, USER_PREFIX, Template
from graphtroupe.errors import Problem, WiringError, WiringWarning
from graphtroupe.wiring import Site, Wiring


def check(
    block: Block,
    inputs: Mapping[str, Any] | Sequence[str] | None,
    keep: Sequence[str],
    instruction: Instruction | None,
    hooks: Hooks | None,
    initial: Mapping[str, Any] | None = None,
) -> Wiring:
    """Raises `WiringError` with every problem found."""
    if not isinstance(block, AnyBlock):
        message = f"build takes one block, not a {type(block).__name__}."
        raise WiringError([Problem(("build",), message, "Put several blocks in Sequential(name, [...]).")])
    report = Report()
    checker = ShapeChecker(report)
    root = checker.visit(block)
    checker.check_hooks(root, hooks)

    declared = _declare_inputs(report, root, inputs)
    kept = frozenset(map(str, as_tuple(keep)))
    find_code_writes(report, root, hooks)
    find_writes(report, root)
    hand_up_keys(report, root)
    values = declare_initial(report, root, initial, kept)
    pass_down_keys(report, root)
    declared = {name: required and name not in values for name, required in declared.items()}
    sites = list(root.walk(tools=True))
    for site in sites:
        find_reads(report, site)
    reader = None
    if instruction is not None:
        reader = instruction_reader(report, root, instruction, "The global instruction")
    global_reads = reader.reads if reader else ()
    for read in (*global_reads, *(read for site in root.walk() for read in site.reads)):
        if read.key.startswith(USER_PREFIX):  # Another graph may be the one that writes it.
            root.space.add(read.key, schema_of(Any))

    wiring = Wiring(root, declared, kept, reader, hooks, values)
    keys = wiring.keys
    for name in sorted(wiring.keep - root.space.keys.keys()):
        fix = f"{suggestion(name, keys)}Keep only keys of this graph."
        report.add(root, f'keep names "{name}", which nobody writes.', fix)
    must = sum(key.bit for name, key in root.space.keys.items() if declared.get(name) or name in values)
    may = sum(key.bit for name, key in keys.items() if name in declared or wiring.outlasts_turn(name))
    Flow(report, global_reads, values).follow(root, must, may | must)
    if report.problems:
        order = {site.path: index for index, site in enumerate(sites)}
        raise WiringError(sorted(report.problems, key=lambda problem: order[problem.path]))
    _warn_of_spaced_keys(report, root, reader, "The global instruction")
    for site in sites:
        _warn_of_spaced_keys(report, site, site.reader, "Its instruction")
    for warning in report.warnings:
        file, _, line = (warning.source or "build:0").rpartition(":")
        warnings.warn_explicit(str(warning), WiringWarning, file, int(line))
    return wiring


def _warn_of_spaced_keys(report: Report, site: Site, reader: Template | KeyFunction | None, who: str) -> None:
    for read in reader.spaced if isinstance(reader, Template) else ():
        own = own_arguments(report, site) if reader is site.reader else {}
        if (
            read.key in site.space.keys
            or read.key in own
            or read.key == TODAY
            or read.key.startswith(USER_PREFIX)
        ):
            message = f'{who} has {read.spaced}, which is sent as it is, though "{read.key}" is a key.'
            fix = f"Write {{{read}}} to insert the value, or {{{{{read}}}}} to keep the braces."
            report.add(site, message, fix, warning=True)


def _declare_inputs(report: Report, root: Site, inputs: Any) -> dict[str, bool]:
    types = inputs if isinstance(inputs, Mapping) else dict.fromkeys(as_tuple(inputs), str)
    required = {}
    for name, annotation in types.items():
        annotation, optional = without_none(annotation)
        if declare_key(report, root, name, annotation):
            required[name] = not optional
    return required
