"""Shows the calls that a paused turn waits for, and asks a person at a terminal about them."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from graphtroupe.errors import UsageError
from graphtroupe.events import ApprovalNeeded
from ui.cli.output import YELLOW, tell
from ui.cli.printer import as_call
from ui.cli.values import json_object, json_or_text


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def is_interrupt(waiting: ApprovalNeeded) -> bool:
    """Whether it is a hand-written `interrupt`, which takes any value for an answer."""
    return waiting.name == "interrupt" and not waiting.path


def describe(waiting: ApprovalNeeded) -> str:
    """Never shortened: the person must see all that they approve."""
    if is_interrupt(waiting):
        return f"The graph asks: {json.dumps(waiting.args['value'], ensure_ascii=False, default=str)}"
    problem = f"\n{waiting.problem}" if waiting.problem else ""
    return f"{waiting.agent} wants to call {as_call(waiting.name, waiting.args)}{problem}"


def ask(approvals: Sequence[ApprovalNeeded]) -> dict[str, Any]:
    """The answers by call id. Calls that the person leaves for later have none."""
    answers = {}
    try:
        for waiting in approvals:
            tell(f"\n{describe(waiting)}", YELLOW)
            if is_interrupt(waiting):
                if text := input("Your answer (nothing for later): ").strip():
                    answers[waiting.call] = json_or_text(text)
            elif decision := _decide():
                answers[waiting.call] = decision
    except (EOFError, KeyboardInterrupt):
        tell("")
        return {}
    return answers


def read_answer() -> str:
    """For the question that was just printed. Empty if the person leaves it for later."""
    try:
        return input("Your answer (nothing for later): ").strip()
    except (EOFError, KeyboardInterrupt):
        tell("")
        return ""


def _decide() -> dict[str, Any] | None:
    while True:
        match input("Approve? [y]es, [n]o, [e]dit, [l]ater: ").strip().lower():
            case "y" | "yes":
                return {"approve": True}
            case "n" | "no":
                return {"approve": False, "reason": input("Reason (optional): ").strip() or None}
            case "l" | "later":
                return None
            case "e" | "edit":
                try:
                    return {"approve": True, "args": json_object(input("Arguments to change, as JSON: "))}
                except UsageError as error:
                    tell(str(error))
