"""A stored turn, saved as a case and as a recording."""

import json
import runpy
from functools import reduce
from operator import add
from pathlib import Path

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from graphtroupe.errors import UsageError
from graphtroupe.evals.bundle import load_bundle, zipped
from graphtroupe.evals.saving import case_of
from graphtroupe.testing import replaying
from graphtroupe.testing.from_store import check_recording, recording_of, runs_own_code
from tests.console import inspected
from tests.support.providers import KEY, FakeProvider, bad_request, call
from tests.support.scenarios import script
from ui.cli import main

TILL = '''
from pathlib import Path
from typing import Any
from pydantic import SecretStr
from graphtroupe import *

def note(value: Any) -> dict:
    """Note it."""
    Path("ran").touch()
    return {"noted": value}

def pay(amount: int) -> str:
    """Pay."""
    Path("ran").touch()
    return f"Paid {amount}."

clerk = Agent("clerk", "Serve {shop?} on {today}.", tools=[note, Tool(pay, approval=True)], output_key="said")
graph = build(clerk, inputs={"shop": str | None, "pin": SecretStr | None})
'''
AWKWARD = [
    "no",
    "1.0",
    "1e5",
    "089",
    "nULL",
    "~",
    "a: b #c",
    "- x",
    "“so”",
    "伦敦\n下雨吗？",
    "a \n\u00a0b:\tc\r\nd",
    "🙂",
]


@pytest.fixture
def provider(monkeypatch):
    with FakeProvider(script) as server:
        yield server.use(monkeypatch, "openai")


def session_of(source):
    Path("own.py").write_text(source)
    graph = runpy.run_path("own.py")["graph"]
    return Session(graph), graph


def evaluated(saved, target="own.py"):
    for name, data in {"case.yaml": saved.text.encode(), **saved.files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)
    return main(["eval", target, "case.yaml"])


def recorded(session, graph, turn, provider):
    Path("ran").unlink(missing_ok=True)
    provider.requests.clear()
    made = recording_of(session, graph, turn)
    Path("tape.json").write_text(made.text, "utf-8")
    assert not (made.notes or provider.requests or Path("ran").exists())
    return made


def test_awkward_text_stays_text_and_no_secret_gets_in(provider):
    session, graph = session_of(TILL)
    values = [*AWKWARD, 1.5, None, True, {"contains": "x"}, [{"a.b": []}]]
    replies = [reduce(add, (call("note", value=value) for value in values)), "no"]
    provider.script({"clerk": list(replies)})
    session.send(f"伦敦: yes\n  two #2 {KEY}", inputs={"shop": "1e5", "pin": "hunter2-hunter2"})
    saved = case_of(session, graph, 1)
    [turn] = load_bundle({"c.yaml": saved.text.encode()}, graph)[1][0].turns
    assert (turn.message, turn.inputs["shop"]) == ("伦敦: yes\n  two #2 [secret]", "1e5")
    assert (len(turn.tools), turn.other_tools, turn.route, list(turn.keys)) == (
        len(values),
        False,
        ["clerk"],
        ["said"],
    )
    assert turn.keys["said"](False) and not turn.keys["said"]("no")
    both = saved.text + recorded(session, graph, 1, provider).text
    assert KEY not in both and "hunter2" not in both and "mask" in saved.notes[0]
    for last, code in (("no", 0), ("yes", 1)):
        provider.script({"clerk": [replies[0], last]})
        assert evaluated(saved) == code


def test_a_recording_replays_from_the_command_line(provider, capsys):
    session, graph = session_of(TILL)
    provider.script({"clerk": [call("note", value=1) + call("made_up") + call("note"), "Noted."]})
    Path("a.txt").write_text("A list.")
    session.send("Go", attachments=["a.txt"], inputs={"shop": "no"})
    recorded(session, graph, 1, provider)
    assert not runs_own_code(graph) and len(Session.conversations()) == 1
    assert (
        main(["run", "own.py", "Go", "--attach", "a.txt", "--input", "shop=no", "--replay", "tape.json"]) == 0
    )
    assert "Noted." in capsys.readouterr().out and not (provider.requests or Path("ran").exists())
    saved = case_of(session, graph, 1)
    [case] = load_bundle({"c.zip": zipped({"c.yaml": saved.text.encode(), **saved.files})}, graph)[1]
    assert [(file.name, file.data) for file in case.turns[0].attachments] == [("a.txt", b"A list.")]
    assert case.turns[0].other_tools


def test_approvals_keep_their_edits_and_reasons(provider):
    session, graph = session_of(TILL)
    replies = [call("pay", amount=700) + call("pay", amount=5), "Done."]

    def play(session):
        big, small = sorted(session.send("Pay").approvals, key=lambda asked: -asked.args["amount"])
        edit, refusal = {"approve": True, "args": {"amount": 170}}, {"approve": False, "reason": "no"}
        return session.resume(answers={big.call: edit, small.call: refusal})

    provider.script({"clerk": list(replies)})
    play(session)
    sent = provider.requests[-1].messages
    provider.script({"clerk": list(replies)})
    assert evaluated(case_of(session, graph, 1)) == 0
    assert [m.text for m in provider.requests[-1].messages] == [m.text for m in sent]
    recorded(session, graph, 1, provider)
    with replaying("tape.json"):
        assert play(Session(graph)).reply == "Done."


def test_a_later_turn_brings_the_earlier_ones_and_their_answers(provider):
    session, graph = session_of(inspected.SHOP)
    inspected.shop_twice(session, provider)
    saved = case_of(session, graph, 2)
    turns = load_bundle({"c.yaml": saved.text.encode()}, graph)[1][0].turns
    assert [turn.message for turn in turns] == ["Tea and milk", "7", "Thanks", "8"]
    assert turns[1].route is None and {"order", "cart"} <= set(turns[3].keys)
    sale = [call("add", item="tea") + call("add", item="milk"), "Added.", "Nothing more."]
    provider.script({"seller": sale, "*": "A note."})
    assert evaluated(saved) == 0
    assert runs_own_code(graph) and recorded(session, graph, 2, provider)
    with replaying("tape.json"):
        inspected.shop_twice(Session(graph), provider)
    assert not provider.requests


@pytest.mark.parametrize(
    "replies", [["bad", "worse", "worst"], [bad_request("No.")]], ids=["schema", "refused"]
)
def test_a_failed_turn_is_saved_as_it_failed_and_after_a_retry_as_it_ended(provider, replies, capsys):
    session, graph = session_of(inspected.JUDGE)
    provider.script({"critic": [*replies, *replies, {"score": 3}]})
    error = session.send("Go").error
    saved = case_of(session, graph, 1)
    assert "status: failed" in saved.text and evaluated(saved) == 0
    recorded(session, graph, 1, provider)
    with replaying("tape.json"):
        assert Session(graph).send("Go").error == error
    session.resume()
    assert "status" not in case_of(session, graph, 1).text
    recorded(session, graph, 1, provider)
    assert main(["run", "own.py", "Go", "--replay", "tape.json"]) == 0


@pytest.mark.parametrize("name", ["code_refiner", "plan_and_solve", "support_agent", "reflection"])
def test_scenarios(provider, name):
    graph, message = SCENARIOS[name].load(), SCENARIOS[name].samples[0]
    (session := Session(graph)).send(message)
    assert evaluated(case_of(session, graph, 1), name) == 0
    recorded(session, graph, 1, provider)
    assert main(["run", name, message, "--replay", "tape.json"]) == 0


def test_a_changed_graph_is_noted_or_refused(provider):
    session, _ = session_of(TILL)
    provider.script({"clerk": "Hello."})
    session.send("Hi")
    [note] = recording_of(session, session_of(TILL.replace("Serve", "Help"))[1], 1).notes
    assert '"clerk" is now sent something other' in note
    with pytest.raises(UsageError, match='"seller" makes a model call that is not stored'):
        recording_of(session, session_of(TILL.replace('"clerk"', '"seller"'))[1], 1)
    with pytest.raises(UsageError, match=r"^The recording t\.json is damaged .*today"):
        check_recording(json.dumps({"format": "graphtroupe-recording", "version": 2}), "t.json")


@pytest.mark.parametrize(
    ("files", "error"),
    [
        ({"c.yaml": b"- message: Hi\n  route: clark"}, r'^c\.yaml, line 1: the graph has no agent "clark"'),
        ({"c.yaml": b"- attach: ../own.py"}, "outside the uploaded files"),
        ({"c.yaml": b"- message: Hi\n  approve: [{tool: pay}]"}, "line 2: an answer needs"),
        ({"a.yaml": b"", "b.yml": b""}, "Both a.yaml and b.yml"),
        ({"c.zip": b"PK"}, "Cannot use c.zip"),
    ],
)
def test_a_wrong_upload_is_refused(files, error):
    with pytest.raises(UsageError, match=error):
        load_bundle(files, session_of(TILL)[1])
