"""Every service is a loopback stand-in, for each test here, whatever it asks the command to check."""

import os
import re
import sys
import time

import pytest

from graphtroupe import Agent, Session, build
from graphtroupe.testing import ScriptedModel
from tests.support.network import free_port
from tests.support.providers import (
    ALL_PROVIDERS,
    HANG,
    KEY,
    MODELS,
    FakeProvider,
    HttpError,
    bad_request,
    call,
    rate_limit,
)
from tests.support.services import services  # noqa: F401

pytestmark = pytest.mark.usefixtures("services")

OF_THE_MODEL = ["reply", "streaming", "tools", "schema"]


def capable(request):
    if request.results:
        return f"I was told: {request.results[-1]}"
    if "door_code" in request.tools:
        return call("door_code", room=12)
    if "France" in request.last.text:
        return {"city": "Paris", "on_a_river": True}
    return "One, two, three, four, five, six, seven, eight."


@pytest.fixture(autouse=True)
def no_cached_model(monkeypatch, tmp_path):
    monkeypatch.setattr("graphtroupe.models.local.files.user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.fixture
def provider():
    with FakeProvider(capable) as running:
        yield running


@pytest.fixture
def doctor(cli):
    def run(*words):
        outcome = cli("doctor", "--json", *words)
        outcome.checks = {check["name"]: check for check in outcome.json["checks"]}
        outcome.statuses = {name: check["status"] for name, check in outcome.checks.items()}
        outcome.settings = {one["name"]: one for one in outcome.json["settings"]}
        assert KEY not in outcome.out + outcome.err
        assert all(check["fix"] for check in outcome.checks.values() if check["status"] == "failed")
        assert (outcome.json["status"] == "ok") == (outcome.code == 0)
        return outcome

    return run


@pytest.mark.parametrize("name", ALL_PROVIDERS)
def test_a_sound_model_passes_and_leaves_no_conversation(doctor, provider, name, monkeypatch):
    provider.use(monkeypatch, name)
    before = dict(os.environ)
    outcome = doctor("--only", "model")
    assert outcome.statuses == dict.fromkeys(["settings", *OF_THE_MODEL], "ok"), outcome.checks
    assert (outcome.json["model"]["spec"], outcome.json["usage"]["model_calls"]) == (MODELS[name], 5)
    assert [request.stream for request in provider.requests[:2]] == [False, True]
    assert Session.conversations() == [] and dict(os.environ) == before
    provider.assert_done()


@pytest.mark.parametrize("name", ALL_PROVIDERS)
@pytest.mark.parametrize(
    ("fault", "cause", "fix"),
    [
        ("key", "refused the API key", "_API_KEY"),
        (HttpError(402, "Your credit balance is too low. Buy more."), "its credit", "billing"),
        (HttpError(404, "No such model."), "was not found", "model's name"),
        ("address", "cannot be reached", "base URL"),
    ],
    ids=["wrong key", "spent credit", "unknown model", "unreachable"],
)
def test_a_fault_is_named_once_with_its_fix(doctor, provider, name, fault, cause, fix, monkeypatch):
    if fault == "address":
        provider.url = f"http://127.0.0.1:{free_port()}"
    provider.use(monkeypatch, name).script(fault)
    if fault == "key":
        provider.key = "another"
    outcome = doctor("--only", "model")
    assert outcome.code == 1
    assert [outcome.statuses[check] for check in OF_THE_MODEL] == ["failed", "skipped", "skipped", "skipped"]
    assert cause in outcome.checks["reply"]["detail"] and fix in outcome.checks["reply"]["fix"]
    assert "Buy more" not in outcome.checks["reply"]["fix"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: bad_request("This model does not support tools."), "does not support tools"),
        (lambda _: "It is 1234.", "without calling the tool"),
        (lambda r: "Done." if r.results else call("door_code", room=12), "ignored its result"),
        (lambda r: r.results[0] if r.results else call("door_code", room=1), "wrong argument"),
    ],
)
@pytest.mark.parametrize("name", ["gemini", "openai"])
def test_a_model_that_cannot_call_tools(doctor, provider, name, answer, cause, monkeypatch):
    provider.use(monkeypatch, name).script(lambda r: answer(r) if "door" in r.text else capable(r))
    outcome = doctor("--only", "model")
    assert [outcome.statuses[check] for check in OF_THE_MODEL] == ["ok", "ok", "failed", "ok"]
    assert cause in outcome.checks["tools"]["detail"] and "tool calling" in outcome.checks["tools"]["fix"]


def test_a_model_that_cannot_keep_to_a_schema(doctor, provider, monkeypatch):
    provider.use(monkeypatch, "openai").script("Paris, of course.")
    check = doctor("--only", "schema").checks["schema"]
    assert check["status"] == "failed" and "stronger model" in check["fix"]


def test_a_reply_in_one_piece_and_a_retry_are_told_but_pass(doctor, provider, monkeypatch):
    provider.use(monkeypatch, "openai").script([rate_limit(), "1"])
    outcome = doctor("--only", "streaming")
    assert (outcome.code, outcome.statuses["streaming"]) == (0, "warning")
    assert "is rate limited" in outcome.checks["streaming"]["notes"][0]


@pytest.mark.parametrize("fault", [HANG, rate_limit(80)], ids=["silent", "rate limited"])
def test_a_check_has_a_deadline(doctor, provider, fault, monkeypatch):
    provider.use(monkeypatch, "openai").script(fault)
    check = doctor("--only", "reply", "--timeout", "0.3").checks["reply"]
    assert "no answer within 0.3 s" in check["detail"] and "--timeout" in check["fix"]


def test_the_embedded_models_time_starts_once_it_is_loaded(doctor, provider, write, monkeypatch):
    from langchain_openai import ChatOpenAI

    from graphtroupe.models.base import Model

    provider.script(["Hello.", HANG])
    model = Model(ChatOpenAI(base_url=f"{provider.url}/v1", api_key=KEY, model="any"), "local:any")
    loads = iter([1.2])
    monkeypatch.setattr("graphtroupe.models.local.load", lambda *_: time.sleep(next(loads, 0)) or model)
    spec = f"local:{write('any.gguf', '')}"
    outcome = doctor("--only", "reply", "schema", "--model", spec, "--timeout", "1")
    assert (outcome.statuses["reply"], outcome.statuses["schema"]) == ("ok", "failed")
    assert "no answer within 1 s" in outcome.checks["schema"]["detail"]


def test_a_fallback_is_tried_alone_and_hides_no_fault(doctor, provider, monkeypatch):
    provider.use(monkeypatch, "openai")
    provider.script(lambda request: "Hello." if request.model == "spare" else HttpError(402, "No credit."))
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", "openai:spare")
    outcome = doctor("--only", "reply,fallback")
    assert (outcome.statuses["reply"], outcome.statuses["fallback"]) == ("failed", "ok")
    assert [request.model for request in provider.requests] == ["test-model", "spare"]


@pytest.mark.parametrize(
    ("words", "check"),
    [
        (["--only", "model"], "reply"),
        (["--only", "tools", "--model", "local:some/repository"], "tools"),
        (["--only", "schema", "--model", "huggingface:some/repository"], "schema"),
        (["--only", "fallback"], "fallback"),
    ],
)
def test_nothing_is_downloaded_unasked(doctor, words, check, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_FALLBACK_MODEL", "local")
    outcome = doctor(*words)
    assert (outcome.code, outcome.statuses[check]) == (0, "skipped")
    assert "--download" in outcome.checks[check]["fix"]


def test_a_download_is_tried_when_asked_for(doctor, monkeypatch):
    asked = []

    def model_info(repository, **_):
        asked.append(repository)
        raise ConnectionError("No network.")

    monkeypatch.setattr("huggingface_hub.model_info", model_info)
    outcome = doctor("--only", "reply", "--model", "local:some/repository", "--download")
    assert (asked, outcome.statuses["reply"]) == (["some/repository"], "failed")


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ("gpt-5", "Did you mean openai:gpt-5"),
        ("gemini:flash", "needs GOOGLE_API_KEY"),
        ("local:missing.gguf", "There is no model at"),
    ],
)
def test_a_wrong_model_does_not_stop_the_other_checks(doctor, spec, told):
    outcome = doctor("--only", "reply", "store", "--model", spec)
    assert outcome.statuses == {"settings": "ok", "reply": "failed", "store": "ok"}
    assert told in f"{outcome.checks['reply']['detail']} {outcome.checks['reply']['fix']}"


def test_each_value_has_its_source(doctor, write, monkeypatch):
    file = write(".env", f"GEMINI_API_KEY={KEY}\nGRAPHTROUPE_MAX_TRANSFERS=3\nGRAPHTROUPE_TOOL_TIMEOUT=5\n")
    monkeypatch.setenv("GRAPHTROUPE_TOOL_TIMEOUT", "9")
    outcome = doctor("--only", "store")
    found = {name: (one["value"], one["source"], one["overrides"]) for name, one in outcome.settings.items()}
    assert found["GEMINI_API_KEY"] == ("[secret]", ".env", [])
    assert found["GRAPHTROUPE_MAX_TRANSFERS"] == ("3", ".env", [])
    assert found["GRAPHTROUPE_TOOL_TIMEOUT"] == ("9", "environment", ["GRAPHTROUPE_TOOL_TIMEOUT in .env"])
    assert found["GRAPHTROUPE_MAX_MODEL_CALLS"] == ("100", "default", [])
    assert outcome.json["env_file"] == str(file)


@pytest.mark.parametrize(
    ("lines", "words", "why"),
    [
        ("", [], "neither a Google key nor Vertex AI"),
        (f"GEMINI_API_KEY={KEY}", [], "GEMINI_API_KEY in .env"),
        ("GOOGLE_GENAI_USE_VERTEXAI=1", [], "GOOGLE_GENAI_USE_VERTEXAI in .env turns on"),
        ("GRAPHTROUPE_MODEL=openai:a", [], "GRAPHTROUPE_MODEL in .env names it"),
        ("GRAPHTROUPE_MODEL=openai:a", ["--model", "openai:b"], "--model names it"),
    ],
)
def test_it_says_why_the_model_was_chosen(doctor, write, lines, words, why):
    write(".env", lines)
    assert why in doctor("--only", "store", *words).json["model"]["why"]


@pytest.mark.parametrize(
    ("file", "lines", "told"),
    [
        (".env", "GOOGLE_API_KEY=your-key-here", "holds a placeholder"),
        (".env", f"OPENAI_API_KEY={KEY}", "does not choose a model"),
        (".env", "GRAPHTROUPE_COLOUR=red", "GRAPHTROUPE_COLOUR in .env is not a setting"),
        (".env", "GRAPHTROUPE_SERVER_URL=http://127.0.0.1:1", "Turns run on the server"),
        (".env.txt", f"GOOGLE_API_KEY={KEY}", ".env.txt is not read"),
    ],
)
def test_a_likely_mistake_is_a_warning(doctor, write, file, lines, told):
    write(file, lines)
    outcome = doctor("--only", "store")
    assert (outcome.code, outcome.statuses["settings"]) == (0, "warning")
    assert told in outcome.checks["settings"]["detail"]


def test_broken_settings_are_a_report_too(doctor, write):
    write(".env", f"GOOGLE_API_KEY: {KEY}")
    outcome = doctor()
    assert (outcome.code, outcome.statuses) == (2, {"settings": "failed"})
    assert "Line 1" in outcome.checks["settings"]["detail"]


@pytest.mark.parametrize("form", [[], ["--json"], ["--debug"]])
def test_no_password_is_shown(cli, provider, form, monkeypatch):
    provider.use(monkeypatch, "anthropic").script(bad_request(f"Bad {KEY} and Pa55/w0rd."))
    weather = os.environ["GRAPHTROUPE_WEATHER_URL"]
    monkeypatch.setenv("GRAPHTROUPE_WEATHER_URL", weather.replace("//", "//me:Pa55%2Fw0rd@") + "?k=Zq7")
    monkeypatch.setenv("GRAPHTROUPE_DATABASE_URL", f"postgresql://me:Db9pass0@127.0.0.1:{free_port()}/db")
    monkeypatch.setenv("ANTHROPIC_PASSPHRASE", "Xy1")
    outcome = cli("doctor", "--only", "reply", "store", *form)
    assert outcome.code == 1 and "ANTHROPIC_BASE_URL" in outcome.out
    assert not re.search(f"{KEY}|Pa55|Zq7|Db9pass0|Xy1", outcome.out + outcome.err)


def test_the_services_are_asked_once_each(doctor, services):  # noqa: F811
    outcome = doctor("--skip", "model", "ocr")
    assert outcome.statuses == dict.fromkeys(["settings", "search", "stocks", "weather", "store"], "ok")
    assert [len(services.queries(name)) for name in ("search", "stocks", "weather")] == [1, 1, 1]


@pytest.mark.parametrize("name", ["search", "stocks", "weather"])
def test_a_service_that_is_down_fails_alone(doctor, services, name):  # noqa: F811
    services.fail(name, 503)
    outcome = doctor("--only", "services")
    assert [check for check, status in outcome.statuses.items() if status != "ok"] == [name]
    assert "later" in outcome.checks[name]["fix"]


def test_what_is_skipped_is_not_called(doctor, provider, services, monkeypatch):  # noqa: F811
    provider.use(monkeypatch)
    Session(build(Agent("a", "Help.")), model=ScriptedModel({"a": "Hi."})).send("Hi.")
    outcome = doctor("--skip", "model", "services", "--skip", "ocr")
    assert "holds 1 conversation." in outcome.checks["store"]["detail"]
    assert (provider.requests, services.requests, len(Session.conversations())) == ([], [], 1)


def test_a_broken_store_does_not_stop_the_models_checks(doctor, provider, write, monkeypatch):
    provider.use(monkeypatch, "openai")
    monkeypatch.setenv("GRAPHTROUPE_HOME", str(write("a-file", "")))
    assert doctor("--only", "reply", "store").statuses == {"settings": "ok", "reply": "ok", "store": "failed"}


def test_the_store_of_either_kind(doctor, store_backend):
    assert doctor("--only", "store").statuses["store"] == "ok"
    assert Session.conversations() == []


@pytest.mark.slow
def test_ocr_reads_an_image(doctor):
    pytest.importorskip("rapidocr")
    assert doctor("--only", "ocr").statuses["ocr"] == "ok"


def test_missing_ocr_is_no_failure(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    outcome = doctor("--only", "ocr")
    assert (outcome.code, outcome.statuses["ocr"]) == (0, "skipped")
    assert "pip install" in outcome.checks["ocr"]["fix"]


def test_the_report_for_people(cli, provider, monkeypatch):
    provider.use(monkeypatch, "openai").script(HttpError(404, "No such \x1b[2Jmodel."))
    outcome = cli("doctor", "--only", "model")
    assert "The model is openai:test-model, because GRAPHTROUPE_MODEL in the environment" in outcome.out
    assert re.search(r"failed +reply +openai:test-model was not found.*\n +Fix: Check the", outcome.out)
    assert outcome.out.endswith("1 ok, 1 failed, 3 skipped. No model answered.\n")
    assert "\x1b" not in outcome.out and not outcome.err


@pytest.mark.parametrize("words", [["--skip", "wether"], ["--timeout", "0"], ["--timeout", "nan"]])
def test_a_wrong_option_is_refused_before_any_call(cli, services, words):  # noqa: F811
    assert (cli("doctor", *words).code, services.requests) == (2, [])
