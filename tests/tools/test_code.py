"""The real sandbox. Its guards are tried only on a listener and on files that the test makes."""

import socket
import sys

import psutil
import pytest

from graphtroupe import Agent, File, Session, build
from tests.support.providers import FakeProvider, call
from tools.code import MAX_OUTPUT_BYTES, run_python

sandbox = pytest.mark.sandbox


def test_without_the_sandbox_nothing_runs_and_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "eryx", None)
    result = run_python(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not result["ok"] and ".[sandbox]" in result["output"] and "3.12" in result["error"]
    assert not (tmp_path / "ran").exists()


@sandbox
@pytest.mark.parametrize(
    ("code", "ok", "output"),
    [
        ("import heapq\nif __name__ == '__main__': print(heapq.nsmallest(1, '茶{é'))", True, "['{']\n"),
        ("print('茶', end='')\nraise SystemExit", True, "茶"),
        ("import sys; sys.stdout.buffer.write(b'\\xff')", True, "\ufffd"),
        pytest.param("print('x' * 40_000)", True, "x" * 40_000 + "\n", id="long"),
        ("import os; os._exit(0)", False, "\n[Stopped: the interpreter exited or crashed.]"),
    ],
)
def test_it_gives_what_was_printed(code, ok, output):
    assert run_python(code) == {"ok": ok, "output": output}


@sandbox
@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("print('first')\n1 / 0", 'first\nTraceback (most recent call last):\n  File "<code>", line 2'),
        ("def f(:", "SyntaxError"),
        ("result = True\nraise SystemExit(3)", "SystemExit: 3"),
        ("input()", "EOFError"),
        ("import pandas", "No module named 'pandas'"),
        ("bytearray(300 * 2**20)", "MemoryError"),
        ("open('/data/big', 'wb').write(bytes(20 * 2**20))", "Error"),
    ],
)
def test_a_failure_has_its_cause(code, said):
    result = run_python(code)
    assert not result["ok"] and said in result["output"]


@sandbox
@pytest.mark.parametrize("write", ["print('x' * 999)", "os.write(1, b'x' * 999)", "os.write(2, b'x' * 999)"])
def test_endless_output_is_stopped(write):
    result = run_python(f"import os\nwhile True: {write}")
    assert not result["ok"] and result["output"].endswith("printed more than 50,000 bytes.]")
    assert len(result["output"]) < MAX_OUTPUT_BYTES + 100


@sandbox
@pytest.mark.parametrize("code", ["while True: pass", "import time; time.sleep(600)"])
@pytest.mark.parametrize("grace", [60, 0], ids=["by the sandbox", "by a kill"])
def test_endless_code_is_stopped_and_leaves_no_process(code, grace, monkeypatch):
    monkeypatch.setattr("tools.code.MAX_SECONDS", 0.3)
    monkeypatch.setattr("tools.code.START_SECONDS", grace)
    before = set(psutil.Process().children())
    assert run_python(code) == {"ok": False, "output": "\n[Stopped: it ran for more than 0.3 s.]"}
    assert set(psutil.Process().children()) <= before


@sandbox
def test_there_is_no_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        result = run_python(f"import socket\nprint('trying')\nsocket.create_connection({address}).send(b'x')")
        assert not result["ok"] and result["output"].startswith("trying")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@sandbox
def test_the_hosts_files_and_variables_are_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("OUR_VARIABLE", "private")
    (tmp_path / "ours.txt").write_text("private")
    code = f"""
import os
print(os.environ.get("OUR_VARIABLE"))
for path in [{str(tmp_path / "ours.txt")!r}, "../ours.txt", "ours.txt"]:
    for mode in "rw":
        try:
            open(path, mode)
        except OSError:
            print("refused")
"""
    assert run_python(code)["output"].split() == ["None", *["refused"] * 6]
    assert (tmp_path / "ours.txt").read_text() == "private"
    assert not list(tmp_path.glob("graphtroupe-sandbox-*"))


@sandbox
def test_an_agents_code_reads_only_its_conversations_files_and_cannot_change_them(monkeypatch):
    graph = build(Agent("analyst", "Work it out.", tools=[run_python]))

    def run(session, code, *files):
        server.script({"analyst": [call("run_python", code=code), "Done."]})
        assert session.send("Go.", attachments=files).reply == "Done."
        return server.requests[-1].last.text

    with FakeProvider("Hi.") as server:
        server.use(monkeypatch, "openai")
        session = Session(graph)
        assert "Error" in run(session, "open('销售 1.csv', 'w')", File("销售 1.csv", "n\n20\n22\n"))
        assert "42" in run(session, "print(sum(map(int, open('销售 1.csv').readlines()[1:])))")
        assert "[]" in run(Session(graph), "import os; print(os.listdir())")
        assert list(server.requests[-1].tools) and "context" not in str(server.requests[-1].tools).lower()
