import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from graphs.catalogue import SCENARIOS
from graphtroupe import Session
from graphtroupe.testing import ScriptedModel, call, recording, replaying
from tests.support import scenarios
from tests.support.providers import FakeProvider
from tests.support.services import Services


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_scenario_is_replayed_after_its_servers_are_gone(name, tmp_path, monkeypatch):
    def send():
        result = Session(SCENARIOS[name].load()).send(
            scenarios.MESSAGES[name], attachments=scenarios.attachments(name)
        )
        return result.status, result.reply, result.state, result.usage

    tape = tmp_path / "run.json"
    with FakeProvider(scenarios.script) as server, Services(), monkeypatch.context() as patch:
        server.use(patch, "gemini")
        with recording(tape):
            recorded = send()
    with replaying(tape):
        assert send() == recorded
    assert scenarios.EXPECTED[name] in recorded[1]


class Sign(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(scenarios.sign())

    def log_message(self, *_):
        pass


def test_an_image_that_a_hook_downloads_is_in_the_recording(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_ALLOW_PRIVATE_URLS", "true")
    graph, tape = SCENARIOS["content_moderation"].load(), tmp_path / "run.json"
    verdict = {"is_harmful": False, "reason": "A notice."}
    with HTTPServer(("127.0.0.1", 0), Sign) as server, recording(tape):
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/sign.png"
        steps = [call("ocr-worker", image_url=url), call("safety-worker", text="SALE")]
        script = {
            "moderation-manager": [*steps, {"text": "SALE", **verdict}],
            "ocr-worker": [{"text": "SALE"}],
            "safety-worker": [verdict],
        }
        Session(graph, model=ScriptedModel(script)).send(url)
    with replaying(tape):
        assert Session(graph).send(url).state["report"] == {"text": "SALE", **verdict}
