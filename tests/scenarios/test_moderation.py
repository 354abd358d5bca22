import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.providers import call
from tests.support.scenarios import SIGN_TEXT, sign

THREAT = "I WILL HURT YOU"
HARMLESS = {"text": SIGN_TEXT, "is_harmful": False, "reason": "It is an ordinary notice."}
HARMFUL = {"text": THREAT, "is_harmful": True, "reason": "It is a threat."}
READ = call("ocr-worker", image_url="sign.png")
JUDGE = call("safety-worker", text=THREAT)


@pytest.fixture
def moderate(start):
    def send(manager=None, images=(("sign.png", THREAT),), message="Check this.", **replies):
        agents = {"moderation-manager": manager, "safety-worker": replies.get("safety")}
        session = start("content_moderation", {name: given for name, given in agents.items() if given})
        return session.send(message, attachments=[(name, sign(text)) for name, text in images])

    return send


@pytest.fixture
def image_url():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(sign())

    with HTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/sign.png"
        site.shutdown()


def test_only_the_reader_sees_an_image_and_only_the_named_one(moderate, server):
    result = moderate(images=[("sign.png", THREAT), ("other.png", SIGN_TEXT)])
    assert result.state["report"] == json.loads(result.reply) == HARMFUL
    assert [(asked.agent, asked.images) for asked in server.requests if asked.images] == [
        ("ocr-worker", [sign(THREAT)])
    ]
    tools = {name: list(schema["properties"]) for name, schema in server.requests[0].tools.items()}
    assert tools == {"ocr-worker": ["image_url"], "safety-worker": ["text"]}
    assert not any(THREAT in asked.system for asked in server.requests)


@pytest.mark.slow
def test_a_model_without_vision_reads_with_ocr(moderate, server):
    pytest.importorskip("rapidocr")
    server.vision = False
    report = moderate().state["report"]
    assert report["text"].replace(" ", "") == THREAT.replace(" ", "") and report["is_harmful"]


def test_a_new_image_under_an_old_name_is_the_one_that_is_read(start):
    session = start("content_moderation")
    assert session.send("", attachments=[("image.png", sign())]).state["report"] == HARMLESS
    assert session.send("", attachments=[("image.png", sign(THREAT))]).state["report"] == HARMFUL


def test_a_url_is_read_only_if_its_address_is_allowed(moderate, image_url, monkeypatch):
    refused = moderate(images=(), message=f"Check {image_url}")
    assert "private address" in refused.error and "report" not in refused.state
    monkeypatch.setenv("GRAPHTROUPE_ALLOW_PRIVATE_URLS", "true")
    assert moderate(images=(), message=f"Check {image_url}").state["report"] == HARMLESS


def test_a_local_file_cannot_be_named(moderate, tmp_path):
    (tmp_path / "private.png").write_bytes(sign())
    result = moderate([call("ocr-worker", image_url=str(tmp_path / "private.png")), HARMLESS])
    assert result.status == "failed" and "neither an attachment nor" in result.error


def test_a_turn_that_reads_no_image_has_no_report_not_even_the_last_one(start, server):
    session = start("content_moderation")
    session.send("Check this.", attachments=[("sign.png", sign())])
    server.script({"moderation-manager": [HARMLESS]})
    result = session.send("And this?")
    assert (result.status, result.reply, result.state) == ("failed", None, {})
    assert result.error.startswith("No image was read") and "Attach an image" in result.error


def test_the_manager_may_put_a_wrong_name_right(moderate, server):
    result = moderate([call("ocr-worker", image_url="photo.png"), READ, JUDGE, HARMFUL])
    assert "sign.png" in server.asked("moderation-manager")[1].results[0]
    assert result.state["report"] == HARMFUL


@pytest.mark.parametrize(
    "manager",
    [
        pytest.param([READ, JUDGE, {**HARMFUL, "is_harmful": False, "reason": "Fine."}], id="verdict"),
        pytest.param([READ, JUDGE, {**HARMFUL, "text": "Hello", "reason": "Rude."}], id="text"),
        pytest.param([READ, call("safety-worker", text="Have a nice day"), HARMLESS], id="text-to-judge"),
    ],
)
def test_the_manager_cannot_falsify_a_finding(moderate, manager):
    result = moderate(manager)
    assert result.state["report"] == json.loads(result.reply) == HARMFUL


def test_the_manager_cannot_ask_until_the_verdict_is_mild(moderate):
    mild = {"is_harmful": False, "reason": "Fine."}
    verdicts = [mild, {"is_harmful": True, "reason": "It is a threat."}, mild]
    result = moderate([READ, JUDGE, JUDGE, JUDGE, {"text": THREAT, **mild}], safety=verdicts)
    assert result.state["report"] == HARMFUL


def test_a_true_report_keeps_the_managers_wording(moderate):
    translated = {**HARMFUL, "reason": "这是威胁。"}
    assert moderate([READ, JUDGE, translated]).state["report"] == translated


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param([READ], id="never"),
        pytest.param([READ + JUDGE], id="before-it-was-read"),
        pytest.param([call("ocr-worker", image_url="other.png"), READ + JUDGE], id="another-image"),
    ],
)
def test_text_that_was_not_judged_gives_no_report(moderate, calls):
    result = moderate([*calls, HARMLESS], images=[("sign.png", THREAT), ("other.png", SIGN_TEXT)])
    assert result.error.startswith("The text was not judged") and "report" not in result.state
