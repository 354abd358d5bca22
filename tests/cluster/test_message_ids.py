"""On a server too, a message with an id runs once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from graphtroupe.errors import BusyError, UsageError
from tests.cluster.runs import RELAY, ask, ended, held, new_thread, remote, texts
from tests.support.providers import bad_request, call

pytestmark = pytest.mark.cluster


def named(id):
    return {"context": {"graphtroupe_message_id": id}}


def test_a_remote_session_repeats_on_any_server_and_in_a_fork(cluster):
    cluster.model.script(RELAY)
    session, heard = remote(cluster.a, "teams:relay"), []
    other = remote(cluster.b, "teams:relay", session.thread)
    first = session.send("One", id="a")
    with ThreadPoolExecutor() as pool, held(cluster, "first", "Another.", RELAY) as hold:
        second = pool.submit(session.send, "Two", id="b")
        hold.wait(2)
        with pytest.raises(BusyError):
            other.send("Two", id="b")
        assert other.send("One", id="a", on_event=heard.append) == first
    assert other.send("Two", id="b") == second.result() and heard == session.events(1)
    with pytest.raises(UsageError, match="other text"):
        other.send("Three", id="a")
    fork = session.fork({}, at="first")
    assert [fork.send("One", id="a").reply, fork.send("Two", id="b").status] == ["Final.", "stopped"]
    assert len(cluster.model.requests) == 6


def test_racing_clients_run_a_message_once(cluster):
    cluster.model.script(RELAY)
    thread = new_thread(cluster.a.sdk())

    def send(server):
        while True:
            with suppress(BusyError):
                return remote(server, "teams:relay", thread).send("One", id="a").reply

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(send, [cluster.a, cluster.b])) == ["Final."] * 2
    assert len(cluster.model.requests) == 3


def test_the_sdk_gives_the_id_in_the_context(cluster):
    cluster.model.script(RELAY)
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    first = sdk.runs.wait(thread, "teams:relay", input=ask("One"), **named("a"))
    sdk.runs.wait(thread, "teams:relay", input=ask("Two"))
    before, session = texts(sdk, thread), remote(cluster.b, "teams:relay", thread)
    assert sdk.runs.wait(thread, "teams:relay", input={"messages": "One"}, **named("a")) == first
    parts = sdk.runs.stream(thread, "teams:relay", input=ask("One"), stream_mode="custom", **named("a"))
    told = [part.data["event"] for part in parts if part.event == "custom"]
    assert told == [type(event).__name__ for event in session.events(1)]
    assert session.send("One", id="a").reply == "Final."
    for id, why in (("a", "other text"), (81, "A message id is text")):
        run = sdk.runs.create(thread, "teams:relay", input=ask("Three"), **named(id))
        assert why in ended(sdk, run)["error_message"]
    assert texts(sdk, thread) == before and len(cluster.model.requests) == 6


def test_a_repeated_run_ends_as_its_turn_stands(cluster):
    cluster.model.script({"cashier": [call("pay", amount=5), bad_request("No ink")]})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)

    def send():
        return ended(sdk, sdk.runs.create(thread, "teams:cashier", input=ask("Pay"), **named("a")))

    assert [send()["status"], send()["status"]] == ["interrupted"] * 2
    assert remote(cluster.a, "teams:cashier", thread).resume(approve=True).status == "failed"
    assert "No ink" in send()["error_message"] and len(cluster.model.requests) == 2
