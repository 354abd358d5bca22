"""The command line and the console against a server."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.cluster.conftest import TEAMS
from tests.cluster.machines import PATIENCE, TOKENS
from tests.cluster.runs import RELAY, held
from tests.console.test_file_page import downloads, markup_of
from tests.console.test_page import drawn, field, press, say, text_of, thread_of, visit
from tests.support import scenarios
from tests.support.network import free_port
from tests.support.providers import call
from ui.backend import open_backend
from ui.cli import main

pytestmark = pytest.mark.cluster


@pytest.fixture
def signed_in(cluster, monkeypatch, tmp_path):
    """No model is set up on this side, and nothing may be stored here."""
    monkeypatch.setenv("GRAPHTROUPE_SERVER_URL", cluster.a.url)
    monkeypatch.setenv("GRAPHTROUPE_TOKEN", TOKENS["ann"])
    yield cluster
    assert not (tmp_path / "home").exists()


@pytest.fixture
def cli(capsys):
    return lambda *words: (main(words), *capsys.readouterr())


def test_run_history_and_fork(signed_in, cli):
    signed_in.model.script(scenarios.script)
    code, out, _ = cli("run", "poet_and_translator", "The sea", "--thread", "my poem")
    assert (code, out.count(scenarios.POEM), out.count(scenarios.FRENCH_POEM)) == (0, 1, 1)
    assert "my poem" in cli("history")[1]
    assert scenarios.POEM in cli("history", "show", "my poem")[1]
    assert scenarios.POEM in cli("history", "export", "my poem")[1]
    assert "poet-agent" in cli("fork", "--thread", "my poem", "--steps")[1]
    forked = json.loads(cli("fork", "--thread", "my poem", "--set", "poem=Rain.", "--json")[1])
    assert (forked["status"], forked["state"]["poem"]) == ("done", "Rain.")
    graph = json.loads(cli("history", "--json")[1])["conversations"][0]["graph"]
    newest = ("history", "--graph", graph, "--limit", "1")
    assert forked["thread"] in cli(*newest)[1] and "my poem" in cli(*newest, "--offset", "1")[1]
    assert "my poem" in cli("history", "--search", f"MY {scenarios.FRENCH_POEM[:40]}", "--limit", "1")[1]
    assert not cli("history", "--search", "sea %")[1] and not cli("history", "--graph", "other")[1]
    assert cli("history", "delete", "my poem")[0] == 0
    assert "no conversation" in cli("resume", "--thread", "my poem")[2]


def test_an_approval_by_flags_through_both_servers(cluster, cli):
    cluster.model.script({"cashier": [call("pay", amount=7), "Done."]})
    token = ("--token", TOKENS["anna"])
    code, _, err = cli(
        "run", f"{TEAMS}:cashier", "flags", "--thread", "flags", "--server", cluster.a.url, *token
    )
    assert code == 3 and f"resume --thread flags --server {cluster.a.url} --approve" in err
    code, out, _ = cli(
        "resume", "--thread", "flags", "--approve", "--json", "--server", cluster.b.url, *token
    )
    assert (code, json.loads(out)["reply"], cluster.payments("flags")) == (0, "Done.", [7])


def test_what_cannot_work_is_one_clear_line(signed_in, cli):
    for options, code, reason in (
        (["--token", "wrong"], 2, "The token is wrong"),
        (["--server", f"http://127.0.0.1:{free_port()}"], 1, "Cannot reach the server"),
        (["--server", "127.0.0.1"], 2, "starts with http://"),
        (["--model", "local"], 2, "server chooses the model"),
        (["--user", "anna"], 2, "token decides"),
        (["--record", "tape.json"], 2, "only work without a server"),
        (["--thread", "a/b"], 2, "with no /"),
        (["--input", "colour=red"], 2, 'no input "colour"'),
    ):
        outcome = cli("run", "teams:chat", "Hi", *options)
        assert outcome[0] == code and reason in outcome[2] and outcome[2].count("\n") == 1, outcome
    assert 'does not serve "poet"' in cli("run", "poet", "Hi")[2]
    assert signed_in.model.requests == []


def test_ctrl_c_stops_the_run_on_the_server(signed_in, cli):
    command = [sys.executable, "-m", "ui.cli", "run", "teams:relay", "Go", "--json"]
    with held(signed_in, "second", "Better.", RELAY) as hold:
        process = subprocess.Popen(command, env=os.environ, stdout=subprocess.PIPE)
        try:
            hold.wait()
            process.send_signal(signal.SIGINT)
            stopped = json.loads(process.communicate(timeout=PATIENCE)[0])
        finally:
            process.kill()
    assert (process.returncode, stopped["status"]) == (1, "stopped")
    assert "Final." in cli("resume", "--thread", stopped["thread"])[1]


def test_the_console_chats_inspects_and_approves(signed_in):
    signed_in.model.script({"cashier": [call("pay", amount=9), "All paid."], "*": scenarios.script})
    page = say(visit("poet_and_translator"), "The sea")
    assert scenarios.FRENCH_POEM in text_of(page)
    assert not page.text_input  # No field for a key: the server has the model.

    again = visit(graph="poet_and_translator", thread=thread_of(page))
    again.session_state["view"], again.session_state["agent"] = "Calls", "poet-agent"
    assert signed_in.model.asked("poet-agent")[0].system in text_of(again.run(timeout=PATIENCE))

    page = say(visit(f"{TEAMS}:cashier"), "console")
    assert "All paid." in text_of(press(page, "Approve"))
    assert signed_in.payments("console") == [9]


def test_the_console_keeps_inputs_and_edits_and_notices_a_deletion(signed_in):
    page = visit(f"{TEAMS}:cards")
    field(page, "limit").set_value("2")
    field(page, "pin").set_value("4711")
    say(page, "Go")
    reloaded = text_of(visit(f"{TEAMS}:cards", thread=thread_of(page)))
    assert '"pin": "**********"' in reloaded and reloaded.count("4711") == 1  # The step's own reply.

    signed_in.model.script({"cashier": [call("pay", amount=500) + call("pay", amount=700), "All paid."]})
    page = say(visit(f"{TEAMS}:cashier"), "edited")
    field(page, "amount", 0).set_value("150")
    field(page, "amount", 1).set_value("170")
    assert "All paid." in text_of(press(press(page, "Approve"), "Approve"))
    assert signed_in.payments("edited") == [150, 170]

    backend = open_backend()
    row = backend.find(thread_of(page))
    assert row in backend.conversations()  # Or the page would think that it keeps changing.
    backend.delete(row.thread)
    assert "may have been deleted" in text_of(say(page, "Again"))
    assert row.thread not in [each.thread for each in backend.conversations()]


def test_files_go_in_and_come_out(signed_in, cli, tmp_path):
    signed_in.model.script(scenarios.script)
    ((name, data),) = scenarios.attachments("invoice_checker")
    (tmp_path / name).write_bytes(data)
    words = ("Check.", "--attach", str(tmp_path / name), "--thread", "bill")
    assert cli("run", "invoice_checker", *words, "--save-files", str(tmp_path / "now"))[0] == 0
    assert cli("history", "files", "bill", "--save-files", str(tmp_path / "later"))[0] == 0
    for folder in ("now", "later"):
        assert b"Teapot,3,18.00" in (tmp_path / folder / "invoice.csv").read_bytes()
    page = visit(graph="invoice_checker", thread="bill")
    assert "<td>Teapot</td>" in markup_of(page)
    page.session_state[downloads(page)[0].key.replace("download", "preview")] = True
    assert 'alt="invoice.pdf"' in markup_of(drawn(page))


def test_the_console_names_a_wrong_token(signed_in, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_TOKEN", "wrong")
    assert "The token is wrong" in text_of(visit("poet_and_translator"))


def test_the_console_takes_its_server_from_flags(cluster, cli, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    pages = []
    monkeypatch.setattr("streamlit.web.cli.main", lambda *_, **__: pages.append(visit("reflection")))
    assert "needs a token" in cli("ui", "--server", cluster.a.url)[2]
    assert cli("ui", "--server", cluster.a.url, "--token", TOKENS["ann"])[0] == 0
    assert [f"The server at {cluster.a.url} chooses" in text_of(page) for page in pages] == [True]
