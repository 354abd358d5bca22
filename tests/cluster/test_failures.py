"""Servers, Redis and Postgres go away in mid-run."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphtroupe.events import ModelFinished, Text, TurnEnded, TurnStarted
from tests.cluster.machines import PATIENCE, wait_until
from tests.cluster.runs import RELAY, ask, ended, held, new_thread, remote, shown, texts
from tests.cluster.teams import STUCK
from tests.support.providers import Reply, call

pytestmark = pytest.mark.cluster

SLOW = "A much better draft, in several pieces."
WHOLE = ["Go", "Draft.", SLOW, "Final."]


def heard_from(events, agent):
    wait_until(lambda: any(isinstance(e, Text) and e.agent == agent for e in events), f"{agent} is heard")


def test_after_a_kill_the_other_server_repeats_only_the_call_in_flight(cluster):
    with ThreadPoolExecutor() as pool, held(cluster, "second", SLOW, RELAY) as hold:
        # The client must be on the server that survives, and either may take the run.
        for _ in range(20):
            cluster.model.requests.clear()
            session, events = remote(cluster.a, "teams:relay"), []
            result = pool.submit(session.send, "Go", on_event=events.append)
            hold.wait()
            if cluster.holder(session.thread)[0] is cluster.b:
                break
            session.stop()
            result.result(PATIENCE)
        heard_from(events, "second")
        cluster.b.kill()
        with pytest.raises(Exception, match="is busy"):  # The turn keeps its place while nobody runs it.
            cluster.a.sdk().runs.create(session.thread, "teams:relay", input=ask("Me first"))
        hold.wait(2)
        hold.release.set()
        result = result.result(PATIENCE)
    assert (result.status, result.reply, result.usage["model_calls"]) == ("done", "Final.", 3)
    assert cluster.model.agents == ["first", "second", "second", "third"]
    assert texts(cluster.a.sdk(), session.thread) == WHOLE
    assert shown(events) == WHOLE[1:]
    assert [e.agent for e in events if isinstance(e, ModelFinished) and e.error] == ["second"]
    assert [type(e) for e in events if isinstance(e, TurnStarted | TurnEnded)] == [TurnStarted, TurnEnded]


def test_after_a_kill_an_answer_neither_pays_twice_nor_approves_the_next_call(cluster):
    """Two threads, so that one restart serves both."""

    def cashier(request):
        if request.messages[0].text == paying:
            return "Done." if request.results else call("pay", amount=STUCK)
        return (
            Reply(calls=call("pay", amount=2).calls, pause=hold.release)
            if request.results
            else call("pay", amount=1)
        )

    sdk = cluster.a.sdk()
    paying, asking = new_thread(sdk), new_thread(sdk)
    stuck = cluster.a.folder / f"{paying}.stuck"
    stuck.touch()
    with held(cluster, "nobody", "", {"cashier": cashier}) as hold:
        for thread in (paying, asking):
            ended(sdk, sdk.runs.create(thread, "teams:cashier", input=ask(thread)))
        runs = [
            sdk.runs.create(thread, "teams:cashier", command={"resume": True}) for thread in (paying, asking)
        ]
        wait_until(lambda: cluster.payments(paying), "the payment is under way")
        cluster.model.wait_for("cashier", 3, PATIENCE)
        cluster.a.kill()
        cluster.b.kill()
    stuck.unlink()
    cluster.a.launch().wait()
    assert [ended(sdk, run)["status"] for run in runs] == ["interrupted"] * 2
    assert (cluster.payments(paying), cluster.payments(asking)) == ([STUCK], [1])
    [again], [following] = (
        remote(cluster.a, "teams:cashier", t).result().approvals for t in (paying, asking)
    )
    assert "may have" in again.problem
    assert (following.args, following.problem) == ({"amount": 2}, None)


def test_a_remote_session_that_repeats_its_approval_after_a_cancel_is_only_warned(cluster):
    cluster.model.script({"cashier": [call("pay", amount=STUCK), "Done."]})
    sdk, session = cluster.a.sdk(), remote(cluster.a, "teams:cashier")
    stuck = cluster.a.folder / f"{session.thread}.stuck"
    stuck.touch()
    session.send(session.thread)
    run = sdk.runs.create(session.thread, "teams:cashier", command={"resume": True})
    wait_until(lambda: cluster.payments(session.thread), "the payment is under way")
    sdk.runs.cancel(session.thread, run["run_id"], wait=True)
    wait_until(lambda: not session.busy, "the run has ended")
    stuck.unlink()
    [again] = session.resume(approve=True).approvals
    assert ("may have" in again.problem, cluster.payments(session.thread)) == (True, [STUCK])


def test_a_server_that_wakes_after_losing_its_run_writes_nothing(cluster):
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    with held(cluster, "second", "Stale.", RELAY) as hold:
        run = sdk.runs.create(thread, "teams:relay", input=ask("Go"))
        hold.wait()
        frozen, other = cluster.holder(thread)
        frozen.process.send_signal(signal.SIGSTOP)
        os.waitpid(frozen.process.pid, os.WUNTRACED)  # Until then, its other threads may still run.
        cluster.model.script(RELAY)
    try:
        assert ended(other.sdk(), run)["status"] == "success"
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    wait_until(
        lambda: any(run["run_id"] in line and "Lease lost" in line for line in frozen.log.open()), "it wakes"
    )
    assert texts(frozen.sdk(), thread) == ["Go", "Draft.", "Better.", "Final."]
    assert cluster.model.agents.count("third") == 1


def test_a_step_that_ends_after_its_run_has_passed_on_is_not_checkpointed(cluster):
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    stuck = cluster.a.folder / f"{thread}.stuck"
    run = sdk.runs.create(thread, "teams:lingering", input=ask(thread))
    wait_until(stuck.exists, "the step begins")
    former, _ = cluster.holder(thread)
    change = "UPDATE runs SET {} WHERE thread_id = %s RETURNING 1"
    cluster.query(change.format("claimed_by = 'another', lease_expires_at = 'infinity'"), thread)
    stuck.unlink()
    wait_until(
        lambda: any(run["run_id"] in line and "Lease lost" in line for line in former.log.open()), "it learns"
    )
    cluster.query(change.format("status = 'interrupted', lease_expires_at = NULL"), thread)
    assert texts(sdk, thread) == [thread]


def test_a_redis_restart_loses_neither_a_running_turn_nor_one_sent_meanwhile(cluster):
    running, meanwhile, events = remote(cluster.a, "teams:relay"), remote(cluster.b, "teams:chat"), []
    with ThreadPoolExecutor() as pool, held(cluster, "second", SLOW, {**RELAY, "talker": "Here."}) as hold:
        first = pool.submit(running.send, "Go", on_event=events.append)
        heard_from(events, "second")
        cluster.redis.stop()
        try:
            second = pool.submit(meanwhile.send, "Anyone?")
            hold.release.set()
            cluster.model.wait_for("third", 1, PATIENCE)
            cluster.model.wait_for("talker", 1, PATIENCE)
        finally:
            cluster.redis.start()
        assert (first.result(PATIENCE).reply, second.result(PATIENCE).reply) == ("Final.", "Here.")
    assert shown(events) == WHOLE[1:]
    assert meanwhile.send("Again").status == "done"
    assert sorted(cluster.model.agents) == ["first", "second", "talker", "talker", "third"]


def test_a_postgres_restart_loses_nothing_and_keeps_the_thread_held(cluster):
    session, events = remote(cluster.a, "teams:relay"), []
    with ThreadPoolExecutor() as pool, held(cluster, "second", SLOW, RELAY) as hold:
        result = pool.submit(session.send, "Go", on_event=events.append)
        hold.wait()
        cluster.postgres.stop()
        cluster.postgres.start()
        assert remote(cluster.b, "teams:relay", session.thread).busy
        hold.release.set()
        assert result.result(PATIENCE).reply == "Final."
    assert texts(cluster.b.sdk(), session.thread) == WHOLE
    assert shown(events) == WHOLE[1:]
    assert [cluster.model.agents.count(agent) for agent in ("first", "third")] == [1, 1]
    assert remote(cluster.b, "teams:relay", session.thread).send("More").status == "done"
