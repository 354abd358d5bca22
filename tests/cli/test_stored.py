"""resume, history and fork."""

import subprocess
import sys
from pathlib import Path

import pytest

from graphtroupe import Session
from tests.support.providers import bad_request, call
from ui.targets import load_target

ONE = call("refund", order="A", amount=30)
TWO = ONE + call("refund", order="B", amount=5)

ASKING = """
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
graph = StateGraph(MessagesState)
graph.add_node("ask", lambda state: {"messages": [("ai", repr(interrupt("How many?")))]})
graph.add_edge(START, "ask")
"""


@pytest.fixture
def pause(cli, server, refunds):
    def pause(calls):
        server.script({"clerk": [calls, "Settled."]})
        ran = cli("run", "shop.py", "Refund", "--thread", "t", "--json")
        assert (ran.code, ran.json["status"], refunds()) == (3, "paused", [])
        return [waiting["id"] for waiting in ran.json["approvals"]]

    return pause


@pytest.fixture
def poem(cli, server):
    server.script({"poet-agent": ["The sea."], "translator-agent": ["La mer.", "La rose."]})
    assert cli("run", "poet_and_translator", "A poem", "--thread", "t").code == 0


def test_a_failed_turn_is_finished_without_repeating_a_call(cli, server):
    server.script({"poet-agent": ["The sea."], "translator-agent": [bad_request(), "La mer."]})
    failed = cli("run", "poet_and_translator", "A poem", "--thread", "my poem")
    assert (failed.code, "graphtroupe resume --thread 'my poem'" in failed.err) == (1, True)
    resumed = cli("resume", "--thread", "my poem")
    assert (resumed.code, resumed.out) == (0, "[translator-agent]\nLa mer.\n")
    assert cli("resume", "--thread", "my poem").out == "[reply]\nLa mer.\n"
    server.assert_done()


def test_an_approved_call_runs_once_from_any_folder(cli, pause, write, monkeypatch):
    pause(ONE)
    waiting = cli("resume", "--thread", "t")
    assert (waiting.code, 'clerk wants to call refund(order="A", amount=30)' in waiting.err) == (3, True)
    made = write("elsewhere/refunds.txt", "")
    monkeypatch.chdir(made.parent)
    assert cli("resume", "--thread", "t", "--approve", "--json").json["reply"] == "Settled."
    assert cli("resume", "--thread", "t", "--approve").code == 2
    assert made.read_text() == "A 30\n"


@pytest.mark.parametrize("by_id", [False, True])
def test_an_approval_that_is_repeated_after_a_kill_only_brings_up_the_warning(cli, pause, refunds, by_id):
    [call_id] = pause(ONE)
    shop = Path("shop.py").read_text()
    Path("dying.py").write_text(shop.replace('return "Refunded."', "import os; os.kill(os.getpid(), 9)"))
    words = ["resume", "--thread", "t", "--approve", *[call_id] * by_id, "--json", "--target"]
    assert subprocess.run([sys.executable, "-m", "graphtroupe_command", *words, "dying.py"]).returncode == -9
    again = cli(*words, "shop.py")
    assert (again.code, refunds()) == (3, ["A 30"])
    assert "may have taken effect" in again.json["approvals"][0]["problem"]


def test_a_rejection_gives_its_reason_to_the_model(cli, server, pause, refunds):
    pause(ONE)
    assert cli("resume", "--thread", "t", "--reject", "--reason", "Too much").code == 0
    assert (refunds(), "Too much" in server.requests[-1].results[0]) == ([], True)


def test_wrong_edits_keep_the_call_waiting(cli, pause, refunds):
    pause(ONE)
    wrong = cli("resume", "--thread", "t", "--approve", "--args", '{"amount": "lots"}')
    assert (wrong.code != 0, "amount" in wrong.err, refunds()) == (True, True, [])
    assert cli("resume", "--thread", "t", "--approve", "--args", '{"amount": 20}').code == 0
    assert refunds() == ["A 20"]


def test_calls_are_answered_one_by_one(cli, pause, refunds):
    first, second = pause(TWO)
    ran = cli("resume", "--thread", "t", "--approve", second, "--json")
    assert (ran.code, [waiting["id"] for waiting in ran.json["approvals"]]) == (3, [first])
    assert cli("resume", "--thread", "t", "--reject", first).code == 0
    assert refunds() == ["B 5"]


def test_a_flag_without_an_id_answers_the_rest(cli, pause, refunds):
    _, second = pause(TWO)
    assert cli("resume", "--thread", "t", "--reject", second, "--approve").code == 0
    assert refunds() == ["A 30"]


def test_unclear_answers_run_nothing(cli, pause, refunds):
    first, _ = pause(TWO)
    for words in (
        ["--approve", "--reject"],
        ["--approve", "nobody"],
        ["--approve", "--args", "{}"],
        ["--approve", first, "--args", "[1]"],
        ["--args", "{}"],
        ["--approve", "--reason", "Why not"],
        ["--answer", "yes"],
    ):
        assert (cli("resume", "--thread", "t", *words).code, refunds()) == (2, []), words


@pytest.mark.parametrize(
    ("typed", "code", "made"),
    [
        ("what\ny\nn\nToo late\n", 0, ["A 30"]),
        ('e\nnot json\ne\n{"amount": 1}\nyes\n', 0, ["A 1", "B 5"]),
        ("l\ny\n", 3, ["B 5"]),
        ("\n", 3, []),
    ],
)
def test_a_terminal_is_asked_inline(typed, code, made, cli, server, refunds):
    server.script({"clerk": [TWO, "Settled."]})
    assert (cli("run", "shop.py", "Refund", typed=typed).code, refunds()) == (code, made)


def test_a_hand_written_interrupt_takes_any_answer(cli, write):
    write("team.py", ASKING)
    paused = cli("run", "team.py", "Go", "--thread", "t")
    assert (paused.code, "How many?" in paused.err, "--answer" in paused.err) == (3, True, True)
    assert cli("resume", "--thread", "t", "--answer", "[1, 2]", "--json").json["reply"] == "[1, 2]"
    assert cli("run", "team.py", "Go", typed="seven\n").out.endswith("'seven'\n")


def test_a_thread_from_code_or_a_moved_file_needs_its_target(cli, server, refunds, tmp_path):
    server.script({"clerk": [ONE, "Settled."]})
    Session(load_target("shop.py").graph, "t").send("Refund")
    assert "--target" in cli("resume", "--thread", "t").err
    assert cli("resume", "--thread", "t", "--target", "shop.py").code == 3
    (tmp_path / "shop.py").rename("moved.py")
    assert "--target" in cli("resume", "--thread", "t").err
    assert cli("resume", "--thread", "t", "--target", "moved.py", "--approve").code == 0


def test_history_needs_no_graph(cli, pause, tmp_path):
    pause(ONE)
    (tmp_path / "shop.py").unlink()
    row = cli("history").out.splitlines()[1].split()
    assert [row[0], *row[3:]] == ["t", "paused", "1", "shop.py", "Refund"]
    shown = cli("history", "show", "t").out
    assert shown.startswith('[user, turn 1]\nRefund\n\n[clerk]\n  -> refund(order="A", amount=30)\n')
    assert "not finished: paused" in shown
    assert cli("history", "export", "--thread", "t").out.startswith("# Refund\n")
    assert cli("history", "export", "t", "--json").json["turns"][0]["status"] == "paused"
    assert cli("history", "delete", "t", "--json").json == {"deleted": "t"}
    assert cli("history", "--json").json == {"conversations": []}


def test_history_lists_one_users_conversations(cli, server):
    server.script({"*": "Hello."})
    for user in ("one", "two"):
        cli("run", "science_teacher", "Hi", "--user", user, "--thread", f"of-{user}")
    listed = cli("history", "--user", "one", "--json").json["conversations"]
    assert [row["thread"] for row in listed] == ["of-one"]


@pytest.mark.usefixtures("poem")
def test_a_fork_reruns_only_what_follows(cli, server):
    forked = cli("fork", "--thread", "t", "--set", "poem=The rose.", "--to", "u", "--json").json
    assert (forked["thread"], forked["state"]) == ("u", {"poem": "The rose.", "translated-poem": "La rose."})
    server.assert_done()
    assert "The rose." in server.requests[-1].system
    assert "The sea." in cli("history", "show", "t").out
    assert "The sea." not in cli("history", "show", "u").out


@pytest.mark.usefixtures("poem")
def test_a_fork_goes_on_from_a_listed_step(cli):
    lines = cli("fork", "--thread", "t", "--steps").out.splitlines()
    (step,) = (line.split()[0] for line in lines if "poet-agent" in line)
    assert cli("fork", "--thread", "t", "--at", step).out == "[translator-agent]\nLa rose.\n"


@pytest.mark.usefixtures("poem")
@pytest.mark.parametrize(
    "words",
    [
        ["--set", "peom=x"],
        ["--at", "nobody"],
        ["--set", "poem=x", "--model", "nope"],
        ["--at", "poet-agent", "--to", "t"],
    ],
)
def test_a_refused_fork_leaves_nothing_behind(words, cli):
    assert cli("fork", "--thread", "t", *words).code == 2
    assert [row["thread"] for row in cli("history", "--json").json["conversations"]] == ["t"]


def test_json_says_why_a_call_is_asked_about_again(cli, server, refunds):
    server.script({"clerk": [call("refund", order="A", amount=5)]})
    cli("run", "shop.py", "Refund", "--thread", "t")
    again = cli("resume", "--thread", "t", "--approve", "--args", '{"amount": "lots"}', "--json")
    assert again.code == 3 and "amount" in again.json["approvals"][0]["problem"]
    assert refunds() == []
