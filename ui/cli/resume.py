"""`graphtroupe resume`."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import TYPE_CHECKING, Any

from graphtroupe.errors import UsageError
from ui.cli.options import add_stored_options, add_turn_options, recorded, reopen
from ui.cli.values import json_object, json_or_text

if TYPE_CHECKING:
    from graphtroupe.events import ApprovalNeeded


def configure(parser: ArgumentParser) -> None:
    add_stored_options(parser)
    for verb in ("approve", "reject"):
        parser.add_argument(
            f"--{verb}",
            metavar="ID",
            nargs="?",
            action="append",
            default=[],
            help=f"{verb} the waiting calls, or the one with this id (repeatable)",
        )
    parser.add_argument("--args", metavar="JSON", help="arguments to change in the approved call")
    parser.add_argument("--reason", metavar="TEXT", help="tell the model why a call is rejected")
    parser.add_argument("--answer", metavar="VALUE", help="answer a question or a hand-written interrupt")
    add_turn_options(parser)


def run(args: Namespace) -> int:
    from ui.cli.runner import TurnRunner

    _check(args)
    session, _ = reopen(args)
    last = session.result()
    decides = bool(args.approve or args.reject)
    if last and last.question and args.answer is not None:
        if decides:
            raise UsageError("Answer the question and the waiting calls in separate commands.")
        start = partial(session.send, args.answer)
    elif last and last.status in ("stopped", "failed") and not last.approvals and decides:
        start = partial(session.resume, **_repeated(args))
    elif last and last.question and not last.approvals and decides:
        raise UsageError('Nothing is waiting for approval. A question waits: give --answer "TEXT".')
    else:
        start = partial(session.resume, answers=_answers(args, last.approvals if last else []))
    runner = TurnRunner(session, args)
    with recorded(args):
        result = runner.take(start)
    return runner.report(result)


def _check(args: Namespace) -> None:
    if set(args.approve) & set(args.reject):
        raise UsageError("A call cannot be both approved and rejected. Give one answer, or each call's id.")
    if args.args is not None and not args.approve:
        raise UsageError("--args goes with --approve.")
    if args.reason is not None and not args.reject:
        raise UsageError("--reason goes with --reject.")


def _repeated(args: Namespace) -> dict[str, Any]:
    """A run that died inside an approved call lists none. The session knows of it, and warns."""
    answers = {call: True for call in args.approve if call}
    answers |= {call: {"approve": False, "reason": args.reason} for call in args.reject if call}
    if None not in (*args.approve, *args.reject):
        return {"answers": answers}
    return {"answers": answers, "approve": None in args.approve, "reason": args.reason}


def _answers(args: Namespace, approvals: "list[ApprovalNeeded]") -> dict[str, Any]:
    """By call id. A flag without an id stands for every call that no other flag names."""
    from ui.cli.approvals import is_interrupt

    interrupts = [waiting.call for waiting in approvals if is_interrupt(waiting)]
    answers: dict[str, Any] = {}
    if args.answer is not None:
        if not interrupts:
            raise UsageError(
                "No question and no hand-written interrupt is waiting. Tool calls take --approve or --reject."
            )
        answers[interrupts[0]] = json_or_text(args.answer)
    if (args.approve or args.reject) and not approvals:
        raise UsageError("Nothing is waiting for approval. Resume without --approve or --reject.")
    named = {*args.approve, *args.reject, *answers}
    rest = [waiting.call for waiting in approvals if waiting.call not in named]
    approved, rejected = (
        [call for given in flags for call in (rest if given is None else [given])]
        for flags in (args.approve, args.reject)
    )
    if args.args is not None and len(set(approved)) != 1:
        raise UsageError(f"--args changes one call. Name it: --approve {' or '.join(approved) or 'ID'}.")
    edits = None if args.args is None else json_object(args.args)
    answers |= {call: True if call in interrupts else {"approve": True, "args": edits} for call in approved}
    refusal = {"approve": False, "reason": args.reason}
    return answers | {call: False if call in interrupts else refusal for call in rejected}
