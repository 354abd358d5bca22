"""What a client sends meets the same checks as a local `send`, and a refusal leaves the thread as it was."""

import base64
import http.client
import io
import json
import uuid

import httpx
import pytest
from PIL import Image

from tests.cluster.machines import TOKENS, wait_until
from tests.cluster.runs import ask, ended, new_thread, remote, texts
from tests.cluster.teams import STUCK
from tests.support.providers import call

pytestmark = pytest.mark.cluster

HEADERS = {"Authorization": f"Bearer {TOKENS['ann']}", "Content-Type": "application/json"}


def refusal(sdk, thread, graph, **request):
    return ended(sdk, sdk.runs.create(thread, graph, **request))["error_message"]


def attached(data, mime_type="image/png", kind="image"):
    return {"type": kind, "base64": base64.b64encode(data).decode(), "mime_type": mime_type}


def picture(format="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(file, format)
    return file.getvalue()


def test_an_unknown_checkpoint_is_refused_by_every_route(cluster):
    cluster.model.script({"talker": "Yes."})
    sdk = cluster.a.sdk()
    thread, other = new_thread(sdk), new_thread(sdk)
    for each in (thread, other):
        sdk.runs.wait(each, "teams:chat", input=ask("One"))
    history = sdk.threads.get_history(thread, limit=100)
    anothers = sdk.threads.get_state(other)["checkpoint"]["checkpoint_id"]
    for request in (
        {"input": ask("Two"), "checkpoint_id": str(uuid.uuid4())},
        {"input": ask("Two"), "checkpoint": {"checkpoint_id": anothers}},
        {"input": ask("Two"), "config": {"configurable": {"checkpoint_id": 7}}},
        {"checkpoint": {"checkpoint_id": "nonsense"}},
    ):
        assert "has no checkpoint" in refusal(sdk, thread, "teams:chat", **request)
    for use in (
        lambda: sdk.threads.update_state(thread, ask("Two"), checkpoint_id=anothers),
        lambda: sdk.threads.get_state(thread, checkpoint_id=anothers),
        lambda: sdk.threads.get_history(thread, checkpoint={"checkpoint_id": anothers}),
    ):
        with pytest.raises(httpx.HTTPStatusError, match="has no checkpoint"):
            use()
    assert sdk.threads.get_history(thread, limit=100) == history
    sdk.runs.wait(thread, "teams:chat", input=ask("Two"), checkpoint=history[0]["checkpoint"])
    assert texts(sdk, thread) == ["One", "Yes.", "Two", "Yes."]


def test_text_and_attachments_are_checked_as_they_are_locally(cluster):
    cluster.model.script({"talker": "Seen."})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    for graph, content, cause in (
        ("teams:chat", [attached(picture())] * 17, "the limit is 16"),
        ("teams:chat", [attached(b"plain text")], "not an image"),
        ("teams:chat", [attached(b"%PDF-1.7", "application/pdf", "file")], "is damaged"),
        ("teams:chat", [attached(b"")], "is damaged"),
        ("teams:chat", "a" * 1_000_001, "the limit is 1,000,000"),
    ):
        assert cause in refusal(sdk, thread, graph, input=ask(content))
    assert "the limit is" in refusal(sdk, new_thread(sdk), "teams:by_hand", input=ask("a" * 1_000_001))
    sdk.runs.wait(thread, "teams:chat", input=ask([attached(picture("BMP"), "image/bmp")]))
    [[image], reply] = texts(sdk, thread)
    assert (image["mime_type"], reply, len(cluster.model.requests)) == ("image/png", "Seen.", 1)


def test_a_nul_arrives_whole_and_half_a_surrogate_pair_is_replaced(cluster):
    cluster.model.script({"keeper": "a\0b"})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    body = json.dumps({"assistant_id": "teams:memory", "input": ask("x\0y \ud83d \ufdd00041 😀")})
    run = httpx.post(f"{cluster.a.url}/threads/{thread}/runs", content=body, headers=HEADERS).json()
    assert ended(sdk, run)["status"] == "success"
    assert texts(sdk, thread) == ["x\0y ? \ufdd00041 😀", "a\0b"]
    cluster.model.script({"keeper": "Plain."})
    assert remote(cluster.b, "teams:memory").send("Again").status == "done"
    assert "[a\0b]" in cluster.model.requests[-1].system
    sdk.threads.delete(thread)
    cluster.query("DELETE FROM store WHERE key = 'user:note' RETURNING 1")


def test_a_body_past_the_limit_is_refused_before_it_is_read(cluster):
    address = httpx.URL(cluster.a.url)
    connection = http.client.HTTPConnection(address.host, address.port, timeout=60)
    connection.request("POST", "/runs", headers={**HEADERS, "Content-Length": str(2**30)})
    response = connection.getresponse()
    assert response.status == 413 and b"100 MB" in response.read()
    connection.close()
    unannounced = (b" " * 2**20 for _ in range(101))
    assert httpx.post(f"{address}/runs", content=unannounced, headers=HEADERS, timeout=60).status_code == 413


def test_an_approval_that_is_sent_again_after_a_cancel_meets_the_warning(cluster):
    cluster.model.script({"cashier": [call("pay", amount=STUCK), "Done."]})
    sdk = cluster.a.sdk()
    thread = new_thread(sdk)
    stuck = cluster.a.folder / f"{thread}.stuck"
    stuck.touch()
    sdk.runs.wait(thread, "teams:cashier", input=ask(thread))
    run = sdk.runs.create(thread, "teams:cashier", command={"resume": True})
    wait_until(lambda: cluster.payments(thread), "the payment is under way")
    sdk.runs.cancel(thread, run["run_id"], wait=True)
    ended(sdk, run)
    stuck.unlink()
    [again] = sdk.runs.wait(thread, "teams:cashier", command={"resume": True})["__interrupt__"]
    assert "may have taken effect" in again["value"]["problem"] and cluster.payments(thread) == [STUCK]
    assert remote(cluster.b, "teams:cashier", thread).resume(approve=True).reply == "Done."
    assert cluster.payments(thread) == [STUCK, STUCK]
