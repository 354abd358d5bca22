"""`graphtroupe prune`."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

from graphtroupe.errors import UsageError
from graphtroupe.settings import load_settings
from ui.cli.history import print_table
from ui.cli.output import YELLOW, one_line, print_json, tell

if TYPE_CHECKING:
    from graphtroupe.sessions.pruning import Pruned

_MOST_LISTED = 20


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=("delete", "compact"),
        help="delete conversations for good, or keep them and drop the inner checkpoints of finished turns",
    )
    parser.add_argument("--older-than", metavar="AGE", help="not used for this long: 12h, 30d, 8w or 1y")
    parser.add_argument("--user", metavar="NAME", help="only this user's")
    parser.add_argument("--graph", metavar="NAME", help="only this graph's")
    parser.add_argument("--all", action="store_true", help="compact every conversation")
    parser.add_argument("--with-keys", action="store_true", help="with --user, delete the user: keys too")
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and change nothing")
    parser.add_argument(
        "--no-vacuum", action="store_true", help="leave the space for reuse, so that no turn has to wait"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--server", metavar="URL", help="refused: a server's conversations cannot be pruned")


def run(args: Namespace) -> int:
    from graphtroupe.sessions import pruning

    if args.server:
        raise UsageError(pruning.ON_A_SERVER)
    if load_settings().server_url:
        raise UsageError(f"{pruning.ON_A_SERVER} To prune the local store, unset GRAPHTROUPE_SERVER_URL.")
    names = ("older_than", "user", "graph", "all", "with_keys", "dry_run")
    report = pruning.prune(
        args.action, vacuum=not args.no_vacuum, **{name: vars(args)[name] for name in names}
    )
    if args.json:
        print_json({"action": args.action, "dry_run": args.dry_run, **asdict(report)})
    else:
        _show(report, args.action, args.dry_run)
    for thread, reason in report.skipped.items():
        tell(f"Left {one_line(thread)}: {reason}", YELLOW)
    return int(bool(report.skipped))


def _show(report: "Pruned", action: str, dry_run: bool) -> None:
    from ui.formatting import counted

    rows = report.conversations
    if rows:
        print_table(rows[:_MOST_LISTED])
    if rows[_MOST_LISTED:]:
        print(f"... and {len(rows) - _MOST_LISTED:,} more, which --json lists.")
    verb = f"Would {action}" if dry_run else {"delete": "Deleted", "compact": "Compacted"}[action]
    turns, conversations = counted(report.turns, "turn"), counted(len(rows), "conversation")
    if not rows:
        print(f"There is no conversation to {action}.")
    elif action == "delete":
        print(f"{verb} {conversations} with {turns}, and the files that no other conversation holds.")
        if unfinished := sum(row.status != "done" for row in rows):
            print(f"Given up: {counted(unfinished, 'unfinished turn')}, with any approvals or questions.")
    else:
        print(f"{verb} {turns} in {conversations}.")
        print(
            f"Given up: {counted(report.checkpoints, 'inner checkpoint')}, and so the fork points inside "
            "those turns. Each can still be forked at its end."
        )
    if report.keys:
        print(f"{verb} the keys {one_line(', '.join(report.keys))}.")
    before, after = (f"{size / 1e6:,.1f} MB" for size in (report.bytes_before, report.bytes_after))
    print(
        f"Nothing was changed. The store takes {before}."
        if dry_run
        else f"The store went from {before} to {after}."
    )
