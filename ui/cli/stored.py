"""Opens a stored conversation with the graph that it ran on."""

from argparse import Namespace

from graphtroupe import Session
from graphtroupe.errors import UsageError
from ui.cli.options import backend_of
from ui.targets import Target


def reopen(args: Namespace) -> tuple[Session, Target]:
    """Takes `--thread`, `--target` and `--model`."""
    backend = backend_of(args)
    row = backend.find(args.thread)
    spec = args.target or row.target
    if not spec:
        raise UsageError(
            f'The thread "{row.thread}" was started from code, so its file is not known. '
            f'Give the graph "{row.graph}" with --target file.py.'
        )
    try:
        target = backend.load(spec)
    except UsageError as error:
        if args.target or backend.server:
            raise
        raise UsageError(f"{error} If the graph has moved, give it with --target.") from error
    return backend.open(target, row.thread, model=args.model), target
