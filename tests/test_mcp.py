import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from langchain_core.tools import ToolException
from langchain_core.utils.function_calling import convert_to_openai_function

from graphtroupe.errors import GraphtroupeError, RunError, UsageError
from graphtroupe.mcp import McpServer

pytestmark = pytest.mark.slow
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and sockets")

COMMAND = [sys.executable, Path(__file__).parent / "support" / "mcp_server.py"]
TOKEN = "token-for-the-server"
# Reads no input and ignores SIGTERM. It and its child hold a connection to the test until they die.
STUBBORN = """
import os, signal, socket, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
os.fork()
time.sleep(120)
"""


def call(server, name, **arguments):
    return {tool.name: tool for tool in server.get_tools()}[name].invoke(arguments)


@pytest.fixture(scope="module")
def server():
    server = McpServer(COMMAND, env={"TOKEN": TOKEN}, timeout=60)
    yield server
    server.close()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(60)
        yield listening


def assert_hung_up(line):
    with line:
        line.settimeout(30)
        assert line.recv(1) == b""


def test_tools_are_listed_once_with_their_schemas(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-the-server")
    add = server.get_tools()[0]
    assert (add.name, add.description, list(add.args)) == ("add", "Add two numbers.", ["a", "b"])
    assert convert_to_openai_function(add)["parameters"]["required"] == ["a", "b"]
    assert server.get_tools()[0] is add
    assert add.invoke({"a": 2, "b": 3}) == "5"
    assert call(server, "env_read", config="TOKEN") == TOKEN
    assert call(server, "env_read", config="OPENAI_API_KEY") == "unset"


def test_one_process_serves_every_thread_and_event_loop(server):
    pid = server.get_tools()[1]
    assert asyncio.run(pid.ainvoke({})) == asyncio.run(pid.ainvoke({})) == pid.invoke({})
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(call, [server] * 2, ["meet"] * 2)) == ["met", "met"]


def test_a_tools_own_failure_leaves_the_server_running(server):
    before = call(server, "pid")
    with pytest.raises(ToolException, match="out of stock"):
        call(server, "refuse")
    with pytest.raises(ToolException, match="valid integer"):
        call(server, "add", a="two", b=1)
    assert call(server, "pid") == before


def test_a_crash_is_explained_and_old_tools_reach_the_next_process(server):
    pid = server.get_tools()[1]
    before = pid.invoke({})
    with pytest.raises(GraphtroupeError, match=r'mcp_server.py.*"crash".*disk on fire \[secret\]'):
        call(server, "crash")
    assert pid.invoke({}) != before


@posix_only
def test_a_server_that_died_while_idle_costs_no_failed_call(server):
    os.kill(int(call(server, "pid")), signal.SIGKILL)
    server._connection.lost.result(30)
    assert call(server, "add", a=1, b=1) == "2"


def test_a_call_that_hangs_ends_the_server(server, monkeypatch):
    before = call(server, "pid")
    with monkeypatch.context() as patch, pytest.raises(GraphtroupeError, match=r"no answer within 0\.2 s"):
        patch.setenv("GRAPHTROUPE_TOOL_TIMEOUT", "0.2")
        call(server, "meet")
    assert call(server, "pid") != before


def test_nothing_starts_before_first_use_and_a_failed_start_is_explained():
    server = McpServer([sys.executable, "-c", "open('started', 'w'); import nonesuch"])
    server.close()
    assert not Path("started").exists()
    with pytest.raises(RunError, match="No module named 'nonesuch'"):
        server.get_tools()
    assert Path("started").exists()


def test_a_failed_start_is_explained_under_langgraph_devs_blocking_check():
    script = (
        "import sys; from graphtroupe.mcp import McpServer; "
        "from langgraph_runtime_inmem.queue import _enable_blockbuster; _enable_blockbuster(); "
        "McpServer([sys.executable, '-c', 'import nonesuch']).get_tools()"
    )
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert "No module named 'nonesuch'" in child.stderr.splitlines()[-1]


def test_a_missing_program_is_named_without_its_arguments():
    with pytest.raises(RunError, match=r"'nonesuch'.*no such program") as caught:
        McpServer(f"nonesuch --token '{TOKEN}'").get_tools()
    assert TOKEN not in str(caught.value)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(RunError, match=r"pip install .\.\[mcp\]"):
        McpServer(COMMAND).get_tools()


@pytest.mark.parametrize(
    ("target", "options"),
    [("", {}), ([], {}), ("ws://a.test", {}), ("run 'it", {}), ("run", {"headers": {"a": "b"}})],
)
def test_a_wrong_declaration_is_refused(target, options):
    with pytest.raises(UsageError, match="McpServer"):
        McpServer(target, **options)


@posix_only
def test_a_server_that_never_answers_is_given_up_on_and_ended(listener):
    server = McpServer([sys.executable, "-c", STUBBORN, str(listener.getsockname()[1])], timeout=0.3)
    with pytest.raises(RunError, match=r"no answer within 0\.3 s"):
        server.get_tools()
    assert_hung_up(listener.accept()[0])


@posix_only
def test_no_server_outlives_a_killed_parent(listener):
    script = (
        "import sys; from graphtroupe.mcp import McpServer; McpServer(sys.argv[1:], timeout=90).get_tools()"
    )
    command = [sys.executable, "-c", script, sys.executable, "-c", STUBBORN, str(listener.getsockname()[1])]
    with subprocess.Popen(command) as parent:
        try:
            line, _ = listener.accept()
        finally:
            parent.kill()
    assert_hung_up(line)


@posix_only
def test_an_http_server_and_its_death(listener):
    server = McpServer(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp?key={TOKEN}", timeout=60)
    with subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()]) as process:
        try:
            assert call(server, "add", a=20, b=22) == "42"
            listener.close()
            with pytest.raises(GraphtroupeError, match='failed during "crash"'):
                call(server, "crash")
        finally:
            process.kill()
    with pytest.raises(RunError, match="connection") as caught:
        server.get_tools()
    assert TOKEN not in str(caught.value)


def test_an_http_refusal_names_its_status():
    seen = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers["Authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Refuser) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        server = McpServer(f"http://127.0.0.1:{http.server_port}", headers={"Authorization": TOKEN})
        with pytest.raises(RunError, match="HTTP 401"):
            server.get_tools()
        http.shutdown()
    assert set(seen) == {TOKEN}
