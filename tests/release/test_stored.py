"""What the release stored opens whole: paused turns resume, old requests show as sent, recordings replay."""

import json
import os

import pytest

from graphtroupe import Session
from graphtroupe.errors import UsageError
from graphtroupe.settings import load_settings
from graphtroupe.testing import replaying
from tests.release import edited, teams
from tests.release.stored import restore, sample


@pytest.fixture(autouse=True)
def nothing_paid():
    teams.PAID.clear()


@pytest.fixture
def released(store_backend):
    if store_backend == "postgres":
        restore("postgres.sql", os.environ["GRAPHTROUPE_DATABASE_URL"])
    else:
        load_settings().home.mkdir()
        (load_settings().home / "conversations.db").write_bytes(sample("sqlite.db"))
    return store_backend


def opened(name):
    return Session(getattr(teams, name), name)


def test_every_conversation_is_listed_and_shows_what_was_sent(released):
    listed = {row.thread: (row.turns, row.status) for row in Session.conversations()}
    assert listed == dict.fromkeys(teams.PAUSED, (2, "paused")) | {"handed_over": (2, "done")}
    for name, requests in json.loads(sample("requests.json"))[released].items():
        session = opened(name)
        assert requests and {call: session.request(call) for call in requests} == requests
        assert [block["type"] for block in session.history()[0].content] == ["text", "image"]
        assert teams.MESSAGES[1] in session.export("markdown")


@pytest.mark.parametrize("name", teams.PAUSED)
def test_a_paused_turn_resumes_and_the_conversation_goes_on(released, name):
    session = opened(name)
    assert [waiting.args for waiting in session.result().approvals] == [{"amount": 250}]
    assert (session.resume(approve=True).reply, teams.PAID) == teams.FINISHED[name]
    assert "30" in session.send("Pay 30 now").reply


@pytest.mark.parametrize("name", teams.PAUSED)
def test_a_call_that_the_release_asked_about_can_be_rejected(released, name):
    assert "rejected" in opened(name).resume(approve=False).reply
    assert 250 not in teams.PAID


def test_a_specialist_keeps_the_conversation_and_an_old_turn_forks(released):
    assert opened("handed_over").send("And then?").usage["model_calls"] == 1
    session = opened("in_items")
    fork = session.fork({"amounts": [1]}, at=next(p.id for p in session.steps(1) if p.name == "split"))
    assert fork.resume().state["receipts"] == ['Result: {"paid": 1}']


def test_a_recording_replays(tmp_path):
    (tmp_path / "recording.json").write_bytes(sample("recording.json"))
    asked = len(teams.MODEL.requests)
    with replaying(tmp_path / "recording.json"):
        for name in (*teams.PAUSED, "handed_over"):
            session = Session(getattr(teams, name), user=name)
            result = [session.send(message) for message in teams.MESSAGES][-1]
            if name in teams.PAUSED:
                assert session.resume(approve=True).reply == teams.FINISHED[name][0]
    assert result.reply == "An expert here."
    assert not teams.PAID and len(teams.MODEL.requests) == asked


def test_a_turn_that_the_release_paused_is_guarded_against_edits(released):
    for name, (graph, named) in edited.EDITS.items():
        with pytest.raises(UsageError, match=named):
            Session(graph, name).resume(approve=True)
        teams.PAID.clear()
        assert (opened(name).resume(approve=True).reply, teams.PAID) == teams.FINISHED[name]
