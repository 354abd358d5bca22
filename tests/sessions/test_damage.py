"""One damaged conversation among sound ones."""

import json
import zlib

import pytest

from graphtroupe import Agent, Session, build
from graphtroupe.errors import StorageError, UsageError
from graphtroupe.settings import load_settings
from graphtroupe.storage.opening import open_store
from graphtroupe.testing import ScriptedModel
from ui.cli import main

GRAPH = build(Agent("a", "Help.", model=ScriptedModel({"a": lambda request: "Fine."})))
ROW = {"thread": "odd", "graph": "a", "target": None, "user": "ann", "model": None, "title": "One"}
ROW |= {"status": "done", "turns": 2, "updated": 1.0}


@pytest.fixture
def change(store_backend):
    for thread in ("good", "odd", "odd"):
        Session(GRAPH, thread, user="ann").send("One")

    def change(statement, *values):
        with open_store(load_settings())._transaction("odd") as execute:
            execute(f"UPDATE {statement} AND thread_id = 'odd'", values)

    return change


def statuses():
    return {row.thread: row.status for row in Session.conversations()}


@pytest.mark.parametrize("record", ["{", "[1]", json.dumps({**ROW, "updated": "now"})])
def test_a_damaged_row_is_listed_named_and_deleted_by_its_owner(record, change, capsys):
    change("conversations SET record = ? WHERE true", record)
    assert statuses() == {"good": "done", "odd": "damaged"}
    assert main(["history"]) == 0
    assert "damaged" in capsys.readouterr().out
    with pytest.raises(StorageError, match='"odd"'):
        Session(GRAPH, "odd").send("Two")
    with pytest.raises(UsageError, match="another user"):
        Session(GRAPH, "odd", user="bob").delete()
    Session(GRAPH, "odd", user="ann").delete()
    assert statuses() == {"good": "done"}


def test_a_field_from_a_newer_release_does_no_harm(change):
    change("conversations SET record = ? WHERE true", json.dumps({**ROW, "pinned": True}))
    assert statuses() == {"good": "done", "odd": "done"}
    assert Session(GRAPH, "odd").send("Three").reply == "Fine."


@pytest.mark.parametrize("batch", [b"\0", zlib.compress(b'[{"event": "TurnStarted"}]')])
def test_damaged_events_are_named_and_the_other_turns_are_shown(batch, change, capsys):
    change("journal SET events = ? WHERE turn = 1", batch)
    assert main(["history", "show", "odd"]) == 0
    shown = "".join(capsys.readouterr())
    assert 'damaged in turn 1 of "odd"' in shown
    assert "Fine." in shown
    assert "damaged" in Session(GRAPH, "odd").export("json")
    assert main(["history", "delete", "odd"]) == 0
    assert statuses() == {"good": "done"}
