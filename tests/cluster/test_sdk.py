"""The stock `langgraph_sdk` against two servers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from graphs.catalogue import SCENARIOS
from tests.cluster.machines import wait_until
from tests.cluster.runs import RELAY, ask, ended, held, new_thread, texts
from tests.support import scenarios
from tests.support.providers import bad_request, call

pytestmark = pytest.mark.cluster


def test_a_turn_runs_on_either_server_and_both_read_it(cluster):
    cluster.model.script({"talker": ["One.", "Two."]})
    a, b = cluster.a.sdk(), cluster.b.sdk()
    thread = new_thread(a)
    assert a.runs.wait(thread, "teams:chat", input=ask("1"))["messages"][-1]["content"] == "One."
    b.runs.wait(thread, "teams:chat", input={"messages": "2"})
    assert texts(a, thread) == texts(b, thread) == ["1", "One.", "2", "Two."]
    assert [state["next"] for state in b.threads.get_history(thread, limit=100)].count(["talker"]) == 2


@pytest.mark.parametrize("name", [name for name in SCENARIOS if not scenarios.attachments(name)])
def test_the_scenarios_run_unchanged(cluster, name):
    cluster.model.script(scenarios.script)
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    run = sdk.runs.create(thread, name, input=ask(scenarios.MESSAGES[name]))
    assert ended(sdk, run)["status"] == "success"
    assert scenarios.EXPECTED[name] in texts(sdk, thread)[-1]
    assert sorted(cluster.model.agents) == sorted(scenarios.CALLS[name])


def test_graphs_and_schemas_are_published(cluster):
    sdk = cluster.a.sdk()
    found = {each["graph_id"]: each["assistant_id"] for each in sdk.assistants.search(limit=100)}
    assert found.keys() >= SCENARIOS.keys()
    assert "second" in [node["id"] for node in sdk.assistants.get_graph(found["teams:relay"])["nodes"]]
    assert "draft" in sdk.assistants.get_schemas(found["teams:relay"])["output_schema"]["properties"]


@pytest.mark.parametrize("subgraphs", [False, True])
def test_events_and_tokens_stream_also_from_branches(cluster, subgraphs):
    cluster.model.script({"left": "Left side.", "further": "Far left.", "right": "Right side."})
    sdk = cluster.a.sdk()
    options = {"stream_mode": ["custom", "messages-tuple"], "context": {"stream": True}}
    parts = list(
        sdk.runs.stream(new_thread(sdk), "teams:fan", input=ask("Go"), stream_subgraphs=subgraphs, **options)
    )
    events = [part.data for part in parts if part.event == "custom"]
    said = "".join(e["text"] for e in events if e["event"] == "Text" and e["path"][-1] == "further")
    assert said == "Far left."
    assert (events[-1]["event"], events[-1]["status"]) == ("TurnEnded", "done")
    assert "Right side." in "".join(part.data[0]["content"] for part in parts if part.event == "messages")


def test_the_other_streaming_protocols_pass_the_same_checks(cluster):
    cluster.model.script({"talker": "Hello."})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    parts = list(sdk.runs.stream(thread, "teams:chat", input=ask("1"), stream_mode=["events", "values"]))
    assert "events" in {part.event for part in parts}
    for context, status in (({}, "success"), ({"model": "local"}, "error")):
        params = {"assistant_id": "teams:chat", "input": ask("2"), "context": context}
        ended(sdk, sdk.runs.list(thread)[0])
        sdk.http.post(f"/threads/{thread}/commands", json={"id": 1, "method": "run.start", "params": params})
        assert ended(sdk, sdk.runs.list(thread)[0])["status"] == status
    assert texts(sdk, thread) == ["1", "Hello.", "2", "Hello."]


def test_a_cancelled_run_resumes_on_the_other_server(cluster):
    with held(cluster, "second", "Better.", RELAY) as hold:
        a, b = cluster.a.sdk(), cluster.b.sdk()
        thread = new_thread(a)
        run = a.runs.create(thread, "teams:relay", input=ask("Go"))
        hold.wait()
        b.runs.cancel(thread, run["run_id"])
        assert ended(a, run)["status"] == "interrupted"
    b.runs.wait(thread, "teams:relay", checkpoint={"checkpoint_ns": ""})
    assert texts(a, thread) == ["Go", "Draft.", "Better.", "Final."]
    assert cluster.model.agents == ["first", "second", "second", "third"]


def test_an_approval_is_answered_through_the_other_server_even_after_a_wrong_answer(cluster):
    cluster.model.script({"cashier": [call("pay", amount=5), "Done."]})
    a, b = cluster.a.sdk(), cluster.b.sdk()
    thread = new_thread(a)
    a.runs.wait(thread, "teams:cashier", input=ask(thread))
    [waiting] = b.threads.get_state(thread)["interrupts"]
    assert (waiting["value"]["args"], cluster.payments(thread)) == ({"amount": 5}, [])
    wrong = ended(b, b.runs.create(thread, "teams:cashier", command={"resume": {"sure": 1}}))
    assert "is wrong" in wrong["error_message"]
    b.runs.wait(thread, "teams:cashier", command={"resume": {"approve": True, "args": {"amount": 4}}})
    assert (cluster.payments(thread), texts(a, thread)[-1]) == ([4], "Done.")
    cluster.model.assert_done()


def test_a_fork_with_an_edited_key_reruns_only_what_follows(cluster):
    cluster.model.script(RELAY)
    a, b = cluster.a.sdk(), cluster.b.sdk()
    thread = new_thread(a)
    a.runs.wait(thread, "teams:relay", input=ask("Go"))
    history = b.threads.get_history(thread, limit=100)
    point = next(state["checkpoint"] for state in history if state["next"] == ["second"])
    fork = b.threads.update_state(thread, {"draft": "Edited."}, checkpoint=point)["checkpoint"]
    b.runs.wait(thread, "teams:relay", checkpoint=fork)
    assert cluster.model.agents == ["first", "second", "third", "second", "third"]
    assert "Improve Edited." in cluster.model.asked("second")[1].system
    assert texts(a, thread) == ["Go", "Edited.", "Better.", "Final."]
    assert a.threads.get_state(thread, history[0]["checkpoint"])["values"]["draft"] == "Draft."


def test_a_failed_branch_fails_the_run_and_its_siblings_are_kept(cluster):
    cluster.model.script({"left": "L.", "further": "F.", "right": [bad_request("No."), "R."]})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    run = ended(sdk, sdk.runs.create(thread, "teams:fan", input=ask("Go")))
    assert run["status"] == "error" and '"right"' in run["error_message"]
    sdk.runs.wait(thread, "teams:fan", checkpoint={"checkpoint_ns": ""})
    assert sorted(cluster.model.agents) == ["further", "left", "right", "right"]
    assert "F." in texts(sdk, thread)[-1] and "R." in texts(sdk, thread)[-1]


def test_a_long_loop_meets_no_limit_of_the_server_or_the_client(cluster):
    config = {"recursion_limit": 5, "max_concurrency": 1}
    assert cluster.a.sdk().runs.wait(None, "teams:counting", input=ask("Go"), config=config)["total"] == 30


def test_a_hand_written_graph_keeps_its_context_and_interrupts(cluster):
    cluster.model.script({"scribe": ["Dear Jo."]})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    sdk.runs.wait(thread, "teams:by_hand", input=ask("Hi"))
    state = sdk.runs.wait(thread, "teams:by_hand", command={"resume": "Jo"}, context={"tone": "kind"})
    assert state["notes"] == ["Jo"] and "Be kind to Jo." in cluster.model.requests[0].system


def test_overlapping_runs_are_refused_or_kept_whole(cluster):
    cluster.model.script({"talker": lambda request: f"Re {request.last.text}"})
    clients = [server.sdk() for server in (cluster.a, cluster.b)] * 3
    together = threading.Barrier(len(clients))

    def send(thread, number):
        together.wait()
        try:
            run = ended(
                clients[number], clients[number].runs.create(thread, "teams:chat", input=ask(f"m{number}"))
            )
        except httpx.HTTPStatusError as refusal:
            assert refusal.response.status_code == 409
            return None
        assert run["status"] == "success" or "is busy" in run["error_message"]
        return f"m{number}" if run["status"] == "success" else None

    for _ in range(8):
        thread = new_thread(clients[0])
        with ThreadPoolExecutor(len(clients)) as pool:
            accepted = set(pool.map(send, [thread] * len(clients), range(len(clients)))) - {None}
        said = texts(clients[0], thread)
        assert accepted and sorted(said[::2]) == sorted(accepted)
        assert said[1::2] == [f"Re {question}" for question in said[::2]]


def test_a_busy_thread_refuses_runs_updates_and_deletion_at_once(cluster):
    a, b = cluster.a.sdk(), cluster.b.sdk()
    thread = new_thread(a)
    with held(cluster, "talker", "Done.") as hold:
        run = a.runs.create(thread, "teams:chat", input=ask("1"))
        hold.wait()
        with pytest.raises(httpx.HTTPStatusError, match="is busy"):
            b.runs.create(thread, "teams:chat", input=ask("2"), multitask_strategy="enqueue")
        with pytest.raises(httpx.HTTPStatusError, match="is busy"):
            b.threads.update_state(thread, ask("2"))
        for path in (f"/threads/{thread}", f"/threads/{thread}/runs/{run['run_id']}?force=1"):
            with pytest.raises(httpx.HTTPStatusError, match="is busy"):
                b.http.delete(path)
    ended(a, run)
    assert texts(b, thread) == ["1", "Done."]


def test_deleting_a_thread_deletes_its_events(cluster):
    cluster.model.script({"talker": "Hi."})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    sdk.runs.wait(thread, "teams:chat", input=ask("1"))
    stored = "SELECT 1 FROM graphtroupe_events WHERE thread_id = %s"
    assert cluster.query(stored, thread)
    sdk.threads.delete(thread)
    wait_until(lambda: not cluster.query(stored, thread), "the events are gone")
