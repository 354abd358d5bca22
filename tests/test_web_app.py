"""The FastAPI example, on a loopback server."""

import json
import socket
import threading
import time

import httpx
import pytest
import uvicorn
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk

from examples.web_app import Orders, app
from graphtroupe.testing import ScriptedModel, call

REFUND = {"id": "m1", "text": "Refund order 1"}


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/chats/"
        server.should_exit = True
        thread.join()


@pytest.fixture
def clients(url):
    app.state.orders = Orders()
    options = {"base_url": url, "trust_env": False, "timeout": 60}
    with (
        httpx.Client(headers={"Authorization": "Bearer ann-token"}, **options) as ann,
        httpx.Client(headers={"Authorization": "Bearer bob-token"}, **options) as bob,
    ):
        yield ann, bob


def script(model=ScriptedModel, **replies):
    app.state.model = model(replies)
    return app.state.model


def post(client, path, body):
    response = client.post(path, json=body)
    assert response.status_code == 200 and response.headers["content-type"].startswith("text/event-stream")
    blocks = (block.split("\n") for block in response.text.split("\n\n") if block)
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in blocks]


def approving(events):
    return {"answers": {waiting["id"]: True for waiting in events[-1][1]["approvals"]}}


def test_a_refund_is_approved_and_streamed_and_repeats_do_nothing(clients):
    ann, _ = clients
    with script(clerk=[["Checking.", call("refund", order=1)], "Note: done."], writer=["Refunded.\n\nBye"]):
        paused = post(ann, "c/messages", REFUND)
        assert [(name, data["status"]) for name, data in paused] == [("end", "paused")]
        assert post(ann, "c/messages", REFUND) == paused and not app.state.orders.refunds

        end = ("end", {"status": "done", "reply": "Refunded.\n\nBye", "question": None, "approvals": []})
        live = [("progress", "Refunding order 1"), ("text", "Refunded."), ("text", "\n\nBye"), end]
        assert post(ann, "c/resume", approving(paused)) == live
        assert post(ann, "c/messages", REFUND) == [("text", "Refunded.\n\nBye"), end]
        assert ann.post("c/resume", json=approving(paused)).status_code == 400
        assert ann.post("c/messages", json={**REFUND, "text": "Other"}).status_code == 400
    assert list(app.state.orders.refunds.values()) == [1]


def test_two_users_cannot_reach_each_others_conversations_or_orders(clients):
    ann, bob = clients
    model = script(clerk=[call("refund", order=1), call("refund", order=1), "No."], writer=["Not yours."])
    anns = post(ann, "c/messages", {"id": "m1", "text": "I live in Oslo"})
    assert bob.get("c").status_code == bob.get("ann%2Fc").status_code == 404
    assert bob.post("c/resume", json=approving(anns)).status_code == 400
    assert bob.get("c", headers={"Authorization": "Bearer nobody"}).status_code == 401

    bobs = post(bob, "c/messages", REFUND)
    assert bob.post("c/resume", json=approving(anns)).status_code == 400
    assert post(bob, "c/resume", approving(bobs))[-1][1]["reply"] == "Not yours."
    assert not any("Oslo" in request.text for request in model.requests[1:])
    assert ann.get("c").json() == anns[-1][1] and not app.state.orders.refunds


def test_a_client_that_disconnects_stops_the_turn_and_can_resume_it(clients):
    ann, _ = clients
    released = threading.Event()

    class Stalling(ScriptedModel):
        def _stream(self, *arguments, **options):
            for chunk in super()._stream(*arguments, **options):
                yield chunk
                if chunk.text == "Lost":
                    released.wait(60)

    with script(Stalling, clerk=["Noted."], writer=["Lost words", "Hello again"]):
        with ann.stream("POST", "c/messages", json=REFUND) as response:
            lines = response.iter_lines()
            assert [next(lines), next(lines)] == ["event: text", 'data: "Lost"']
            assert ann.post("c/messages", json=REFUND).status_code == 409
        deadline = time.monotonic() + 30
        while ann.post("c/messages", json=REFUND).status_code == 409 and time.monotonic() < deadline:
            time.sleep(0.02)
        released.set()
        assert post(ann, "c/messages", REFUND)[-1][1]["status"] == "stopped"
        assert post(ann, "c/resume", {})[:-1] == [("text", "Hello"), ("text", " again")]


def test_text_of_a_model_that_fails_in_mid_stream_is_withdrawn(clients):
    class Breaking(ScriptedModel):
        def _stream(self, messages, *arguments, **options):
            if "writer" in messages[0].text.split("\n")[0]:
                yield ChatGenerationChunk(message=AIMessageChunk("Half"))
            yield from super()._stream(messages, *arguments, **options)

    script(Breaking, clerk=["Noted."], writer=lambda request: ValueError("internal detail"))
    events = post(clients[0], "c/messages", REFUND)
    assert events[:-1] == [("text", "Half"), ("withdrawn", None)]
    assert events[-1][1]["status"] == "failed" and "internal" not in str(events)
