"""What tools wrote and returned in a turn that is being given up.

LangGraph drops an unfinished step whole, with its finished calls and the work inside its branches.
Those calls have had their effect, so their writes and results are taken from the journal.
"""

from contextlib import suppress
from typing import Any

from graphtroupe.errors import StorageError
from graphtroupe.runtime.receipts import ToolReceipt, finished_tools
from graphtroupe.sessions.thread import StoredThread
from graphtroupe.wiring import wiring_of


def calls_in(stored: StoredThread, turn: int) -> dict[str, tuple[tuple[str, ...], ToolReceipt]]:
    """The finished tool calls by id, each with its agent's path."""
    with suppress(StorageError):
        # Without its ends, since a failure of the turn voids the receipts of the calls that failed.
        records = [each for each in stored.store.events(stored.thread, turn) if each["event"] != "TurnEnded"]
        paths = {each["call"]: tuple(each["path"]) for each in records if each["event"] == "ToolStarted"}
        replies: dict[str, list[str]] = {}
        for call in (finished := finished_tools(records)):
            replies.setdefault(call.rpartition(".")[0], []).append(call)
        # The calls of one reply end in any order, and a replay must find them in the same.
        return {call: (paths[call], finished[call]) for calls in replies.values() for call in sorted(calls)}
    return {}


def writes_in(stored: StoredThread, turn: int) -> dict[str, Any]:
    """The last value, in stored form, of each key that a tool wrote and that outlasts the turn."""
    wiring = wiring_of(stored.graph)
    sites = {site.path: site for site in wiring.root.walk()} if wiring else {}
    names = {name for site in sites.values() for name in site.sets if wiring and wiring.outlasts_turn(name)}
    sites |= {hook.path: hook for site in sites.values() for hook in (site.before, site.after) if hook}
    writes: list[tuple[tuple[str, ...], str, Any]] = []
    with suppress(StorageError):  # Damage must not keep a new turn out.
        for record in stored.store.events(stored.thread, turn) if names else ():
            path = tuple(record.get("path", ()))
            if record["event"] == "BranchSkipped":
                writes = [write for write in writes if write[0][: len(path)] != path]
            elif record["event"] == "ToolFinished" and path in sites:
                keys = record.get("receipt", {}).get("keys", {})
                writes += [(path, name, value) for name, value in keys.items() if name in names]
            elif record["event"] in ("AgentFinished", "KeysWritten") and path in sites:
                by_tools = {name for _, name, _ in writes}
                writes += [(path, name, value) for name, value in record["keys"].items() if name in by_tools]
    return {name: value for _, name, value in writes}
