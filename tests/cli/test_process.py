"""What only a real process shows: signals, descriptors, encodings and imports."""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from tests.support.providers import HANG, Reply

# As the installed script does, -P leaves the working folder off the path.
COMMAND = [sys.executable, "-P", "-m", "graphtroupe_command"]

STUCK = """
import sys, threading
from graphtroupe import Step, build
def hang() -> None:
    print("hanging", file=sys.stderr, flush=True)
    threading.Event().wait()
graph = build(Step("hang", hang))
"""
NOISY = """
import atexit, os
from graphtroupe import Step, build
import ui
print("on import")
atexit.register(print, "at exit")
def shout() -> str:
    from tools import WORD
    os.write(1, b"from a descriptor")
    return WORD + ui.MARK
graph = build(Step("shout", shout, output_key="word"))
"""

posix = pytest.mark.skipif(os.name != "posix", reason="Sends POSIX signals.")


@contextmanager
def started(*words, **env):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = {**os.environ, "PYTHONUNBUFFERED": "", **env}
    with subprocess.Popen([*COMMAND, *words], text=True, env=env, **pipes) as process:
        guard = threading.Timer(120, process.kill)
        guard.start()
        try:
            yield process
        finally:
            guard.cancel()
            process.kill()


@pytest.mark.parametrize("words", ["list", "--help", "run --help", "resume -h", "history -h", "fork -h"])
def test_looking_around_imports_nothing_heavy(words):
    code = f"import sys, ui.cli; ui.cli.main({words.split()}); print(*sys.modules, file=sys.stderr)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    packages = {name.partition(".")[0] for name in modules.split()}
    assert "ui" in packages
    assert not packages & {"langgraph", "langchain_core", "pydantic", "rich", "streamlit"}


@posix
def test_ctrl_c_stops_the_turn_and_resume_finishes_it(cli, server):
    server.script({"poet-agent": ["The sea."], "translator-agent": [HANG, "La mer."]})
    with started("run", "poet_and_translator", "A poem", "--thread", "t") as process:
        server.wait_for("translator-agent", timeout=120)
        assert [process.stdout.readline() for _ in range(2)] == ["[poet-agent]\n", "The sea.\n"]
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert (process.returncode, "Traceback" in err) == (1, False)
    assert err.endswith("graphtroupe resume --thread t\n")
    assert cli("resume", "--thread", "t", "--json").json["reply"] == "La mer."
    server.assert_done()


@posix
def test_a_second_signal_leaves_a_step_that_never_returns(cli, write):
    write("team.py", STUCK)
    with started("run", "team.py", "Go", "--thread", "t", "--json") as process:
        for awaited, number in (("hanging", signal.SIGTERM), ("Stopping", signal.SIGINT)):
            assert any(awaited in line for line in process.stderr)
            process.send_signal(number)
        out, _ = process.communicate()
    assert (process.returncode, json.loads(out)["status"]) == (1, "stopped")
    assert cli("history", "--json").json["conversations"][0]["status"] == "stopped"


def test_an_ascii_reader_that_leaves_stops_the_turn_quietly(server):
    gone = threading.Event()
    server.script({"poet-agent": "Café.", "translator-agent": Reply("La mer est large.", pause=gone)})
    with started("run", "poet_and_translator", "A poem", PYTHONIOENCODING="ascii") as process:
        assert [process.stdout.readline() for _ in range(2)] == ["[poet-agent]\n", "Caf\\xe9.\n"]
        process.stdout.close()
        gone.set()
        err = process.stderr.read()
        assert process.wait() == 1
    assert "Traceback" not in err and "BrokenPipe" not in err


def test_json_stays_alone_beside_the_users_prints_and_modules(write):
    write("team.py", NOISY)
    write("tools.py", 'WORD = "theirs"')
    write("ui.py", 'MARK = "!"')
    with started("run", "team.py", "Go", "--json") as process:
        out, err = process.communicate()
    assert json.loads(out)["state"] == {"word": "theirs!"}
    assert all(text in err for text in ("on import", "from a descriptor", "at exit"))


def test_a_tools_module_that_hides_ours_from_a_scenario_is_named(write):
    theirs = write("tools.py", "")
    with started("run", "latest_news", "Hi", PYTHONPATH=str(theirs.parent)) as process:
        _, err = process.communicate()
    assert (process.returncode, f"{theirs} hides graphtroupe's `tools`" in err) == (2, True)


@pytest.mark.parametrize("target", ["elsewhere/team.py", "crew:graph"])
def test_the_users_modules_on_the_path_break_neither_the_command_nor_their_graph(write, target):
    for name in ("elsewhere/team.py", "lib/crew.py"):
        write(name, NOISY)
    write("lib/tools.py", 'WORD = "theirs"')
    write("lib/graphs.py", 'MARK = "!"')
    theirs = write("lib/ui.py", "from graphs import MARK")
    with started("run", target, "Go", "--json", PYTHONPATH=str(theirs.parent)) as process:
        out, err = process.communicate()
    assert json.loads(out)["state"] == {"word": "theirs!"}, err
