"""Small teams of every shape, with scripts that depend on the request alone."""

from collections import Counter
from contextlib import contextmanager

import pytest

from graphtroupe import Agent, Context, ForEach, Loop, Parallel, Sequential, Step, Tool, build, exit_loop
from graphtroupe.errors import StorageError
from graphtroupe.storage.adapters import Checkpointer
from graphtroupe.storage.sql import SqlStore
from graphtroupe.testing import ScriptedModel, call

WAIT = 60  # Seconds. Only a failing test waits this long.

poet = Agent("poet", "Write a poem.", output_key="poem")
translator = Agent("translator", "Translate: {poem}", output_key="french")
POETS = build(Sequential("poets", [poet, translator]))


def poets(**changes):
    script = {
        "poet": lambda request: f"On {request.messages[-1].text}",
        "translator": lambda request: f"fr({request.system.rpartition('Translate: ')[2]})",
    }
    return ScriptedModel(script | changes)


def uses(tool, **args):
    """A script that calls a tool, and then answers with its result."""
    return lambda request: (
        f"{request.agent}: {request.messages[-1].text}"
        if request.messages[-1].type == "tool"
        else call(tool, **args)
    )


class Shop:
    """A team around one clerk, who pays 250 with a tool. `paid` has each call's id and amount."""

    SHAPES = ("sequence", "branch", "loop", "for-each", "agent-tool", "all")

    def __init__(self, shape="sequence", approval=False, while_paying=lambda: None, **script):
        self.paid = []

        def pay(amount: int, context: Context) -> str:
            self.paid.append((context.call_id, amount))
            while_paying()
            return f"paid {amount}"

        tools = [Tool(pay, approval=approval)]
        clerk = Agent("clerk", "Pay.", description="Pays.", tools=tools, output_key="receipt")
        closer = Agent("closer", "Close.", output_key="closing")
        self.graph = build(Sequential("shop", [*_around(shape, clerk), closer]))
        self.model = ScriptedModel(
            {
                "clerk": uses("pay", amount=250),
                "boss": uses("clerk", request="Pay."),
                "bystander": lambda _: "Nothing to add.",
                "checker": lambda request: call("exit_loop") if "Again." in request.text else "Again.",
                "closer": lambda request: " | ".join(str(message.text) for message in request.messages),
                **script,
            }
        )

    @property
    def asked(self):
        return Counter(request.agent for request in self.model.requests)


def _around(shape, clerk):
    def orders() -> list[str]:
        return ["a", "b"]

    bystander, listing = Agent("bystander", "Watch."), Step("list", orders, output_key="orders")
    boss = Agent("boss", "Delegate.", tools=[clerk])
    checker = Agent("checker", "Check.", tools=[exit_loop])
    return {
        "sequence": [bystander, clerk],
        "branch": [Parallel("both", [clerk, bystander])],
        "loop": [Loop("rounds", [clerk, checker], max_iterations=3)],
        "for-each": [listing, ForEach("each", clerk, over="orders", output_key="receipts", concurrency=2)],
        "agent-tool": [boss],
        "all": [listing, Parallel("both", [ForEach("each", boss, over="orders"), bystander])],
    }[shape]


def said(session):
    return [(message.name, message.text) for message in session.history()]


def of_kind(events, kind):
    return [event for event in events if isinstance(event, kind)]


@contextmanager
def power_cut(when):
    """From the first write for which `when(method, arguments)` holds, nothing is stored, as after a kill."""
    cut = []

    def failing(name, write):
        def wrapper(self, *args):
            if cut or when(name, args):
                cut.append(name)
                raise StorageError("The power is cut.")
            return write(self, *args)

        return wrapper

    with pytest.MonkeyPatch.context() as patch:
        for owner, names in ((Checkpointer, ("put", "put_writes")), (SqlStore, ("save", "append"))):
            for name in names:
                patch.setattr(owner, name, failing(name, getattr(owner, name)))
        yield cut


def after_journal_has(kind):
    """For `power_cut`: just after an event of this kind was stored, and so before its node's checkpoint."""
    seen = []

    def when(method, args):
        over = bool(seen)
        if method == "append":
            seen.extend(event for event in args[2] if event.get("event") == kind.__name__)
        return over

    return when
