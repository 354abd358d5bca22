"""`graphtroupe history`. It loads no graph, so it works when the graph's file is gone."""

import io
import json
import shutil
import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphtroupe import events
from graphtroupe.errors import UsageError
from ui.cli.options import add_save_option, add_server_options, add_verbose_option, backend_of
from ui.cli.output import BOLD, YELLOW, escape_controls, one_line, print_json, styled, tell

if TYPE_CHECKING:
    from graphtroupe.storage.store import Conversation
    from ui.backend import Backend

_PAGE = 50


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("list", "show", "export", "files", "delete"),
        default="list",
        help="list by default; export writes Markdown, or JSON with --json; files lists those produced",
    )
    parser.add_argument("id", metavar="ID", nargs="?", help="the thread; --thread ID works too")
    parser.add_argument("--thread", help=SUPPRESS)
    parser.add_argument("--user", metavar="NAME", help="list only this user's conversations")
    parser.add_argument("--graph", metavar="NAME", help="list only this graph's conversations")
    parser.add_argument("--search", metavar="WORDS", help="list only those in which all these were said")
    parser.add_argument(
        "--limit", metavar="N", type=int, help=f"list at most N (default: {_PAGE}, or all with --json)"
    )
    parser.add_argument("--offset", metavar="N", type=int, help="pass over the newest N")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_save_option(parser)
    add_verbose_option(parser)
    add_server_options(parser)


def run(args: Namespace) -> int:
    _check(args)
    backend = backend_of(args)
    if args.action == "list":
        _list(backend, args)
    elif args.action == "delete":
        backend.delete(args.thread)
        tell(f"Deleted {args.thread}.")
        if args.json:
            print_json({"deleted": args.thread})
    elif args.action == "files":
        return _files(json.loads(backend.export(args.thread, "json"))["turns"], args)
    elif args.json:
        print_json(json.loads(backend.export(args.thread, "json")))
    elif args.action == "export":
        _write_document(backend.export(args.thread, "markdown"))
    else:
        _show(backend.turns(args.thread), args.verbose)
    return 0


def _check(args: Namespace) -> None:
    if args.id and args.thread:
        raise UsageError("Give the thread once.")
    args.thread = args.thread or args.id
    if args.action == "list" and args.thread:
        raise UsageError(f"Say what to do with the thread, as in `graphtroupe history show {args.thread}`.")
    if args.action != "list" and not args.thread:
        wanted = "to list the files of" if args.action == "files" else f"to {args.action}"
        raise UsageError(f"Say which thread {wanted}. `graphtroupe history` lists them.")
    if args.action != "files" and args.save_files is not None:
        raise UsageError("--save-files goes with `graphtroupe history files ID`.")
    for name in ("user", "graph", "search", "limit", "offset"):
        if args.action != "list" and vars(args)[name] is not None:
            raise UsageError(f"--{name} only narrows the list. Leave it out.")
    if args.limit is not None and args.limit < 1:
        raise UsageError("--limit is 1 or more.")


def _list(backend: "Backend", args: Namespace) -> None:
    which = {"user": args.user, "graph": args.graph, "search": args.search, "offset": args.offset or 0}
    if args.json:
        print_json({"conversations": [vars(row) for row in backend.conversations(**which, limit=args.limit)]})
        return
    limit = args.limit or _PAGE
    if rows := backend.conversations(**which, limit=limit + 1):
        print_table(rows[:limit])
    elif any(which.values()):
        tell(f"No conversation matches.{_graph_hint(backend, args.graph)}")
    else:
        tell("No conversations yet. `graphtroupe run` starts one.")
    if rows[limit:]:
        tell(f"There are older ones. Add --offset {which['offset'] + limit} for the next page.")


def _graph_hint(backend: "Backend", given: str | None) -> str:
    """The table shows a graph by its target, which a reader will take for its name."""
    rows = backend.conversations() if given else []
    names = sorted({row.graph for row in rows if _shown_graph(row) == given != row.graph})
    return f" --graph takes the graph's own name. For {given}, give: {', '.join(names)}." if names else ""


def _shown_graph(row: "Conversation") -> str:
    return one_line(Path(row.target or row.graph).name)


def print_table(rows: "list[Conversation]") -> None:
    table = [("THREAD", "UPDATED", "STATUS", "TURNS", "GRAPH", "FIRST MESSAGE")]
    for row in rows:
        updated = f"{datetime.fromtimestamp(row.updated):%Y-%m-%d %H:%M}"
        graph = _shown_graph(row)
        table.append((one_line(row.thread), updated, row.status, str(row.turns), graph, row.title))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, (*cells, title) in enumerate(table):
        start = "".join(cell.ljust(width + 2) for cell, width in zip(cells, widths, strict=False))
        room = max(shutil.get_terminal_size().columns - len(start), 20) if sys.stdout.isatty() else None
        print(styled(start + one_line(title, room), "" if number else BOLD, sys.stdout))


def _files(turns: list[dict[str, Any]], args: Namespace) -> int:
    from graphtroupe.files.stored import file_from
    from ui.cli import files

    made = [file_from(file) for turn in turns for file in turn.get("files", ())]
    listed = files.save(made, files.made_folder(args.save_files))
    if args.json:
        print_json({"files": listed})
    elif listed:
        files.show(listed, args.thread, args.server)
    else:
        tell("This conversation has produced no files.")
    return int(any("error" in entry for entry in listed))


def _write_document(text: str) -> None:
    """A file gets the text exactly, in UTF-8 whatever the terminal's encoding is."""
    if sys.stdout.isatty():
        text = escape_controls(text)
    elif isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    sys.stdout.write(text)


def _show(turns: list[list[events.Event]], verbose: bool) -> None:
    from graphtroupe.sessions.timeline import fold
    from ui.cli.approvals import describe
    from ui.cli.printer import EventPrinter
    from ui.formatting import spending_line

    told: set[str] = set()
    for number, stored in enumerate(turns, 1):
        turn, printer = fold(stored), EventPrinter(told, verbose=verbose)
        gap = "\n" if number > 1 else ""
        print(gap + styled(f"[user, turn {number}]", BOLD, sys.stdout))
        lines = [turn.message, *(f"  attached: {name}" for name in turn.attachments)]
        print(escape_controls("\n".join(lines)), end="\n\n", flush=True)
        for event in stored:
            if verbose or not isinstance(event, events.ModelStarted | events.ModelFinished):  # No drafts.
                printer.show(event)
        printer.finish(turn.reply)
        for file in turn.files():
            print(escape_controls(f"  produced: {file['name']}"))
        if verbose and turn.spending.model_calls:
            print(f"\nTurn {number}: {spending_line(turn.spending)}.")
        if turn.status != "done":
            outcome = [
                f"\nThis turn is not finished: {turn.status}.",
                turn.error,
                *map(describe, turn.approvals),
                (turn.question and number == len(turns) and "The next message answers its question.") or None,
            ]
            print(styled("\n".join(filter(None, outcome)), YELLOW, sys.stdout))
