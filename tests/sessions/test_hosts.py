"""Sessions in a process that forks, and beside a coroutine that blocks."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphtroupe import Agent, Hooks, Sequential, Session, Step, Tool, build
from graphtroupe.declare import type_adapter
from graphtroupe.errors import BusyError
from graphtroupe.files import ocr, pdf
from graphtroupe.runtime import frame
from graphtroupe.testing import ScriptedModel, call
from tests.support.providers import PROVIDERS, FakeProvider

PATIENCE = 60

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="There is no fork here.")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def in_child(work):
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


def echo(request):
    last = request.messages[-1]
    return last.text if last.type == "tool" else call("act")


def using(act, timeout=PATIENCE):
    act.__name__, act.__doc__ = "act", "Act."
    return build(Agent("a", "Help.", tools=[Tool(act, timeout=timeout)], model=ScriptedModel({"a": echo})))


def answering_with(function):
    return Session(using(function)).send("Go").reply


@forks
@pytest.mark.parametrize("module", [frame, ocr, pdf, type_adapter])
def test_a_child_can_take_a_lock_that_another_thread_held_at_the_fork(module):
    held, release = threading.Event(), threading.Event()

    def hold():
        with module._lock:
            held.set()
            release.wait(PATIENCE)

    def take():
        with module._lock:
            pass

    if module is pdf:  # The fork waits for this one. Of such handlers, the newest runs first.
        os.register_at_fork(before=release.set)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        assert held.wait(PATIENCE)
        try:
            in_child(take)
        finally:
            release.set()


@forks
def test_a_child_forked_in_mid_turn_works_and_leaves_the_parent_its_lock(store_backend, monkeypatch):
    monkeypatch.setenv("GRAPHTROUPE_MAX_CONCURRENT_CALLS", "1")
    parent, begun, release = os.getpid(), threading.Event(), threading.Event()

    async def act() -> str:
        return "fine"

    def slow(request):
        if os.getpid() == parent:
            begun.set()
            release.wait(PATIENCE)
        return "Late."

    graph = using(act)
    early = Session(graph, "early")
    early.send("One")
    running = Session(build(Agent("a", "Help.")), "running", model=ScriptedModel({"a": slow}))

    def child():
        assert early.send("Two").reply == Session(graph).send("Go").reply == "fine"
        with pytest.raises(BusyError):
            running.send("Mine")
        assert not running.stop()

    with ThreadPoolExecutor() as pool:
        turn = pool.submit(running.send, "Go")
        try:
            assert begun.wait(PATIENCE)
            in_child(child)
            in_child(child)
        finally:
            release.set()
    assert turn.result().reply == "Late."
    assert [message.text for message in early.history() if message.type == "human"] == ["One", "Two", "Two"]


@forks
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_child_talks_to_the_model_on_a_socket_of_its_own(provider, monkeypatch):
    # The stand-in has a thread for each connection.
    with FakeProvider(lambda request: threading.current_thread().name) as server:
        server.use(monkeypatch, provider)
        graph = build(Agent("a", "Help."))
        parents = Session(graph).send("Go").reply

        def child():
            result = Session(graph).send("Go")
            assert (result.status, result.reply != parents) == ("done", True)

        in_child(child)
        assert Session(graph).send("Go").reply == parents


MCP_AND_FORK = """
import os, sys
from graphtroupe.mcp import McpServer
server = McpServer([sys.executable, sys.argv[1]], timeout=60)
def pid():
    return next(tool for tool in server.get_tools() if tool.name == "pid").invoke({})
parents = pid()
if not os.fork():
    sys.exit(pid() == parents)  # An ordinary exit, with its handlers and its collecting.
assert os.wait()[1] == 0
assert pid() == parents
"""


@forks
@pytest.mark.slow
def test_a_child_starts_its_own_mcp_server_and_leaves_the_parents_running():
    server = Path(__file__).parent.parent / "support" / "mcp_server.py"
    subprocess.run([sys.executable, "-c", MCP_AND_FORK, server], check=True, timeout=2 * PATIENCE)


class Client:
    """Bound to the loop that first uses it, as HTTP and database clients are."""

    loop = None

    async def ask(self):
        self.loop = self.loop or asyncio.get_running_loop()
        return "fine" if self.loop is asyncio.get_running_loop() else "wrong loop"


@pytest.fixture
def block():
    """Starts a turn whose coroutine blocks. The result ends it."""
    begun, release = threading.Event(), threading.Event()

    async def stuck(*_) -> None:
        begun.set()
        release.wait(PATIENCE)

    async def plain() -> None:
        await stuck()

    def start(kind="tool"):
        agent = Agent("a", "Help.", model=ScriptedModel({"a": ["Done."]}))
        graph = {
            "tool": lambda: using(plain),
            "hook": lambda: build(agent, hooks=Hooks(before_model=stuck)),
            "step": lambda: build(Sequential("s", [Step("wait", plain), agent])),
        }[kind]()
        turn = pool.submit(Session(graph).send, "Go")
        assert begun.wait(PATIENCE)

        def end():
            assert not turn.done()
            release.set()
            assert turn.result().status == "done"

        return end

    with ThreadPoolExecutor() as pool:
        yield start
        release.set()


@pytest.mark.parametrize("kind", ["tool", "hook", "step"])
def test_a_blocking_coroutine_stalls_no_other_user(kind, block):
    client = Client()

    async def act() -> str:
        return await client.ask()

    end = block(kind)
    assert answering_with(act) == "fine"
    end()
    assert answering_with(act) == "fine"  # It stays with the loop that it was given.


def test_a_call_whose_client_is_bound_to_the_blocked_loop_waits_for_it(block):
    client = Client()

    async def act() -> str:
        return await client.ask()

    assert answering_with(act) == "fine"
    end = block()
    assert "timed out" in Session(using(act, timeout=1)).send("Go").reply
    end()
    assert answering_with(act) == "fine"
