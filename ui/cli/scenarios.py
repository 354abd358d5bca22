"""`graphtroupe list`."""

import shutil
import sys
import textwrap
from argparse import ArgumentParser, Namespace

from graphs.catalogue import PATTERNS, SCENARIOS
from ui.cli.output import BOLD, print_json, styled

_FIELDS = ("name", "title", "pattern", "summary", "samples")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> int:
    if args.json:
        listed = [{field: getattr(scenario, field) for field in _FIELDS} for scenario in SCENARIOS.values()]
        print_json({"scenarios": listed})
        return 0
    indent = max(map(len, SCENARIOS)) + 4
    # In a pipe each scenario keeps to one line, for grep.
    width = max(shutil.get_terminal_size().columns, 60) if sys.stdout.isatty() else sys.maxsize
    for key, pattern in PATTERNS.items():
        print(styled(pattern.title, BOLD, sys.stdout))
        for scenario in (scenario for scenario in SCENARIOS.values() if scenario.pattern == key):
            name = f"  {scenario.name}".ljust(indent)
            print(textwrap.fill(scenario.summary, width, initial_indent=name, subsequent_indent=" " * indent))
        print()
    first = next(iter(SCENARIOS.values()))
    print(f'Try: graphtroupe run {first.name} "{first.samples[0]}"')
    return 0
