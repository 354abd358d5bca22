"""The remote session's parts that need no server."""

import inspect
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from graphtroupe import Session
from graphtroupe.client.sequence import EventSequence
from graphtroupe.client.session import RemoteSession
from graphtroupe.errors import StorageError, UsageError
from graphtroupe.events import AgentFinished, ModelFinished, ModelStarted, Text
from graphtroupe.sessions.engine import cut_off
from tests.cluster.runs import shown
from tests.support.network import free_port
from ui.cli.printer import EventPrinter
from ui.remote_backend import RemoteBackend


def test_its_methods_take_what_a_sessions_do():
    methods = {
        name: value for name, value in vars(RemoteSession).items() if callable(value) and name[0] != "_"
    }
    assert methods.keys() >= {"send", "resume", "stop", "fork"}
    for name, method in methods.items():
        assert inspect.signature(method).parameters == inspect.signature(getattr(Session, name)).parameters


def a_run_with_a_crash():
    """What is stored, and what is streamed."""
    stored, streamed = [], []

    def store(event):
        streamed.append({**event.to_json(), "position": len(stored)})
        stored.append(event.to_json())

    def say(call, text):
        for offset, letter in enumerate(text):
            streamed.append(
                {**Text(call=call, text=letter).to_json(), "position": len(stored), "offset": offset}
            )

    store(ModelStarted(call="a", model="m"))
    say("a", "VOID WORDS")
    store(ModelStarted(call="a", model="m"))
    store(ModelStarted(call="b", model="m"))
    say("a", "kept words")
    store(ModelFinished(call="a", text="kept words"))
    say("b", "beside it")
    store(ModelFinished(call="b", text="beside it"))
    store(AgentFinished())
    return stored, streamed


@pytest.mark.parametrize("loss", [0, 0.05, 0.5, 1])
def test_text_comes_exactly_once_whatever_the_stream_drops_or_repeats(loss):
    stored, streamed = a_run_with_a_crash()
    for seed in range(100):
        chance, told = random.Random(seed), []
        sequence = EventSequence(told.append)
        joined_again = streamed[: chance.randrange(len(streamed))] + streamed
        for data in (data for data in joined_again if chance.random() >= loss):
            if sequence.is_behind(data) or chance.random() < loss:
                sequence.take_stored(stored[sequence.count : data["position"] + chance.randrange(3)])
            sequence.take_streamed(data)
        sequence.take_stored(stored[sequence.count :])
        assert shown(told) == ["kept words", "beside it"]
        assert [event.to_json() for event in told if not isinstance(event, Text)] == stored
        if not loss:
            assert sum(isinstance(event, Text) for event in told) == 29


@pytest.mark.parametrize("again", ["m0", "m1"])
def test_a_reply_is_printed_once_after_a_crash_whatever_id_its_rerun_gets(again, capsys):
    talker = {"path": ("talker",), "span": "s"}
    before = [
        ModelStarted(call="m0", model="m", **talker),
        ModelFinished(call="m0", error="Empty.", **talker),
        ModelStarted(call="m1", model="m", **talker),
        Text(call="m1", text="A long", **talker),
    ]
    after = [
        ModelStarted(call=again, model="m", **talker),
        Text(call=again, text="A long reply.", **talker),
        ModelFinished(call=again, text="A long reply.", **talker),
    ]
    [ending] = cut_off(before)
    printer = EventPrinter(set())
    for event in (*before, ending, *after):
        printer.show(event)
    assert capsys.readouterr().out == "[talker]\nA long reply.\n"


def test_a_server_that_is_down_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(StorageError, match=f"Cannot reach the server at {url}"):
        RemoteBackend(url, None).conversations()


@pytest.mark.parametrize("status", [200, 302, 404])
def test_another_kind_of_server_is_named(status):
    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(b"<html>Welcome</html>")

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.handle_request).start()
        with pytest.raises(UsageError, match="not a graphtroupe server"):
            RemoteBackend(f"http://127.0.0.1:{server.server_port}", None).conversations()
