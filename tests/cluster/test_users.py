"""What one user can and cannot do."""

import httpx
import pytest

from graphtroupe.errors import UsageError
from tests.cluster.conftest import BUDGET
from tests.cluster.machines import TOKENS
from tests.cluster.runs import RELAY, ask, ended, new_thread, remote, texts
from tests.support.providers import call

pytestmark = pytest.mark.cluster


def error_of(sdk, thread, graph, **request):
    run = ended(sdk, sdk.runs.create(thread, graph, **request))
    assert run["status"] == "error"
    return run["error_message"]


def test_everything_but_health_needs_a_token(cluster):
    with httpx.Client(base_url=cluster.a.url, trust_env=False) as http:
        signed_in = {"Authorization": f"Bearer {TOKENS['ann']}"}
        paths = http.get("/openapi.json", headers=signed_in).json()["paths"]
        routes = [(method, path) for path, methods in paths.items() for method in methods]
        routes += [("get", "/docs"), ("get", "/openapi.json"), ("post", "/graphtroupe/info")]
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"X-Api-Key": "ann"}):
            open_ = {
                path
                for method, path in routes
                if http.request(method, path, headers=headers).status_code != 401
            }
            assert open_ == {"/health", "/ready", "/live"}
    assert len(routes) > 40


def test_a_thread_is_closed_to_other_users(cluster):
    cluster.model.script(RELAY)
    ann, anna = cluster.a.sdk("ann"), cluster.b.sdk("anna")
    thread = new_thread(ann)
    run = ended(ann, ann.runs.create(thread, "teams:relay", input=ask("Secret")))["run_id"]
    for attempt in (
        lambda: anna.threads.get(thread),
        lambda: anna.threads.get_state(thread),
        lambda: anna.threads.get_history(thread),
        lambda: anna.threads.update_state(thread, ask("Mine")),
        lambda: anna.threads.delete(thread),
        lambda: anna.runs.create(thread, "teams:relay", input=ask("Mine")),
        lambda: anna.runs.get(thread, run),
        lambda: anna.runs.cancel(thread, run),
        lambda: list(anna.runs.join_stream(thread, run)),
    ):
        with pytest.raises(httpx.HTTPStatusError) as refusal:
            attempt()
        assert refusal.value.response.status_code == 404
    assert thread not in [each["thread_id"] for each in anna.threads.search(limit=1000)]

    theirs = remote(cluster.b, "teams:relay", thread, "anna")
    assert (theirs.events(), theirs.steps(), theirs.history(), theirs.result()) == ([], [], [], None)
    for attempt in (
        lambda: theirs.send("Mine"),
        theirs.resume,
        theirs.export,
        lambda: theirs.fork({}, at="first"),
    ):
        with pytest.raises(UsageError, match=r"another user|no conversation"):
            attempt()
    theirs.delete()
    assert anna.http.post("/graphtroupe/progress", json={"thread": thread, "run": run, "skip": 0}) is None

    own = new_thread(anna)
    pointing = {"configurable": {"thread_id": thread}}
    ended(
        anna,
        anna.runs.create(
            own, "teams:relay", input=ask("Mine"), config=pointing, checkpoint={"thread_id": thread}
        ),
    )
    empty = new_thread(ann)
    with pytest.raises(httpx.HTTPStatusError, match="of your own"):
        anna.http.post("/graphtroupe/fork", json={"thread": own, "into": empty, "edits": {}, "at": "first"})
    assert [texts(anna, own)[0], *texts(ann, thread)] == ["Mine", "Secret", "Draft.", "Better.", "Final."]


def test_user_keys_follow_the_token(cluster):
    cluster.model.script({"keeper": lambda request: f"Noted {request.last.text}"})

    def known(user, message, **options):
        sdk = cluster.b.sdk(user)
        assert (
            ended(sdk, sdk.runs.create(new_thread(sdk), "teams:memory", input=ask(message), **options))[
                "status"
            ]
            == "success"
        )
        return cluster.model.requests[-1].system.rpartition("Known: ")[2]

    assert known("anna", "plums") == "[]"
    posing = {"configurable": {"user_id": "anna", "langgraph_auth_user": {"identity": "anna"}}}
    assert known("ann", "pears", config=posing) == "[]"
    assert known("bob@example.com", "figs") == "[]"
    assert known("bob@example.com", "more") == "[Noted figs]"

    ann, anna = cluster.a.sdk("ann"), cluster.a.sdk("anna")
    anna.store.put_item(["notes"], "mine", {"value": "private"})
    for namespace in (["graphtroupe", "users", "anna"], ["users", "anna", "notes"]):
        ann.store.put_item(namespace, "user:note", {"value": "planted"})
    for prefix in ([], ["graphtroupe"], ["users"], ["users", "ann"], ["%"]):
        assert {item["value"]["value"] for item in ann.store.search_items(prefix)["items"]} <= {"planted"}
    assert all(namespace[:2] == ["users", "ann"] for namespace in ann.store.list_namespaces()["namespaces"])
    assert known("anna", "more") == "[Noted plums]"
    with pytest.raises(httpx.HTTPStatusError, match="full stop"):
        cluster.a.sdk("bob@example.com").store.search_items([])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_model_calls": BUDGET + 1}, f"at most {BUDGET}"),
        ({"model": "local:./weights.gguf"}, "server chooses the model"),
        ({"model": "openai:other"}, "server chooses the model"),
        ({"user": "anna"}, "token decides"),
    ],
)
def test_options_are_refused_by_context_config_and_assistant(cluster, options, reason):
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    assistant = sdk.assistants.create("teams:chat", context=options)["assistant_id"]
    assert reason in error_of(sdk, thread, "teams:chat", input=ask("Hi"), context=options)
    assert reason in error_of(sdk, thread, "teams:chat", input=ask("Hi"), config={"configurable": options})
    assert reason in error_of(sdk, thread, assistant, input=ask("Hi"))
    assert (cluster.model.requests, texts(sdk, thread)) == ([], [])


def test_a_budget_can_be_lowered_and_no_resume_renews_it(cluster):
    cluster.model.script(RELAY)
    sdk = cluster.a.sdk()
    thread, small = new_thread(sdk), {"context": {"max_model_calls": 2}}
    assert "budget of 2" in error_of(sdk, thread, "teams:relay", input=ask("Go"), **small)
    copy = sdk.threads.update_state(thread, ask("More"))["checkpoint"]
    for checkpoint in ({"checkpoint_ns": ""}, copy, sdk.threads.get_history(thread)[-2]["checkpoint"]):
        assert "budget of 2" in error_of(sdk, thread, "teams:relay", checkpoint=checkpoint, **small)
    assert cluster.model.agents == ["first", "second"]


def test_state_that_code_trusts_cannot_be_planted(cluster):
    cluster.model.script({"reader": "Read.", "cashier": call("pay", amount=1)})
    session = remote(cluster.a, "teams:files")
    sdk, thread = cluster.a.sdk(), session.thread
    session.send("Go")
    for planted in ({"path": "other.txt"}, {"_log": []}, {"_turn": {}}, {"user:note": "x"}):
        assert "no input" in error_of(sdk, thread, "teams:files", input={**ask("Go"), **planted})
        assert "only `resume`" in error_of(sdk, thread, "teams:files", command={"update": planted})
        with pytest.raises(httpx.HTTPStatusError, match=r"by a Step|no key"):
            sdk.threads.update_state(thread, planted)
        with pytest.raises(UsageError, match=r"by a Step|no key"):
            session.fork(planted)
    assert "only `resume`" in error_of(sdk, thread, "teams:files", command={"goto": "reader"})
    with pytest.raises(httpx.HTTPStatusError, match="as_node"):
        sdk.threads.update_state(thread, {}, as_node="choose")
    with pytest.raises(UsageError, match="only where it is written"):
        session.fork({"topic": "un/checked"}, at="choose")
    assert session.fork({"topic": "un/checked"}, at="turn.start").resume().status == "failed"
    assert "belongs to the graph" in error_of(sdk, thread, "teams:cashier", input=ask("Go"))
    assert sdk.threads.get_state(thread)["values"]["path"] == "allowed.txt"
    with pytest.raises(httpx.HTTPStatusError, match="no scheduled jobs"):
        sdk.crons.create("teams:files", schedule="* * * * *", input=ask("Go"))
    assert len(cluster.model.requests) == 1
    assert session.send("Again").state == {"path": "allowed.txt"}


def test_a_message_cannot_point_the_server_at_a_file(cluster, tmp_path):
    cluster.model.script({"scribe": "Dear Jo."})
    pointing = ask([{"type": "image_url", "image_url": str(tmp_path / "private.png")}])
    session = remote(cluster.a, "teams:by_hand")
    sdk, thread = cluster.a.sdk(), session.thread
    session.send("Hi")
    ended(sdk, sdk.runs.create(thread, "teams:by_hand", command={"resume": "Jo"}))
    assert "as base64" in error_of(sdk, thread, "teams:by_hand", input=pointing)
    with pytest.raises(httpx.HTTPStatusError, match="as base64"):
        sdk.threads.update_state(thread, pointing)
    with pytest.raises(UsageError, match="as base64"):
        session.fork(pointing, at="answer")
    assert texts(sdk, thread) == ["Hi", "Dear Jo."]


def test_bad_messages_leave_the_thread_usable_and_keys_stay_out_of_the_store(cluster):
    cluster.model.script({**RELAY, "first": f"A NUL \0 and {cluster.model.key}"})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    assert "should be a list" in error_of(sdk, thread, "teams:relay", input={"messages": [{"text": "Hi"}]})
    assert "empty" in error_of(sdk, thread, "teams:relay", input=ask(" "))
    session = remote(cluster.a, "teams:relay", thread)
    assert session.send("Go").state["draft"].startswith("A NUL \0 and [secret]")
    assert cluster.model.key not in f"{session.export()} {sdk.threads.get_history(thread, limit=100)}"
