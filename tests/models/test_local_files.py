"""Finding, downloading and converting the embedded model. The hub here is a loopback server."""

import hashlib
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.errors import GraphDrained

from graphtroupe.errors import ModelError, UsageError
from graphtroupe.events import Notice, Progress
from graphtroupe.models import local
from graphtroupe.models.local import convert, files, load
from graphtroupe.models.local.progress import Status
from graphtroupe.models.request import ModelRequest
from graphtroupe.runtime.frame import Frame
from graphtroupe.runtime.run import Run
from tests.support.local_model import REPOSITORY, small_model_spec

COMMIT = "a" * 40
LLAMA = {"config.json": b'{"model_type": "llama"}', "model.safetensors": b"weights"}


@pytest.fixture
def small_file():
    small_model_spec()
    return files.model_file(REPOSITORY, Status())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_cache", lambda: tmp_path / "cache")
    monkeypatch.setattr(local, "_loads", {})
    return tmp_path / "cache"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")
        held = self.server.repositories.get("/".join(parts[1:3]))
        listing = {"id": "x", "sha": COMMIT, "siblings": [{"rfilename": name} for name in held or ()]}
        body = (held or {}).get(parts[-1], json.dumps(listing).encode())
        self.send_response(200 if held else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(cache, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repositories, server.asked = {}, []
        api = huggingface_hub.HfApi(f"http://127.0.0.1:{server.server_port}", token=False)
        download = huggingface_hub.hf_hub_download
        place = {"endpoint": api.endpoint, "token": False, "cache_dir": tmp_path / "hub"}
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *a, **k: download(*a, **k, **place))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def folder_of(path, contents):
    path.mkdir(exist_ok=True)
    for name, data in contents.items():
        (path / name).write_bytes(data)
    return str(path)


def listening(events):
    return Frame(Run(listener=events.append))


def test_the_default_is_downloaded_once_with_progress(hub):
    hub.repositories[files.DEFAULT] = {
        "m-Q8_0.gguf": b"big",
        "m-Q4_K_M.gguf": b"right",
        "mmproj-Q4_K_M.gguf": b"",
    }
    status = Status()
    name, file = files.default_file(status)
    assert (name, file.read_bytes(), list(status.notices)) == (files.DEFAULT, b"right", [])
    assert status.step == (f"Downloading {files.DEFAULT} (m-Q4_K_M.gguf)", 5, 5)
    hub.asked.clear()
    assert files.default_file(Status()) == (name, file)
    assert hub.asked == []


def test_every_part_of_a_split_file_is_downloaded(hub):
    hub.repositories["o/m"] = {f"m-Q4_0-0000{n}-of-00002.gguf": b"%d" % n for n in (2, 1)}
    first = files.model_file("o/m", Status())
    assert (first.read_bytes(), len(list(first.parent.iterdir()))) == (b"1", 2)


@pytest.mark.slow
@pytest.mark.download
def test_the_fallback_is_announced_and_named(small_file, hub, monkeypatch):
    hub.repositories[files.FALLBACK] = LLAMA
    monkeypatch.setattr(convert, "convert", lambda folder, target, report: shutil.copy(small_file, target))
    events = []
    model = load(None, listening(events))
    assert model.name == f"local:{files.FALLBACK}"
    (notice,) = [event.text for event in events if isinstance(event, Notice)]
    assert files.DEFAULT in notice and files.FALLBACK in notice
    assert any(isinstance(event, Progress) for event in events)
    assert load(None, listening([])) is model
    hub.asked.clear()
    assert files.default_file(Status())[0] == files.FALLBACK
    assert hub.asked == []


def test_a_model_that_the_release_converted_is_kept_with_no_download(hub, cache):
    hub.repositories = {files.DEFAULT: {"m.gguf": b"new"}, files.FALLBACK: {"m.gguf": b"new"}}
    folder_of(cache, {"HuggingFaceTB--SmolLM2-1.7B-Instruct.v1.gguf": b"old"})
    name, file = files.default_file(Status())
    assert (name, file.read_bytes(), hub.asked) == (files.LAST_RESORT, b"old", [])
    files.model_file(files.FALLBACK, Status())
    assert files.default_file(Status())[0] == files.FALLBACK


def test_a_mirror_with_only_the_smallest_model_serves_that(hub):
    with pytest.raises(ModelError, match="Cannot download"):
        files.default_file(status := Status())
    hub.repositories[files.LAST_RESORT] = {"m.gguf": b"small"}
    assert files.default_file(status)[0] == files.LAST_RESORT
    assert f"so {files.LAST_RESORT} is used" in status.notices[-1] and files.FALLBACK in status.notices[-1]


def test_a_failed_download_is_one_line_and_is_tried_again(hub):
    for _ in range(2):
        hub.asked.clear()
        with pytest.raises(ModelError, match=r"\ACannot download o/m: .*404.*Check the name.*\Z"):
            load("o/m", listening([]))
        assert hub.asked


def test_the_cause_of_a_failed_download_is_a_whole_sentence(hub, monkeypatch):
    cause = f"The connection to {'a-long-name.' * 12}invalid was closed"

    def fail(*_, **__):
        raise ConnectionError(f"{cause}.\nPlease try again.")

    monkeypatch.setattr(huggingface_hub, "model_info", fail)
    with pytest.raises(ModelError, match=f"o/m: {cause}. Check the network"):
        load("o/m", listening([]))


def test_weights_that_cannot_be_converted_are_not_downloaded(hub):
    hub.repositories["o/m"] = {**LLAMA, "config.json": b'{"model_type": "bert"}'}
    with pytest.raises(UsageError, match=r"only Llama-architecture.*GGUF"):
        load("o/m", listening([]))
    assert not any("safetensors" in path for path in hub.asked)


@pytest.mark.parametrize(
    ("contents", "source", "cause"),
    [
        ({}, "m/missing.gguf", "no model at"),
        ({}, "no such thing", "no model at"),
        ({}, "m", "neither a .gguf"),
        ({"a.gguf": b""}, "m/a.gguf", "not a whole GGUF"),
        ({"a.gguf": b"<html>Sign in</html>"}, "m", "not a whole GGUF"),
        (LLAMA, "m", "not a safetensors file"),
        ({**LLAMA, "config.json": b"{"}, "m", "Cannot convert"),
    ],
)
def test_a_bad_source_is_one_line(cache, tmp_path, capfd, contents, source, cause):
    folder_of(tmp_path / "m", contents)
    with pytest.raises(UsageError, match=rf"\A.*{cause}.*\Z"):
        load(source, listening([]))
    assert capfd.readouterr() == ("", "")
    assert not [*cache.glob("*.gguf"), *cache.glob("*.partial")]


@pytest.mark.slow
@pytest.mark.download
def test_a_file_that_was_cut_short_is_refused(small_file, tmp_path):
    with small_file.open("rb") as whole:
        (tmp_path / "cut.gguf").write_bytes(whole.read(5_000_000))
    with pytest.raises(UsageError, match="not a whole GGUF"):
        load("cut.gguf", listening([]))


def test_a_second_converter_waits_and_never_sees_half_a_file(cache, tmp_path, monkeypatch):
    source, conversions, waiting = folder_of(tmp_path / "m", LLAMA), [], threading.Barrier(2)

    class Meeting(Status):
        def report(self, *step):
            waiting.wait(30)  # Both have found no file by now.

    def write(folder, target, report):
        target.write_bytes(b"whole")
        conversions.append(list(cache.glob("*.gguf")))

    monkeypatch.setattr(convert, "convert", write)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda _: files.model_file(source, Meeting()).read_bytes(), range(2)))
    assert (found, conversions) == ([b"whole"] * 2, [[]])


def test_a_run_can_stop_while_it_waits_and_the_next_one_shares_the_work(cache, monkeypatch):
    release, starts = threading.Event(), []
    monkeypatch.setattr(local, "_start", lambda *given: starts.append(given) or release.wait(30))
    stopped = listening([])
    stopped.run.stopping.set()
    with pytest.raises(GraphDrained):
        load("o/m", stopped)
    release.set()
    load("o/m", listening([]))
    assert len(starts) == 1


def test_with_no_listener_the_terminal_is_told(cache, monkeypatch, capsys):
    def start(source, context_tokens, status):
        status.notices.append("Using [another] model.")
        status.report("Downloading it", 1, 2)

    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(local, "_start", start)
    load("o/m", Frame(Run()))
    out, err = capsys.readouterr()
    assert out == ""
    assert all(text in err for text in ("Using [another] model.", "Downloading it", "50%"))


TOOL_TEMPLATE = """
{%- if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool | tojson }}{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.mark.slow
@pytest.mark.download
def test_a_converted_folder_whose_template_knows_tools_calls_them_natively(
    small_file, cache, tmp_path, monkeypatch
):
    folder = tmp_path / "模型 folder"
    folder.mkdir()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        shutil.copy(huggingface_hub.hf_hub_download(REPOSITORY, name), folder / name)
    settings = Path(folder / "tokenizer_config.json")
    settings.write_text(json.dumps({**json.loads(settings.read_bytes()), "chat_template": TOOL_TEMPLATE}))
    events = []
    model = load(str(folder), listening(events))
    assert any(event.label.startswith("Converting") and event.total for event in events)

    city = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
    tools = [{"name": "weather", "description": "The weather in a city.", "parameters": city}]
    # This model was never taught to call a tool, but it copies what it has seen.
    question = HumanMessage("Weather in Oslo?")
    example = AIMessage("", tool_calls=[{"id": "1", "name": "weather", "args": {"city": "Oslo"}}])
    messages = [
        SystemMessage("Be brief."),
        *[question, example, ToolMessage("rain", tool_call_id="1")] * 3,
        question,
    ]
    call = model.attempt(ModelRequest(messages, tools, temperature=0, max_output_tokens=80), None)
    assert [(made["name"], made["args"]) for made in call.tool_calls] == [("weather", {"city": "Oslo"})]

    messages = [messages[0], HumanMessage("Is Paris in France?")]
    answer = model.attempt(ModelRequest(messages, tools, {"type": "boolean"}, 0, 12), None)
    assert answer.text.strip() in ("true", "false")
