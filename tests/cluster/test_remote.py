"""A remote session gives what a local one does."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from graphtroupe.errors import BusyError, ModelError, UsageError
from graphtroupe.events import ModelStarted, Text, TurnEnded
from graphtroupe.sessions.timeline import fold
from graphtroupe.sessions.trial import Trial
from tests.cluster import teams
from tests.cluster.machines import PATIENCE, TOKENS
from tests.cluster.runs import RELAY, held, remote, shown
from tests.support import scenarios
from tests.support.providers import Reply, bad_request, call
from ui.remote_backend import RemoteBackend

pytestmark = pytest.mark.cluster


def outline(events):
    return [(type(event), event.path) for event in events if not isinstance(event, Text)]


def test_events_results_requests_and_steps_match_a_local_session(cluster, monkeypatch):
    cluster.model.use(monkeypatch, "openai").script(scenarios.script)
    seen = []
    for session in (Session(SCENARIOS["code_refiner"].load()), remote(cluster.a, "code_refiner")):
        assert (session.events(), session.result(), session.history(), session.busy) == ([], None, [], False)
        session.send("First")
        events = []
        result = session.send("Second", on_event=events.append)
        asked = next(event for event in events if isinstance(event, ModelStarted))
        assert session.result() == session.resume() == result
        assert outline(session.events()) == outline(events)
        seen.append(
            [
                {**result.to_json(), "thread": None},
                outline(events),
                shown(events),
                session.request(asked.call),
                session.request(asked.call, 2, 1),
                session.result(1).state,
                [(step.name, step.keys) for step in session.steps(1)],
                [(message.type, message.name, message.text) for message in session.history()],
                len(json.loads(session.export())["turns"]),
            ]
        )
    assert seen[0] == seen[1]


def test_an_attachment_and_inputs_travel_and_the_call_can_be_tried_again(cluster, monkeypatch):
    cluster.model.script({"reader": "Seen."})
    session = remote(cluster.a, "teams:files")
    session.send("Look", attachments=scenarios.attachments("content_moderation"), inputs={"topic": "signs"})
    [request] = cluster.model.requests
    assert len(request.images) == 1 and "signs" in request.system and session.events()[0].attachments
    cluster.model.use(monkeypatch, "openai").script("Seen again.")
    trial = Trial(None, None)
    trial.run(session, 1, fold(session.events()).model_calls[0], "Look closely.")
    assert fold(trial.events).model_calls[0].text == "Seen again."
    assert cluster.model.requests[1].images == request.images


def test_approvals_with_a_wrong_edit_and_a_rejection(cluster):
    cluster.model.script({"cashier": [call("pay", amount=5) + call("pay", amount=6), "Done."]})
    session = remote(cluster.a, "teams:cashier")
    first, second = (waiting.call for waiting in session.send(session.thread).approvals)
    other = remote(cluster.b, "teams:cashier", session.thread)
    with pytest.raises(UsageError, match="No call"):
        other.resume(answers={"unknown": True})
    paused = other.resume(answers={first: {"approve": True, "args": {"amount": "many"}}})
    assert paused.status == "paused" and any("wrong" in (each.problem or "") for each in paused.approvals)
    done = session.resume(answers={first: True, second: False})
    assert (done.reply, cluster.payments(session.thread)) == ("Done.", [5])


def test_stop_resume_and_a_busy_thread(cluster):
    session, events = remote(cluster.a, "teams:relay"), []
    other = remote(cluster.b, "teams:relay", session.thread)
    with ThreadPoolExecutor() as pool, held(cluster, "second", "Better.", RELAY) as hold:
        running = pool.submit(session.send, "Go", on_event=events.append)
        hold.wait()
        for refused in (lambda: other.send("Me too"), other.resume, other.delete):
            with pytest.raises(BusyError):
                refused()
        assert other.busy and not other.stop() and session.stop()
        stopped = running.result(PATIENCE)
    assert (stopped.status, stopped.state) == ("stopped", {"draft": "Draft."})
    assert isinstance(events[-1], TurnEnded) and not other.busy
    assert other.resume().reply == "Final."
    assert cluster.model.agents == ["first", "second", "second", "third"]


def test_a_turn_that_was_stopped_before_its_first_checkpoint_keeps_its_message(cluster):
    cluster.model.script({"talker": lambda request: f"Re {request.last.text}"})
    session = remote(cluster.a, "teams:chat")
    session.send("One")
    for table, rest in (
        ("checkpoints", ""),
        ("checkpoint_writes", ""),
        ("graphtroupe_events", "AND event NOT LIKE '%%TurnStarted%%'"),
    ):
        cluster.query(f"DELETE FROM {table} WHERE thread_id = %s {rest} RETURNING 1", session.thread)
    assert session.result().status == "stopped"
    assert session.resume().reply == "Re One"


def test_a_failure_a_fork_and_a_deletion(cluster):
    cluster.model.script({**RELAY, "third": [bad_request("Not today."), "Final.", "Other."]})
    session = remote(cluster.a, "teams:relay")
    failed = session.send("Go")
    assert failed.status == "failed" and "Not today" in failed.error and session.result() == failed
    assert session.resume().reply == "Final."

    fork = session.fork({"better": "Edited."})
    assert remote(cluster.b, "teams:relay", fork.thread).resume().reply == "Other."
    assert "Finish Edited." in cluster.model.requests[-1].system
    assert [message.text for message in fork.history()] == ["Go", "Draft.", "Edited.", "Other."]
    assert fork.result().state == {"draft": "Draft.", "better": "Edited."}
    assert session.result().state == {"draft": "Draft.", "better": "Better."}
    with pytest.raises(UsageError, match="exists already"):
        session.fork({"better": "Again."}, thread=fork.thread)

    backend = RemoteBackend(cluster.b.url, TOKENS["ann"])
    row = backend.find(fork.thread)
    assert (row.graph, row.title, row.status, row.turns) == (
        teams.relay.name,
        "Fork with better edited: Go",
        "done",
        1,
    )
    fork.delete()
    threads = [row.thread for row in backend.conversations()]
    assert session.thread in threads and fork.thread not in threads


def test_a_typed_input_is_validated_once_and_kept_whole(cluster):
    session = remote(cluster.a, "teams:cards")
    first = session.send("Go", inputs={"card": {"limit": 2, "pin": "1234"}})
    assert first.state == {"card": {"limit": 200, "pin": "**********"}}
    assert [first.reply, session.send("Again").reply] == ["200 1234"] * 2


def test_an_error_keeps_its_type_across_the_wire(cluster):
    cluster.model.script({"talker": [bad_request("It is busy with another run."), "Hi."]})
    session = remote(cluster.a, "teams:chat")
    assert type(session.send("Go").exception) is ModelError
    with pytest.raises(UsageError, match="is busy with another run"):  # Words that a `BusyError` has too.
        session.send("Go", inputs={"is busy with another run": 1})


def test_approve_does_not_reach_a_call_that_nobody_was_shown(cluster):
    cluster.model.script({"cashier": [call("pay", amount=5)]})
    session = remote(cluster.a, "teams:cashier")
    session.send(session.thread)
    cluster.query(
        "DELETE FROM graphtroupe_events WHERE thread_id = %s "
        "AND event ~ 'ApprovalNeeded|TurnEnded' RETURNING 1",
        session.thread,
    )
    with pytest.raises(UsageError, match="Nothing is waiting"):
        session.resume(approve=True)
    assert session.resume().status == "paused" and cluster.payments(session.thread) == []


def test_a_tool_s_writes_are_kept_in_order_across_servers(cluster):
    calls = [made for sku in ("tea", "gin", "jam") for made in call("add_item", sku=sku).calls]
    cluster.model.script({"seller": [Reply(calls=calls), "Done.", "Hello."]})
    first = remote(cluster.a, "teams:basket")
    assert first.send("Go").state == {"cart": ["tea"]}
    second = remote(cluster.b, "teams:basket", first.thread)
    assert second.resume(approve=True).state == second.send("Hi").state == {"cart": ["tea", "gin", "jam"]}
